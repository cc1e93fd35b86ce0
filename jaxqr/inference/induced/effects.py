"""The rows' influences on the slopes, beside the effects of a large factor.

With each effect at its optimum, the loss is a function of the slopes alone and a sum over units.
So the slopes have a sandwich, however badly the effects are known. That loss has a kink wherever
two rows of a unit trade places at its quantile, and H counts the kinks near the fit: it is the
Hessian of the smoothed loss, with the effects solved again under the smoothing. A unit's window is
the standard error of its rows' fitted values about their mean.
"""

from typing import NamedTuple

import numpy as np

from jaxqr.core.kernels import get_kernel
from jaxqr.core.numerics import eager
from jaxqr.core.tolerances import tolerances
from jaxqr.core.weighted import level_covariance
from jaxqr.estimation.effects.driver import Absorbed, tasks_of
from jaxqr.estimation.effects.panel import Line, Task
from jaxqr.estimation.problem import Problem
from jaxqr.inference.induced import density
from jaxqr.inference.induced.influences import side_by_side, zero_tolerance
from jaxqr.inference.induced.pairs import over_levels
from jaxqr.inference.sandwich import Influences

_SMALL = tolerances(np.float64)
_NEWTON_STEPS, _LONGEST_STEP = 6, 1.5  # for the effects, in bandwidths
_ROWS_PER_KINK = 2


class _Curvature(NamedTuple):
    hessian: np.ndarray  # of the later intercepts and the slopes
    means: np.ndarray  # of those columns in each unit, by the densities
    by_row: np.ndarray  # Σ_k w a f


def effects_influences(problem: Problem, fit: Absorbed, clusters: list[np.ndarray]) -> Influences:
    """On the slopes alone. `clusters` holds each set of codes by which they will be summed."""
    panel, (n, p) = fit.panel, problem.X.shape
    groups, centred = panel.groups, panel.groups.centred(panel.X, panel.weights)
    # A unit's scores sum to 0, which hides part of their variance from clusters that split it.
    split = np.ones(len(groups.sizes), bool)
    for codes in clusters:
        split &= groups.least(codes[fit.order]) < -groups.least(-codes[fit.order])
    own = panel.weights / groups.by_row(groups.sums(panel.weights))
    factors = 1 / np.sqrt(1 - groups.by_row(split) * np.minimum(own, 0.5))

    def of_line(task: Task, line: Line) -> Influences:
        found = _of_line(task, line, centred, fit.rotation)
        rows = np.zeros((p, n))
        rows[:, fit.order] = found.rows.T * factors
        return found._replace(rows=rows.T)

    return side_by_side(map(of_line, tasks_of(problem, panel), fit.lines), len(fit.lines))


def zeros_of(task: Task, line: Line) -> np.ndarray:
    """(K, n): the pairs on the fit."""
    panel = task.panel
    fitted = abs(panel.groups.by_row(line.effects)) + abs(line.slopes @ panel.X)
    return abs(line.residuals(panel)) <= zero_tolerance(line.scale, line.intercepts, fitted)


def _of_line(task: Task, line: Line, centred: np.ndarray, rotation: np.ndarray) -> Influences:
    panel, others = task.panel, len(task.taus) - 1
    curvature = _curvature(task, line, centred)
    loadings = eager.invert_psd(curvature.hessian)[0][:, others:] @ rotation.T
    by_level, by_slope = np.vstack([0 * loadings[:1], loadings[:others]]), loadings[others:]
    scores = task.pair_weights * line.scores
    rows = by_slope.T @ centred * over_levels(scores)
    if others:
        rows += (by_level - by_level.mean(axis=0)).T @ scores
    parts = by_slope.T @ (panel.X - panel.groups.by_row(curvature.means[others:]))
    parts = (parts / abs(parts).max(axis=1, keepdims=True)) ** 2 * curvature.by_row
    density_df = parts.sum(axis=1) ** 2 / (parts**2).sum(axis=1) / _ROWS_PER_KINK
    return Influences(rows.T, np.zeros((0, len(rows))), density_df)


def _curvature(task: Task, line: Line, centred: np.ndarray) -> _Curvature:
    panel, others, groups = task.panel, len(task.taus) - 1, task.panel.groups
    residuals, zero = line.residuals(panel), zeros_of(task, line)
    # The fit lies on a kink for each slope, which chance did not put there.
    drawn_in = zero & groups.by_row(groups.sums(zero.sum(axis=0)) > 1)
    middle = len(task.taus) // 2
    scale = density.median_distance(abs(residuals[middle]), ~zero[middle])
    start = density.normal_density(eager.normal_quantile(task.taus))[:, None] / scale
    hessian = task.columns.reduce(start * task.pair_weights).matrix
    meat = (centred * panel.weights**2) @ centred.T
    meat *= level_covariance(task.taus, task.level_weights).sum()
    inverse, change, turns = eager.invert_psd(hessian)[0], np.inf, 0
    while density.is_unsettled(change, turns):
        slopes = inverse[others:, others:]
        squares = np.einsum("ji,ji->i", slopes @ meat @ slopes @ centred, centred)
        # The mean over all units keeps a window open where x is constant within one.
        by_unit = (groups.sums(squares) / groups.sizes + squares.mean()) / 2
        widths = density.WINDOW * np.sqrt(by_unit) / get_kernel("logistic").deviation
        densities = _densities(task, residuals, groups.by_row(widths)) * ~drawn_in
        _, means, found = task.columns.reduce(densities + _SMALL.underflow)
        hessian, inverse, change = density.next_hessian(found, hessian, inverse)
        turns += 1
    return _Curvature(hessian, means, over_levels(densities))


def _densities(task: Task, residuals: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """w a f under the logistic kernel, once Newton's method has moved the effects to suit it."""
    groups, weights, scaled = task.panel.groups, task.pair_weights, residuals / widths
    for _ in range(_NEWTON_STEPS):
        below = eager.sigmoid(-scaled)
        densities = below * (1 - below) * weights
        slope = groups.sums(over_levels(weights * (task.taus[:, None] - below)))
        bend = groups.sums(over_levels(densities)) + _SMALL.half_digits * groups.sums(
            task.panel.weights
        )
        scaled -= groups.by_row(np.clip(slope / bend, -_LONGEST_STEP, _LONGEST_STEP))
    return densities / widths
