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
from jaxqr.estimation.estimator import estimate
from jaxqr.estimation.problem import Problem
from jaxqr.estimation.solution import Solution
from jaxqr.inference.linearisation import Linearisation
from jaxqr.runtime.programs import run_compiled
from jaxqr.weighting.draws import linear_response


def row_influence(solution: Solution, which: slice) -> np.ndarray:
    """∂ coefficients[which] / ∂ log w_i, a row for each i."""
    if solution.problem.factor is not None:
        return _beside_effects(solution, in_theta=False)
    return _derivatives(solution, which, in_theta=False)[: len(solution.problem.y)]


def outside_sensitivity(solution: Solution, which: slice) -> np.ndarray:
    """∂ coefficients[which] / ∂ θ_j, a row for each of the values given in the information."""
    if solution.problem.factor is not None:
        return _beside_effects(solution, in_theta=True)
    return _derivatives(solution, which, in_theta=True)


def _beside_effects(solution: Solution, in_theta: bool) -> np.ndarray:
    """The slopes' influences in the sandwich stand in, since effects have no smoothed fit."""
    problem, fit = solution.problem, solution.estimate
    rows = Linearisation(solution).influences([np.asarray(problem.factor)]).rows
    if not np.isfinite(rows).all():
        raise JaxqrError("the estimate has no derivative here, since too few rows lie near the fit")
    if problem.information is None or fit.calibration is None:
        return rows
    found = linear_response(problem.information, fit.calibration)
    slopes = found.response.T @ rows
    if in_theta:
        return -problem.information.slopes(fit.calibration.theta, fit.weights).T @ slopes
    return rows - found.moments @ slopes


def _derivatives(solution: Solution, which: slice, in_theta: bool) -> np.ndarray:
    staged, fit, coordinates = solution.staged
    combinations = coordinates.jacobian(staged, len(fit.coefficients))[which]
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
