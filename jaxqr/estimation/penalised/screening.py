"""Solving one penalised problem from its neighbour's answer, on few of the columns.

A column whose gradient is well inside its cost will probably stay at 0 (Tibshirani et al. 2012).
The solvers get the rest. Their answer is then checked on all columns, and whichever break their
condition join them.
"""

import numpy as np

from jaxqr.core.data import Data
from jaxqr.core.solvers.penalised import smoothed
from jaxqr.estimation.penalised.columns import WorkingColumns
from jaxqr.estimation.penalised.exact import OnColumns
from jaxqr.estimation.penalised.solved import Solved, failure, score_sums

# A column is kept if its gradient reaches this share of its cost.
# The interior point method must start afresh when one joins, so it keeps more.
_PIVOTS_SHARE, _INTERIOR_SHARE, _SMOOTHED_SHARE = 0.85, 0.6, 0.8
# The next strength starts from this share of the last one's damping, and from at most 1.
_RELAXATION, _MOST_FIRST_DAMPING = 0.7, 1.0
_SPARE_COLUMNS = 30  # as many new columns may join at once as are in use, and these


def _joining(gradients: np.ndarray, bars: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The strongest of the other columns whose gradient passes its bar."""
    others = np.flatnonzero((gradients > bars) & ~kept)
    return others[np.argsort(bars[others] / gradients[others])[: kept.sum() + _SPARE_COLUMNS]]


def _first_columns(start: Solved, costs: np.ndarray, levels: int, share: float) -> np.ndarray:
    kept = (start.coefficients != 0) | (costs == 0)
    kept[:levels] = kept[start.unpinned] = True
    kept[_joining(start.gradients, share * costs, kept)] = True
    return kept


def solve_smoothed(
    task: smoothed.Task, kernel: str, start: Solved, columns: WorkingColumns
) -> Solved:
    data, costs, levels = task.data, task.costs, len(task.data.taus)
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
            raise failure()
        coefficients[places] = search.point.coefficients
        scores = (search.point.cdf - data.taus[:, None]) * data.pair_weights
        gradients = abs(score_sums(data, scores))
        if (gradients <= costs + task.tolerance)[~kept].all():
            relaxed = max(_RELAXATION * damping, smoothed.FIRST_DAMPING)
            return Solved(coefficients, gradients, damping=relaxed)
        kept[_joining(gradients, _SMOOTHED_SHARE * costs, kept)] = True


def solve_exact(data: Data, costs: np.ndarray, start: Solved) -> Solved:
    share = _PIVOTS_SHARE if len(data.taus) == 1 else _INTERIOR_SHARE
    kept, needed = _first_columns(start, costs, len(data.taus), share), 0
    while True:
        start = OnColumns(data, costs, kept).solve(start)
        needed = max(needed, start.pairs_needed)
        start = start._replace(pairs_needed=needed)
        if (start.gradients <= costs)[~kept].all():
            return start
        kept[_joining(start.gradients, share * costs, kept)] = True
