"""The exact fit with effects: a robust start, the interior point method, and a certificate."""

from typing import NamedTuple

import numpy as np

from jaxqr.core.data import Data
from jaxqr.core.numerics import eager
from jaxqr.core.numerics.rows import ALL_ROWS_COUNT, spread_rows
from jaxqr.core.pilot import fit_pilot
from jaxqr.core.solvers import interior
from jaxqr.core.status import Status
from jaxqr.core.tolerances import tolerances
from jaxqr.estimation.effects import reduction
from jaxqr.estimation.effects.columns import EffectColumns, over_levels
from jaxqr.estimation.effects.panel import Panel

_SMALL = tolerances(np.float64)
_PILOT_ROWS_PER_COLUMN = 20
_FITTED_ROUNDINGS = 16
# A reduced problem that takes longer most likely lacks the rows that would bound it.
_MOST_ROUNDS, _MOST_REDUCED_STEPS = 3, 60


class Line(NamedTuple):
    """The fit of some levels that share their slopes and effects."""

    effects: np.ndarray
    intercepts: np.ndarray  # (K,), the first of them 0
    slopes: np.ndarray
    scores: np.ndarray  # (K, n) between τ − 1 and τ, and balanced on every column
    scale: float
    unique: bool  # whether the slopes are
    leeway: np.ndarray  # (G,) how far each effect can move either way, and fit as well
    status: Status

    def residuals(self, panel: Panel) -> np.ndarray:
        shared = panel.y - self.slopes @ panel.X - panel.groups.by_row(self.effects)
        return shared - self.intercepts[:, None]


def solve_line(panel: Panel, taus: np.ndarray) -> Line:
    if len(taus) == 1 and (line := _by_reduction(panel, taus)):
        return line
    columns, (start, scale) = EffectColumns(panel.X, panel.groups, len(taus)), _start(panel, taus)
    return _finished(panel, taus, scale, *_minimise(panel, columns, taus, start, scale))


def _minimise(
    panel: Panel,
    columns: EffectColumns,
    taus: np.ndarray,
    start: np.ndarray,
    scale: float,
    most_steps: int = interior.MOST_STEPS,
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The coefficients, NaN if the gap did not close; the scores; whether the slopes are unique."""
    residuals, taus = panel.y - columns.fitted(start), taus[:, None]
    point = interior.minimise(columns, residuals, taus, panel.weights[None], scale, most_steps)
    found = eager.void_unless(point.gap < _SMALL.certificate, start + point.move)
    return found, taus - point.rise, _is_unique(columns, interior.is_on_fit(point, scale))


def _by_reduction(panel: Panel, taus: np.ndarray) -> Line | None:
    """Through a subsample and then the rows near its fit; None where that does not serve."""
    if (plan := reduction.plan(panel, taus[0])) is None:
        return None
    line = solve_line(plan.subsample, taus)
    for _ in range(_MOST_ROUNDS):
        if (near := reduction.near_rows(panel, taus[0], line.slopes, plan.size)) is None:
            return None
        found, scores, unique = _minimise(
            near.panel, near.columns, taus, near.start, line.scale, _MOST_REDUCED_STEPS
        )
        line = _finished(panel, taus, line.scale, *near.completed(panel, found, scores), unique)
        if line.status == Status.OK:
            return line
    return None


def _finished(
    panel: Panel,
    taus: np.ndarray,
    scale: float,
    found: np.ndarray,
    scores: np.ndarray,
    unique: bool,
) -> Line:
    columns, weights = EffectColumns(panel.X, panel.groups, len(taus)), panel.weights[None]
    effects, intercepts, slopes = columns.split(found)
    shifts, leeway = _shifts(panel.y - columns.fitted(found), panel, taus[:, None], weights)
    line = Line(effects + shifts, intercepts, slopes, scores, scale, unique, leeway, Status.OK)
    if _certified(line, panel, columns, taus[:, None], weights):
        return line
    return line._replace(status=Status.OUT_OF_STEPS)


def _start(panel: Panel, taus: np.ndarray) -> tuple[np.ndarray, np.float64]:
    """Differences between rows of one group have no effect in them, and give slopes and a scale."""
    X, y, _, groups = panel
    later = np.delete(np.arange(len(y)), groups.starts)
    later = later[spread_rows(len(later), max(ALL_ROWS_COUNT, _PILOT_ROWS_PER_COLUMN * len(X)))]
    slopes, scale = np.zeros(len(X)), np.float64(1)
    if len(later):
        shares = np.full(len(later), 1 / len(later))
        steps = Data((X[:, later] - X[:, later - 1]).T, y[later] - y[later - 1], taus, shares)
        slopes, scale, _ = fit_pilot(steps, intercept=False, rough=True)
        scale = scale / np.sqrt(2)
    left = y - slopes @ X
    effects = groups.quantiles(left, taus.mean())
    intercepts = np.quantile(left - groups.by_row(effects), taus) if len(taus) > 1 else np.zeros(1)
    return np.concatenate([effects + intercepts[0], intercepts[1:] - intercepts[0], slopes]), scale


def _shifts(
    residuals: np.ndarray, panel: Panel, taus: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each effect's move onto its nearest row, or midway where all between two rows fit alike.

    Then comes the leeway from there.
    """
    groups, above = panel.groups, residuals > 0
    up = groups.least(np.where(above, residuals, np.inf).min(axis=0))
    down = groups.least(np.where(above, np.inf, -residuals).min(axis=0))
    imbalance = groups.sums(over_levels(weights * (taus - ~above)))
    flat = abs(imbalance) < _SMALL.negligible * groups.sums(panel.weights)
    leeway = np.where(flat & np.isfinite(up + down), (up + down) / 2, 0)
    return np.where(leeway > 0, up - leeway, np.where(up < down, up, -down)), leeway


def _certified(
    line: Line, panel: Panel, columns: EffectColumns, taus: np.ndarray, weights: np.ndarray
) -> bool:
    """Scores within their bounds that balance on every column bound the loss from below."""
    residuals, scores, pairs = line.residuals(panel), weights * line.scores, line.scores.size
    by_group, others = columns.sums(scores)
    imbalance = max(abs(by_group).sum(), abs(others).max(initial=0)) / pairs
    loss = np.vdot(weights * (taus - (residuals < 0)), residuals) / pairs
    gap = loss - np.vdot(scores, residuals) / pairs
    size = panel.weights @ abs(panel.y) / len(panel.y) + abs(line.slopes).sum()
    resolution = _SMALL.negligible * line.scale + _FITTED_ROUNDINGS * _SMALL.rounding * size
    return imbalance < _SMALL.certificate and gap <= _SMALL.certificate * loss + resolution


def _is_unique(columns: EffectColumns, on_fit: np.ndarray) -> bool:
    """Whether the pairs that every optimum passes through fix the slopes."""
    matrix = columns.reduce(on_fit + _SMALL.underflow).matrix
    ridge = np.full(len(matrix), -_SMALL.negligible)
    ridge[: columns.levels - 1] *= -1
    return bool(np.isfinite(eager.factorise(matrix, ridge)).all())
