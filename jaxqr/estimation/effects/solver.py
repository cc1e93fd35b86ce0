"""The exact fit with effects: a start, the interior point method, and the certificate."""

from functools import partial

import numpy as np

from jaxqr.core.data import Data
from jaxqr.core.numerics import eager
from jaxqr.core.numerics.rows import ALL_ROWS_COUNT, spread_rows
from jaxqr.core.pilot import FAR, fit_pilot
from jaxqr.core.solvers import certificate, interior, reduction
from jaxqr.core.status import Status
from jaxqr.core.tolerances import tolerances
from jaxqr.core.weighted import level_covariance, robust_scale
from jaxqr.estimation.effects.anchors import Anchored
from jaxqr.estimation.effects.columns import EffectColumns, over_levels
from jaxqr.estimation.effects.panel import Line, Task

_SMALL = tolerances(np.float64)
_PILOT_ROWS_PER_COLUMN = 20
# In standard errors of the start: the move for which pairs are kept in play.
_MARGIN = 3
_KEPT_PER_NEAR_PAIR = 2.5  # with its anchor, and the pair above that
_LARGEST_SHARE = 0.5  # of the pairs, in the smaller problems together
_RUN = 256  # A subsample takes runs of so many rows, which cut few groups short.


def solve_line(task: Task, start: Line | None = None) -> Line:
    """`start` is the fit of the same levels under other weights."""
    rows, levels = len(task.panel.y), len(task.taus)
    if start is None:
        start, rows = _fit_of_subsample(task)
    size = int(_pairs_in_doubt(task) / np.sqrt(rows))
    if start and _KEPT_PER_NEAR_PAIR * size < _LARGEST_SHARE * len(task.panel.y) * levels:
        refit = partial(_refit, start.scale * np.sqrt((len(task.panel.X) + 1) / rows))
        anchored = Anchored(task, start)
        if found := reduction.solve_widening(lambda at: at.distances, refit, anchored, size):
            return found.line
    slopes, scale = (start.slopes, start.scale) if start else _pilot(task)
    line = _solve_all(task, slopes, scale)
    if line.status == Status.OK or not np.isfinite(line.slopes).all():
        return line
    # A start that was far off leaves its rounding in the answer, which is a better start.
    residuals = line.residuals(task.panel).ravel()
    return _solve_all(task, line.slopes, robust_scale(residuals, np.ones(len(residuals))))


def _solve_all(task: Task, slopes: np.ndarray, scale: float) -> Line:
    columns, taus, first = task.columns, task.taus[:, None], _with_effects(task, slopes)
    residuals = task.panel.y - columns.fitted(first)
    point = interior.minimise(columns, residuals, taus, task.pair_weights, scale)
    unique = _is_unique(columns, interior.is_on_fit(point, scale), len(taus))
    return _finished(task, first + point.move, interior.scores(point, taus), scale, unique)


def _pairs_in_doubt(task: Task) -> float:
    """From the fit of m rows, this number over √m may trade places with their anchors."""
    (p, n), variance = task.panel.X.shape, level_covariance(task.taus, task.level_weights).mean()
    return 2 * _MARGIN * np.sqrt(2 * (p + 1) * variance) * n * len(task.taus)


def _fit_of_subsample(task: Task) -> tuple[Line | None, int]:
    """And its rows: as many as make the least of its own pairs and of those left in doubt.

    There is no fit where those two would be too many.
    """
    n = len(task.panel.y)
    kept = _KEPT_PER_NEAR_PAIR * _pairs_in_doubt(task) / len(task.taus)
    rows = int((kept / 2) ** (2 / 3)) + 1
    if rows + kept / np.sqrt(rows) > _LARGEST_SHARE * n:
        return None, n
    runs = np.zeros(-(-n // _RUN), bool)
    runs[spread_rows(len(runs), 1 + rows // _RUN)] = True
    subsample = task.panel.keeping(runs.repeat(_RUN)[:n])
    if len(subsample.y) == n or not subsample.has_full_rank():
        return None, n
    line = solve_line(task._replace(panel=subsample))
    return line if line.status == Status.OK else None, rows


def _refit(move: float, at: Anchored, near: reduction.Near) -> reduction.Round:
    """`move` is about how far the residuals will move."""
    part, scale = at.part(near), at.line.scale
    point = interior.minimise(
        part.columns,
        part.residuals,
        part.taus,
        part.weights,
        move,
        reduction.MOST_INTERIOR_STEPS,
        near=True,
    )
    if not point.gap < _SMALL.certificate:
        return reduction.Round(at, optimal=np.False_, strayed=np.True_)
    unique = _is_unique(part.columns, interior.is_on_fit(point, move), len(at.task.taus))
    whole = at.completed(part, part.start + point.move, interior.scores(point, part.taus))
    line = _finished(at.task, *whole, scale, unique)
    return reduction.Round(Anchored(at.task, line), np.bool_(line.status == Status.OK), np.False_)


def _pilot(task: Task) -> tuple[np.ndarray, float]:
    """Differences between rows of one group have no effect in them, and give slopes and a scale."""
    X, y, _, groups = task.panel
    later = np.delete(np.arange(len(y)), groups.starts)
    later = later[spread_rows(len(later), max(ALL_ROWS_COUNT, _PILOT_ROWS_PER_COLUMN * len(X)))]
    if not len(later):
        return np.zeros(len(X)), np.float64(1)
    shares = np.full(len(later), 1 / len(later))
    steps = Data((X[:, later] - X[:, later - 1]).T, y[later] - y[later - 1], task.taus, shares)
    slopes, scale, _ = fit_pilot(steps, intercept=False, rough=True)
    # Among very few rows, one huge y can carry the pilot away.
    if scale > FAR * (unexplained := robust_scale(steps.y, shares)):
        slopes, scale = 0 * slopes, unexplained
    return slopes, scale / np.sqrt(2)


def _with_effects(task: Task, slopes: np.ndarray) -> np.ndarray:
    """All the coefficients of a start: effects and intercepts are quantiles of its residuals."""
    (X, y, _, groups), taus = task.panel, task.taus
    left = y - slopes @ X
    effects = groups.quantiles(left, task.mean_level)
    intercepts = np.quantile(left - groups.by_row(effects), taus) if len(taus) > 1 else np.zeros(1)
    return np.concatenate([effects + intercepts[0], intercepts[1:] - intercepts[0], slopes])


def _finished(
    task: Task, found: np.ndarray, scores: np.ndarray, scale: float, unique: bool
) -> Line:
    panel, columns, weights = task.panel, task.columns, task.pair_weights
    effects, intercepts, slopes = columns.split(found)
    residuals = panel.y - columns.fitted(found)
    shifts, leeway = _shifts(task, residuals)
    residuals -= panel.groups.by_row(shifts)
    effects, weighted = effects + shifts, weights * scores

    by_group, others = columns.sums(weighted)
    optimal = certificate.is_optimal(
        certificate.loss_and_gap(residuals, weighted, task.taus[:, None], weights),
        imbalance=np.append(abs(by_group).sum(), others),
        total=scores.size,
        scale=scale,
        size=abs(effects) @ panel.groups.sums(panel.weights) / len(panel.y) + abs(slopes).sum(),
    )
    status = Status.OK if optimal else Status.OUT_OF_STEPS
    return Line(effects, intercepts, slopes, scores, scale, unique, leeway, status)


def _shifts(task: Task, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each effect's move onto its nearest pair, or midway where all between two pairs fit alike.

    Then comes the leeway from there.
    """
    groups, above = task.panel.groups, residuals > 0
    up = groups.least(np.where(above, residuals, np.inf).min(axis=0))
    down = groups.least(np.where(above, np.inf, -residuals).min(axis=0))
    imbalance = groups.sums(over_levels(task.pair_weights * (task.taus[:, None] - ~above)))
    flat = abs(imbalance) < _SMALL.negligible * groups.sums(task.panel.weights)
    leeway = np.where(flat & np.isfinite(up + down), (up + down) / 2, 0)
    return np.where(leeway > 0, up - leeway, np.where(up < down, up, -down)), leeway


def _is_unique(columns: EffectColumns, on_fit: np.ndarray, levels: int) -> bool:
    """Whether the pairs that every optimum passes through fix the slopes."""
    matrix = columns.reduce(on_fit + _SMALL.underflow).matrix
    ridge = np.full(len(matrix), -_SMALL.negligible)
    ridge[: levels - 1] *= -1
    return bool(np.isfinite(eager.factorise(matrix, ridge)).all())
