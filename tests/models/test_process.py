"""Uniform bands and tests of the quantile process."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import jaxqr
from jaxqr import JaxqrError
from jaxqr.inference.uniform import SmallestPValue

TAUS = np.arange(1, 10) / 10


@pytest.fixture(scope="module")
def fit():
    """x1 widens the errors, with a slope that changes sign; x2 shifts y; x3 does nothing."""
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 2, (2000, 3))
    return jaxqr.rq(X, X[:, 1] + (1 + X[:, 0]) * rng.normal(size=2000), TAUS)


@pytest.mark.parametrize("correlation", [0, 0.6, 0.95])
def test_the_law_of_the_smallest_p_value_is_scipys(correlation):
    places = np.arange(5)
    matrix = correlation ** np.abs(places[:, None] - places)
    normal, scales = stats.multivariate_normal(cov=matrix, seed=0), 10.0**places
    covariance = matrix * np.outer(scales, scales)
    edge = np.full(5, stats.norm.isf(SmallestPValue(covariance, 0).pointwise_level(0.05) / 2))
    assert normal.cdf(edge, lower_limit=-edge) == pytest.approx(0.95, abs=0.005)
    one_sided = SmallestPValue(covariance, 0, two_sided=False).joint_pvalue(stats.norm.sf(2))
    assert one_sided == pytest.approx(1 - normal.cdf(np.full(5, 2)), abs=0.007)


def test_bands_lie_between_pointwise_intervals_and_bonferronis(fit):
    bands = fit.bands().set_index(["tau", "term"]).loc[fit.conf_int().index]
    assert list(fit.bands()) == ["term", "tau", "estimate", "conf_low", "conf_high"]
    assert (bands["conf_high"] > fit.conf_int()["conf_high"]).all()
    assert (bands["conf_high"] < fit.conf_int(0.05 / 9)["conf_high"]).all()
    # Past the draws' reach a band is Bonferroni's.
    assert np.allclose(fit.bands(alpha=1e-7)["conf_low"].min(), fit.conf_int(1e-7 / 9).min().min())
    nid = jaxqr.rq(fit.sample.X, fit.sample.y, fit.taus, se="nid")
    assert np.allclose(nid.bands(alpha=1e-7)["conf_low"].min(), nid.conf_int(1e-7 / 9).min().min())


def test_a_band_touches_zero_at_the_tests_p_value(fit):
    band = fit.bands("x3", fit.process_test("x3", "zero").pvalue)
    nearest = np.minimum(-band["conf_low"], band["conf_high"]).min()
    assert nearest == pytest.approx(0, abs=1e-3 * fit.bse.loc["x3"].min())


def test_each_null_is_rejected_where_it_is_false(fit):
    true = {"x1": [], "x2": ["constant", "positive"]}
    for term, nulls in true.items():
        for null in ("constant", "zero", "positive", "negative"):
            assert (fit.process_test(term, null).pvalue > 1e-3) == (null in nulls)
    test = fit.process_test(null="positive")
    assert test.term == "x1"
    assert test.statistic == pytest.approx(-fit.tvalues.loc["x1", test.tau])


def test_two_levels_give_the_wald_test():
    fit = jaxqr.rq("foodexp ~ income", jaxqr.datasets.engel(), [0.25, 0.75])
    assert fit.process_test("income").statistic ** 2 == pytest.approx(fit.equal_slopes_test()[0])


def test_clustered_bands_cover():
    rng, covered = np.random.default_rng(0), []
    for _ in range(150):
        groups = rng.integers(40, size=400)
        x, y = rng.normal(size=(2, 400)) + rng.normal(size=(2, 40))[:, groups]
        band = jaxqr.rq(x, y, TAUS[::2], cluster=groups).bands("x1")
        covered.append((band["conf_low"] * band["conf_high"] < 0).all())
    assert 0.9 <= np.mean(covered) < 1


def test_one_set_of_slopes_has_its_intervals_and_no_test():
    engel = jaxqr.datasets.engel()
    for fit in (jaxqr.rq("foodexp ~ income", engel), jaxqr.cqr("foodexp ~ income", engel)):
        band = fit.bands("income")[["conf_low", "conf_high"]]
        assert np.allclose(band, fit.conf_int().loc["income"])
        with pytest.raises(JaxqrError, match="several levels"):
            fit.process_test("income")


def test_bad_requests_name_their_cause(fit):
    with pytest.raises(JaxqrError, match="'constant'"):
        fit.process_test("x1", "flat")
    with pytest.raises(JaxqrError, match="not among the terms"):
        fit.bands("x9")
    counts = np.random.default_rng(0).poisson(0.5, 500)
    with pytest.raises(JaxqrError, match="residuals are zero"):
        jaxqr.rq(np.arange(500) % 2, counts, TAUS, se="sandwich").bands()


def test_the_plot_draws_the_band(fit):
    figure = fit.plot(terms="x1", uniform=True)
    (line,) = (each for each in figure.axes[0].lines if each.get_label() == "95% uniform band")
    assert np.array_equal(line.get_ydata(), fit.bands("x1")["conf_low"])
    plt.close(figure)
