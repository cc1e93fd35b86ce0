"""The robust pilot fit that starts every solver, and the default bandwidth that it gives units to.

With u = (y − z'θ) / s, weights w that sum to 1 and d coefficients, the pilot (θ, s) solves

    Σ w z u / √(1.5² + u²) = 0,    Σ w u² / (0.612² + u²) = (1 − d Σ w²) / 2.

That is a pseudo-Huber regression, with an M-estimate of scale that breaks down at 50%. Unlike a
median of residuals, it needs no sort and moves smoothly with the weights. Each step refits the
bounded residuals by least squares, so one factorisation serves all of them.
"""

from collections.abc import Callable
from typing import NamedTuple

from jaxqr.core.data import Data, Start
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.numerics.rows import ALL_ROWS_COUNT
from jaxqr.core.solvers.curvature import hessian_rows
from jaxqr.core.tolerances import tolerances
from jaxqr.core.weighted import effective_size, weighted_quantiles

# The usual rate is ((p + log n) / n)^0.4 (He, Pan, Tan and Zhou 2023). All of it would bias slopes.
RATE_EXPONENT, _SHARE_OF_USUAL_RATE = 0.4, 1 / 5
FAR = 100  # times a scale

_HUBER_CORNER = 1.5
# With this c, E Z²/(Z² + c²) = 1/2 for a standard normal Z: the scale estimates its deviation.
_NORMAL_C = 0.6120
_LEAST_FREE_SHARE = 0.1  # of 1 − d Σ w²
_ROWS_PER_COLUMN = 20  # in the subsample of a rough pilot
# Longer steps than least squares takes, since bounding the residuals shortens them.
_OVERRELAXATION = 1.3
_LEAST_RATIO, _MOST_RATIO, _STILL_SHRINKING = 0.3, 2, 0.99


class _Stop(NamedTuple):
    move: float  # of the fitted values, in scales
    change: float  # of the scale, relative
    steps: int


_MOST_STEPS = 200
_ROUGH = _Stop(0.008, 0.008, _MOST_STEPS)
# On many rows each step is a pass over X. The scale feels a move mostly through its square.
_ON_MANY_ROWS, _MOST_PASSES = _Stop(0.01, 2e-4, _MOST_STEPS), 8


class _Design(NamedTuple):
    centre: Array | None  # of X, where there is an intercept
    Z: Array
    metric: Array  # Σ w z z'
    inverse: Array
    full_rank: Array


class _State(NamedTuple):
    coefficients: Array
    scale: Array
    ratio: Array  # above 1 where the scale had to grow
    size: Array  # the root mean square of the fitted values
    settled: Array
    steps: Array


Sums = Callable[[Array, Array], tuple[Array, Array]]  # over all rows, of `_bounded` at θ and s


def usual_rate(n: Array, p: int) -> Array:
    return ((max(p, 1) + namespace(n).log(n)) / n) ** RATE_EXPONENT


def bandwidth_rule(scale: Array, data: Data) -> Array:
    n = effective_size(namespace(data.weights).stop_gradient(data.weights))
    return scale * usual_rate(n, data.X.shape[1]) * _SHARE_OF_USUAL_RATE


def fit_pilot(data: Data, intercept: bool, rough: bool = False) -> Start:
    """On all rows, so that their order cannot change a bandwidth. A `rough` pilot only starts a
    solver, and takes a subsample."""
    xp = namespace(data.y)
    data, small = xp.stop_gradient(data), tolerances(data.y.dtype).certificate
    if rough:
        size = max(ALL_ROWS_COUNT, _ROWS_PER_COLUMN * data.X.shape[1])
        return _pilot_of(data.subsample(size), intercept, _ROUGH)
    if (sampled := hessian_rows(data)) is None:
        return _pilot_of(data, intercept, _Stop(small, small, _MOST_STEPS))
    # A subsample can miss the few rows that decide a rare column.
    start, settled = _from_subsample(data, intercept, sampled)
    return xp.redo_unless(
        settled, start, lambda _, data: _pilot_of(data, intercept, _ON_MANY_ROWS), data
    )


def _pilot_of(data: Data, intercept: bool, stop: _Stop) -> Start:
    xp, design = namespace(data.y), _design_of(data, intercept)
    state = _solve(data, design, stop)
    scale = xp.branch(
        _collapsed(state), lambda: _scale_off_fit(state, design.Z, data), lambda: state.scale
    )

    # Among very few rows, one huge y can carry the fit away; y's own quartiles then serve better.
    # A subsample may also hold no weight at all. Bad data are for the solver to report.
    spread = _interquartile_range(data.subsample(ALL_ROWS_COUNT))
    usable = xp.isfinite(scale)
    if intercept:
        usable &= ~((spread > 0) & (scale > FAR * spread))
    slopes = state.coefficients[int(intercept) :]
    return xp.branch(
        usable,
        lambda: Start(slopes, scale, design.centre),
        lambda: Start(
            xp.zeros_like(slopes),
            xp.where(spread > 0, spread, 1),
            xp.nan_to_num(design.centre) if intercept else None,
        ),
    )


def _from_subsample(data: Data, intercept: bool, size: int) -> tuple[Start, Array]:
    """Steps on all rows, from a subsample's pilot and with its metric; and whether they settled."""
    xp, sample = namespace(data.y), data.subsample(size)
    design = _design_of(sample, intercept)

    def sums(coefficients: Array, scale: Array) -> tuple[Array, Array]:
        slopes = coefficients[int(intercept) :]
        level = coefficients[0] - design.centre @ slopes if intercept else 0

        def in_block(rows: slice) -> tuple[tuple, tuple]:
            X = data.X[rows]
            u = data.y[rows] - X @ slopes
            u -= level
            u /= scale
            scores, bounded = _bounded(u, data.weights[rows])
            return (scores.sum(), xp.over_rows(scores, X), bounded), ()

        total, by_slope, bounded = xp.in_blocks(in_block, *data.work)[0]
        return xp.append(
            total, by_slope - total * design.centre
        ) if intercept else by_slope, bounded

    first = _solve(sample, design, _ROUGH)
    hopeless = _collapsed(first) | ~design.full_rank
    first = first._replace(settled=hopeless, steps=xp.int32(0))
    state = _iterate(
        sums,
        first,
        design,
        effective_size(data.weights),
        _ON_MANY_ROWS._replace(steps=_MOST_PASSES),
    )
    settled = state.settled & ~hopeless & xp.isfinite(state.scale)
    return Start(state.coefficients[int(intercept) :], state.scale, design.centre), settled


def _design_of(data: Data, intercept: bool) -> _Design:
    xp, centre, Z = namespace(data.y), None, data.X
    if intercept:
        centre = data.weights @ data.X
        Z = xp.concatenate([xp.ones_like(data.y)[:, None], data.X - centre[None, :]], axis=1)
    metric = xp.gram(Z, data.weights)
    return _Design(centre, Z, metric, *xp.invert_psd(metric))


def _bounded(u: Array, weights: Array) -> tuple[Array, Array]:
    """The rows' terms in the first equation, and Σ w / (c² + u²) for the second."""
    xp, squares = namespace(u), u * u
    scores = weights * u
    scores /= xp.sqrt(_HUBER_CORNER**2 + squares)
    squares += _NORMAL_C**2
    return scores, xp.over_rows(weights, 1 / squares)


def _solve(data: Data, design: _Design, stop: _Stop) -> _State:
    """From least squares."""
    xp, y, weights, Z = namespace(data.y), data.y, data.weights, design.Z

    def sums(coefficients: Array, scale: Array) -> tuple[Array, Array]:
        scores, bounded = _bounded((y - Z @ coefficients) / scale, weights)
        return xp.over_rows(scores, Z), bounded

    first = design.inverse @ xp.over_rows(weights * y, Z)
    scale = weights @ abs(y - Z @ first)
    state = _State(first, scale, 0 * scale, _size(first, design), xp.bool_(False), xp.int32(0))
    return _iterate(sums, state, design, effective_size(weights), stop)


def _iterate(sums: Sums, first: _State, design: _Design, rows: Array, stop: _Stop) -> _State:
    xp = namespace(first.coefficients)
    # A fit can pass through as many rows as it has coefficients.
    target = xp.maximum(1 - design.Z.shape[1] / rows, _LEAST_FREE_SHARE) / 2

    def unfinished(state: _State) -> Array:
        return ~state.settled & ~_vanished(state) & (state.steps < stop.steps)

    def step(state: _State) -> _State:
        gradient, bounded = sums(state.coefficients, state.scale)
        move = _OVERRELAXATION * _HUBER_CORNER * (design.inverse @ gradient)
        ratio = xp.clip((1 - _NORMAL_C**2 * bounded) / target, _LEAST_RATIO, _MOST_RATIO)
        moving = move @ design.metric @ move / stop.move**2 + ((ratio - 1) / stop.change) ** 2 > 1
        coefficients = state.coefficients + state.scale * move
        scale = state.scale * ratio * xp.sqrt(ratio)
        return _State(
            coefficients, scale, ratio, _size(coefficients, design), ~moving, state.steps + 1
        )

    return xp.while_loop(unfinished, step, first)


def _size(coefficients: Array, design: _Design) -> Array:
    xp = namespace(coefficients)
    unit = abs(coefficients).max(initial=0) + tolerances(coefficients.dtype).underflow
    return unit * xp.sqrt((coefficients / unit) @ design.metric @ (coefficients / unit))


def _vanished(state: _State) -> Array:
    return state.scale <= tolerances(state.scale.dtype).long_rounding * state.size


def _collapsed(state: _State) -> Array:
    return (state.ratio < _STILL_SHRINKING) | _vanished(state)


def _scale_off_fit(state: _State, Z: Array, data: Data) -> Array:
    """Where half the weight lies on the fit, the scale collapses, and the other rows must set it.

    Where all of it does, any small scale serves.
    """
    xp, small = namespace(data.y), tolerances(data.y.dtype)
    distances, least = abs(data.y - Z @ state.coefficients), small.half_digits * state.size
    off_fit = xp.where(distances > xp.maximum(FAR * state.scale, least), data.weights, 0)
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
