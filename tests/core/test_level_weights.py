import jax
import numpy as np
import pytest
from oracles import highs, highs_lasso, objective, penalised_objective
from scipy.special import expit

from jaxqr.core import Status, composite_loss, fit_smoothed
from jaxqr.core.data import as_data
from jaxqr.core.pilot import fit_pilot
from jaxqr.core.solvers.exact import solve_exact
from jaxqr.core.solvers.level_weights import solve_weighted
from jaxqr.core.solvers.penalised.fits import solve_exact_l1, solve_smoothed_l1
from jaxqr.core.solvers.smoothed import solve_smoothed

TAUS = np.array([0.1, 0.3, 0.5, 0.8])
SOLVERS = {
    "exact": lambda data: solve_exact(data, fit_pilot(data, True), True),
    "lasso": lambda data: (solve_exact_l1(data, 0.05, True), None),
    "smoothed": lambda data: (
        solve_smoothed(data, 0.2, fit_pilot(data, True), "logistic", True),
        0,
    ),
    "smoothed lasso": lambda data: (solve_smoothed_l1(data, 0.2, 0.05, "logistic", True, None), 0),
}


def problem(seed, n=60, p=3):
    rng = np.random.default_rng(seed)
    X, counts = rng.normal(size=(n, p)), rng.permutation([0, 1, rng.integers(3), 4])
    y = X[:, 0] + rng.lognormal(size=n)
    return X, y.round() if seed % 3 == 2 else y, rng.exponential(size=n), counts


def on_numpy(solver, X, y, weights, level_weights):
    with np.errstate(all="ignore"):
        return solve_weighted(SOLVERS[solver], as_data(X, y, TAUS, weights), level_weights, True)[0]


@pytest.mark.parametrize(("n", "p", "count"), [(60, 3, 20), (700, 2, 3), (100, 33, 3)])
def test_whole_weights_are_repeated_levels_of_the_linear_program(n, p, count):
    for seed in range(count):
        X, y, weights, counts = problem(seed, n, p)
        taus, fit = TAUS.repeat(counts), on_numpy("exact", X, y, weights, counts / 7)
        ours = objective(X, y, taus, fit.intercepts.repeat(counts), fit.slopes, weights)
        best = objective(X, y, taus, *highs(X, y, taus, weights), weights)
        assert ours == pytest.approx(best, rel=1e-9)
        # Also a level without weight has its quantile for an intercept.
        left, shares = y - X @ fit.slopes - fit.intercepts[:, None], weights / weights.sum()
        assert np.all(((left < -1e-9) @ shares <= TAUS) & ((left < 1e-9) @ shares >= TAUS))


def test_with_a_penalty():
    for seed in range(6):
        (X, y, weights, counts), l1 = problem(seed), np.full(3, 0.05)
        taus, fit = TAUS.repeat(counts), on_numpy("lasso", X, y, weights, counts)
        ours = penalised_objective(
            X, y, taus, fit.intercepts.repeat(counts), fit.slopes, l1, weights
        )
        assert ours == pytest.approx(highs_lasso(X, y, taus, l1, weights), rel=1e-9)


@pytest.mark.parametrize(("solver", "l1"), [("smoothed", 0), ("smoothed lasso", 0.05)])
def test_a_smoothed_fit_has_no_gradient_left(solver, l1):
    for seed in range(12):
        X, y, weights, counts = problem(seed)
        shares = counts * np.random.default_rng(seed).lognormal(0, 1 if l1 else 4, 4)
        fit, shares = on_numpy(solver, X, y, weights, shares), shares / shares.sum()
        gaps = fit.intercepts[:, None] - (y - X @ fit.slopes)
        scores = (expit(gaps / 0.2) - TAUS[:, None]) * weights / weights.sum()
        assert abs(scores.sum(axis=1)[counts > 0]).max() < 1e-6
        misses = abs(shares @ scores @ X + l1 * np.sign(fit.slopes)) - l1 * (fit.slopes == 0)
        assert misses.max() < 1e-8


@pytest.mark.parametrize("bad", [[1, -1, 1, 1], [0, 0, 0, 0], [1, np.inf, 1, 1], [np.nan] * 4])
def test_weights_out_of_range_fail(bad):
    fit = on_numpy("exact", *problem(0)[:3], bad)
    assert fit.status == Status.NOT_FINITE
    assert np.isnan(fit.intercepts).all()


@pytest.mark.usefixtures("x64")
def test_traced_weights_give_the_same_fit_and_its_derivative():
    X, y, weights, _ = problem(0)
    shares, change = np.array([2.0, 0, 1, 0.5]), np.array([1.0, 0, -2, 0.3])
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        fit, moves = jax.jvp(
            lambda a: fit_smoothed(X, y, TAUS, 0.2, weights, level_weights=a)[:2],
            [shares],
            [change],
        )
    here, up, down = (
        np.concatenate(on_numpy("smoothed", X, y, weights, shares + step * change)[:2])
        for step in (0, 1e-4, -1e-4)
    )
    np.testing.assert_allclose(np.concatenate(fit), here, atol=1e-8)
    np.testing.assert_allclose(np.concatenate(moves), (up - down) / 2e-4, atol=1e-5)
    loss = composite_loss(y, TAUS, TAUS, 0.0, level_weights=[2, 0, 1, 0])
    twice = TAUS[[0, 0, 2]]
    assert loss == pytest.approx(objective(X, y, twice, twice, np.zeros(3)) / 180)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(("solver", "l1"), [("smoothed", None), ("smoothed lasso", 0.05)])
def test_the_derivative_in_a_weight_of_zero_is_one_sided(solver, l1):
    (X, y, weights, _), shares, step = problem(0), np.array([0, 2.0, 1, 0]), 1e-4
    found = jax.jacrev(
        lambda a: fit_smoothed(X, y, TAUS, 0.2, weights, l1=l1, level_weights=a).slopes
    )(shares)
    here, *moved = (
        on_numpy(solver, X, y, weights, shares + change).slopes for change in (0, *step * np.eye(4))
    )
    assert abs(found[0, [0, 3]]).min() > 1e-3
    np.testing.assert_allclose(found.T, (moved - here) / step, atol=2e-4)
