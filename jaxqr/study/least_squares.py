"""Least squares, traced, with the same three functions as the quantile estimator has.

It gives a study its outside estimate, and the yardstick for the other estimators.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxqr.core.numerics.linalg import gram, invert_psd, solve_psd
from jaxqr.core.status import Status, first_failure
from jaxqr.estimation.bootstrap import draw_weights
from jaxqr.estimation.information import Calibration, calibrate, calibrate_draw
from jaxqr.estimation.problem import Draws, Estimate, Problem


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
    information = problem.information
    calibration = None if information is None else calibrate(information, problem.weights)
    coef, status = _fit(problem, problem.weights, calibration)
    weights = problem.weights if calibration is None else calibration.weights
    return Estimate(coef, weights / weights.sum(), 0.0, jnp.nan, True, status, calibration)


def bootstrap_draws(
    problem: Problem, fit: Estimate, key: Array, indices: Array, scheme: str
) -> Draws:
    def draw(index: Array) -> Draws:
        rows_key, outside_key = jax.random.split(jax.random.fold_in(key, index))
        weights = draw_weights(problem, jax.random.bits(rows_key, (), jnp.uint64), scheme)
        if problem.information is None or fit.calibration is None:
            return Draws(*_fit(problem, weights, None), False)
        calibration = calibrate_draw(problem.information, weights, fit.calibration, outside_key)
        return Draws(*_fit(problem, weights, calibration), calibration.out_of_reach)

    return jax.vmap(draw)(indices)


def sandwich_covariance(problem: Problem, fit: Estimate) -> Array:
    """Aided by its own equations, least squares returns θ̂, and so has the covariance of θ̂."""
    own, information = solve(problem.X, problem.y, problem.weights)[1], problem.information
    if information is None:
        return own
    root = information.outside_root()
    outside = jnp.zeros_like(own) if root is None else root @ root.T
    return own @ solve_psd(own + outside, outside) if information.profiled else outside


def _fit(problem: Problem, weights: Array, calibration: Calibration | None) -> tuple[Array, Array]:
    calibrated = 0 if calibration is None else calibration.status
    coef, _ = solve(problem.X, problem.y, weights if calibration is None else calibration.weights)
    finite = jnp.isfinite(problem.X).all() & jnp.isfinite(problem.y).all()
    return coef, first_failure(
        (calibrated != 0, calibrated),
        (~finite, Status.NOT_FINITE),
        (jnp.isnan(coef).any(), Status.SINGULAR),
    )
