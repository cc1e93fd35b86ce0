"""Fits with effects from the host: arrange the rows once, then fit them under any row weights.

A unit of one row is fitted by its effect alone, so it is kept from the solver. In a composite fit
it would otherwise draw the intercepts together, and with them move the slopes.
"""

from itertools import starmap, zip_longest
from typing import NamedTuple

import numpy as np

from jaxqr.core.numerics import eager
from jaxqr.core.solvers.level_weights import is_idle
from jaxqr.core.status import Status
from jaxqr.core.weighted import weighted_quantiles
from jaxqr.estimation.effects.groups import Groups
from jaxqr.estimation.effects.panel import Line, Panel, Task
from jaxqr.estimation.effects.solver import solve_line
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.runtime.blas import one_blas_thread
from jaxqr.runtime.triangular import Dependence, dependence_beside_effects, triangular_factor

_ROWS_FOR_LEVEL = 1024  # whose median is taken off y, to keep its digits


class Arranged(NamedTuple):
    """The rows of the units that the solver may see, in the order of those units."""

    codes: np.ndarray  # (n,) the unit of each of the user's rows
    fewest_rows: int  # of a unit that the solver sees
    order: np.ndarray  # these rows among the user's
    groups: Groups
    X: np.ndarray  # (p, m) less the groups' means, and rotated
    y: np.ndarray  # less `level`
    means: np.ndarray  # (p, groups)
    level: float
    rotation: np.ndarray  # from the solver's slopes to the user's
    dependence: Dependence | None  # among X and the effects; with one, there is no fit


class Absorbed(NamedTuple):
    """A fit with effects. It has a line for each separate level, or one in all."""

    estimate: Estimate
    effects: np.ndarray  # (lines, units); NaN for a unit without weight
    leeway: np.ndarray  # (lines, units) how far each effect can move either way, and fit as well
    # As the solver saw it:
    panel: Panel
    lines: list[Line]  # without the levels that have no weight
    order: np.ndarray  # the panel's rows among the user's
    rotation: np.ndarray


def arrange(problem: Problem, codes: np.ndarray, as_dummies: bool = False) -> Arranged:
    """`codes` number the units from 0. `as_dummies` keeps those of one row, as dummies would."""
    sizes, fewest = np.bincount(codes), 1 if as_dummies else 2
    rows = np.flatnonzero(sizes[codes] >= fewest)
    order = np.sort(codes[rows].astype(np.int64) * len(codes) + rows) % len(codes)
    groups, y, p = Groups.of(sizes[sizes >= fewest]), problem.y[order], problem.X.shape[1]
    X, means, rotation, dependence = (
        np.zeros((p, len(y))),
        np.zeros((p, len(groups.sizes))),
        np.eye(p),
        None,
    )
    with np.errstate(all="ignore"), one_blas_thread(problem.X):
        if p and len(y):
            means = _centre_within(problem.X, order, groups, out=X)
            factor = triangular_factor(X.T, False)
            if not (dependence := dependence_beside_effects(factor, means, groups.sizes)):
                rotation = np.linalg.inv(factor) * np.sqrt(len(y))
                X = rotation.T @ X
    level = np.median(y[:: len(y) // _ROWS_FOR_LEVEL + 1]) if len(y) else 0.0
    return Arranged(codes, fewest, order, groups, X, y - level, means, level, rotation, dependence)


def _centre_within(X: np.ndarray, order: np.ndarray, groups: Groups, out: np.ndarray) -> np.ndarray:
    """Fills `out`, and returns the means. A column that is constant in a group is 0 there."""

    def in_block(which: slice) -> tuple[tuple, tuple]:
        part, rows = groups.part(which)
        block = out[:, rows]
        block[:] = X.take(order[rows], axis=0).T
        first = block[:, part.starts]
        block -= part.by_row(first)
        rest = part.sums(block) / part.sizes
        block -= part.by_row(rest)
        return (), (first + rest,)

    return eager.in_blocks(in_block, len(groups.sizes), 4 * out.size // len(groups.sizes))[1][0]


def fit_effects(
    problem: Problem,
    arranged: Arranged,
    weights: np.ndarray | None = None,
    start: Absorbed | None = None,
) -> Absorbed:
    """The exact fit under `weights`, by default the problem's. A failure comes back as a status.

    Weights may be 0, and a unit counts only its rows with weight. A `start`, which is a fit of the
    same arranged rows under other weights, saves time. Only a composite fit has intercepts. Its
    effects have a weighted mean of 0 over the units of several rows.
    """
    weights = problem.weights if weights is None else weights
    with np.errstate(all="ignore"), one_blas_thread(problem.X):
        groups, own = arranged.groups, weights[arranged.order]
        seen = groups.sums((own > 0).astype(np.intp)) >= arranged.fewest_rows
        kept = (own > 0) & groups.by_row(seen)
        panel = Panel(arranged.X, arranged.y, own, groups).keeping(kept)
        tasks, status = tasks_of(problem, panel), _status_of(arranged, weights, panel)
        if status == Status.OK and panel.y.any():
            starts = start.lines if start and start.estimate.status == Status.OK else []
            lines = list(starmap(solve_line, zip_longest(tasks, starts)))
        else:
            lines = [_line_of_zeros(task, status) for task in tasks]
        found = _in_user_units(problem, arranged, weights, seen, tasks, lines)
    return Absorbed(*found, panel, lines, arranged.order[kept], arranged.rotation)


def tasks_of(problem: Problem, panel: Panel) -> list[Task]:
    if problem.level_weights is None:
        return [Task(panel, taus, None) for taus in shared_levels(problem)]
    active = ~is_idle(problem.level_weights)
    shares = problem.level_weights[active]
    return [Task(panel, problem.taus[active], shares / shares.mean())]


def _status_of(arranged: Arranged, weights: np.ndarray, panel: Panel) -> Status:
    if not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        return Status.NOT_FINITE
    lost_rows = len(panel.y) < len(arranged.y)
    if arranged.dependence or (
        len(panel.X) and (not len(panel.y) or (lost_rows and not panel.has_full_rank()))
    ):
        return Status.SINGULAR
    return Status.OK


def _line_of_zeros(task: Task, status: Status) -> Line:
    (p, n), levels, effects = task.panel.X.shape, len(task.taus), 0.0 * task.panel.groups.sizes
    return Line(
        effects, np.zeros(levels), np.zeros(p), np.zeros((levels, n)), 1, True, effects, status
    )


def _in_user_units(
    problem: Problem,
    arranged: Arranged,
    weights: np.ndarray,
    seen: np.ndarray,
    tasks: list[Task],
    lines: list[Line],
) -> tuple[Estimate, np.ndarray, np.ndarray]:
    """The estimate, the effects and their leeway. `seen` marks the groups that the solver saw."""
    codes, panel, status = arranged.codes, tasks[0].panel, max(line.status for line in lines)
    slopes = np.array([line.slopes for line in lines]) @ arranged.rotation.T
    solved = np.array([line.effects for line in lines]) - slopes @ arranged.means[:, seen]
    intercepts, centre, low, high = np.zeros(len(lines)), -arranged.level, 0.0, 0.0
    if problem.composite:
        centre = solved[0] @ panel.groups.sums(panel.weights) / max(len(panel.y), 1)
        intercepts = _intercepts(problem, panel, lines[0]) + centre + arranged.level
        low, high = _lone_residuals(tasks[0], lines[0]) + centre + arranged.level

    effects, leeway = np.full((2, len(lines), codes.max() + 1), np.nan)
    units = codes[arranged.order[arranged.groups.starts[seen]]]
    effects[:, units], leeway[:, units] = solved - centre, [line.leeway for line in lines]
    lone = np.flatnonzero(np.isnan(leeway[0])[codes] & (weights > 0))
    effects[:, codes[lone]] = problem.y[lone] - slopes @ problem.X[lone].T - (low + high) / 2
    leeway[:, codes[lone]] = (high - low) / 2

    ok = status == Status.OK
    estimate = Estimate(
        eager.void_unless(ok, problem.join(intercepts, slopes)),
        weights / weights.sum(),
        np.float64(0),
        lines[0].scale,
        np.resize([line.unique for line in lines], len(problem.taus)),
        np.int32(status),
    )
    return estimate, eager.void_unless(ok, effects), leeway


def _intercepts(problem: Problem, panel: Panel, line: Line) -> np.ndarray:
    """As in any composite fit, a level without weight gets its quantile of the residuals."""
    if problem.level_weights is None or not len(panel.y):
        return np.resize(line.intercepts, len(problem.taus))
    every = weighted_quantiles(line.residuals(panel)[0], panel.weights / len(panel.y), problem.taus)
    return eager.put(every, ~is_idle(problem.level_weights), line.intercepts)


def _lone_residuals(task: Task, line: Line) -> np.ndarray:
    """The least and the greatest y − x'β − effect at which a unit of one row has its least loss."""
    shares = np.ones(len(task.taus)) if task.level_weights is None else task.level_weights
    shares, below = shares / len(shares), np.array([task.mean_level])
    return np.append(
        weighted_quantiles(line.intercepts, shares, 1 - below),
        -weighted_quantiles(-line.intercepts, shares, below),
    )


def shared_levels(problem: Problem) -> np.ndarray:
    """A row of levels for each line."""
    return problem.taus[None] if problem.composite else problem.taus[:, None]
