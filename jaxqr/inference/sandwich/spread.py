"""A model of the errors' scale that is linear in the regressors, as linear quantiles imply.

The residuals' centre and their distance from it are fitted together, by reweighted least squares.
Distances from the fit itself would grow and shrink with the fit's own error.
"""

from typing import NamedTuple

from jaxqr.core.numerics import Array, namespace
from jaxqr.core.numerics.rows import scramble
from jaxqr.core.tolerances import tolerances
from jaxqr.inference.sandwich.design import Design, Regressors

_STEPS = 6
# A residual counts for at most so many scales, and a step lowers a scale by at most this factor.
_LARGEST_DEVIATION, _STEEPEST_FALL = 4, 4
# A scale is drawn towards the common one, as if so many more rows like it had that. The pull fades
# for a scale that is evidently larger, since understating it would make intervals too short.
_PRIOR_ROWS, _FADING = 10, 30
# Of many rows, about so many are fitted: all those with high leverage, and a sample of the others.
_SAMPLED_ROWS, _SAMPLED_PER_COLUMN, _LEAST_SAVING = 8192, 40, 3


class Spread(NamedTuple):
    deviations: Array  # (n,) from the centre, as if the row had no say in it
    scales: Array  # (n,) mean absolute deviations
    common: Array


class _State(NamedTuple):
    spread: Spread
    left: Array  # the residuals less their fitted centre
    centre: Array  # coefficients
    growth: Array  # coefficients of the scale


def fit_spread(design: Design, residuals: Array, scale: Array) -> Spread:
    """`residuals` lie around 0, and `scale` is a robust guess at their size."""
    xp, (n, p) = namespace(residuals), design.Z.X.shape
    weights, size = xp.sqrt(design.pool * design.weights), _SAMPLED_ROWS + _SAMPLED_PER_COLUMN * p
    if n <= _LEAST_SAVING * size:
        return _fit(design.Z, residuals, weights, scale).spread
    chances = xp.minimum(design.leverage * size / design.leverage.sum(), 1)
    rows, filled = xp.rows_where(scramble(xp.arange(n), scale.dtype) < chances, size + size // 8)
    sampled = xp.where(filled, weights[rows] / chances[rows], 0)
    found = _fit(design.Z.within(rows), residuals[rows], sampled, scale)
    deviations, fitted = residuals - design.Z.times(found.centre), design.Z.times(found.growth)
    own, least = found.spread, xp.where(filled, found.spread.scales, xp.inf).min()
    places = xp.where(filled, rows, n)
    scales = xp.put(xp.maximum(fitted, least), places, own.scales)
    return Spread(xp.put(deviations, places, own.deviations), scales, own.common)


def _fit(Z: Regressors, residuals: Array, weights: Array, scale: Array) -> _State:
    xp, least = namespace(residuals), tolerances(scale.dtype).half_digits * scale

    def step(_: int, state: _State) -> _State:
        scales, common = state.spread.scales, xp.log(state.spread.common)
        precision, most = weights / scales**2, _LARGEST_DEVIATION * scales
        leverage, inverse = Z.leverages(precision)
        move = inverse @ Z.sums(precision * xp.clip(state.left, -most, most))
        left = state.left - Z.times(move)
        deviations = left * xp.rsqrt(1 - leverage)
        sizes = xp.minimum(abs(deviations), most)
        growth = inverse @ Z.sums(precision * sizes)
        # Without the row itself: a scale that follows its own residual would thin out the tails.
        fitted = (Z.times(growth) - leverage * sizes) / (1 - leverage)
        own = xp.log(xp.maximum(fitted, scales / _STEEPEST_FALL))
        trust = 1 / (1 + _PRIOR_ROWS * leverage / (1 + _FADING * xp.maximum(own - common, 0) ** 2))
        common = (weights * trust) @ own / (weights @ trust)
        spread = Spread(deviations, xp.exp(common + trust * (own - common)) + least, xp.exp(common))
        return _State(spread, left, state.centre + move, growth)

    none = xp.zeros(Z.X.shape[1] + Z.intercept, scale.dtype)
    first = Spread(residuals, scale + xp.zeros_like(residuals), scale)
    return xp.counted_loop(_STEPS, step, _State(first, residuals, none, none))
