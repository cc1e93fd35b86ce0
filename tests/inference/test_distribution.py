import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from jaxqr.inference.distribution import cdf, density

TAUS = np.arange(1, 100) / 100


def test_true_quantiles_give_back_their_law():
    for law in (stats.norm(3, 2), stats.gamma(4), stats.t(3)):
        values = np.linspace(*law.ppf([0.001, 0.999]), 300)
        assert_allclose(cdf(values, law.ppf(TAUS), TAUS), law.cdf(values), atol=0.005)
        estimate = density(values, law.ppf(TAUS), TAUS, rows=10**5)
        assert_allclose(estimate, law.pdf(values), atol=0.06 * law.pdf(values).max())


@given(st.lists(st.integers(-5, 5), min_size=3, max_size=30).filter(lambda v: len(set(v)) > 1))
def test_any_quantiles_give_a_distribution(quantiles):
    quantiles, taus = np.sort(quantiles) * 1.0, np.linspace(0, 1, len(quantiles) + 2)[1:-1]
    values = np.linspace(-200, 200, 8001)
    probabilities, densities = cdf(values, quantiles, taus), density(values, quantiles, taus, 50)
    assert np.all(np.diff(probabilities) >= -1e-15)
    assert_allclose(probabilities[[0, -1]], [0, 1], atol=1e-6)
    assert densities.min() >= -1e-15
    assert_allclose(np.trapezoid(densities, values), 1, rtol=0.03)


def test_a_tie_is_a_jump_that_includes_its_mass():
    taus = np.array([0.2, 0.4, 0.6, 0.8])
    assert_allclose(cdf(np.array([-0.1, 0.0]), np.array([0.0, 0, 0, 1]), taus), [0, 0.6])
