from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import jit_as_front
from scipy import stats
from scipy.special import expit

from jaxqr.core import fit_smoothed
from jaxqr.core.numerics import noise
from jaxqr.estimation import bootstrap, driver, estimator, resamples
from jaxqr.estimation.bands import find_bands
from jaxqr.estimation.estimator import estimate
from jaxqr.estimation.nearby import find_nearby
from jaxqr.estimation.problem import Problem
from jaxqr.estimation.resampling import run_bootstrap
from jaxqr.runtime.staging import stage
from jaxqr.study.config import find, read
from jaxqr.study.replicate import Cell, Shape, draw_sample
from jaxqr.study.runner import keys_of, root_keys

pytestmark = pytest.mark.usefixtures("x64")


def weights_of(problem, count, scheme="pairs", seed=0):
    def one(index):
        return resamples.draw_weights(problem, noise.draw_seed(np.uint64(seed), index), scheme)

    return np.asarray(jax.jit(jax.vmap(one))(np.arange(count)))


def test_counts_are_multinomial_and_leave_the_padding_out():
    problem = Problem(np.zeros((16, 1)), np.zeros(16), np.array([0.5]), np.arange(16) < 10)
    counts = weights_of(problem, 20_000)
    assert (counts[:, 10:] == 0).all()
    assert (counts.sum(axis=1) == 10).all()
    expected = np.eye(10) - 0.1
    np.testing.assert_allclose(np.cov(counts[:, :10].T), expected, atol=4 * (2 / 20_000) ** 0.5)
    assert abs(np.corrcoef(counts[1:, 0], counts[:-1, 0])[0, 1]) < 4 / 20_000**0.5

    clustered = weights_of(replace(problem, clusters=np.arange(16) % 10 // 2), 100)
    np.testing.assert_array_equal(clustered[:, 0:10:2], clustered[:, 1:10:2])
    assert (clustered.sum(axis=1) == 10).all()
    assert stats.kstest(weights_of(problem, 2000, "exponential")[:, :10].ravel(), "expon")[1] > 1e-3


def test_the_studys_own_draws_are_within_a_thousandth_of_a_standard_error():
    """Each draw is solved again from a cold start, to the limit of float64."""
    config, taus = read(find("paper"), None, None, None), np.arange(1, 20) / 20

    @jit_as_front
    def both(cell, root, number):
        data_key, seed = keys_of(root, number)[0], jnp.uint64(number)
        X, y, weights, information = draw_sample(config, Shape(100, 5000), cell, data_key)
        problem = Problem(
            X, y, taus, weights, information=information, composite=True, smoothing="auto"
        )
        fit = estimate(problem)

        def converged(index):
            weights = resamples.resample(problem, fit, seed, index, "pairs")[0]
            return fit_smoothed(X, y, taus, fit.bandwidth, weights, tolerance=1e-12).slopes

        indices = np.arange(200)
        draws = jax.vmap(partial(bootstrap.bootstrap_draw, problem, fit, seed, slopes_only=True))(
            indices
        )
        return draws.coefficients[:, -2:], jax.vmap(converged)(indices)

    roots = root_keys(config.seed, list(range(6)))
    for place, root in enumerate(roots):
        for number in range(10):
            quick, converged = both(Cell(place // 3, [30, 60, 100][place % 3], 5000), root, number)
            np.testing.assert_array_equal(np.isnan(quick), np.isnan(converged))
            assert np.nanmax(np.abs(quick - converged) / np.nanstd(converged, axis=0)) < 1e-3


@pytest.mark.parametrize("smoothing", ["exact", "auto"])
def test_draws_on_nearby_rows_are_optimal_for_all_rows(smoothing):
    """Whole clusters move the fit so far that some draws cross the other rows, and start again."""
    rng, n = np.random.default_rng(0), 40_960
    X, clusters = rng.normal(size=(n, 2)), np.arange(n) // 512
    y = X.sum(axis=1) + rng.normal(size=n) + rng.normal(size=n // 512)[clusters]
    taus = np.array([0.9])
    problem = Problem(X, y, taus, np.ones(n), clusters=clusters, smoothing=smoothing)
    problem = stage(problem)[0]
    solution = driver.solve(problem)
    fit, sides = solution.estimate, find_nearby(solution.staged, solution.staged_estimate).sides[0]
    draws, _ = run_bootstrap(solution, 60, seed=0)
    Z, crossed = np.column_stack([np.ones(n), problem.X]), 0
    for coefficients, weights in zip(draws.coefficients, weights_of(problem, 60), strict=True):
        residuals = problem.y - Z @ coefficients
        crossed += np.any((sides * residuals)[sides != 0] < 10 * fit.bandwidth)
        if smoothing == "auto":
            scores = weights * (expit(-residuals / fit.bandwidth) - 0.9)
            assert np.abs(scores @ Z).max() < 1e-3 * np.sqrt(0.09 * n)
        else:
            on_fit = (np.abs(residuals) < 1e-12) & (weights > 0)
            scores = weights * (0.9 - (residuals < 0)) * ~on_fit
            duals = np.linalg.solve(Z[on_fit].T, -scores @ Z) / weights[on_fit]
            assert np.all((duals > -0.1 - 1e-9) & (duals < 0.9 + 1e-9))
    assert 0 < crossed < 60


@pytest.mark.parametrize("rare", [False, True], ids=["plain", "with a rare column"])
def test_composite_draws_in_bands_are_optimal_at_all_levels(rare, monkeypatch):
    """A column of three rows defeats the shared Hessian in some draws, which then start again."""
    rng, n, taus = np.random.default_rng(0), 20_480, np.arange(1, 20) / 20
    X = np.column_stack([rng.normal(size=n), np.arange(n) < 3 if rare else rng.lognormal(size=n)])
    y = X.sum(axis=1) + rng.standard_t(3, n)
    solution = driver.solve(Problem(X, y, taus, np.ones(n), composite=True, smoothing="auto"))
    assert len(find_bands(solution.staged, solution.staged_estimate).banded.levels) < 8
    afresh, solve = [], estimator.solve_smoothed
    monkeypatch.setattr(
        estimator, "solve_smoothed", lambda *given: afresh.append(1) or solve(*given)
    )
    draws, _ = run_bootstrap(solution, 20, 0, "exponential", slopes_only=True)
    assert rare <= len(afresh) < 20

    Z = np.linalg.qr(X - X.mean(axis=0))[0]
    for fit, weights in zip(
        draws.coefficients, weights_of(solution.problem, 20, "exponential"), strict=True
    ):
        gaps = (fit[:19, None] + X @ fit[19:] - y) / solution.estimate.bandwidth
        scores = weights * (expit(gaps) - taus[:, None])
        assert np.abs(scores.sum(axis=1) / np.sqrt(n * taus * (1 - taus))).max() < 1e-3
        assert np.abs(scores.sum(axis=0) @ Z).max() < 1e-3 * np.sqrt(19**2 / 12)
