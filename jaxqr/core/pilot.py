"""The robust pilot fit that starts every solver, and the default bandwidth that it gives units to.

It is a pseudo-Huber regression, solved jointly with an M-estimate of scale that breaks down at 50%.
Unlike a median of residuals, that needs no sort and moves smoothly with the weights. Each step
refits the bounded residuals by least squares, so one factorisation serves all of them.
"""

from typing import NamedTuple

from jaxqr.core.data import Data, Start
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.numerics.rows import ALL_ROWS_COUNT
from jaxqr.core.tolerances import tolerances
from jaxqr.core.weighted import effective_size, weighted_quantiles

# The usual rate is ((p + log n) / n)^0.4 (He, Pan, Tan and Zhou 2023). All of it would bias slopes.
RATE_EXPONENT, _SHARE_OF_USUAL_RATE = 0.4, 1 / 5

_ROWS_PER_COLUMN = 20
_MOST_STEPS = 200
# A pilot that only starts an exact fit stops once it moves by less than this, in scales.
_ROUGH_TOLERANCE = 0.008
_HUBER_CORNER = 1.5
# Longer steps than least squares takes, since bounding the residuals shortens them.
_OVERRELAXATION = 1.3
# With this c, E Z²/(Z² + c²) = 1/2 for a standard normal Z: the scale estimates its deviation.
_NORMAL_C = 0.6120
_LEAST_FREE_SHARE = 0.1
_LEAST_RATIO, _MOST_RATIO, _STILL_SHRINKING = 0.3, 2, 0.99
FAR = 100  # times a scale


class _State(NamedTuple):
    coefficients: Array
    scale: Array
    change: Array  # the squared length of the last step, in scales
    ratio: Array  # above 1 where the scale had to grow
    size: Array  # the root mean square of the fitted values
    steps: Array


def usual_rate(n: Array, p: int) -> Array:
    return ((max(p, 1) + namespace(n).log(n)) / n) ** RATE_EXPONENT


def bandwidth_rule(scale: Array, data: Data) -> Array:
    n = effective_size(namespace(data.weights).stop_gradient(data.weights))
    return scale * usual_rate(n, data.X.shape[1]) * _SHARE_OF_USUAL_RATE


def fit_pilot(data: Data, intercept: bool, rough: bool = False) -> Start:
    xp = namespace(data.y)
    data = xp.stop_gradient(data).subsample(max(ALL_ROWS_COUNT, _ROWS_PER_COLUMN * data.X.shape[1]))
    X, y, weights = data.X, data.y, data.weights
    centre = weights @ X
    Z = xp.concatenate([xp.ones_like(y)[:, None], X - centre[None, :]], axis=1) if intercept else X
    state = _solve(Z, y, weights, _ROUGH_TOLERANCE if rough else tolerances(y.dtype).certificate)
    collapsed = (state.ratio < _STILL_SHRINKING) | _vanished(state)
    scale = xp.branch(collapsed, lambda: _scale_off_fit(state, Z, y, weights), lambda: state.scale)

    # Among very few rows, one huge y can carry the fit away; y's own quartiles then serve better.
    # A subsample may also hold no weight at all. Bad data are for the solver to report.
    spread = _interquartile_range(data)
    usable = xp.isfinite(scale)
    if intercept:
        usable &= ~((spread > 0) & (scale > FAR * spread))
    slopes = state.coefficients[int(intercept) :]
    return xp.branch(
        usable,
        lambda: Start(slopes, scale, centre if intercept else None),
        lambda: Start(
            xp.zeros_like(slopes),
            xp.where(spread > 0, spread, 1),
            xp.nan_to_num(centre) if intercept else None,
        ),
    )


def _solve(Z: Array, y: Array, weights: Array, tolerance: float) -> _State:
    xp = namespace(y)
    metric = xp.gram(Z, weights)
    project = xp.invert_psd(metric)[0] @ (Z * weights[:, None]).T
    # A fit can pass through as many rows as it has coefficients.
    target = xp.maximum(1 - Z.shape[1] / effective_size(weights), _LEAST_FREE_SHARE) / 2

    def unfinished(state: _State) -> Array:
        return (state.change > tolerance**2) & ~_vanished(state) & (state.steps < _MOST_STEPS)

    def step(state: _State) -> _State:
        u = (y - Z @ state.coefficients) / state.scale
        squares = u * u
        move = (
            _OVERRELAXATION * _HUBER_CORNER * (project @ (u / xp.sqrt(_HUBER_CORNER**2 + squares)))
        )
        bounded = 1 - _NORMAL_C**2 * (weights @ (1 / (_NORMAL_C**2 + squares)))
        ratio = xp.clip(bounded / target, _LEAST_RATIO, _MOST_RATIO)
        change = move @ metric @ move + (ratio - 1) ** 2
        coefficients = state.coefficients + state.scale * move
        scale = state.scale * ratio * xp.sqrt(ratio)
        return _State(coefficients, scale, change, ratio, size(coefficients), state.steps + 1)

    def size(coefficients: Array) -> Array:
        return xp.sqrt(coefficients @ metric @ coefficients)

    first = project @ y
    scale = weights @ abs(y - Z @ first)
    state = _State(first, scale, 0 * scale + 1, 0 * scale, size(first), xp.int32(0))
    return xp.while_loop(unfinished, step, state)


def _vanished(state: _State) -> Array:
    return state.scale <= tolerances(state.scale.dtype).long_rounding * state.size


def _scale_off_fit(state: _State, Z: Array, y: Array, weights: Array) -> Array:
    """Where half the weight lies on the fit, the scale collapses, and the other rows must set it.

    Where all of it does, any small scale serves.
    """
    xp, small = namespace(y), tolerances(y.dtype)
    distances, least = abs(y - Z @ state.coefficients), small.half_digits * state.size
    off_fit = xp.where(distances > xp.maximum(FAR * state.scale, least), weights, 0)
    share = xp.maximum(off_fit.sum(), small.rounding)
    typical = xp.exp(off_fit @ xp.log(xp.where(off_fit > 0, distances, 1)) / share)
    fallback = xp.maximum(off_fit.sum() * typical, xp.where(least > 0, least, small.rounding))
    return xp.maximum(state.scale, fallback)


def _interquartile_range(data: Data) -> Array:
    """Or, where the middle half of y is tied, the range of its middle nine tenths."""
    xp = namespace(data.y)
    levels = xp.asarray([0.05, 0.25, 0.75, 0.95], data.y.dtype)
    low, first, third, high = weighted_quantiles(data.y, data.weights, levels)
    return xp.choose(third > first, third - first, high - low)
