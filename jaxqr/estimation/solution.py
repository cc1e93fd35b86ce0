"""A problem solved from the host: NumPy in, NumPy out, always in float64."""

from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from jaxqr.core.data import Data
from jaxqr.core.status import Status
from jaxqr.estimation.censoring import Stage, Walk
from jaxqr.estimation.effects.driver import Absorbed, Arranged, arrange, fit_effects
from jaxqr.estimation.estimator import estimate, exact_intercepts
from jaxqr.estimation.level_grid import fit_level_grid, suits_a_batch
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.estimation.sampling import INDEPENDENT
from jaxqr.estimation.staging import Coordinates, copied, padded_fit, stage
from jaxqr.runtime import programs
from jaxqr.runtime.blas import one_blas_thread, quietly
from jaxqr.weighting.empirical_likelihood import Aid, aid_in
from jaxqr.weighting.steps import outcome, weigh


class Staged(NamedTuple):
    """A problem and its estimate in the solvers' coordinates."""

    problem: Problem
    estimate: Estimate
    coordinates: Coordinates


class Solution:
    """A problem and its estimate, as the user knows them.

    Inference and draws need the solver's own view. That is kept from the solve, or else made again
    when it is first needed, as for a stored fit.
    """

    def __init__(self, problem: Problem, estimate: Estimate, **views: object) -> None:
        self.problem, self.estimate = problem, estimate
        vars(self).update(views)

    @property
    def aid(self) -> Aid | None:
        return aid_in(self.problem.steps, self.estimate.steps, self.problem.weights)

    @cached_property
    def staged(self) -> Staged:
        """Without effects."""
        problem, coordinates = stage(self.problem)
        coefficients = coordinates.to_solver(self.problem, self.estimate.coefficients)
        fit = padded_fit(self.estimate, len(problem.y))._replace(coefficients=coefficients)
        return Staged(problem, fit, coordinates)

    @cached_property
    def stages(self) -> list[Stage]:
        """With censoring, in the solvers' coordinates."""
        _solve_censored(self.staged.problem, walk := Walk())
        return walk.stages

    @property
    def rows(self) -> int:
        """How many have weight in the fit."""
        return int(np.count_nonzero(self.estimate.weights))

    @cached_property
    def arranged(self) -> Arranged:
        """With effects."""
        return arrange(self.problem, np.asarray(self.problem.factor))

    @cached_property
    def absorbed(self) -> Absorbed:
        """With effects."""
        return fit_effects(self.problem, self.arranged, self.estimate.weights)


def solve(problem: Problem, borrowed: bool = False) -> Solution:
    """Without effects. A failure comes back as a status.

    A `borrowed` X is the user's, who may change it. The solution then holds a copy.
    """
    (staged, coordinates), n = stage(problem), len(problem.y)
    if coordinates.keep_X or borrowed:
        X = staged.X[:n] if coordinates.keep_X else copied(problem.X, n)
        problem = replace(problem, X=X)
    walk = Walk()
    fit = solve_staged(staged) if problem.observed is None else _solve_censored(staged, walk)
    coefficients = coordinates.to_user(problem, fit.coefficients)
    found = padded_fit(fit, n)._replace(coefficients=coefficients)
    return Solution(problem, found, staged=Staged(staged, fit, coordinates), stages=walk.stages)


def solve_staged(staged: Problem) -> Estimate:
    unclustered = replace(staged, sampling=INDEPENDENT)
    on_host = partial(estimate, solver=fit_level_grid) if suits_a_batch(staged) else None
    fit = programs.run(estimate, unclustered, slopes_only=True, on_host=on_host)
    fit = padded_fit(fit, len(staged.y))
    if fit.status != Status.OK or not staged.composite:
        return fit
    # Always on NumPy, which sorts ten times as fast as XLA.
    smoothed, slopes = staged.split(fit.coefficients)
    with one_blas_thread(staged.X):
        data = Data(staged.X, staged.y, staged.taus, fit.weights)
        exact = exact_intercepts(staged, data, smoothed, slopes)
    return fit._replace(coefficients=staged.join(exact, slopes), smoothing_shifts=smoothed - exact)


def _solve_censored(staged: Problem, walk: Walk) -> Estimate:
    with quietly(staged.X):
        return estimate(staged, solver=walk)


def solve_with_effects(problem: Problem, arranged: Arranged) -> Solution:
    with np.errstate(all="ignore"):
        results = weigh(problem.steps, problem.weights)
    absorbed = fit_effects(problem, arranged, outcome(results, problem.weights).weights)
    found = absorbed.estimate._replace(steps=results, effects=absorbed.effects.T)
    return Solution(problem, found, arranged=arranged, absorbed=absorbed)
