"""What must not change a default standard error or interval, for every kind of fit."""

import numpy as np
import pytest
from kinds import (
    CHANGES,
    KINDS,
    UNCHANGED,
    of_slopes,
    original,
    sample,
    shuffled,
    with_units_of_one_row,
)
from numpy.testing import assert_allclose

import jaxqr


def assert_same_errors(fit, expected, change=UNCHANGED):
    errors = abs(of_slopes(fit.bse, change))
    assert np.isfinite(errors).all()
    assert_allclose(errors, of_slopes(expected.bse, UNCHANGED), rtol=1e-5)
    assert_allclose(fit.pvalues.loc[["x", "z"]], expected.pvalues.loc[["x", "z"]], rtol=1e-3)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_change_of_the_data_leaves_the_errors(kind, change):
    assert_same_errors(
        KINDS[kind](CHANGES[change].apply(sample())), original(kind), CHANGES[change]
    )


@pytest.mark.parametrize(
    "kind", [name for name in KINDS if "effects" in name and "aided" not in name]
)
def test_units_of_one_row_leave_the_errors_of_a_fit_with_effects(kind):
    assert_same_errors(KINDS[kind](with_units_of_one_row(sample())), original(kind))


@pytest.mark.parametrize("kind", KINDS)
def test_saving_and_loading_leave_the_errors(kind, tmp_path):
    KINDS[kind](sample()).save(tmp_path / "fit")
    assert_same_errors(jaxqr.load(tmp_path / "fit"), original(kind))


@pytest.mark.parametrize("kind", ["rq", "cqr", "rq with clusters", "rq with effects"])
def test_the_order_of_many_rows_leaves_the_errors(kind):
    assert_same_errors(KINDS[kind](shuffled(sample(4301))), KINDS[kind](sample(4301)))
