"""The default bandwidth, and the robust pilot fit that gives it its units."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxqr.core.data import Data, Start, as_data
from jaxqr.core.numerics.arrays import effective_size, full_precision, weighted_quantiles
from jaxqr.core.numerics.linalg import gram, solve_psd

_PILOT_ROWS = 4096
_MOST_STEPS = 200
# With this c, E Z²/(Z² + c²) = 1/2 for a standard normal Z: the scale estimates its deviation.
_NORMAL_C = 0.6120


class _State(NamedTuple):
    coefficients: Array
    scale: Array
    move: Array  # the last step, in scales
    ratio: Array  # above 1 where the scale had to grow
    steps: Array


@jax.jit
@full_precision
def default_bandwidth(X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> Array:
    """A fifth of ((p + log n)/n)^0.4, times a robust scale of a robust fit's residuals.

    n is the weights' effective size. The result is a tuning constant: it has no derivatives.
    """
    data = as_data(X, y, 0.5, weights)
    return bandwidth_rule(fit_pilot(data, intercept=True).scale, data)


def bandwidth_rule(scale: Array, data: Data) -> Array:
    n = effective_size(lax.stop_gradient(data.weights))
    return scale * ((max(data.X.shape[1], 1) + jnp.log(n)) / n) ** 0.4 / 5


def fit_pilot(data: Data, intercept: bool) -> Start:
    """A pseudo-Huber regression, jointly with an M-estimate of scale that breaks down at 50%.

    Unlike a median of residuals, it needs no sort and moves smoothly with the weights. Each step
    refits the bounded residuals by least squares, so one factorisation serves all of them.
    """
    X, y, _, weights, _ = lax.stop_gradient(data).subsample(max(_PILOT_ROWS, 20 * data.X.shape[1]))
    eps = jnp.finfo(y.dtype).eps
    centre = weights @ X
    Z = jnp.column_stack([jnp.ones_like(y), X - centre[None, :]]) if intercept else X
    metric = gram(Z, weights)
    project = solve_psd(metric, (Z * weights[:, None]).T)
    # A fit can pass through as many rows as it has coefficients.
    target = jnp.maximum(1 - Z.shape[1] / effective_size(weights), 0.1) / 2

    def unfinished(state: _State) -> Array:
        moving = state.move @ metric @ state.move + (state.ratio - 1) ** 2 > eps**1.2
        return moving & (state.scale > eps**0.75 * size(state)) & (state.steps < _MOST_STEPS)

    def size(state: _State) -> Array:
        return jnp.sqrt(state.coefficients @ metric @ state.coefficients)

    def step(state: _State) -> _State:
        u = (y - Z @ state.coefficients) / state.scale
        move = 1.3 * project @ (u * lax.rsqrt(1 + (u / 1.5) ** 2))
        ratio = jnp.clip(weights @ (1 - 1 / (1 + (u / _NORMAL_C) ** 2)) / target, 0.3, 2)
        scale = state.scale * ratio * jnp.sqrt(ratio)
        return _State(state.coefficients + state.scale * move, scale, move, ratio, state.steps + 1)

    least_squares = project @ y
    scale = weights @ jnp.abs(y - Z @ least_squares)
    first = _State(least_squares, scale, 0 * least_squares, 0 * scale, jnp.int32(0))
    state = lax.while_loop(unfinished, step, first)

    # Where half the weight lies on the fit, the scale collapses, and the other rows must set it.
    # Where all of it does, any small scale serves.
    distances, least = jnp.abs(y - Z @ state.coefficients), eps**0.5 * size(state)
    off_fit = jnp.where(distances > jnp.maximum(100 * state.scale, least), weights, 0)
    share = jnp.maximum(off_fit.sum(), eps)
    typical = jnp.exp(off_fit @ jnp.log(jnp.where(off_fit > 0, distances, 1)) / share)
    fallback = jnp.maximum(off_fit.sum() * typical, jnp.where(least > 0, least, eps))
    collapsed = (state.ratio < 0.99) | (state.scale <= eps**0.75 * size(state))
    scale = jnp.maximum(state.scale, jnp.where(collapsed, fallback, 0))

    # Among very few rows, one huge y can carry the fit away; y's own quartiles then serve better.
    # A subsample may also hold no weight at all. Bad data are for the solver to report.
    few = lax.stop_gradient(data).subsample(512)
    spread = jnp.diff(weighted_quantiles(few.y, few.weights, jnp.array([0.25, 0.75], y.dtype)))[0]
    usable = jnp.isfinite(scale) & ~(jnp.array(intercept) & (spread > 0) & (scale > 100 * spread))
    return Start(
        jnp.where(usable, state.coefficients[int(intercept) :], 0),
        jnp.where(usable, scale, jnp.where(spread > 0, spread, 1)),
        jnp.nan_to_num(centre) if intercept else None,
    )
