"""The estimator from the host: NumPy in, NumPy out, always in float64."""

from dataclasses import replace
from typing import NamedTuple

from jaxqr.core.data import Data
from jaxqr.core.status import Status
from jaxqr.estimation.estimator import estimate, exact_intercepts
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.runtime import programs
from jaxqr.runtime.blas import one_blas_thread
from jaxqr.runtime.staging import Coordinates, copied, padded_fit, stage


class Solution(NamedTuple):
    """A fit and its data, as the user knows them and as they were staged for all its inference."""

    problem: Problem
    estimate: Estimate
    staged: Problem
    staged_estimate: Estimate
    coordinates: Coordinates


def solve(problem: Problem, borrowed: bool = False) -> Solution:
    """Fit a problem of NumPy arrays. A failure comes back as a status.

    A `borrowed` X is the user's, who may change it. The solution then holds a copy.
    """
    (staged, coordinates), n = stage(problem), len(problem.y)
    if coordinates.keep_X or borrowed:
        X = staged.X[:n] if coordinates.keep_X else copied(problem.X, n)
        problem = replace(problem, X=X)
    fit = solve_staged(staged)
    coefficients = coordinates.to_user(problem, fit.coefficients)
    found = padded_fit(fit, n)._replace(coefficients=coefficients)
    return Solution(problem, found, staged, fit, coordinates)


def restore(problem: Problem, found: Estimate) -> Solution:
    """The solution of a stored fit, which is not solved again."""
    staged, coordinates = stage(problem)
    coefficients = coordinates.to_solver(problem, found.coefficients)
    fit = padded_fit(found, len(staged.y))._replace(coefficients=coefficients)
    return Solution(problem, found, staged, fit, coordinates)


def solve_staged(staged: Problem) -> Estimate:
    unclustered = replace(staged, clusters=None, survey=None)
    fit = padded_fit(programs.run(estimate, unclustered, slopes_only=True), len(staged.y))
    if fit.status != Status.OK or not staged.composite:
        return fit
    # Always on NumPy, which sorts ten times as fast as XLA.
    smoothed, slopes = staged.split(fit.coefficients)
    with one_blas_thread(staged.X):
        data = Data(staged.X, staged.y, staged.taus, fit.weights)
        exact = exact_intercepts(staged, data, smoothed, slopes)
    return fit._replace(coefficients=staged.join(exact, slopes), smoothing_shifts=smoothed - exact)
