import jax
import numpy as np
import pytest
from scipy import integrate, stats

from jaxqr import JaxqrError
from jaxqr.core import check_loss, composite_loss, smoothed_check_loss
from jaxqr.core.kernels import cdf_and_density, get_kernel

pytestmark = pytest.mark.usefixtures("x64")

LAWS = {
    "logistic": stats.logistic(),
    "gaussian": stats.norm(),
    "epanechnikov": stats.beta(2, 2, loc=-1, scale=2),
    "uniform": stats.uniform(-1, 2),
}
POINTS = np.array([-3.0, -0.4, 0.0, 0.2, 2.5])


@pytest.mark.parametrize("kernel", LAWS)
def test_the_smoothed_loss_is_the_convolution(kernel):
    law, tau, h = LAWS[kernel], 0.3, 0.7
    low, high = np.clip(law.support(), -40, 40)

    def convolved(u):
        def integrand(z):
            return (u + h * z) * (tau - (u + h * z < 0)) * law.pdf(z)

        return integrate.quad(integrand, low, high, points=[np.clip(-u / h, low, high)])[0]

    expected = [convolved(u) for u in POINTS]
    np.testing.assert_allclose(smoothed_check_loss(POINTS, tau, h, kernel), expected, rtol=1e-8)
    slope = jax.grad(lambda u: smoothed_check_loss(u, tau, h, kernel).sum())(POINTS)
    np.testing.assert_allclose(slope, tau - law.cdf(-POINTS / h), atol=1e-14)
    np.testing.assert_allclose(get_kernel(kernel).density(POINTS), law.pdf(POINTS), atol=1e-14)


def test_no_bandwidth_gives_the_check_loss_and_a_negative_one_nan():
    np.testing.assert_array_equal(smoothed_check_loss(POINTS, 0.3, 0), check_loss(POINTS, 0.3))
    assert np.isnan(smoothed_check_loss(POINTS, 0.3, -1.0)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_shared_exponentials_survive_levels_far_apart(dtype):
    intercepts = np.array([-5000, -800, 0, 2.5, 900, 1e30], dtype)
    residuals = np.array([-1e30, -5001, -799.5, 1, 3, 100, 902], dtype)
    cdf, _ = cdf_and_density("logistic", *jax.device_put((intercepts, residuals)))
    expected = stats.logistic.cdf(intercepts[:, None] - residuals.astype(float))
    assert cdf.dtype == dtype
    np.testing.assert_allclose(cdf, expected, atol=5000 * np.finfo(dtype).eps)


def test_the_composite_loss_is_a_weighted_mean():
    counts, intercepts, taus = np.array([2, 0, 1, 3, 1]), np.array([-1.0, 1]), np.array([0.2, 0.7])
    u = np.repeat(POINTS, counts)[:, None] - intercepts
    expected = np.mean(taus * u + 0.5 * np.logaddexp(0, -u / 0.5))
    assert composite_loss(POINTS, intercepts, taus, 0.5, counts) == pytest.approx(expected)


def test_mistakes_are_named():
    with pytest.raises(JaxqrError, match="unknown kernel 'box'"):
        smoothed_check_loss(1.0, 0.5, 1.0, "box")
    with pytest.raises(JaxqrError, match="one intercept for each level"):
        composite_loss(POINTS, np.zeros(3), np.array([0.5]), 1.0)
