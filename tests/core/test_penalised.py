import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import highs_lasso, penalised_objective, smoothed_lasso_miss
from sparse_designs import random_problem, sparse_truth

from jaxqr import JaxqrError, core
from jaxqr.core.data import Data, as_data
from jaxqr.core.solvers.penalised.fits import solve_exact_l1, solve_smoothed_l1

TAUS = np.array([0.27, 0.52, 0.77])


def test_exact_fits_reach_the_optimum_of_highs():
    for seed in range(200):
        X, y, taus, weights, l1 = random_problem(seed)
        intercept = bool(seed % 10)
        with np.errstate(all="ignore"):
            fit = solve_exact_l1(as_data(X, y, taus, weights), l1, intercept)
        found = penalised_objective(X, y, taus, *fit[:2], l1, weights)
        best = highs_lasso(X, y, taus, l1, weights, intercept)
        assert found == pytest.approx(best, rel=1e-9, abs=1e-12), seed
        assert not ((fit.slopes != 0) & (abs(fit.slopes) < 1e-12) & (l1 > 0)).any(), seed


def test_smoothed_fits_meet_the_optimality_conditions():
    for seed in range(60):
        X, y, taus, weights, l1 = random_problem(seed)
        bandwidth = np.float64([0.01, 0.2, 5][seed % 3])
        with np.errstate(all="ignore"):
            data = as_data(X, y, taus, weights)
            fit = solve_smoothed_l1(data, bandwidth, l1, "logistic", True, None)
        miss = smoothed_lasso_miss(X, y, taus, *fit[:2], l1, bandwidth, weights)
        assert miss < 1e-8 * max(X.std(axis=0).max(), 1), seed


def exact(X, y, weights, l1, bandwidth):
    return core.fit_exact(X, y, TAUS, weights, l1=l1)


def smoothed(X, y, weights, l1, bandwidth):
    return core.fit_smoothed(X, y, TAUS, bandwidth, weights, l1=l1)


@pytest.mark.parametrize("solve", [exact, smoothed])
def test_compiled_fits_map_over_strengths_and_report_bad_input(solve, x64):
    X, y = sparse_truth(30, 40)
    weights, l1 = np.arange(30) % 4 * 1.0, np.outer([0.01, 0.1, 0.1, 0.1, 0.1], np.ones(40))
    l1[2, 0], l1[3, 0], l1[4, 0] = np.inf, -1, np.nan
    fits = jax.vmap(solve, (None, None, None, 0, None))(X, y, weights, l1, 0.3)
    assert fits.status.tolist() == [0, 0, 0, core.Status.NOT_FINITE, core.Status.NOT_FINITE]
    assert fits.slopes[2, 0] == 0 != fits.slopes[1, 0]
    assert np.isnan(fits.slopes[3:]).all()
    for b, slopes, each in zip(fits.intercepts, fits.slopes[:3], l1, strict=False):
        if solve is exact:
            found = penalised_objective(X, y, TAUS, b, slopes, each, weights)
            assert found == pytest.approx(highs_lasso(X, y, TAUS, each, weights), rel=1e-9)
        else:
            assert smoothed_lasso_miss(X, y, TAUS, b, slopes, each, 0.3, weights) < 1e-8


@pytest.mark.parametrize("solve", [exact, smoothed])
def test_gradients_match_finite_differences(solve, x64):
    rng, (X, y) = np.random.default_rng(1), sparse_truth(30, 40)
    point = X, y, rng.uniform(0.5, 2, 30), np.full(40, 0.08), np.float64(0.3)
    mix = rng.normal(size=43)
    both = jax.jit(jax.value_and_grad(lambda point: mix @ jnp.concatenate(solve(*point)[:2])))
    for place, gradient in enumerate(both(point)[1]):
        move = 1e-6 * rng.normal(size=gradient.shape)
        up, down = (
            both((*point[:place], point[place] + step, *point[place + 1 :]))[0]
            for step in (move, -move)
        )
        expected = pytest.approx(float(up - down) / 2, rel=1e-3, abs=1e-12)
        assert float((gradient * move).sum()) == expected


def test_float32_is_optimal_to_its_own_precision():
    (X, y), l1 = sparse_truth(80, 100), np.full(100, 0.05)
    data = Data(*(part.astype(np.float32) for part in (X, y, TAUS, np.full(80, 1 / 80))))
    with np.errstate(all="ignore"):
        sharp = solve_exact_l1(data, l1, True)
        smooth = solve_smoothed_l1(data, np.float32(0.3), l1, "logistic", True, None)
    assert sharp.slopes.dtype == smooth.slopes.dtype == np.float32
    found = penalised_objective(X, y, TAUS, *sharp[:2], l1)
    assert found == pytest.approx(highs_lasso(X, y, TAUS, l1), rel=1e-4)
    assert smoothed_lasso_miss(X, y, TAUS, *smooth[:2], l1, 0.3) < 1e-4


def test_a_penalty_of_the_wrong_length_is_refused():
    with pytest.raises(JaxqrError, match="one for each of 8 slopes"):
        core.fit_exact(*sparse_truth(20, 8), 0.5, l1=np.ones(3))
