import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import highs, objective

from jaxqr.core import Status, fit_exact

pytestmark = pytest.mark.usefixtures("x64")

NINETEEN = np.arange(1, 20) / 20
MEDIAN = np.array([0.5])


def awkward_problem(rng, n, p):
    """Continuous, tied, counted or mostly zero outcomes, with one of four kinds of weights."""
    while True:
        X = rng.normal(size=(n, p))
        if rng.random() < 0.5:
            X = np.round(X)
        kinds = [np.ones(n), rng.exponential(size=n), rng.poisson(1, n), rng.lognormal(0, 3, n)]
        weights = kinds[rng.integers(4)].astype(float)
        if np.linalg.matrix_rank(np.column_stack([np.ones(n), X])[weights > 0]) == p + 1:
            break
    signal = X @ rng.normal(size=p)
    outcomes = [
        signal + rng.standard_t(2, n),
        signal + (1 + np.abs(X[:, 0])) * rng.lognormal(size=n),
        np.round(signal + rng.normal(size=n)),
        rng.poisson(np.exp(np.clip(signal / 2, -3, 3))),
        np.maximum(signal + rng.normal(size=n) - 1, 0),
    ]
    return X, outcomes[rng.integers(5)].astype(float), weights


def fit_padded(size, X, y, taus, weights, **options):
    """Rows of zero weight let problems of many sizes share one compilation."""
    extra = (0, size - len(y))
    X, y, weights = np.pad(X, (extra, (0, 0))), np.pad(y, extra), np.pad(weights, extra)
    return jax.device_get(fit_exact(X, y, taus, weights, **options))


def assert_optimal(fit, X, y, taus, weights, intercept=True):
    assert fit.status == Status.OK
    best = objective(X, y, taus, *highs(X, y, taus, weights, intercept), weights)
    ours = objective(X, y, taus, fit.intercepts, fit.slopes, weights)
    # The second term is the rounding of a perfect fit, whose optimum is 0.
    assert abs(ours - best) <= 1e-9 * best + 1e-14 * len(taus) * (weights @ (1 + np.abs(y)))


@pytest.mark.parametrize(
    ("levels", "sizes", "p", "count"),
    [
        (1, (5, 128), 2, 200),
        (1, (129, 2000), 5, 150),
        (19, (5, 128), 2, 120),
        (19, (129, 2000), 3, 30),
    ],
)
def test_500_problems_reach_the_linear_programs_optimum(levels, sizes, p, count):
    rng = np.random.default_rng([levels, p])
    for n in np.geomspace(*sizes, count).round().astype(int):
        X, y, weights = awkward_problem(rng, n, p)
        taus = NINETEEN if levels == 19 else rng.choice([0.01, 0.1, 0.25, 0.5, 0.9, 0.99], 1)
        assert_optimal(fit_padded(sizes[1], X, y, taus, weights), X, y, taus, weights)


def test_without_an_intercept():
    rng = np.random.default_rng(0)
    for tau in np.linspace(0.05, 0.95, 10):
        X, y, weights = awkward_problem(rng, 60, 2)
        X[:, 0] += 3
        fit = fit_padded(128, X, y, np.array([tau]), weights, intercept=False)
        assert fit.intercepts == 0
        assert_optimal(fit, X, y, np.array([tau]), weights, intercept=False)


@given(st.integers(0, 10**6), st.sampled_from([1e-9, -3.0, 1e9]), st.floats(0.05, 0.95))
def test_equivariance(seed, factor, tau):
    rng = np.random.default_rng(seed)
    X, y, weights = rng.normal(size=(128, 2)), rng.normal(size=128), rng.exponential(size=128)
    shift = rng.normal(size=2)
    plain = fit_padded(128, X, y, np.array([tau]), weights)
    level = np.array([tau if factor > 0 else 1 - tau])
    moved = fit_padded(128, X, factor * (y + X @ shift + 5), level, weights)
    np.testing.assert_allclose(moved.slopes / factor, plain.slopes + shift, atol=1e-11)
    np.testing.assert_allclose(moved.intercepts / factor, plain.intercepts + 5, atol=1e-11)


@given(st.integers(0, 10**6))
def test_weights_equal_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    X, y, counts = rng.normal(size=(40, 2)), rng.normal(size=40), rng.integers(0, 4, 40)
    rows = np.repeat(np.arange(40), counts)
    weighted = fit_padded(128, X, y, NINETEEN, counts * 1.0)
    repeated = fit_padded(128, X[rows], y[rows], NINETEEN, np.ones(len(rows)))
    values = [objective(X, y, NINETEEN, *fit[:2], counts) for fit in (weighted, repeated)]
    assert values[0] == pytest.approx(values[1], rel=1e-12)


def test_failures_are_nan_and_spare_the_other_lanes():
    rng = np.random.default_rng(1)
    X, y = np.tile(rng.normal(size=(40, 2)), (60, 1, 1)), rng.normal(size=(60, 40))
    weights = np.ones((60, 40))
    X[0, :, 1] = 2 * X[0, :, 0] + 1
    weights[1, 2:] = 0
    y[2, 5], weights[3, 0] = np.inf, -1
    fits = jax.device_get(jax.vmap(fit_exact, (0, 0, None, 0))(X, y, NINETEEN, weights))
    assert fits.status[:4].tolist() == [Status.SINGULAR] * 2 + [Status.NOT_FINITE] * 2
    assert np.isnan(fits.slopes[:4]).all()
    for lane in range(4, 60):
        fit = jax.tree.map(lambda leaf, lane=lane: leaf[lane], fits)
        assert_optimal(fit, X[lane], y[lane], NINETEEN, weights[lane])


def test_many_rows_meet_the_subgradient_condition():
    """Checked in NumPy, on skewed columns and a dummy that a subsample is likely to miss."""
    rng = np.random.default_rng(2)
    n, tau = 70_001, 0.9
    X = np.column_stack([rng.lognormal(size=(n, 3)), np.arange(n) % 17_000 == 7])
    y = X.sum(axis=1) + (1 + X[:, 0]) * rng.standard_t(3, n)
    fit = jax.device_get(fit_exact(X, y, tau))
    Z = np.column_stack([np.ones(n), X])
    residuals = y - Z @ np.append(fit.intercepts, fit.slopes)
    basis = np.argsort(np.abs(residuals))[:5]
    scores = tau - (residuals < 0)
    scores[basis] = 0
    duals = np.linalg.solve(Z[basis].T, -scores @ Z)
    assert np.abs(residuals[basis]).max() < 1e-11
    assert np.all((tau - 1 <= duals) & (duals <= tau))


def test_float32_stays_float32():
    rng = np.random.default_rng(3)
    X, y, _ = awkward_problem(rng, 128, 2)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        fit = fit_exact(X.astype(np.float32), y.astype(np.float32), MEDIAN)
    assert fit.slopes.dtype == fit.intercepts.dtype == jnp.float32
    best = objective(X, y, MEDIAN, *highs(X, y, MEDIAN))
    assert objective(X, y, MEDIAN, fit.intercepts, fit.slopes) == pytest.approx(best, rel=1e-5)
