"""The pairs that a fit's draws can bring near it, and the next ones out, on which they are checked.

This is Portnoy and Koenker's (1997) preprocessing, done once on the host for all draws. A distance
is a residual, less the kernel's tail, over the standard error σ of its fitted value.
"""

import numpy as np

from jaxqr.core.kernels import get_kernel
from jaxqr.core.numerics.rows import scramble
from jaxqr.core.numerics.threads import on_all_cores
from jaxqr.core.solvers.draws.exact import NARROWING, WINDOW_PAIRS, Windows, window_widths
from jaxqr.core.solvers.draws.near import TIED, Beyond, Near, with_hessian
from jaxqr.core.solvers.draws.pairs import SharedPairs
from jaxqr.core.weighted import effective_size
from jaxqr.estimation.distances import Distances
from jaxqr.estimation.lines import (
    Line,
    all_rows,
    as_near,
    tie_ranks,
    working_type,
)
from jaxqr.estimation.problem import Estimate, Problem

_EXACT_REACH, _SMOOTHED_REACH = 4.5, 3.5  # of the near pairs, in σ
# A move's length in standard errors is about the root of its number of coefficients. One that is
# longer by no more than this can reach only pairs that are checked.
_LONGEST_EXCESS = 4
# The kernel's mass that may lie outside the near pairs, and outside those that are checked.
_NEAR_TAIL, _CHECKED_TAIL = 5e-3, 1e-3
# A smoothed draw is checked one σ further out, and in full on rows with this many times the mean σ.
_UNUSUAL_ERROR = 1.5
_SHARE_OF_EXPECTED = 0.8  # see `_across_gaps`


def lies_on_ties(residuals: np.ndarray, slopes: int) -> bool:
    """Whether more pairs lie on some level than the last window of an exact draw would hold."""
    return bool((np.abs(residuals) <= TIED).sum(axis=1).max() > 2 * WINDOW_PAIRS * (1 + slopes))


def near_pairs(
    problem: Problem, fit: Estimate, line: Line, distances: Distances, widening: float = 1
) -> tuple[Near, np.ndarray]:
    """The near pairs, and their rows (K or 1, m)."""
    (levels, n), exact = distances.residuals.shape, problem.smoothing == "exact"
    reach = widening * (_EXACT_REACH if exact else _SMOOTHED_REACH)
    gaps = np.abs(distances.residuals, dtype=np.float32)
    gaps[:, fit.weights == 0] = np.inf
    apart = (gaps - (TIED if exact else widening * _tail(problem, _NEAR_TAIL))) / distances.errors
    if exact:
        _across_gaps(
            apart, distances.residuals, reach, _SHARE_OF_EXPECTED * reach * distances.crossed
        )
    size = max(_most_within(apart, reach), WINDOW_PAIRS * (1 + len(line.slopes)))
    if 2 * size > n:
        near, rows = all_rows(problem, fit, line)
        if levels > 1:
            return near, rows
        near = near._replace(errors=np.take_along_axis(distances.errors, rows, 1))
    else:
        rows = _least(apart, size)
        residuals, errors = (np.take_along_axis(each, rows, 1) for each in distances[:2])
        if exact:
            # Among equal residuals the order is random, but favours the rows that move far.
            order = np.lexsort((scramble(rows, float) / errors**2, np.rint(residuals / TIED)))
            rows, errors = (np.take_along_axis(each, order, 1) for each in (rows, errors))
        pairs = _pairs_at(problem, line, distances, rows)
        near = as_near(problem, fit, line, pairs, np.zeros(levels), errors)
        np.put_along_axis(gaps, rows, np.inf, 1)
        near = near._replace(beyond=_beyond(problem, fit, line, distances, gaps, widening))
    if exact:
        return near._replace(windows=_windows(fit, line, distances, near)), rows
    weights, error = line.weigh(fit.weights[rows]).astype(np.float32), np.median(near.errors)
    found, serves = with_hessian(
        near, problem.kernel, weights, error, effective_size(fit.weights), problem.intercept
    )
    return found if serves else near, rows


def _beyond(
    problem: Problem,
    fit: Estimate,
    line: Line,
    distances: Distances,
    gaps: np.ndarray,
    widening: float,
) -> Beyond:
    """`gaps` are the residuals' sizes, and infinite for the near pairs."""
    errors, dtype = distances.errors, working_type(problem)
    longest = widening * (np.sqrt(1 + len(line.slopes)) + _LONGEST_EXCESS)
    if problem.smoothing != "exact":
        unusual = errors > _UNUSUAL_ERROR * errors.mean(axis=1, keepdims=True)
        usual = widening * (_SMOOTHED_REACH + 1)
        furthest = np.float32(usual) + unusual * np.float32(longest - usual)
        apart = (gaps - _tail(problem, _CHECKED_TAIL)) / (errors * furthest)
        rows = _least(apart, _most_within(apart, 1))
    elif lies_on_ties(distances.residuals, len(line.slopes)):
        rows, longest = np.arange(len(fit.weights))[None], np.inf  # a draw may jump to other ties
    else:
        rows = _least(gaps / errors, _most_within(gaps / errors, longest))
    weights = line.weigh(fit.weights[rows] * (np.take_along_axis(gaps, rows, 1) < np.inf))
    pairs, standardise = _pairs_at(problem, line, distances, rows), distances.standardise
    return Beyond(pairs, weights[:, :, None].astype(dtype), standardise.astype(dtype), longest)


def _pairs_at(problem: Problem, line: Line, distances: Distances, rows: np.ndarray) -> SharedPairs:
    Z = np.empty((*rows.shape, 1 + len(line.slopes)), working_type(problem))

    def fill(level: int) -> None:
        Z[level] = line.whitening.design(problem, problem.X.take(rows[level], axis=0))

    on_all_cores(fill, range(len(rows)))
    return SharedPairs(Z, np.take_along_axis(distances.residuals, rows, 1))


def _most_within(distances: np.ndarray, reach: float) -> int:
    return max(np.count_nonzero(distances <= reach, axis=1).max(), 1)


def _least(distances: np.ndarray, count: int) -> np.ndarray:
    """(K, count): the places of each level's least distances."""

    def places(own: np.ndarray) -> np.ndarray:
        limit = np.partition(own, count - 1)[count - 1]
        return np.append(np.flatnonzero(own < limit), np.flatnonzero(own == limit))[:count]

    return np.array(on_all_cores(places, list(distances)))


def _tail(problem: Problem, mass: float) -> float:
    """How many bandwidths out the kernel has only this mass left."""
    grid = np.arange(0, 20, 0.25)
    return float(grid[np.argmax(get_kernel(problem.kernel).cdf(-grid) <= mass)])


def _across_gaps(
    apart: np.ndarray, residuals: np.ndarray, reach: float, counts: np.ndarray
) -> None:
    """Shrink the distances on any side of a level with too few rows in reach: a draw may jump."""
    for own, signed, count in zip(apart, residuals, counts.astype(int), strict=True):
        for side in (signed > TIED, signed < -TIED):
            side &= own < np.inf
            if np.count_nonzero(side & (own <= reach)) < (wanted := min(count, side.sum())):
                own[side] *= reach / np.partition(own[side], wanted - 1)[wanted - 1] * (1 - 1e-6)


def _windows(fit: Estimate, line: Line, distances: Distances, near: Near) -> Windows:
    """From σ down to a few pairs. Those in a mass of ties have their last width from the start."""
    Z, inverses = near.pairs.Z, line.weigh(distances.inverses)
    leverages = np.einsum("kmj,kmj->km", Z @ inverses, Z).clip(TIED * inverses[:, :1, 0])
    last = window_widths(
        leverages, line.coefficients_per_level * inverses[:, :1, 0], effective_size(fit.weights)
    )
    ranks = tie_ranks(near.pairs.y)
    stages = round(np.log(np.median(near.errors / last).clip(1)) / np.log(NARROWING))
    first = np.where(ranks > 2 * WINDOW_PAIRS, last, np.asarray(near.errors))
    return Windows(first[:, :, None], last[:, :, None], stages, ranks)
