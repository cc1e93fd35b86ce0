"""The sandwich against closed forms, on samples large enough to stand for the population."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from compiling import jit_as_front
from numpy.testing import assert_allclose
from scipy import stats

from jaxqr import cqr, rq
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.inference.sandwich.assembly import sandwich
from jaxqr.weighting.calibration import Information, calibrate

pytestmark = pytest.mark.usefixtures("x64")
N = 160_000
X, NOISE, FIRST, SECOND = np.random.default_rng(0).normal(size=(4, N))
LEVELS = np.arange(1, 20) / 20


@jit_as_front
def covariance_at(problem, coefficients):
    weights, calibration = problem.weights / problem.weights.sum(), None
    if problem.information is not None:
        calibration = calibrate(problem.information, weights)
        weights = calibration.weights
    fit = Estimate(*[None] * len(Estimate._fields))._replace(
        coefficients=coefficients,
        weights=weights,
        bandwidth=problem.bandwidth,
        calibration=calibration,
        scale=jnp.quantile(jnp.abs(problem.y), 0.8),
        smoothing_shifts=0.0,
    )
    return sandwich(problem, fit).covariance


def linear(data, theta):
    offsets, slopes = data
    return offsets - slopes * theta[0]


def aided_composite(offsets, slopes, independent=0.0, shared=0.0):
    """n times the covariance. θ's outside estimate has the variances given, over n."""
    information = Information(
        linear,
        (np.column_stack(offsets), np.column_stack(slopes)),
        np.zeros(1),
        independent_root=np.sqrt([[independent / N]]),
        shared_root=np.sqrt([[shared / N]]),
    )
    problem = Problem(
        X[:, None], X + NOISE, LEVELS, np.ones(N), 0.02, None, information,
        composite=True, smoothing="given",
    )  # fmt: skip
    return N * np.asarray(covariance_at(problem, np.append(stats.norm.ppf(LEVELS), 1)))


ONE, ZERO = np.ones(N), np.zeros(N)
SIGNALS = (X * NOISE + FIRST / 2, SECOND / 2), (ONE, ONE)
LEAST_SQUARES = (NOISE, X * NOISE), (X, X**2)
UNAIDED = 1.0533


@pytest.mark.parametrize(
    ("moments", "precision", "theory"),
    [
        (((FIRST, SECOND), (ZERO, ZERO)), {}, UNAIDED),
        (SIGNALS, {}, UNAIDED - 1 / 1.25),
        (SIGNALS, {"independent": 1e8}, UNAIDED - 1 / 1.5),
        (LEAST_SQUARES, {"shared": 2.0}, UNAIDED - 1 + 2),
        (LEAST_SQUARES, {"independent": 2.0}, UNAIDED - 1 / 3),
    ],
    ids=["irrelevant", "known", "unknown", "plugged in", "weighed"],
)
def test_variance_of_the_composite_slope(moments, precision, theory):
    assert aided_composite(*moments, **precision)[-1, -1] == pytest.approx(theory, rel=0.04)


def test_composite_intercepts_vary_like_quantiles_less_the_known_mean():
    density = stats.norm.pdf(stats.norm.ppf(LEVELS))
    theory = LEVELS * (1 - LEVELS) / density**2 - 1
    assert_allclose(np.diag(aided_composite(*LEAST_SQUARES))[:-1], theory, rtol=0.2)


def two_groups(rows=N):
    """The errors' spread is 1 in one group and 3 in the other. τ = 0.25 and 0.75."""
    group = (np.arange(rows) % 2).astype(float)
    taus, z = np.array([0.25, 0.75]), stats.norm.ppf(0.75)
    y, weights = (1 + 2 * group) * NOISE[:rows], np.ones(rows)
    problem = Problem(group[:, None], y, taus, weights, clusters=np.arange(rows))
    return problem, np.array([-z, -2 * z, z, 2 * z])


def test_separate_levels_are_joint_and_robust_to_heteroscedasticity():
    quantiles = np.array([[3, 1], [1, 3]]) / 16 / stats.norm.pdf(stats.norm.ppf(0.75)) ** 2
    theory = np.kron(quantiles, 2 * np.array([[1, -1], [-1, 1 + 9]]))
    assert_allclose(N * covariance_at(*two_groups()), theory, rtol=0.15)


def test_copies_in_one_cluster_and_rows_without_weight_add_nothing():
    problem, coefficients = two_groups()
    half = np.arange(N) < N // 2
    first_half = covariance_at(replace(problem, weights=1e6 * half), coefficients)
    assert_allclose(first_half, 2 * covariance_at(problem, coefficients), rtol=0.2)

    tiny = replace(problem, weights=np.where(half, 1, 1e-14), clusters=np.arange(N) % (N // 2))
    assert_allclose(covariance_at(tiny, coefficients), first_half, rtol=1e-6)
    copies = replace(tiny, y=np.tile(problem.y[half], 2), weights=np.ones(N))
    assert_allclose(covariance_at(copies, coefficients), first_half, rtol=0.1)


def test_units_and_a_huge_outlier_change_nothing():
    problem, coefficients = two_groups()
    expected = covariance_at(problem, coefficients)
    y = np.where(problem.y == problem.y.min(), -1e12, problem.y)
    assert_allclose(covariance_at(replace(problem, y=y), coefficients), expected, rtol=1e-9)
    units = np.array([1e-9, 1e-15] * 2)
    rescaled = replace(problem, X=problem.X * 1e6, y=problem.y * 1e-9)
    found = covariance_at(rescaled, coefficients * units) / np.outer(units, units)
    assert_allclose(found, expected, rtol=1e-9)


def test_a_level_inside_a_tie_has_no_covariance():
    problem, coefficients = two_groups()
    censored = replace(problem, y=np.maximum(problem.y, 0))
    found = jnp.diag(covariance_at(censored, coefficients * [0, 0, 1, 1]))
    assert np.isnan(found).tolist() == [True, True, False, False]


def test_intervals_cover_where_the_errors_split_in_two_as_x_grows():
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        x = rng.exponential(size=250)
        y = rng.normal(size=250) * (1 + x / 2) + x * rng.choice([-1, 1], 250)
        covered += [np.prod(fit(x, y).conf_int().iloc[-1]) < 0 for fit in (rq, cqr)]
    assert 0.935 <= np.mean(covered) <= 0.98
