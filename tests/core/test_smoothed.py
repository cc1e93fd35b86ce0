import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import highs, objective
from scipy.special import expit

from jaxqr.core import Status, composite_loss, default_bandwidth, fit_smoothed

pytestmark = pytest.mark.usefixtures("x64")

TAUS = np.array([0.12, 0.5, 0.83])


def sample(seed, n=80):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2)) + np.array([0, 5])
    return X, X @ [1, 2] + rng.standard_t(3, n), rng.exponential(size=n)


def by_lbfgs(X, y, weights, bandwidth, kernel):
    def loss(point):
        return composite_loss(y - X @ point[3:], point[:3], TAUS, bandwidth, weights, kernel)

    optimiser = optax.lbfgs()

    def step(_, carry):
        point, state = carry
        value, gradient = jax.value_and_grad(loss)(point)
        move, state = optimiser.update(
            gradient, state, point, value=value, grad=gradient, value_fn=loss
        )
        return point + move, state

    start = jax.numpy.zeros(5)
    return jax.lax.fori_loop(0, 150, step, (start, optimiser.init(start)))[0]


@pytest.mark.parametrize("kernel", ["logistic", "gaussian", "epanechnikov", "uniform"])
def test_equals_lbfgs_on_the_composite_loss(kernel):
    X, y, weights = sample(0)
    fit = fit_smoothed(X, y, TAUS, 0.4, weights, kernel)
    expected = by_lbfgs(X, y, weights, 0.4, kernel)
    np.testing.assert_allclose(np.concatenate(fit[:2]), expected, atol=1e-6)


def test_tends_to_the_exact_optimum():
    X, y, weights = sample(1)
    exact = highs(X, y, TAUS, weights)
    for bandwidth in [1e-1, 1e-3, 1e-5, 1e-8]:
        fit = fit_smoothed(X, y, TAUS, bandwidth, weights)
        excess = objective(X, y, TAUS, *fit[:2], weights) - objective(X, y, TAUS, *exact, weights)
        # The two losses differ by at most h log 2 a row and level.
        assert 0 <= excess <= bandwidth * np.log(2) * 3 * weights.sum()
    np.testing.assert_allclose(fit.slopes, exact[1], atol=1e-6)


@given(st.integers(0, 10**6), st.sampled_from([1e-9, 0.3, 1e9]))
def test_the_fit_and_its_bandwidth_are_equivariant(seed, factor):
    X, y, weights = sample(seed)
    mixing, shift = np.array([[1e4, 0], [3e3, 1e-3]]), np.array([3.0, -7])
    moved_X, moved_y = X @ mixing, factor * (y + X @ shift + 11)
    bandwidth = float(default_bandwidth(X, y, weights))
    moved_bandwidth = float(default_bandwidth(moved_X, moved_y, 1e6 * weights))
    assert moved_bandwidth == pytest.approx(factor * bandwidth, rel=1e-7)
    plain = fit_smoothed(X, y, TAUS, bandwidth, weights)
    moved = fit_smoothed(moved_X, moved_y, TAUS, moved_bandwidth, 1e6 * weights)
    np.testing.assert_allclose(mixing @ moved.slopes / factor, plain.slopes + shift, atol=1e-7)


@given(st.integers(0, 10**6))
def test_weights_equal_repeated_rows(seed):
    X, y, _ = sample(seed)
    counts = np.random.default_rng(seed).multinomial(80, np.full(80, 1 / 80))
    rows = np.repeat(np.arange(80), counts)
    weighted = fit_smoothed(X, y, TAUS, 0.2, counts * 1.0)
    repeated = fit_smoothed(X[rows], y[rows], TAUS, 0.2, np.ones(80))
    np.testing.assert_allclose(weighted.slopes, repeated.slopes, atol=1e-8)


def test_an_outliers_size_does_not_matter_even_where_a_level_follows_it():
    X, y, weights = sample(2)
    weights[0] = weights.sum() / 4
    slopes, bandwidths = [], []
    for outlier in [1e6, 1e12]:
        y[0] = outlier
        bandwidths.append(float(default_bandwidth(X, y, np.ones(80))))
        slopes.append(fit_smoothed(X, y, TAUS, 0.2, np.ones(80)).slopes)
        assert fit_smoothed(X, y, TAUS, 0.2, weights).status == Status.OK
    assert bandwidths[0] == pytest.approx(bandwidths[1], rel=1e-7)
    np.testing.assert_allclose(*slopes, atol=1e-8)


def test_failures_are_nan():
    X, y, weights = sample(3)
    for status, arguments in [
        (Status.SINGULAR, (X[:, [0, 0]], y, TAUS, 0.2)),
        (Status.SINGULAR, (X * [1, 0] + [0, 0.1], y, TAUS, 0.2)),
        (Status.NOT_FINITE, (X, np.append(y[1:], np.nan), TAUS, 0.2)),
        (Status.NOT_FINITE, (X, y, TAUS + 0.17, 0.2)),
        (Status.NOT_FINITE, (X, y, TAUS, 0.0)),
    ]:
        fit = fit_smoothed(*arguments, weights)
        assert fit.status == status
        assert np.isnan(np.concatenate(fit[:2])).all()


def test_many_rows_have_a_zero_gradient_in_numpy():
    """The Hessian is sampled here, and the sample is likely to miss the rare column."""
    X, y, weights = sample(4, n=50_000)
    X = np.column_stack([X, np.arange(50_000) % 9000 == 11])
    for bandwidth in [0.01, 1.0]:
        fit = jax.device_get(fit_smoothed(X, y, TAUS, bandwidth, weights))
        scores = weights * (
            expit((fit.intercepts[:, None] + X @ fit.slopes - y) / bandwidth) - TAUS[:, None]
        )
        assert np.abs(np.append(scores.sum(axis=1), scores.sum(axis=0) @ X)).max() < 1e-5


def test_the_bandwidth_is_a_fifth_of_the_usual_rate_for_standard_normal_errors():
    rng = np.random.default_rng(5)
    X = rng.normal(size=(4000, 2))
    expected = ((2 + np.log(4000)) / 4000) ** 0.4 / 5
    assert default_bandwidth(X, X @ [5, -9] + rng.normal(size=4000)) == pytest.approx(
        expected, 0.06
    )


def test_float32_under_strict_promotion():
    X, y, weights = sample(6)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        fit = fit_smoothed(X.astype(np.float32), y.astype(np.float32), TAUS, 0.2, weights)
    assert fit.slopes.dtype == fit.intercepts.dtype == np.float32
    np.testing.assert_allclose(fit.slopes, fit_smoothed(X, y, TAUS, 0.2, weights).slopes, atol=1e-4)
