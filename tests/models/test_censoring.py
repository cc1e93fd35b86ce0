"""Censored fits, against R's crq, Kaplan and Meier's estimate, and closed forms."""

import json
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxqr
from jaxqr import JaxqrError, KnownMeans, cqr, rq
from jaxqr.estimation.censoring import censored_draws
from jaxqr.estimation.solution import solve

R = json.loads((Path(__file__).parents[1] / "reference/censored.json").read_text())
QUARTILES = [0.25, 0.5, 0.75]


@cache
def survival(n=601):
    """The censoring depends on x."""
    rng = np.random.default_rng(0)
    x, error, noise = rng.normal(size=(3, n))
    value, limit = 2 * x + error, 1.5 + x + noise
    rows = {"x": x, "y": np.minimum(value, limit), "seen": value <= limit, "error": error}
    return pd.DataFrame(rows | {"w": rng.integers(1, 4, n), "firm": np.arange(n) // 10})


@pytest.mark.parametrize("name", R)
def test_estimates_are_within_a_third_of_a_standard_error_of_crq(name):
    fit = rq("y ~ .", pd.DataFrame(R[name]["rows"]), QUARTILES, event="event")
    assert (abs(fit.params - np.array(R[name]["estimates"])) < np.array(R[name]["errors"]) / 3).all(
        axis=None
    )


def test_a_level_that_is_not_identified_is_refused_with_the_last_that_is():
    rows = pd.DataFrame(R["uis"]["rows"])
    with pytest.raises(JaxqrError, match=r"do not identify tau = 0\.9") as refusal:
        rq("y ~ .", rows, [0.5, 0.9, 0.95], event="event")
    last = float(str(refusal.value).split()[-1])
    assert last == pytest.approx(R["uis"]["last"][0], abs=0.02)
    assert np.isfinite(rq("y ~ .", rows, last, event="event").params).all()


def test_a_quantile_inside_the_top_code_is_refused_even_by_a_little():
    y = np.minimum(np.arange(1000.0), 610)
    rows = {"y": y, "seen": y < 610}
    assert rq("y ~ 1", rows, 0.6055, event="seen").params.iloc[0] == 605
    with pytest.raises(JaxqrError, match=r"last level that they identify is 0\.6(05|1)$"):
        rq("y ~ 1", rows, 0.615, event="seen")


def test_one_sample_gives_the_quantiles_of_kaplan_and_meier_and_greenwoods_error():
    rng = np.random.default_rng(0)
    value, limit = rng.exponential([[1], [1.5]], (2, 40_000))
    y, seen = np.minimum(value, limit), value < limit
    fit = rq("y ~ 1", {"y": y, "seen": seen}, QUARTILES, event="seen")
    curve = stats.ecdf(stats.CensoredData.right_censored(y, ~seen)).cdf
    assert_allclose(curve.evaluate(fit.params.iloc[0]), QUARTILES, atol=2e-4)
    # The hazard is 1, and a row is still at risk at t with the chance exp(−5t/3).
    theory = np.sqrt(np.expm1(-5 / 3 * np.log1p(-fit.taus)) * 3 / 5 / len(y))
    assert (abs(fit.bse.iloc[0] / theory - 1) < 3 / np.sqrt(fit.df.iloc[0])).all()
    correlation = fit.cov_params().iloc[0, 2] / fit.bse.iloc[0, [0, 2]].prod()
    assert correlation == pytest.approx(theory[0] / theory[2], abs=0.02)


@pytest.mark.parametrize("bandwidth", [0, "auto"])
def test_the_slope_is_right_where_ignoring_the_censoring_is_not(bandwidth):
    fit = rq("y ~ x", survival(5001), event="seen", bandwidth=bandwidth)
    assert abs(fit.params["x"] - 2) < 3 * fit.bse["x"]
    assert 2 - rq("y ~ x", survival(5001)).params["x"] > 6 * fit.bse["x"]


def test_left_censoring_is_the_mirror_image():
    right = rq("y ~ x", survival(), [0.31, 0.6], event="seen")
    left = rq("I(-y) ~ x", survival(), [0.4, 0.69], event="seen", censoring="left")
    assert_allclose(-left.params.to_numpy()[:, ::-1], right.params)
    assert_allclose(left.bse.to_numpy()[:, ::-1], right.bse, rtol=1e-6)


def test_rows_censored_above_every_fit_change_nothing():
    rows = survival().eval("y = error").eval("seen = y < y.max()")
    censored, plain = (rq("y ~ 1", rows, 0.31, event=event) for event in ("seen", None))
    assert_allclose(censored.params, plain.params)
    assert_allclose(censored.bse, plain.bse, rtol=0.01)


def test_weights_are_copies_and_no_level_depends_on_the_others():
    rows = survival()
    weighted = rq("y ~ x", rows, [0.11, 0.63], "w", event="seen")
    copies = rq("y ~ x", rows.loc[rows.index.repeat(rows.w)], 0.63, event="seen")
    assert_allclose(weighted.params[0.63], copies.params)


def test_a_draw_is_the_fit_of_its_weights():
    solution = rq("y ~ x", survival(), [0.31, 0.6], event="seen").solution
    problem, fit, _ = solution.staged
    weights = np.random.default_rng(0).exponential(size=(601, 10))
    with np.errstate(all="ignore"):
        drawn, status = censored_draws(problem, fit, solution.stages, weights)
    alone = [solve(type(problem)(**vars(problem) | {"weights": own})) for own in weights.T]
    expected = np.column_stack([each.estimate.coefficients for each in alone])
    assert not status.any()
    assert (np.median(abs(drawn - expected), axis=1) < 0.01 * expected.std(axis=1)).all()


@pytest.mark.parametrize(
    "options", [{}, {"weights": "w", "cluster": "firm"}, {"aux": KnownMeans({"error": 0})}]
)
def test_the_errors_agree_with_the_bootstrap(options):
    fit = rq("y ~ x", survival(2001), 0.6, event="seen", **options)
    assert_allclose(fit.bse, fit.bootstrap(100).bse, rtol=0.3)


def test_reports_and_storage(tmp_path):
    fit = rq("y ~ x", survival(), QUARTILES, event="seen")
    fit.save(tmp_path / "fit")
    loaded = jaxqr.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(loaded.bands(), fit.bands())
    pd.testing.assert_frame_equal(loaded.predict(interval=True), fit.predict(interval=True))
    censored = f"{(~survival().seen).sum()}"
    assert f"{censored} rows, on the right" in fit.summary()
    assert censored in str(jaxqr.table(fit))
    assert_allclose(fit.influence().pow(2).sum() ** 0.5, fit.bse.T.stack())
    plt.close(fit.plot("coefficients", uniform=True))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda d: rq("y ~ x", d, event=d.seen + 1), "but 'event' is 2 in row"),
        (lambda d: rq("y ~ x", d, event=0 * d.w), "0 in every row"),
        (lambda d: rq("y ~ x", d, censoring="left"), "needs event="),
        (lambda d: rq("y ~ x", d, event="seen", censoring="top"), "'right'"),
        (lambda d: rq("y ~ x + seen", d, event="seen"), "identify no level"),
        (lambda d: rq("y ~ x", d, event="seen", se="nid"), "ignore the censoring"),
        (lambda d: cqr("y ~ x", d, event="seen"), "use rq"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(JaxqrError, match=message):
        attempt(survival())
