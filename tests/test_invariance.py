"""What must not change an estimate, for every kind of fit."""

import jax
import numpy as np
import pytest
from kinds import (
    CHANGES,
    EVERY_KIND,
    KINDS,
    LEVELS,
    UNCHANGED,
    of_slopes,
    original,
    sample,
    shuffled,
    with_units_of_one_row,
)
from numpy.testing import assert_allclose

import jaxqr
from jaxqr.core.numerics import threads
from jaxqr.estimation.ties import too_tied_to_smooth


def assert_same_estimates(fit, expected, change=UNCHANGED, rows=None, tolerance=1e-6):
    """Fitted values stand for the intercepts, the effects and the other slopes."""
    rows, unit = sample() if rows is None else rows, change.units.get("y", 1)
    assert_allclose(
        of_slopes(fit.params, change), of_slopes(expected.params, UNCHANGED), 0, tolerance
    )
    fitted = (fit.predict(change.apply(rows).loc[rows.index]) - change.origin_of_y) / unit
    assert_allclose(fitted, expected.predict(rows), 0, 10 * tolerance)
    if (
        getattr(fit, "penalty", None) and hasattr(fit, "strength") and unit == 1
    ):  # the adaptive lasso's has the units of y²
        assert_allclose(fit.strength, expected.strength, rtol=1e-4)
    assert fit.bandwidth / unit == pytest.approx(expected.bandwidth, rel=100 * tolerance)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", EVERY_KIND)
def test_a_change_of_the_data_leaves_the_estimates(kind, change):
    fit = EVERY_KIND[kind](CHANGES[change].apply(sample()))
    assert_same_estimates(fit, original(kind), CHANGES[change])


@pytest.mark.parametrize(
    "kind", [name for name in KINDS if "effects" in name and "aided" not in name]
)
def test_units_of_one_row_leave_a_fit_with_effects(kind):
    fit, expected = KINDS[kind](with_units_of_one_row(sample())), original(kind)
    assert_same_estimates(fit, expected)
    assert_allclose(fit.effects.loc[expected.effects.index], expected.effects, atol=1e-8)


@pytest.mark.parametrize(
    ("kind", "reordered"),
    [
        ("rq at several levels", {"tau": LEVELS[::-1]}),
        ("rq aided", {"aux": jaxqr.KnownMeans({"b": -0.05, "a": 0.1})}),
        ("cqr with level weights", {"levels": LEVELS[::-1], "level_weights": [1, 0, 2]}),
    ],
)
def test_the_order_of_labelled_things_does_not_count(kind, reordered):
    fit = KINDS[kind]._replace(options=KINDS[kind].options | reordered)(sample())
    assert_same_estimates(fit, original(kind))


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_saving_and_loading_leave_the_estimates(kind, tmp_path):
    original(kind).save(tmp_path / "fit")
    assert_same_estimates(jaxqr.load(tmp_path / "fit"), original(kind), tolerance=1e-14)


@pytest.mark.parametrize("firms", [1301, 4301])
@pytest.mark.parametrize(
    "kind",
    [
        "rq",
        "rq smoothed",
        "cqr",
        "cqr with optimal level weights",
        "cqr with effects",
        "scad by bic",
        "adaptive by cv, composite",
    ],
)
def test_on_rows_enough_for_subsamples_neither_order_nor_cores_count(kind, firms, monkeypatch):
    rows = sample(firms)
    expected = EVERY_KIND[kind](rows)
    monkeypatch.setattr(threads, "cores", lambda: 1)
    assert_same_estimates(EVERY_KIND[kind](rows.sort_values("y")), expected, rows=rows)


@pytest.mark.parametrize("kind", ["cqr", "lasso by cv", "mcp by bic", "path exact and composite"])
@pytest.mark.parametrize("firms", [37, 701])
def test_the_order_of_tied_outcomes_does_not_count(kind, firms):
    rows = sample(firms).assign(y=lambda d: d.y.round().clip(-1))
    fit, expected = EVERY_KIND[kind](shuffled(rows)), EVERY_KIND[kind](rows)
    assert_same_estimates(fit, expected, rows=rows)


def test_whether_y_is_too_tied_to_smooth_does_not_hang_on_its_order():
    x, y = np.random.default_rng(0).normal(size=(2, 100_000))
    most = int(0.25 * ((1 + np.log(len(y))) / len(y)) ** 0.4 * len(y))
    for tied in most, most + 1:
        for seed in range(3):
            y_tied = np.random.default_rng(seed).permutation(np.append(np.zeros(tied), y[tied:]))
            assert (jaxqr.rq(x, y_tied, bandwidth="auto").bandwidth == 0) == (tied > most)


def test_rows_that_a_traced_sample_marks_as_absent_do_not_count_as_ties_or_as_rows(x64):
    y = np.random.default_rng(0).normal(size=400)
    most = int(0.25 * ((1 + np.log(400)) / 400) ** 0.4 * 400)
    for tied in most, most + 1:
        padded = np.concatenate([np.zeros(tied), np.full(600, np.nan), y[tied:]])
        assert jax.jit(too_tied_to_smooth, static_argnums=1)(padded, 1) == (tied > most)
