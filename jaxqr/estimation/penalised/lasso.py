"""A weighted lasso on one data set, at any strengths, each solved from an answer nearby."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxqr.core.data import Data
from jaxqr.core.solvers.penalised.scaling import costs_of
from jaxqr.core.solvers.penalised.smoothed import Task, gradient_error
from jaxqr.estimation.penalised import screening
from jaxqr.estimation.penalised.columns import WorkingColumns
from jaxqr.estimation.penalised.exact import OnColumns
from jaxqr.estimation.penalised.solved import Solved, cold_start

_TOLERANCE = 1e-6  # of a smoothed fit, in the gradient's standard errors
# Screening needs near neighbours, so a fall in strength beyond this ratio is taken in stages.
_LONGEST_FALL, _MOST_STAGES = 0.65, 12
_FEW_COLUMNS = 60  # on so few, an exact fit gains less by stages than they cost


class PathPoint(NamedTuple):
    strength: float
    solved: Solved
    trend: np.ndarray | None = None  # of the coefficients, as the strength rises

    def towards(self, strength: float) -> Solved:
        """A guess at the answer for a lower strength. No coefficient changes its sign."""
        if self.trend is None:
            return self.solved
        here = self.solved.coefficients
        ahead = here + (strength - self.strength) * self.trend
        return self.solved._replace(coefficients=np.where(ahead * here > 0, ahead, 0))


def is_penalised(factors: np.ndarray) -> np.ndarray:
    """At any strength, an infinite factor holds its slope at 0, and a factor of 0 frees it."""
    return (factors > 0) & (factors < np.inf)


class Lasso:
    """`data` and `bandwidth` are in standard units. A slope's penalty is strength × its factor."""

    def __init__(
        self, data: Data, intercept: bool, factors: np.ndarray, bandwidth: float, kernel: str
    ) -> None:
        self.data, self.intercept, self.factors = data, intercept, factors
        self.bandwidth, self.kernel = np.float64(bandwidth), kernel
        self.levels, self._error = len(data.taus), gradient_error(data)

    @property
    def noise(self) -> float:
        """The standard error of the mean loss's gradient in a slope."""
        return float(self._error / self.levels)

    def penalties(self, strength: float) -> np.ndarray:
        return np.where(is_penalised(self.factors), strength * self.factors, self.factors)

    def solve(self, penalties: np.ndarray, start: Solved) -> Solved:
        costs = costs_of(penalties, self.levels, self.intercept)
        if not self.bandwidth:
            return screening.solve_exact(self.data, costs, start)
        task = Task(self.data, costs, self.bandwidth, _TOLERANCE * self._error)
        return screening.solve_smoothed(task, self.kernel, start, self._columns)

    @cached_property
    def _columns(self) -> WorkingColumns:
        return WorkingColumns(self.data.X)

    @cached_property
    def first(self) -> PathPoint:
        """The fit of the free columns alone, and a strength from which it is the answer."""
        penalties = self.penalties(np.inf)
        solved = self.solve(penalties, cold_start(self.data, self.intercept))
        if not self.bandwidth:
            costs = costs_of(penalties, self.levels, self.intercept)
            kept = np.append(np.ones(self.levels, bool), self.factors == 0)
            solved = OnColumns(self.data, costs, kept).with_ties_shared(solved)
        penalised = self.factors > 0
        ratios = solved.gradients[self.levels :][penalised] / self.factors[penalised]
        return PathPoint(float(ratios.max(initial=0)) / self.levels, solved)

    def descend(self, strength: float, start: PathPoint) -> PathPoint:
        """The answer at `strength`, from that at a greater one."""
        if strength >= start.strength:
            return start
        staged = self.bandwidth or len(self.factors) > _FEW_COLUMNS
        for _ in range(_MOST_STAGES if staged else 0):
            if (stage := _LONGEST_FALL * start.strength) <= strength:
                break
            start = self._step(stage, start)
        return self._step(strength, start)

    def _step(self, strength: float, start: PathPoint) -> PathPoint:
        solved = self.solve(self.penalties(strength), start.towards(strength))
        if solved.jumps or start.solved.jumps:
            return PathPoint(strength, solved)
        trend = (start.solved.coefficients - solved.coefficients) / (start.strength - strength)
        return PathPoint(strength, solved, trend)

    def slopes(self, solved: Solved) -> np.ndarray:
        return solved.coefficients[self.levels :]
