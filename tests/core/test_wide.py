"""Exact fits on many columns, which go through the interior."""

import jax
import numpy as np
import pytest
from oracles import highs, objective

from jaxqr.core import Status, fit_exact
from jaxqr.core.data import as_data
from jaxqr.core.pilot import fit_pilot
from jaxqr.core.solvers import wide
from jaxqr.core.solvers.exact import solve_exact

P = 32


def wide_problem(seed):
    """Continuous, rounded, skewed or dummy columns; tied, perfect or wild outcomes; weights."""
    rng = np.random.default_rng(seed)
    n = rng.choice([70, 130, 250])
    X, rows = rng.normal(size=(n, P)), np.arange(n)
    crossed = np.hstack([np.eye(23)[rows % 23, 1:], np.eye(11)[rng.permutation(n) % 11, 1:]])
    X = [X, X.round(), np.exp(1.5 * X), crossed][seed % 4]
    signal = X @ rng.normal(size=P) / 3
    outcomes = [
        signal + rng.standard_cauchy(n),
        (signal + rng.normal(size=n)).round(),
        rng.poisson(1, n) * 1.0,
        np.maximum(signal + rng.normal(size=n), 0),
        signal + 1,
    ]
    weights = [np.ones(n), rng.lognormal(0, 2, n), rng.poisson(4, n) * 1.0][seed % 3]
    taus = np.arange(1, 4) / 4 if rng.random() < 0.3 else rng.choice([0.5, 0.5, 0.1, 0.99], 1)
    return X, outcomes[seed % 5], taus, weights


def on_numpy(X, y, taus, weights=None, intercept=True):
    assert wide.is_wide(*X.shape)
    with np.errstate(all="ignore"):
        data = as_data(X, y, taus, weights)
        return solve_exact(data, fit_pilot(data, intercept, rough=True), intercept)


def test_60_problems_reach_the_linear_programs_optimum():
    for seed in range(60):
        X, y, taus, weights = wide_problem(seed)
        intercept = len(taus) > 1 or seed % 7 > 0
        fit, _ = on_numpy(X, y, taus, weights, intercept)
        best = objective(X, y, taus, *highs(X, y, taus, weights, intercept), weights)
        ours = objective(X, y, taus, fit.intercepts, fit.slopes, weights)
        assert ours <= best * (1 + 1e-9) + 1e-13 * weights @ (1 + abs(y)), seed


def test_a_unique_optimum_needs_no_pivot_and_ignores_a_wild_outlier():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 50)), rng.normal(size=400)
    y[7] = 1e3
    expected = highs(X, y, [0.3])[1]
    y[7] = 1e12
    fit, unique = on_numpy(X, y, 0.3)
    np.testing.assert_allclose(fit.slopes, expected, atol=1e-10)
    assert unique
    assert fit.steps < 25


def test_dependent_columns_and_infinite_values_fail():
    X, y, _, _ = wide_problem(0)
    assert on_numpy(np.hstack([X, X[:, :1] - X[:, 1:2]]), y, 0.5)[0].status == Status.SINGULAR
    assert on_numpy(X[:20], y[:20], 0.5)[0].status == Status.SINGULAR
    assert on_numpy(X, np.where(y > 1, np.inf, y), 0.5)[0].status == Status.NOT_FINITE


@pytest.mark.usefixtures("x64")
def test_compiled_lanes_agree_with_numpy_also_among_ties():
    X, y, _, _ = wide_problem(3)
    outcomes = np.array([y, y.round(), np.random.default_rng(0).normal(size=len(y))])
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        fits = jax.device_get(jax.vmap(fit_exact, (None, 0, None))(X, outcomes, np.array([0.5])))
    for y, intercepts, slopes in zip(outcomes, fits.intercepts, fits.slopes, strict=True):
        best = objective(X, y, [0.5], *on_numpy(X, y, 0.5)[0][:2])
        assert objective(X, y, [0.5], intercepts, slopes) == pytest.approx(best, rel=1e-11)
