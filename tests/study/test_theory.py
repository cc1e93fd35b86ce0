import numpy as np
import pytest
from scipy import optimize

from jaxqr.study import theory
from jaxqr.study.config import Estimator, Population
from jaxqr.study.laws import Law

OLS, MEDIAN, CQR = (Estimator(method=method) for method in ("ols", "rq", "cqr"))


@pytest.mark.parametrize(
    ("law", "estimator", "variance"),
    [
        (Law(law="normal", scale=3), OLS, 9),
        (Law(law="t", df=3), OLS, 3),
        (Law(law="contaminated"), OLS, 0.9 + 0.1 * 100),
        (Law(law="normal", scale=3), MEDIAN, 9 * np.pi / 2),
        (Law(law="cauchy"), MEDIAN, np.pi**2 / 4),
        # The logistic density at its quantile is τ(1 − τ), and the two sums have closed forms.
        (Law(law="logistic"), CQR, 3 * 20**2 / (20**2 - 1)),
    ],
)
def test_precision_has_its_closed_form(law, estimator, variance):
    assert 1 / theory.precision(law, estimator) == pytest.approx(variance, rel=1e-9)


def test_many_levels_reach_the_known_efficiency_at_the_normal():
    many = Estimator(method="cqr", K=199)
    assert theory.precision(Law(law="normal"), many) == pytest.approx(3 / np.pi, rel=1e-3)


def test_least_squares_has_no_precision_without_a_variance():
    assert theory.precision(Law(law="t", df=2), OLS) == 0
    assert theory.precision(Law(law="cauchy"), OLS) == 0
    assert theory.precision(Law(law="normal", spread=0.5), OLS) is None


@pytest.mark.parametrize(
    ("law", "estimator"),
    [
        (Law(law="normal", spread=0.5, scale=2), Estimator(method="rq", tau=0.9)),
        (Law(law="lognormal", spread=-0.5), Estimator(method="cqr", K=3)),
    ],
)
def test_population_slopes_are_those_of_a_very_large_sample(law, estimator):
    design = Population(slopes=[1, 2], covariance=[[4, 1], [1, 1]], errors=[law], n=100)
    generator, n = np.random.default_rng(0), 100_000
    X = generator.multivariate_normal([0, 0], design.covariance, n)
    errors = law.scale * np.exp(law.spread * X[:, 0] / 2) * law.draw(*generator.random((2, n)))
    taus = estimator.taus[:, None]

    def loss(shift):
        residuals = errors - X @ shift
        u = residuals - np.quantile(residuals, taus)
        return np.mean(u * (taus - (u < 0)))

    options = {"xatol": 1e-3, "initial_simplex": [[0, 0], [0.3, 0], [0, 0.3]]}
    shift = optimize.minimize(loss, [0, 0], method="Nelder-Mead", options=options).x
    assert abs(shift[0]) > 0.05
    slopes = theory.population_slopes(design, law, estimator)
    np.testing.assert_allclose(slopes - design.slopes, shift, atol=0.04 * abs(shift[0]) + 0.005)
