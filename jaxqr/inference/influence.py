"""Derivatives of the estimate in each row's weight and in the outside information.

An exact fit rests on a few rows. A small change of weights leaves it where it is and a larger one
makes it jump, so its derivative is zero almost everywhere and predicts nothing. The fit smoothed
at the default bandwidth averages over those jumps, and stands in for it.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxqr.errors import JaxqrError
from jaxqr.estimation.estimator import estimate
from jaxqr.estimation.problem import Problem
from jaxqr.estimation.solution import Solution
from jaxqr.inference.linearisation import Linearisation
from jaxqr.runtime.programs import run_compiled
from jaxqr.weighting.empirical_likelihood import steps_of
from jaxqr.weighting.steps import pull_back


def row_influence(solution: Solution, which: slice) -> np.ndarray:
    """∂ coefficients[which] / ∂ log w_i, a row for each i."""
    if _has_no_smoothed_fit(solution.problem):
        return _from_the_sandwich(solution, which, in_theta=False)
    return _derivatives(solution, which, in_theta=False)[: len(solution.problem.y)]


def outside_sensitivity(solution: Solution, which: slice) -> np.ndarray:
    """∂ coefficients[which] / ∂ θ_j, a row for each of the values given in the information."""
    if _has_no_smoothed_fit(solution.problem):
        return _from_the_sandwich(solution, which, in_theta=True)
    return _derivatives(solution, which, in_theta=True)


def _has_no_smoothed_fit(problem: Problem) -> bool:
    return problem.factor is not None or problem.observed is not None


def _from_the_sandwich(solution: Solution, which: slice, in_theta: bool) -> np.ndarray:
    problem, fit, linear = solution.problem, solution.estimate, Linearisation(solution)
    rows = linear.influences([np.asarray(problem.factor)]).rows @ linear.loadings()[which].T
    if not np.isfinite(rows).all():
        raise JaxqrError("the estimate has no derivative here, since too few rows lie near the fit")
    if in_theta and (aid := solution.aid):
        slopes = problem.steps[-1].linearised(aid.calibration, aid.before).response.T @ rows
        return -aid.information.slopes(aid.calibration.theta, fit.weights).T @ slopes
    return pull_back(problem.steps, fit.steps, problem.weights, rows)[0]


def _derivatives(solution: Solution, which: slice, in_theta: bool) -> np.ndarray:
    staged, fit, coordinates = solution.staged
    combinations = coordinates.jacobian(staged, len(fit.coefficients))[which]
    if staged.smoothing == "exact":
        staged = replace(staged, smoothing="auto", kernel="logistic")
    else:
        staged = replace(staged, smoothing="given", bandwidth=np.float64(fit.bandwidth))
    derivatives = np.array(run_compiled(_gradients, staged, combinations, in_theta=in_theta)).T
    if not np.isfinite(derivatives).all():
        raise JaxqrError(
            "the estimate has no derivative here, since too few rows lie near the fit; "
            "use a wider bandwidth"
        )
    return derivatives


def _gradients(problem: Problem, combinations: Array, in_theta: bool) -> Array:
    """The gradient of each combination of coefficients, one at a time to bound the memory."""
    steps: Any = problem.steps

    def coefficients(change: Array) -> Array:
        if not in_theta:
            return estimate(replace(problem, weights=problem.weights * (1 + change))).coefficients
        moved = replace(steps[-1].information, theta=steps[-1].information.theta + change)
        return estimate(replace(problem, steps=steps[:-1] + steps_of(moved))).coefficients

    like = steps[-1].information.theta if in_theta else problem.weights
    _, gradient = jax.vjp(coefficients, jnp.zeros_like(like))
    return lax.map(lambda combination: gradient(combination)[0], combinations)
