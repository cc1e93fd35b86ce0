"""Portnoy and Koenker's (1997) preprocessing, for one level with effects on very many rows.

At given slopes each effect passes through one row of its group, its anchor. Near those slopes only
the rows next to an anchor can trade places with it. The others keep their scores, and so add
constants to the equations of a far smaller problem. The certificate on all rows has the last word.
"""

from typing import NamedTuple

import numpy as np

from jaxqr.core.numerics.rows import spread_rows
from jaxqr.core.tolerances import tolerances
from jaxqr.estimation.effects.columns import EffectColumns
from jaxqr.estimation.effects.panel import Panel

_SMALL = tolerances(np.float64)
# In standard errors of the subsample's slopes: the move for which rows are kept in play.
_MARGIN = 4
_KEPT_PER_NEAR_ROW = 2.5  # with its anchor, and the row above that
_FEWEST_ROWS, _LARGEST_SHARE = 2**17, 0.45  # of the rows, in the two smaller problems together
_RUN = 256  # A subsample takes runs of so many rows, which cut few groups short.


class Plan(NamedTuple):
    subsample: Panel
    size: int  # how many rows the slopes may carry across their anchors


class Near(NamedTuple):
    panel: Panel
    columns: EffectColumns
    start: np.ndarray
    # Of all the rows and groups:
    kept: np.ndarray
    active: np.ndarray
    anchors: np.ndarray  # (2, G), with the next rows up
    scores: np.ndarray

    def completed(
        self, whole: Panel, found: np.ndarray, scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients and scores of the whole problem, from those of the near rows."""
        own, _, slopes = self.columns.split(found)
        # A little above its anchor, an effect shows whether it has leeway.
        low, high = (whole.y - slopes @ whole.X)[self.anchors]
        effects, every = low + (high - low) / 4, self.scores.copy()
        effects[self.active], every[self.kept] = own, scores[0]
        return np.append(effects, slopes), every[None]


def plan(panel: Panel, tau: float) -> Plan | None:
    """Slopes from m rows leave about c n / √m rows in doubt; m makes the least of both."""
    p, n = panel.X.shape
    if n < _FEWEST_ROWS or not p:
        return None
    doubt = 2 * _MARGIN * np.sqrt(2 * p * tau * (1 - tau)) * n
    sampled = (_KEPT_PER_NEAR_ROW * doubt / 2) ** (2 / 3)
    size = doubt / np.sqrt(sampled)
    if sampled + _KEPT_PER_NEAR_ROW * size > _LARGEST_SHARE * n:
        return None
    runs = np.zeros(-(-n // _RUN), bool)
    runs[spread_rows(len(runs), 1 + int(sampled) // _RUN)] = True
    subsample = panel.reweighted(panel.weights * runs.repeat(_RUN)[:n])
    return Plan(subsample, int(size)) if subsample.has_full_rank() else None


def near_rows(panel: Panel, tau: float, slopes: np.ndarray, size: int) -> Near | None:
    """None where ties leave more than `size` rows in doubt."""
    X, y, weights, groups = panel
    if not np.isfinite(slopes).all():
        return None
    residuals = y - slopes @ X
    anchors, next_up, scores = _anchors(panel, tau, residuals)
    squares = np.einsum("ji,ji->i", X, X)
    # A row with leverage moves further against its anchor, so it counts as nearer.
    speeds = np.sqrt(squares + groups.by_row(squares[anchors]) + _SMALL.rounding)
    distances = abs(residuals - groups.by_row(residuals[anchors])) / speeds
    distances[anchors] = np.inf
    reach = np.partition(distances, size)[size]
    if not _SMALL.half_digits * abs(slopes).max() < reach < np.inf:
        return None
    kept, active = distances < reach, groups.least(distances) < reach
    # The row above bounds an effect that could otherwise rise for ever at no cost.
    kept[anchors[active]] = kept[next_up[active]] = True

    near = Panel(X.compress(kept, axis=1), y[kept], weights[kept], groups.keeping(kept))
    by_group, by_slope = EffectColumns(X, groups, 1).sums((weights * scores * ~kept)[None])
    columns = EffectColumns(near.X, near.groups, 1, (by_group[active], by_slope))
    start = np.append(residuals[anchors[active]], slopes)
    return Near(near, columns, start, kept, active, np.array([anchors, next_up]), scores)


def _anchors(panel: Panel, tau: float, residuals: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each group's row at its weighted quantile; the next row up; and scores that balance."""
    _, _, weights, groups = panel
    order, lasts = groups.sorting(residuals), groups.starts + groups.sizes - 1
    shares = (weights / groups.by_row(groups.sums(weights)))[order].cumsum()
    before = np.append(0, shares[lasts[:-1]])
    places = np.clip(shares.searchsorted(before + tau - _SMALL.gradient), groups.starts, lasts)
    anchors, scores = order[places], np.empty_like(residuals)
    scores[order] = tau - (np.arange(len(order)) < groups.by_row(places))
    balancing = tau - groups.sums(weights * scores) / weights[anchors]
    scores[anchors] = np.clip(balancing, tau - 1, tau)
    return anchors, order[np.minimum(places + 1, lasts)], scores
