"""Whether a fit lies on or near tied outcomes, where it is not normal and no sandwich holds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxqr.estimation.effects.driver import tasks_of
from jaxqr.estimation.solution import Solution, Staged
from jaxqr.inference.induced.effects import zeros_of
from jaxqr.inference.induced.influences import line_arguments, line_of

_WINDOW_ERRORS = 3  # on each side of the fit
# Of the pairs of rows in the window. Chosen by simulation: one value then holds a fifth of it.
MOST_TIED = 0.04


class Level(NamedTuple):
    tau: float
    y: np.ndarray
    residuals: np.ndarray
    zero: np.ndarray
    fixed: int  # how many residuals are zero without any ties


class Ties(NamedTuple):
    """By level."""

    on_fit: np.ndarray  # the zero residuals beyond those that every exact fit has
    share: np.ndarray  # the chance that two rows near the fit have the same y, or both lie on it

    @property
    def are_material(self) -> bool:
        return bool((self.share > MOST_TIED).any())


def ties_of(solution: Solution, levels: Iterator[Level]) -> Ties:
    problem, found = solution.problem, []
    ordered = np.sort(problem.y)
    repeats = (ordered[1:] == ordered[:-1]).any()
    slopes = problem.X.shape[1]
    for tau, y, residuals, zero, fixed in levels:
        on_fit = max(int(zero.sum()) - fixed, 0)
        count = 2 * _WINDOW_ERRORS * np.sqrt(len(y) * (slopes + 1) * tau * (1 - tau))
        count, tied = min(int(np.ceil(count)), len(y) - int(zero.sum())), on_fit * (on_fit - 1)
        if repeats and count:
            distances = np.where(zero, np.inf, abs(residuals))
            near = y[distances <= np.partition(distances, count - 1)[count - 1]]
            sizes, count = np.unique(near, return_counts=True)[1], len(near)
            tied += int(sizes @ (sizes - 1))
        found.append((on_fit, tied / max((count + on_fit) * (count + on_fit - 1), 1)))
    return Ties(*(np.resize(each, len(problem.taus)) for each in zip(*found, strict=True)))


def levels_of(staged: Staged, y: np.ndarray) -> Iterator[Level]:
    problem, fit = staged.problem, staged.estimate._replace(smoothing_shifts=0.0)
    counted = (fit.weights > 0) & (True if problem.observed is None else problem.observed)
    rows = slice(None) if counted.all() else counted
    for arguments in zip(*line_arguments(problem, fit), strict=True):
        line = line_of(problem, fit, *arguments).within(rows)
        for tau, intercept in zip(line.taus, line.intercepts, strict=True):
            residuals, fixed = line.shared - intercept, problem.X.shape[1] + problem.intercept
            yield Level(tau, y[rows], residuals, abs(residuals) <= line.zero, fixed)


def levels_beside_effects(solution: Solution) -> Iterator[Level]:
    problem, fit = solution.problem, solution.absorbed
    y, others = problem.y[fit.order], problem.X.shape[1] + problem.composite
    for task, line in zip(tasks_of(problem, fit.panel), fit.lines, strict=True):
        by_level = task.taus, line.residuals(fit.panel), zeros_of(task, line)
        for tau, residuals, zero in zip(*by_level, strict=True):
            anchored = np.count_nonzero(fit.panel.groups.sums(zero.astype(int)))
            yield Level(tau, y, residuals, zero, others + anchored)
