"""Censored quantile regression, by redistributing weight to the right (Portnoy 2003).

A censored row lies above the fit until the fit passes its censoring point. Let the fit have lain
above that point for a span M of the levels below τ. The row then keeps the share M / (1 − τ + M) of
its weight, and the rest lies at +∞, where the loss is linear. So the levels are fitted in turn,
along a grid, and M is summed by the trapezoid rule. A level is identified while its loss has a
minimum. Left censoring is the mirror image, so levels are given by their distance from the start.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxqr.core.data import Data, Fit, Start
from jaxqr.core.status import Status
from jaxqr.core.tolerances import tolerances
from jaxqr.errors import JaxqrError
from jaxqr.estimation.bootstrap import solve_draws
from jaxqr.estimation.estimator import fit_levels
from jaxqr.estimation.problem import Estimate, Problem

STEP = 0.025  # the trapezoid rule errs by about its square
_FINE_STEP = 0.005  # to which the last identified level is reported
_SMALL = tolerances(np.float64)


class Stage(NamedTuple):
    distance: float
    place: int | None  # among the levels that were asked for; None for one of the grid
    coefficients: np.ndarray


class Redistribution:
    """What the censored rows keep, as the fit goes up. Weights are rows by draws."""

    def __init__(self, problem: Problem, weights: np.ndarray, scale: float) -> None:
        self.problem, self.weights, self.side = problem, weights, 1 - 2 * problem.left_censored
        self._rows = np.flatnonzero(~np.asarray(problem.observed))
        self._Z = np.column_stack([np.full(len(self._rows), 1.0), problem.X[self._rows]])
        self._Z[:, 0], self._zero = problem.intercept, _SMALL.half_digits * scale
        self._span = np.zeros((len(self._rows), weights.shape[1]))
        self._passed, self.last = self._span > 0, 0.0

    def problem_at(self, distance: float) -> Problem:
        tau = 1 - distance if self.problem.left_censored else distance
        return replace(self.problem, taus=np.array([tau]))

    def at(self, distance: float, lagged: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The weights that are kept, and the gradient (1 + p, draws) of the rest's loss.

        A row that the fit passes in this step has lain below it for half the step, unless `lagged`.
        """
        span = self._span + (self._passed + 1.0) * (distance - self.last) / 2
        span = np.where(lagged & ~self._passed, self._span, span)
        moved = self.weights[self._rows] * (1 - distance) / (1 - distance + span)
        kept = self.weights.copy()
        kept[self._rows] = np.maximum(kept[self._rows] - moved, 0)
        return kept, -self.side * distance * self._Z.T @ moved

    def gaps(self, coefficients: np.ndarray) -> np.ndarray:
        """How far the fit has yet to go to each censored row; exactly 0 for one on it."""
        fitted = self._Z[:, not self.problem.intercept :] @ coefficients
        gaps = self.side * (self.problem.y[self._rows, None] - fitted)
        return gaps * (abs(gaps) > self._zero)

    def advance(self, distance: float, coefficients: np.ndarray) -> None:
        """To a level of the grid, whose fits have these coefficients (size, draws)."""
        passed = self.gaps(coefficients) < 0
        self._span += (1.0 * self._passed + passed) * (distance - self.last) / 2
        self._passed, self.last = passed, distance


def _schedule(problem: Problem) -> Iterator[tuple[float, int | None]]:
    """Each level that was asked for branches off the grid, so none depends on the others."""
    distances, count = 1 - problem.taus if problem.left_censored else problem.taus, 1
    for place in np.argsort(distances).tolist():
        while count * STEP < distances[place] - _SMALL.half_digits:
            yield count * STEP, None
            count += 1
        yield distances[place], place


class Walk:
    """A `solver` for `estimate`, which remembers its stages."""

    def __init__(self) -> None:
        self.stages: list[Stage] = []

    def __call__(
        self, problem: Problem, data: Data, width: np.ndarray, start: Start, tolerance: float | None
    ) -> tuple[Fit, np.ndarray]:
        moving = Redistribution(problem, data.weights[:, None], start.scale)
        count = len(problem.taus)
        found, unique = np.zeros((count, data.X.shape[1] + problem.intercept)), np.ones(count, bool)

        def solve(distance: float, lagged: bool = False) -> tuple[np.ndarray, np.ndarray]:
            level, (kept, offset) = moving.problem_at(distance), moving.at(distance, lagged)
            own = Data(*data[:2], level.taus, kept[:, 0] / kept.sum(), offset[:, 0] / kept.sum())
            fit, unique = fit_levels(level, own, width, start, tolerance)
            return level.join(*fit[:2]) + (np.nan if fit.status else 0), unique[0]

        def identified(distance: float) -> tuple[np.ndarray, np.ndarray] | None:
            """A fit that only the half step's weights hold in place is not."""
            coefficients, unique = solve(distance)
            if np.isnan(coefficients).any():
                return None
            rests_on_censored = (moving.gaps(coefficients[:, None]) == 0).any()
            if rests_on_censored and np.isnan(solve(distance, lagged=True)[0]).any():
                return None
            return coefficients, unique

        for distance, place in _schedule(problem):
            if (solved := identified(distance)) is None:
                tried = np.arange(moving.last + _FINE_STEP, distance - _FINE_STEP / 2, _FINE_STEP)
                raise _unidentified(problem, max(filter(identified, tried), default=moving.last))
            self.stages.append(Stage(distance, place, solved[0]))
            if place is None:
                moving.advance(distance, solved[0][:, None])
                start = start._replace(slopes=solved[0][problem.intercept :])
            else:
                found[place], unique[place] = solved
        return Fit(*problem.split(found.ravel()), np.int32(Status.OK), np.int32(0)), unique


def _unidentified(problem: Problem, reach: float) -> JaxqrError:
    if not reach:
        return JaxqrError(
            "the censored data identify no level: some term varies only among rows that are "
            "censored, or nearly so; drop it or merge rare levels, and check that event is 1 where "
            "y was observed"
        )
    left = problem.left_censored
    beyond = problem.taus[(1 - problem.taus if left else problem.taus) > reach + _SMALL.half_digits]
    return JaxqrError(
        f"the censored data do not identify tau = {beyond[-1 if left else 0]:g}: too much of the "
        f"weight lies in censored rows. The {'lowest' if left else 'last'} level that they "
        f"identify is {1 - reach if left else reach:.3g}"
    )


def censored_draws(
    problem: Problem, fit: Estimate, stages: list[Stage], weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """As `solve_draws`. Each draw redistributes its own weights, near the fit's stages."""
    own = Redistribution(problem, fit.weights[:, None], fit.scale)
    drawn = Redistribution(problem, weights, fit.scale)
    by_level, status = {}, np.zeros(weights.shape[1], np.int32)
    for distance, place, coefficients in stages:
        kept = own.at(distance)[0][:, 0]
        near = fit._replace(coefficients=coefficients, weights=kept / kept.sum())
        drawn.weights = np.where(status == 0, weights, np.nan)
        found, solved = solve_draws(own.problem_at(distance), near, *drawn.at(distance))
        status = np.where(status == 0, solved, status)
        if place is None:
            own.advance(distance, coefficients[:, None])
            drawn.advance(distance, found)
        else:
            by_level[place] = found
    return np.concatenate([by_level[place] for place in sorted(by_level)]), status
