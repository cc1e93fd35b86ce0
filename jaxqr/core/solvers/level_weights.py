"""Weights on the levels of a composite fit, some of which may be 0.

A level without weight has no say in the slopes, and the loss does not fix its intercept. So the
solvers never see it, and its intercept is its quantile of the residuals. It comes back only in the
derivatives of a smoothed fit, which are then one-sided in its weight.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxqr.core.data import Data, Fit
from jaxqr.core.kernels import get_kernel
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.tolerances import tolerances
from jaxqr.core.weighted import smoothed_quantiles, weighted_quantiles
from jaxqr.errors import JaxqrError


class _Active(NamedTuple):
    levels: Array  # their numbers; where shapes are fixed, the heaviest fills the spare slots
    weights: Array  # a level that fills several slots divides its weight among them


def is_idle(level_weights: Array) -> Array:
    return level_weights < tolerances(level_weights.dtype).half_digits * level_weights.max()


def solve_weighted(
    solve: Callable[[Data], tuple[Fit, Any]], data: Data, level_weights: Any, intercept: bool
) -> tuple[Fit, Any]:
    """`solve(data)`, with the levels weighted. Weights that are out of range make the fit fail."""
    if level_weights is None:
        return solve(data)
    xp, taus = namespace(data.y), data.taus
    weights = xp.atleast_1d(xp.asarray(level_weights, taus.dtype))
    if weights.shape != taus.shape:
        raise JaxqrError(
            f"level_weights needs a number for each of {taus.size} levels; got {weights.shape}"
        )
    valid = (weights >= 0).all() & xp.isfinite(weights).all() & (weights.sum() > 0)
    valid &= ((taus > 0) & (taus < 1)).all()
    weights = xp.where(valid, weights, 1)
    active = _active(weights)
    kept = xp.void_unless(valid, taus[active.levels])
    idle = xp.where(is_idle(weights), weights, 0)
    unit = (weights.sum() - xp.stop_gradient(idle).sum()) / len(kept)
    data = data._replace(taus=kept, level_weights=active.weights / unit, idle=(taus, idle / unit))
    fit, other = solve(data)

    quantiles = weighted_quantiles(data.y - data.X @ fit.slopes, data.weights, taus)
    slots = (
        active.levels[None, :] == xp.arange(taus.size, dtype=active.levels.dtype)[:, None]
    ).argmax(axis=1)
    intercepts = xp.where(is_idle(weights) & intercept, quantiles, fit.intercepts[slots])
    return fit._replace(intercepts=intercepts), other


def idle_gradient(
    data: Data, slopes: Array, bandwidth: Array, kernel: str, intercept: bool
) -> Array:
    """What the idle levels add to the slopes' gradient: 0, but with a derivative in their weights.

    As a weight falls to 0, its level's intercept tends to the residuals' smoothed quantile.
    """
    if data.idle is None:
        return 0 * slopes
    xp, (taus, shares) = namespace(slopes), data.idle
    residuals = data.y - data.X @ slopes
    values, weights, levels, width = xp.stop_gradient((residuals, data.weights, taus, bandwidth))
    start = weighted_quantiles(values, weights, levels)
    intercepts = smoothed_quantiles(values, weights, levels, width, kernel, start)
    gaps = (intercepts[:, None] * int(intercept) - residuals[None, :]) / bandwidth
    scores = get_kernel(kernel).cdf(gaps) - taus[:, None]
    return xp.over_rows(shares @ scores * data.weights, data.X)


def _active(weights: Array) -> _Active:
    xp = namespace(weights)
    levels, filled = xp.rows_where(~is_idle(weights), weights.size)
    levels = xp.where(filled, levels, weights.argmax().astype(levels.dtype))
    shares = weights[levels] / (levels[:, None] == levels[None, :]).astype(weights.dtype).sum(
        axis=1
    )
    return _Active(levels, shares)
