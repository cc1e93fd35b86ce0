"""Derivatives of the estimate in each row's weight and in the outside information.

An exact fit rests on a few rows. A small change of weights leaves it where it is and a larger one
makes it jump, so its derivative is zero almost everywhere and predicts nothing. The fit smoothed
at the default bandwidth averages over those jumps, and stands in for it.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxqr.core.data import as_data
from jaxqr.core.pilot import bandwidth_rule
from jaxqr.errors import JaxqrError
from jaxqr.estimation.estimator import estimate
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.runtime.programs import run_compiled
from jaxqr.runtime.staging import stage


def row_influence(problem: Problem, fit: Estimate, which: slice) -> np.ndarray:
    """∂ coefficients[which] / ∂ log w_i, a row for each i."""
    return _derivatives(problem, fit, which, in_theta=False)[: len(problem.y)]


def outside_sensitivity(problem: Problem, fit: Estimate, which: slice) -> np.ndarray:
    """∂ coefficients[which] / ∂ θ_j, a row for each of the values given in the information."""
    return _derivatives(problem, fit, which, in_theta=True)


def _derivatives(problem: Problem, fit: Estimate, which: slice, in_theta: bool) -> np.ndarray:
    staged, coordinates = stage(problem)
    linear_part = coordinates._replace(level=0.0).to_user(problem, np.eye(len(fit.coefficients)))
    with jax.enable_x64(True):
        bandwidth = fit.bandwidth
        if problem.smoothing == "exact":
            data = as_data(staged.X, staged.y, staged.taus, staged.weights)
            bandwidth = bandwidth_rule(fit.scale, data)
            staged = replace(staged, kernel="logistic")
        staged = replace(staged, smoothing="given", bandwidth=np.float64(bandwidth))
    derivatives = np.array(
        run_compiled(_pull_back, staged, linear_part.T[which], in_theta=in_theta)
    ).T
    if not np.isfinite(derivatives).all():
        raise JaxqrError(
            "the estimate has no derivative here, since too few rows lie near the fit; "
            "use a wider bandwidth"
        )
    return derivatives


def _pull_back(problem: Problem, combinations: Array, in_theta: bool) -> Array:
    """The gradient of each combination of coefficients, one at a time to bound the memory."""
    information = problem.information

    def coefficients(change: Array) -> Array:
        if information is not None and in_theta:
            moved = replace(information, theta=information.theta + change)
            return estimate(replace(problem, information=moved)).coefficients
        return estimate(replace(problem, weights=problem.weights * (1 + change))).coefficients

    like = information.theta if information is not None and in_theta else problem.weights
    _, pull_back = jax.vjp(coefficients, jnp.zeros_like(like))
    return lax.map(lambda combination: pull_back(combination)[0], combinations)
