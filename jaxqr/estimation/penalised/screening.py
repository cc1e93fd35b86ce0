"""Solving one penalised problem from its neighbour's answer, on few of the columns and rows.

A column whose gradient is well inside its cost will probably stay at 0 (Tibshirani et al. 2012),
and a row far from an exact fit will stay on its side. The solvers get the rest. Their answer is
then checked against everything, and whatever breaks its condition joins them.
"""

from typing import NamedTuple

import numpy as np

from jaxqr.core.data import Data
from jaxqr.core.solvers.penalised import exact, smoothed
from jaxqr.core.status import Status
from jaxqr.core.tolerances import tolerances
from jaxqr.errors import JaxqrError
from jaxqr.estimation.penalised.columns import WorkingColumns
from jaxqr.estimation.penalised.interior import Answer, Part, solve_inside
from jaxqr.runtime.limits import check_size

# A column is kept if its gradient reaches this share of its cost.
# The interior point method must start afresh when one joins, so it keeps more.
_PIVOTS_SHARE, _INTERIOR_SHARE, _SMOOTHED_SHARE = 0.85, 0.6, 0.8
_MOST_FIRST_DAMPING, _RELAXATION = 1.0, 0.7  # the next strength starts from this share of it
_SPARE_COLUMNS = 30  # as many new columns may join at once as are in use, and these
_SPARE_PAIRS, _PAIRS_MARGIN, _MORE_PAIRS = 400, 1.3, 3
_FEW_WRONG_PAIRS = 0.1  # of those in play; beyond it the fit has strayed, and starts again
_TIED = tolerances(np.dtype(float)).half_digits
_NONE = np.zeros(0, int)


class Solved(NamedTuple):
    """An optimum in standard units, with what the next solve needs to start from it."""

    coefficients: np.ndarray  # (K + p,)
    gradients: np.ndarray  # (K + p,) the size of the loss's gradient
    loose: np.ndarray = _NONE  # of an exact fit: the coefficients that its basis does not hold at 0
    pairs: np.ndarray = _NONE  # and as many pairs k n + i, through which it passes
    pairs_needed: int = 0
    steps: int = 0
    damping: float = smoothed.FIRST_DAMPING  # of a smoothed fit: what its hardest step needed


def cold_start(data: Data, intercept: bool) -> Solved:
    """No slopes, and each level through the row at its quantile."""
    (n, p), levels = data.X.shape, len(data.taus)
    coefficients = np.zeros(levels + p)
    if not intercept:
        return Solved(coefficients, coefficients)
    order = data.y.argsort()
    rows = order[data.weights[order].cumsum()[:-1].searchsorted(data.taus)]
    coefficients[:levels] = data.y[rows]
    return Solved(coefficients, 0 * coefficients, np.arange(levels), np.arange(levels) * n + rows)


def _joining(gradients: np.ndarray, bars: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The strongest of the other columns whose gradient passes its bar."""
    others = np.flatnonzero((gradients > bars) & ~kept)
    return others[np.argsort(bars[others] / gradients[others])[: kept.sum() + _SPARE_COLUMNS]]


def _first_columns(start: Solved, costs: np.ndarray, levels: int, share: float) -> np.ndarray:
    kept = (start.coefficients != 0) | (costs == 0)
    kept[:levels] = kept[start.loose] = True
    kept[_joining(start.gradients, share * costs, kept)] = True
    return kept


def _on_columns(data: Data, kept: np.ndarray) -> Data:
    slopes = kept[len(data.taus) :]
    return data if slopes.all() else data._replace(X=data.X.T[slopes].T)


def _failure() -> JaxqrError:
    return JaxqrError(f"the penalised fit failed: {Status.OUT_OF_STEPS.remedy}")


def _score_sums(data: Data, scores: np.ndarray) -> np.ndarray:
    return np.concatenate([scores.sum(axis=1), scores.sum(axis=0) @ data.X])


def solve_smoothed(
    task: smoothed.Task, kernel: str, start: Solved, columns: WorkingColumns
) -> Solved:
    data, costs, levels, steps = task.data, task.costs, len(task.data.taus), 0
    kept = _first_columns(start, costs, levels, _SMOOTHED_SHARE)
    coefficients, damping = start.coefficients.copy(), start.damping
    while True:
        held, X, rough_X = columns.hold(kept[levels:])
        places = np.concatenate([np.arange(levels), levels + held])
        part = task._replace(data=data._replace(X=X), costs=costs[places])
        search = smoothed.minimise(
            part._replace(rough_X=rough_X), kernel, coefficients[places], damping
        )
        damping = min(float(search.most_damping), _MOST_FIRST_DAMPING)
        if not search.certified:
            search = smoothed.minimise_from_afar(part, kernel, coefficients[places])
        if not search.certified:
            raise _failure()
        coefficients[places], steps = search.point.coefficients, steps + int(search.steps)
        gradients = abs(
            _score_sums(data, (search.point.cdf - data.taus[:, None]) * data.pair_weights)
        )
        if (gradients <= costs + task.tolerance)[~kept].all():
            relaxed = max(_RELAXATION * damping, smoothed.FIRST_DAMPING)
            return Solved(coefficients, gradients, steps=steps, damping=relaxed)
        kept[_joining(gradients, _SMOOTHED_SHARE * costs, kept)] = True


def solve_exact(data: Data, costs: np.ndarray, start: Solved) -> Solved:
    levels, steps = len(data.taus), 0
    share = _PIVOTS_SHARE if levels == 1 else _INTERIOR_SHARE
    kept = _first_columns(start, costs, levels, share)
    part = _on_columns(data, kept)
    first = _residuals(part, start.coefficients[kept])
    distances, here = abs(first), start
    sides = np.where(first > 0, data.taus[:, None], data.taus[:, None] - 1) * data.pair_weights
    count = int(_PAIRS_MARGIN * start.pairs_needed) + 2 * int(kept.sum()) + _SPARE_PAIRS
    in_play = _nearest(distances, count, start)
    while True:
        found, scores = _solve_part(part, costs, kept, in_play, sides, here)
        if found is not None:
            residuals, steps = _residuals(part, found.coefficients[kept]), steps + found.steps
            crossed = residuals * first < 0
            wrong = crossed & ~in_play
        if found is None or wrong.sum() > _FEW_WRONG_PAIRS * in_play.sum():
            if in_play.all():
                raise _failure()
            in_play |= _nearest(distances, _MORE_PAIRS * int(in_play.sum()), start)
            continue
        gradients, here = abs(_score_sums(data, scores)), found
        if not wrong.any() and (gradients <= costs)[~kept].all():
            furthest = distances.max(where=crossed, initial=0)
            needed = int(((distances > _TIED) & (distances <= furthest)).sum())
            return found._replace(gradients=gradients, pairs_needed=needed, steps=steps)
        if wrong.any():
            in_play |= wrong | _nearest(abs(residuals), count // 2, found)
        kept[_joining(gradients, share * costs, kept)] = True
        part = _on_columns(data, kept)


def _residuals(data: Data, coefficients: np.ndarray) -> np.ndarray:
    levels = len(data.taus)
    return (data.y - data.X @ coefficients[levels:]) - coefficients[:levels, None]


def _nearest(distances: np.ndarray, count: int, vertex: Solved) -> np.ndarray:
    """A mask of the pairs that are tied with the fit, of `count` more, and of its basis."""
    count += int((distances <= _TIED).sum())
    if 3 * count > 2 * distances.size:
        return np.ones(distances.shape, bool)
    near = distances <= np.partition(distances.ravel(), count)[count]
    near.flat[vertex.pairs] = True
    return near


def _solve_part(
    part: Data,
    costs: np.ndarray,
    kept: np.ndarray,
    in_play: np.ndarray,
    sides: np.ndarray,
    start: Solved,
) -> tuple[Solved | None, np.ndarray]:
    """The optimum if the other pairs kept their sides, if there is one, and all pairs' scores."""
    columns, pairs = np.flatnonzero(kept), np.flatnonzero(in_play)
    scores, d = np.where(in_play, 0, sides), len(columns)
    check_size(len(pairs), 2 * d, "the exact penalised fit", "smooth it, with bandwidth='auto'")
    task, found = Part(part, costs[kept], pairs, _score_sums(part, scores)), None
    if len(part.taus) > 1:
        found = solve_inside(task, start.coefficients[kept])
    if found is None:
        found = _pivot(task, columns.searchsorted(start.loose), pairs.searchsorted(start.pairs))
    elif not found.certified:
        found = _pivot(task, found.loose, found.through)
    if not found.certified:
        return None, scores
    coefficients = np.zeros(len(costs))
    coefficients[kept], scores.flat[pairs] = found.coefficients, found.scores
    basis = columns[found.loose], pairs[found.through]
    return Solved(coefficients, start.gradients, *basis, steps=found.steps), scores


def _pivot(part: Part, loose: np.ndarray, through: np.ndarray) -> Answer:
    """From the vertex at which these coefficients are fixed by these pairs."""
    (level, row), d = np.divmod(part.pairs, len(part.data.y)), len(part.costs)
    program = exact.program_of(part.data, part.costs, level, row, part.outside)
    basic = np.arange(d + len(row)) < d
    basic[loose], basic[d + through] = False, True
    vertex = exact.solve_program(program, np.flatnonzero(basic), np.flatnonzero(~basic))
    basis = vertex.others[vertex.others < d], vertex.basis[vertex.basis >= d] - d
    return Answer(
        vertex.coefficients, vertex.scores[d:], vertex.certified, *basis, int(vertex.steps)
    )
