import json

import numpy as np
import pandas as pd
import pytest
from sparse_designs import sparse_truth

import jaxqr


@pytest.fixture
def wide():
    X, y = sparse_truth(60, 80)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def test_a_penalty_gives_the_librarys_fit_and_refit(fit, wide):
    options = "--composite", 3, "--penalty", "scad", "--strength", 0.2, "--free", "x7"
    expected = jaxqr.cqr("y ~ .", wide, 3, penalty="scad", strength=0.2, free="x7")
    report = json.loads(fit(wide, *options, formula="y ~ .", form="json").out)
    assert (report["selected"], report["strength"]) == (expected.selected, 0.2)
    again = fit(wide, *options, "--refit", formula="y ~ .")
    np.testing.assert_allclose(again.table.std_error, expected.refit().tidy().std_error, rtol=1e-6)
    assert "After selection" in again.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--refit"], "--refit belongs to a penalty"),
        (["--penalty", "lasso", "--strength", "much"], "strength must be"),
    ],
)
def test_bad_options_are_refused(fit, engel, options, message):
    assert message in fit(engel, *options).error
