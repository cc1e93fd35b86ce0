"""Least squares, traced, with the same three functions as the quantile estimator has.

It gives a study its outside estimate, and the yardstick for the other estimators.
"""

import jax.numpy as jnp
from jax import Array

from jaxqr.core.numerics.traced import each_draw, gram, invert_psd, solve_psd
from jaxqr.core.status import Status, first_failure
from jaxqr.estimation.bootstrap import as_draws, resample
from jaxqr.estimation.problem import Draws, Estimate, Problem
from jaxqr.weighting.empirical_likelihood import aid_in
from jaxqr.weighting.steps import outcome, weigh


def with_intercept(X: Array) -> Array:
    return jnp.concat([jnp.ones_like(X[:, :1]), X], axis=1)


def solve(X: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """The coefficients, intercept first, and their HC1 covariance. NaN for dependent columns."""
    # Centring keeps the digits that a column far from zero would cost the normal equations.
    centre = weights @ X / weights.sum()
    Z = with_intercept(X - centre[None, :])
    bread, full_rank = invert_psd(gram(Z, weights))
    coef = jnp.where(full_rank, bread @ ((weights * y) @ Z), jnp.nan)
    rows, size = (weights > 0).sum(), Z.shape[1]
    cov = bread @ gram(Z, (weights * (y - Z @ coef)) ** 2) @ bread * rows / (rows - size)
    back = jnp.eye(size).at[0, 1:].set(-centre)
    return back @ coef, back @ cov @ back.T


def estimate(problem: Problem) -> Estimate:
    results = weigh(problem.steps, problem.weights)
    weights, weighted = outcome(results, problem.weights)
    coef, status = _fit(problem, weights, weighted)
    return Estimate(coef, weights / weights.sum(), 0.0, jnp.nan, True, status, results)


def bootstrap_draws(
    problem: Problem, fit: Estimate, seed: Array, numbers: Array, scheme: str
) -> Draws:
    weights, weighted = resample(problem, fit, seed, numbers, scheme)
    return as_draws(fit, weighted, *each_draw(lambda own: _fit(problem, own, 0), weights))


def sandwich_covariance(problem: Problem, fit: Estimate) -> Array:
    """Aided by its own equations, least squares returns θ̂, and so has the covariance of θ̂."""
    own = solve(problem.X, problem.y, problem.weights)[1]
    if (aid := aid_in(problem.steps, fit.steps, problem.weights)) is None:
        return own
    root = aid.information.outside_root()
    outside = jnp.zeros_like(own) if root is None else root @ root.T
    return own @ solve_psd(own + outside, outside) if aid.information.profiled else outside


def _fit(problem: Problem, weights: Array, calibrated: Array | int) -> tuple[Array, Array]:
    coef, _ = solve(problem.X, problem.y, weights)
    finite = jnp.isfinite(problem.X).all() & jnp.isfinite(problem.y).all()
    return coef, first_failure(
        (calibrated != 0, calibrated),
        (~finite, Status.NOT_FINITE),
        (jnp.isnan(coef).any(), Status.SINGULAR),
    )
