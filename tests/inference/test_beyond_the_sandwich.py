"""Ties, short panels and serial dependence; and the agreement of tests, intervals and bands."""

import numpy as np
import pandas as pd
import pytest
from kinds import KINDS, original
from numpy.testing import assert_allclose
from scipy import signal, stats

import jaxqr
from jaxqr import JaxqrError, rq
from jaxqr.estimation.penalised.choice import random_folds


def floored(n=600):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    return {"x": x, "y": np.maximum(0, 0.35 + 0.5 * x + rng.normal(size=n))}


def series(n, rng):
    """A persistent x, and outcomes that overlap by four periods. The slope is 1."""
    x = signal.lfilter([1], [1, -0.9], rng.normal(size=n))
    errors = np.convolve(rng.normal(size=n + 3), np.ones(4), "valid")
    return pd.DataFrame({"t": np.arange(n), "x": x, "y": x + errors})


def panel(rows, rng, n=12_000):
    """The slope at τ is the normal quantile."""
    firm, x = np.arange(n) // rows, rng.uniform(0, 2, n)
    y = rng.normal(size=n)[firm] + (1 + x) * rng.normal(size=n)
    return {"firm": firm, "x": x, "y": y}


def covers(fit, truth):
    low, high = fit.conf_int().loc["x"]
    return low <= truth <= high


def test_near_a_floor_the_default_is_the_percentile_bootstrap():
    near, clear = rq("y ~ x", floored(), 0.4), rq("y ~ x", floored(), 0.9)
    assert (near.se, clear.se) == ("boot", "sandwich")
    assert "percentiles" in str(near.summary())
    assert_allclose(near.conf_int(), near.bootstrap().conf_int(), atol=1e-8)


def test_where_every_draw_agrees_there_is_no_t():
    fit = rq("y ~ x", floored(), 0.02)
    assert_allclose(fit.conf_int(), 0)
    assert fit.tidy().statistic.isna().all()
    assert "tied value" in " ".join(str(fit.summary()).split())


def test_intervals_allow_for_the_bias_of_a_short_panel():
    rng, truth = np.random.default_rng(1), stats.norm.ppf(0.8)
    fits = [rq("y ~ x | firm", panel(6, rng), 0.8) for _ in range(20)]
    assert np.mean([(truth - fit.params["x"]) / fit.bse["x"] for fit in fits]) > 2
    assert sum(covers(fit, truth) for fit in fits) >= 16  # fewer has a chance of 4% at 0.9


def test_a_level_beyond_the_units_rows_has_no_interval():
    fit = rq("y ~ x | firm", panel(4, np.random.default_rng(1)), [0.5, 0.9])
    assert fit.tidy().conf_low.isna().tolist() == [False, True]


def test_errors_in_time_are_the_spread_of_the_estimates():
    rng = np.random.default_rng(2)
    samples = [series(1000, rng) for _ in range(100)]
    fits = [rq("y ~ x", rows, time="t") for rows in samples]
    spread = np.std([fit.params["x"] for fit in fits], ddof=1)  # good to 7%
    assert np.mean([fit.bse["x"] for fit in fits]) == pytest.approx(spread, rel=0.2)
    assert np.mean([rq("y ~ x", rows).bse["x"] for rows in samples[:10]]) < 0.8 * spread
    drawn = [np.asarray(fit.bootstrap(50).bse)[1] for fit in fits[:10]]
    assert np.mean(drawn) == pytest.approx(spread, rel=0.25)


def test_dates_in_any_order_give_the_errors_of_numbered_periods():
    rows = series(200, np.random.default_rng(3)).drop(range(50, 70))
    dated = rows.assign(t=pd.period_range("1970Q1", periods=200, freq="Q")[rows.t].to_timestamp())
    for se in ("sandwich", "boot"):
        fits = [
            rq("y ~ lag(x)", each, 0.31, time="t", se=se, draws=40)
            for each in (rows, dated.sample(frac=1, random_state=0))
        ]
        assert fits[0].nobs == 178
        assert_allclose(fits[0].bse, fits[1].bse, rtol=1e-6)


def test_folds_in_time_are_runs_of_periods():
    rows = series(100, np.random.default_rng(4)).sample(frac=1, random_state=0)
    fit = rq("y ~ x", rows, time="t", penalty="lasso", strength=0.1)
    assert_allclose(random_folds(fit.problem, 5, seed=0), rows.t // 20)
    with pytest.raises(JaxqrError, match="as many periods"):
        rq("y ~ x", rows.assign(t=rows.t // 5), time="t", penalty="lasso", folds=25)


def test_too_few_periods_for_two_blocks_are_refused():
    rows = series(110, np.random.default_rng(4))
    with pytest.raises(JaxqrError, match="need 12 periods"):
        rq("y ~ x", rows.assign(t=rows.t % 11), time="t")


def assert_agree(fit):
    """Just above its p-value an interval leaves out 0, and just below it holds 0."""
    for place, pvalue in enumerate(fit.tidy().p_value):
        for alpha in (pvalue * 0.999, pvalue * 1.001, 0.05):
            if 1e-12 < alpha < 0.99:
                row = fit.tidy(alpha).iloc[place]
                assert (pvalue < alpha) == (row.conf_low > 0 or row.conf_high < 0)


@pytest.mark.parametrize("kind", [name for name in KINDS if "rq" in name and "dummies" not in name])
def test_a_p_value_is_under_alpha_exactly_when_the_interval_leaves_out_zero(kind):
    assert_agree(original(kind))


@pytest.mark.parametrize("se", [None, "boot", "nid"])
def test_tests_intervals_and_bands_agree_by_any_method(se):
    rng = np.random.default_rng(5)
    X, clusters = rng.exponential(size=(150, 3)), None if se == "nid" else np.arange(150) % 15
    y = X @ [0.3, 0.1, 0] + rng.standard_t(3, 150)
    fit = jaxqr.rq(X, y, [0.2, 0.5, 0.8], se=se, cluster=clusters)
    assert_agree(fit)
    bands, own = (each.set_index(["term", "tau"]) for each in (fit.bands(), fit.tidy()))
    assert (bands.conf_low <= own.conf_low.loc[bands.index]).all()
    assert (bands.conf_high >= own.conf_high.loc[bands.index]).all()
