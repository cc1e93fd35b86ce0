"""H, the curvature of the loss once the effects are at their optimum.

That loss has a kink wherever two rows of a group trade places at its quantile. H counts the kinks
near the fit: it is the Hessian of the smoothed loss, with the effects solved again under it. In
long groups that is Powell's kernel estimate. In short ones, where Powell's fails, it still holds.
"""

from typing import NamedTuple

import numpy as np

from jaxqr.core.numerics import eager
from jaxqr.core.numerics.rows import spread_rows
from jaxqr.core.tolerances import tolerances
from jaxqr.estimation.effects.columns import EffectColumns, Reduced, over_levels
from jaxqr.estimation.effects.groups import Groups
from jaxqr.estimation.effects.panel import Line, Panel
from jaxqr.inference.steps import hall_sheather

_SMALL = tolerances(np.float64)
_FITTED_ROUNDINGS = 16
# A logistic kernel of this bandwidth has the variance of a window from −1 to 1.
_KERNEL_SHARE = 1 / np.pi
# The share of the rows in a window, in Hall and Sheather's steps and at most.
_WINDOW, _MOST_IN_WINDOW = 2, 0.5
_SORTED_ROWS = 16_384
_NEWTON_STEPS, _LONGEST_STEP = 6, 1.5


class Curvature(NamedTuple):
    reduced: Reduced  # its matrix is H
    by_row: np.ndarray  # (n,) weight times density, summed over the levels


def _zeros(panel: Panel, line: Line, residuals: np.ndarray) -> np.ndarray:
    size = abs(panel.y) + abs(panel.groups.by_row(line.effects))
    least = _SMALL.half_digits * line.scale + _FITTED_ROUNDINGS * _SMALL.rounding * size
    return abs(residuals) <= least


def extra_zeros(panel: Panel, line: Line) -> int:
    """How many residuals are zero, beyond those that fix the effects, intercepts and slopes."""
    zeros = _after_the_first(_zeros(panel, line, line.residuals(panel)), panel.groups)
    return int(zeros.sum()) - len(line.slopes) - len(line.intercepts) + 1


def curvature_at(
    panel: Panel, line: Line, taus: np.ndarray, weights: np.ndarray, leverage: np.ndarray
) -> Curvature:
    """`taus` is (K, 1), and `weights` (K, n) or (1, n)."""
    groups, residuals = panel.groups, line.residuals(panel)
    zero = _zeros(panel, line, residuals)
    widths = _bandwidths(abs(residuals), ~zero & groups.by_row(groups.sizes > 1), taus, leverage)
    residuals, inverse = residuals / widths, 1 / widths
    longest = _LONGEST_STEP * groups.least(widths.min(axis=0))
    for _ in range(_NEWTON_STEPS):
        below = eager.sigmoid(-residuals)
        densities = below * (1 - below) * inverse * weights
        slope = groups.sums(over_levels(weights * (taus - below)))
        bend = groups.sums(over_levels(densities)) + _SMALL.underflow
        residuals -= groups.by_row(np.clip(slope / bend, -longest, longest)) * inverse
    # The fit lies on a kink for each slope, which chance did not put there.
    densities[_after_the_first(zero, groups)] = 0
    densities += _SMALL.underflow
    reduced = EffectColumns(panel.X, groups, len(taus)).reduce(densities)
    return Curvature(reduced, over_levels(densities))


def _bandwidths(
    distances: np.ndarray, free: np.ndarray, taus: np.ndarray, leverage: np.ndarray
) -> np.ndarray:
    """By pair: Hall and Sheather's window, for a sample of as many rows as are like this one."""
    alike = 1 / np.maximum(leverage, np.mean(leverage[leverage > 0]))
    widths = np.empty_like(distances)
    for level, tau in enumerate(taus):
        known = distances[level, free[level]] if free[level].any() else distances[free]
        ordered = np.sort(known[spread_rows(len(known), _SORTED_ROWS)])
        shares = np.minimum(_WINDOW * hall_sheather(tau, alike), _MOST_IN_WINDOW)
        widths[level] = _KERNEL_SHARE * ordered[(shares * len(ordered)).astype(np.intp)]
    return widths


def _after_the_first(zero: np.ndarray, groups: Groups) -> np.ndarray:
    """The zero residuals beyond the one that fixes a group's effect."""
    places = np.arange(zero.size).reshape(zero.shape)
    first = groups.least(np.where(zero, places, zero.size).min(axis=0))
    return zero & (places != groups.by_row(first))
