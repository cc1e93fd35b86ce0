"""What all the draws of a staged fit share, found once on the host; and the draws left unsettled.

Those get a second attempt on more pairs, then the interior point method on all of these pairs, and
last the solvers of one fit. So no draw is lost or wrong, and only its cost differs.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from jaxqr.core.numerics import Array, eager
from jaxqr.core.solvers.draws.near import Near, solve_near, solve_thoroughly
from jaxqr.core.status import Status
from jaxqr.estimation.blocks import Factors, Reduced, Shared, run_block
from jaxqr.estimation.bootstrap import Solved, refit
from jaxqr.estimation.distances import distances_of, residuals_of
from jaxqr.estimation.lines import Line, shares_below, working_type
from jaxqr.estimation.multipliers import multipliers, unit_totals
from jaxqr.estimation.problem import Draws, Estimate, Problem
from jaxqr.estimation.reduction import lies_on_ties, near_pairs
from jaxqr.estimation.resamples import block_length

# Later attempts reach this much further. An exact draw takes this many times the pairs in its
# second attempt, and from the first on a mass of ties.
_SECOND_REACH, _THIRD_REACH, _MORE_EFFORT = 1.6, 4, 3
# On more pairs than this, and as many as there are rows, interior points are slower than pivots.
# Ties slow the pivots far more.
_FEW_PAIRS, _FEW_TIED_PAIRS = 2**13, 2**17
_THOROUGH_CELLS, _FEWEST_THOROUGH = 2**18, 8  # at a time
# With more coefficients than this, the far units' covariance costs more than their multipliers.
_MOST_JOINT_SCORES = 256


class Plan:
    """For some of a fit's lines. Multipliers treat units as far only with `all_lines` at hand."""

    def __init__(
        self,
        problem: Problem,
        fit: Estimate,
        lines: list[Line],
        seed: int,
        scheme: str,
        *,
        all_lines: bool,
        exact_intercepts: bool,
    ) -> None:
        # Reweighted draws come as whole weights, and all others as factors on the fit's.
        whole = bool(problem.steps) and scheme != "multiplier"
        self.problem, self.fit = problem, fit
        self.base = np.ones(len(problem.y)) if whole else fit.weights
        residuals = [residuals_of(problem, line, working_type(problem)) for line in lines]
        scores, of_line = _scores(problem, self.base, lines, residuals)
        self.distances = []
        self._wider: dict[tuple[int, float], Reduced] = {}
        for line, own, part in zip(lines, residuals, np.hsplit(scores, len(lines)), strict=True):
            noise = _noise(problem, part * fit.weights[:, None] if whole else part)
            self.distances += [distances_of(problem, fit, line, own, of_line @ noise @ of_line.T)]
        found = [
            near_pairs(problem, fit, *each) for each in zip(lines, self.distances, strict=True)
        ]

        units, transform = problem.sampling.drawn_together, np.kron(np.eye(len(lines)), of_line)
        units = None if whole else units
        self.slots, drawn = np.arange(len(problem.y)) if units is None else units, None
        if scheme == "multiplier":
            everyone = not all_lines or len(transform) > _MOST_JOINT_SCORES
            own = np.full(self.slots.max() + 1, everyone)
            for _, rows in found:
                own[self.slots[rows]] = True
            drawn = multipliers(problem, fit, scores, transform, own)
            self.slots = np.where(own, own.cumsum() - 1, np.count_nonzero(own))[self.slots]
        tied = problem.smoothing == "exact" and any(
            lies_on_ties(r, problem.X.shape[1]) for r in residuals
        )
        self.shared = Shared(
            problem,
            fit,
            np.uint64(seed),
            lines,
            [self._reduced(line, *each) for line, each in zip(lines, found, strict=True)],
            self.base,
            self.slots,
            scores if drawn else unit_totals(scores, units),
            transform,
            drawn,
            scheme,
            _MORE_EFFORT if tied else 1,
            exact_intercepts and problem.composite and problem.smoothing != "exact",
        )

    def _reduced(self, line: Line, near: Near, rows: np.ndarray) -> Reduced:
        weights = line.weigh(self.base[rows])[:, :, None].astype(working_type(self.problem))
        return Reduced(near, self.slots[rows], weights)

    def wider(self, place: int, widening: float) -> Reduced:
        if (place, widening) not in self._wider:
            line, own = self.shared.lines[place], self.distances[place]
            found = near_pairs(self.problem, self.fit, line, own, widening)
            self._wider[place, widening] = self._reduced(line, *found)
        return self._wider[place, widening]

    def run(self, numbers: np.ndarray) -> Draws:
        with np.errstate(all="ignore"):  # each thread has its own setting
            return run_block(self.shared, numbers, self._finish)

    def _finish(self, place: int, drawn: Factors, move: np.ndarray, settled: np.ndarray) -> Solved:
        kernel, left = self.problem.kernel, ~settled & (drawn.status == 0)

        def attempt(solve: Callable, reduced: Reduced, draws: np.ndarray) -> None:
            given = reduced.given(drawn.factors[:, draws], drawn.gradients[place][:, draws])
            move[:, draws], settled = solve(*given, kernel)
            left[draws] = ~settled

        tied = self.shared.effort == _MORE_EFFORT
        if left.any() and not tied:
            again = partial(solve_near, effort=_MORE_EFFORT)
            attempt(again, self.wider(place, _SECOND_REACH), np.flatnonzero(left))
        if left.any() and (kernel == "logistic" or self.problem.smoothing == "exact"):
            widest, draws = self.wider(place, 1 if tied else _THIRD_REACH), np.flatnonzero(left)
            pairs = widest.near.errors.size
            if pairs < max(len(self.base), _FEW_TIED_PAIRS if tied else _FEW_PAIRS):
                size = max(_THOROUGH_CELLS // pairs, _FEWEST_THOROUGH)
                for some in np.array_split(draws, -(-len(draws) // size)):
                    attempt(solve_thoroughly, widest, some)
        (intercepts, slopes), status = self.shared.lines[place].moved(move), 0 * drawn.status
        for draw in np.flatnonzero(left).tolist():
            intercepts[:, draw], slopes[:, draw], status[draw] = self.in_full(place, drawn, draw)
            if status[draw] == Status.SINGULAR and self.shared.scheme == "pairs":
                break  # all draws will be made again, with exponential weights
        return intercepts, slopes, status

    def in_full(self, place: int, drawn: Factors, draw: int) -> Solved:
        """One line of one draw, by the solvers of one fit."""
        line = self.shared.lines[place]
        return refit(self.problem, self.fit, line, *self.on_all_rows(place, drawn, draw))

    def on_all_rows(self, place: int, drawn: Factors, draw: int) -> tuple[np.ndarray, Array]:
        """A draw's weights, and any gradient that multipliers add to a line's loss."""
        shared, line, factors = (
            self.shared,
            self.shared.lines[place],
            drawn.factors[self.slots, draw],
        )
        if shared.multipliers is None:
            return self.base * factors, None
        from_weights = (shared.transform @ (factors @ shared.totals)).reshape(len(shared.lines), -1)
        offset = drawn.gradients[place][:, draw] - from_weights[place]
        offset = np.linalg.solve(line.whitening.of_gradients(len(line.taus)), offset)
        offset[: len(line.taus)] *= self.problem.intercept
        return self.base * factors, offset


def _scores(
    problem: Problem, weights: np.ndarray, lines: list[Line], residuals: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """What each row adds to each line's gradient at the fit, as (n, size), with X over its columns'
    sizes; and the matrix that takes a line's sum of them to the draws' coordinates."""
    (n, p), levels, whitening = problem.X.shape, len(lines[0].taus), lines[0].whitening
    scores = np.empty((len(lines), levels + p, n), dtype := working_type(problem))
    factors = 1 / whitening.sizes[:, None]

    def in_block(rows: slice) -> tuple[tuple, tuple]:
        X = np.multiply(problem.X[rows].T, factors, out=np.empty_like(scores[0, levels:, rows]))
        for line, own, out in zip(lines, residuals, scores[:, :, rows], strict=True):
            by_level = shares_below(problem, line, own[:, rows]) - line.taus[:, None].astype(dtype)
            by_level = line.weigh(by_level * weights[rows].astype(dtype))
            np.multiply(by_level, problem.intercept, out=out[:levels])
            np.multiply(X, by_level.sum(axis=0), out=out[levels:])
        return (), ()

    eager.in_blocks(in_block, n, 8 * (levels + p))
    sizes = np.append(np.ones(levels), whitening.sizes)
    return scores.reshape(-1, n).T, whitening.of_gradients(levels) * sizes


def _noise(problem: Problem, scores: np.ndarray) -> np.ndarray:
    """About the covariance of the draws' gradients, before strata and weighting steps change it."""
    sampling, groupings = problem.sampling, [problem.sampling.clusters]
    if sampling.crossed is not None:
        groupings += [sampling.crossed, None]
    if sampling.periods is not None:
        groupings = [sampling.periods // block_length(sampling)]
    totals = [unit_totals(scores, each) for each in groupings]
    return np.sum([each.T @ each for each in totals], axis=0)
