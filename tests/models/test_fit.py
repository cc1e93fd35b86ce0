"""The fit object: its shapes and labels, its tests, its predictions and its reports."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from households import FORMULA, TAUS, assert_same_fit, cqr, households, rq
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import jaxqr
from jaxqr import JaxqrError

DATA = households()
TERMS = ["Intercept", "a", "b"]


@pytest.fixture(scope="module")
def several():
    return rq()


@pytest.fixture(scope="module")
def composite():
    return cqr()


@pytest.fixture(scope="module")
def median():
    return jaxqr.rq("foodexp ~ income", jaxqr.datasets.engel())


def test_one_level_gives_series(median):
    for series in (median.params, median.bse, median.tvalues, median.pvalues):
        assert list(series.index) == ["Intercept", "income"]
        assert series.dtype == np.float64
    assert median.conf_int().shape == median.cov_params().shape == (2, 2)
    assert_allclose(median.resid + median.predict(), jaxqr.datasets.engel()["foodexp"])
    assert_allclose(median.weights, np.full(235, 1 / 235))
    assert (median.nobs, median.df_resid, median.se, median.bandwidth) == (235, 233, "sandwich", 0)
    assert median.theta is None
    assert median.aux_test is None
    assert not jax.config.jax_enable_x64


def test_several_levels_give_frames(several):
    for frame in (several.params, several.bse, several.pvalues):
        assert (list(frame.index), list(frame.columns)) == (TERMS, TAUS)
    assert several.resid.shape == several.predict().shape == (len(DATA), 3)
    tidy = several.tidy(alpha=0.1).set_index(["tau", "term"])
    assert tidy.loc[(0.8, "b"), "estimate"] == several.params.loc["b", 0.8]
    assert_allclose(tidy["std_error"] ** 2, np.diag(several.cov_params()))
    pd.testing.assert_frame_equal(tidy[["conf_low", "conf_high"]], several.conf_int(0.1))
    expected = stats.t.interval(0.9, several.df.unstack(), tidy["estimate"], tidy["std_error"])
    assert_allclose(several.conf_int(0.1).T, expected)


def test_a_composite_fit_reports_slopes_and_exact_intercepts(composite):
    assert list(composite.params.index) == list(composite.cov_params().index) == ["a", "b"]
    quantiles = np.quantile(composite.resid, TAUS, method="inverted_cdf")
    assert_allclose(composite.intercepts, quantiles)
    expected = composite.intercepts + composite.params @ [1, 2]
    assert_allclose(composite.predict({"a": 1, "b": 2}).iloc[0], expected)
    assert list(composite.tidy()["term"]) == ["Intercept"] * 3 + ["a", "b"]
    assert list(cqr(levels=3).taus) == [0.25, 0.5, 0.75]


def test_results_are_copies():
    X, y = DATA[["a", "b"]].to_numpy(copy=True), DATA["y"].to_numpy(copy=True)
    fit = rq(X, y)
    X[:], y[:] = 0, 0
    params = fit.params
    params.iloc[:] = 0
    assert_same_fit(fit, rq())


def test_arrays_and_frames_stand_in_for_a_formula(several):
    from_arrays = rq(DATA[["a", "b"]].to_numpy().tolist(), list(DATA["y"]))
    from_frame = rq(DATA[["a", "b"]], DATA["y"])
    assert list(from_arrays.params.index) == ["Intercept", "x1", "x2"]
    assert_same_fit(from_arrays, several)
    assert_allclose(from_arrays.predict([1, 2]), several.predict({"a": 1, "b": 2}))
    assert_allclose(from_frame.predict(DATA[["b", "y", "a"]]), several.predict())
    with pytest.raises(JaxqrError, match="3 columns and the fit 2"):
        from_arrays.predict(np.ones((4, 3)))


@given(st.lists(st.floats(-3, 3), min_size=3, max_size=3), st.floats(0.01, 100))
def test_regression_and_scale_equivariance(several, shift, scale):
    moved = rq(data=DATA.assign(y=scale * DATA["y"] + shift[0] + DATA[["a", "b"]] @ shift[1:]))
    assert_allclose(moved.params, scale * several.params + np.c_[shift], atol=1e-8)
    assert_allclose(moved.cov_params(), scale**2 * several.cov_params(), rtol=1e-6)


def test_a_fit_survives_pickling():
    aided = cqr(aux=jaxqr.KnownMeans({"w": 1.25}))
    for fit in (rq("y ~ center(a) + C(b > 0)"), rq(DATA[["a", "b"]], DATA["y"]), aided):
        copy = pickle.loads(pickle.dumps(fit))
        assert copy.summary() == fit.summary()
        pd.testing.assert_frame_equal(copy.predict(DATA[:3]), fit.predict(DATA[:3]))
        assert_same_fit(pickle.loads(pickle.dumps(fit)), fit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"se": "robust"}, "se must be one of 'sandwich'"),
        ({"se": "nid", "cluster": "street"}, "would ignore the clusters"),
        ({"se": "iid", "aux": jaxqr.KnownMeans({"w": 1})}, "would ignore the auxiliary"),
        ({"bandwidth": -1}, "bandwidth must be"),
        ({"bandwidth": "silverman"}, "bandwidth must be"),
        ({"kernel": "box"}, "unknown kernel"),
        ({"seed": -1}, "seed must be a whole number"),
        ({"tau": []}, "tau must be one level or"),
        ({"tau": "median"}, "tau must be a number"),
        ({"weights": "ww"}, "no column 'ww'; did you mean 'w'"),
        ({"weights": [1, 2]}, "weights has 2 values for 227 rows"),
        ({"cluster": np.zeros(227)}, "one cluster"),
        ({"adjusted": True}, "give aux"),
        ({"intercept": False}, "end the formula with '- 1'"),
        ({"data": np.ones((9, 3))}, "must be a pandas or polars frame"),
        ({"formula": DATA, "data": FORMULA}, "give a formula and a frame"),
        ({"formula": np.ones((9, 2, 2)), "data": np.ones(9)}, "rows by columns"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(JaxqrError, match=message):
        rq(**options)


# Tests of hypotheses


def test_one_restriction_is_the_t_test(several):
    test = several.wald_test("b = -1", tau=0.5)
    t = (several.params.loc["b", 0.5] + 1) / several.bse.loc["b", 0.5]
    df = several.df.loc["b", 0.5]
    assert_allclose(test, [t**2, 1, df, 2 * stats.t.sf(abs(t), df)])
    assert rq(se="nid").wald_test("b = -1", tau=0.5).df_denom == 224


def test_text_names_and_matrices_state_the_same_hypothesis(several, composite):
    assert_allclose(
        several.wald_test("a = 2, b = -a / 2"), several.wald_test([[0, 1, 0], [0, 0.5, 1]], [2, 0])
    )
    assert several.wald_test(["a", "b"]).df == 6
    slopes, covariance = composite.params, composite.cov_params()
    expected = slopes @ np.linalg.solve(covariance, slopes) / 2
    assert_allclose(composite.wald_test(["a", "b"]).statistic, expected)
    across = np.kron([[1, -1, 0], [1, 0, -1]], [0, 1, 0])
    assert_allclose(several.wald_test(across).statistic, several.equal_slopes_test("a").statistic)


def test_terms_with_signs_in_their_names():
    fit = rq("y ~ poly(a, 2)")
    test = fit.wald_test("poly(a, 2)[1] - 2 * `poly(a, 2)[2]` == 1e-1")
    assert_allclose(test, fit.wald_test([0, 1, -2], 0.1))


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("c = 0", "cannot read"),
        ("a * b = 0", "cannot read"),
        ("a, 2 * a", "repeat"),
        ([[1, 0]], "2 columns"),
        (None, "a hypothesis is"),
    ],
)
def test_bad_hypotheses(several, hypothesis, message):
    with pytest.raises(JaxqrError, match=message):
        several.wald_test(hypothesis)


# Clusters and the bootstrap


def test_copies_of_a_row_in_one_cluster_add_no_precision():
    once = DATA[:115]
    twice = pd.concat([once, once]).assign(person=lambda data: data.index)
    clustered, naive = rq(data=twice, cluster="person"), rq(data=twice, se="sandwich")
    assert (clustered.se, clustered.df_resid) == ("sandwich", 114)
    assert_allclose(np.mean(clustered.bse / naive.bse), np.sqrt(2), rtol=0.1)


def test_the_cluster_bootstrap_draws_clusters_whole():
    once = DATA[:115]
    twice = pd.concat([once, once]).assign(person=lambda data: data.index)
    draws = cqr(data=twice, cluster="person").bootstrap(300)
    assert "resampling clusters" in repr(draws)
    assert_allclose(draws.bse / cqr(data=twice).bootstrap(300).bse, np.sqrt(2), rtol=0.2)


def test_the_bootstrap(composite):
    draws = composite.bootstrap(300, seed=3)
    assert (draws.estimates.shape, draws.failed) == ((300, 2), 0)
    assert_allclose(draws.bse, draws.estimates.std())
    assert_allclose(draws.bse, composite.bse, rtol=0.2)
    assert_allclose(draws.cov_params(), draws.estimates.cov())
    percentile = np.quantile(draws.estimates, [0.05, 0.95], axis=0, method="weibull")
    assert_allclose(draws.conf_int(0.1).T, percentile)
    assert_allclose(
        draws.conf_int(0.1, "basic").T, 2 * composite.params.to_numpy() - percentile[::-1]
    )
    assert_allclose(
        draws.conf_int(0.1, "normal").T, stats.norm.interval(0.9, composite.params, draws.bse)
    )
    assert not draws.estimates.equals(composite.bootstrap(300, seed=4).estimates)

    fit = cqr(se="boot", draws=300, seed=3)
    assert_allclose(fit.bse, draws.bse)
    assert_allclose(fit.conf_int(), draws.conf_int())
    assert "300 draws, resampling rows; 0 failed" in fit.summary()
    with pytest.raises(JaxqrError, match="draws must be"):
        composite.bootstrap(10**12)


def test_failed_draws_are_counted_and_too_many_are_refused(composite):
    def failing(count):
        draws = composite.bootstrap(300, seed=3)
        raw = draws.resamples.raw
        raw.status[:count], raw.coefficients[:count] = 1, np.nan
        return draws

    some = failing(7)
    assert some.failed == some.estimates["a"].isna().sum() == 7
    assert "7 failed" in repr(some)
    assert_allclose(some.bse, some.estimates[7:].std())
    with pytest.raises(JaxqrError, match="150 of 300 bootstrap draws had no solution"):
        failing(150).conf_int()


# Prediction


def test_predictions_keep_the_index_and_missing_rows(several):
    new = pd.DataFrame({"a": [1, None, 3], "b": [0, 0, 1]}, index=["u", "u", "v"])
    bands = several.predict(new, interval=True)
    assert list(bands.index) == ["u", "u", "v"]
    assert bands.isna().all(axis=1).tolist() == [False, True, False]
    assert_allclose(bands["estimate"].iloc[2], several.params.T @ [1, 3, 1])
    assert several.predict({"a": [1, 2], "b": 0}).shape == (2, 3)
    assert several.predict(new[:0]).shape == (0, 3)
    with pytest.raises(JaxqrError, match="column 'a' is inf in row 0"):
        several.predict({"a": [np.inf], "b": [0]})


def test_the_interval_at_the_origin_is_the_intercepts(composite):
    bands = composite.predict({"a": 0, "b": 0}, interval=True)
    assert_allclose(bands["conf_high"].iloc[0], composite.tidy()["conf_high"][:3])


def test_the_distribution_function_inverts_the_quantiles(several, median):
    row = {"a": 2, "b": 0}
    assert_allclose(several.cdf(row, several.predict(row).iloc[0]).iloc[0], TAUS)
    density = several.density(row, np.linspace(-30, 40, 2000)).iloc[0]
    assert_allclose(np.trapezoid(density, density.index), 1, rtol=1e-4)
    assert several.cdf(DATA[:2]).shape == (2, 400)
    with pytest.raises(JaxqrError, match="needs a grid of levels"):
        median.cdf({"income": 500})


# Summaries


def test_the_summary_names_its_method_and_numbers(median):
    summary = median.summary()
    for text in (
        "foodexp ~ income",
        "sandwich (induced",
        "pseudo-R2 = 0.6206",
        "0.560181",
        "exact",
    ):
        assert text in summary
        assert text in summary._repr_html_()
    assert repr(summary) == str(summary)
    assert "one of many" not in summary


def test_the_summary_says_when_the_optimum_is_one_of_many():
    even = pd.DataFrame({"y": np.arange(200.0) ** 1.5, "a": [0, 1] * 100})
    assert "one of many" in jaxqr.rq("y ~ a", even).summary()


def test_names_stay_text():
    data = DATA.rename(columns={"a": "<b>\x1b[2J", "b": "收入"})
    summary = rq("y ~ `<b>\x1b[2J` + 收入", data).summary()
    assert "\x1b" not in summary
    assert "&lt;b&gt;" in summary._repr_html_()
    assert "<b>" not in summary._repr_html_()
    lines = summary.splitlines()
    wide, narrow = (next(x for x in lines if x.startswith(name)) for name in ("收入", "Intercept"))
    assert len(wide) == len(narrow) - 2  # each Chinese character takes two columns
