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

from jaxqr.errors import JaxqrError
from jaxqr.estimation.driver import Solution
from jaxqr.estimation.estimator import estimate
from jaxqr.estimation.problem import Problem
from jaxqr.runtime.programs import run_compiled


def row_influence(solution: Solution, which: slice) -> np.ndarray:
    """∂ coefficients[which] / ∂ log w_i, a row for each i."""
    return _derivatives(solution, which, in_theta=False)[: len(solution.problem.y)]


def outside_sensitivity(solution: Solution, which: slice) -> np.ndarray:
    """∂ coefficients[which] / ∂ θ_j, a row for each of the values given in the information."""
    return _derivatives(solution, which, in_theta=True)


def _derivatives(solution: Solution, which: slice, in_theta: bool) -> np.ndarray:
    staged, fit = solution.staged, solution.estimate
    combinations = solution.coordinates.jacobian(staged, len(fit.coefficients))[which]
    if staged.smoothing == "exact":
        staged = replace(staged, smoothing="auto", kernel="logistic")
    else:
        staged = replace(staged, smoothing="given", bandwidth=np.float64(fit.bandwidth))
    derivatives = np.array(run_compiled(_pull_back, staged, combinations, in_theta=in_theta)).T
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
