"""The default bandwidth, and the robust pilot fit that gives it its units."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxqr.core.arrays import choose, effective_size, full_precision
from jaxqr.core.data import Data, Start, as_data
from jaxqr.core.linalg import gram, solve_psd

_PILOT_ROWS = 4096
_MOST_STEPS = 200
# With this c, E Z²/(Z² + c²) = 1/2 for a standard normal Z: the scale estimates its deviation.
_NORMAL_C = 0.6120


class _State(NamedTuple):
    coefficients: Array
    scale: Array
    change: Array
    steps: Array


@jax.jit
@full_precision
def default_bandwidth(X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> Array:
    """A quarter of ((p + log n)/n)^0.4, times a robust scale of a robust fit's residuals.

    n is the weights' effective size. The result is a tuning constant: it has no derivatives.
    """
    data = as_data(X, y, 0.5, weights)
    return bandwidth_rule(fit_pilot(data, intercept=True).scale, data)


def bandwidth_rule(scale: Array, data: Data) -> Array:
    n = effective_size(lax.stop_gradient(data.weights))
    return scale * ((max(data.X.shape[1], 1) + jnp.log(n)) / n) ** 0.4 / 4


def fit_pilot(data: Data, intercept: bool) -> Start:
    """A pseudo-Huber regression, jointly with an M-estimate of scale that breaks down at 50%.

    Unlike a median of residuals, it needs no sort and moves smoothly with the weights. Each step
    refits the bounded residuals by least squares, so one factorisation serves all of them.
    """
    X, y, _, weights = lax.stop_gradient(data).subsample(max(_PILOT_ROWS, 20 * data.X.shape[1]))
    eps = jnp.finfo(y.dtype).eps
    centre = weights @ X
    Z = jnp.column_stack([jnp.ones_like(y), X - centre[None, :]]) if intercept else X
    metric = gram(Z, weights)
    project = solve_psd(metric, (Z * weights[:, None]).T)
    # A fit can pass through as many rows as it has coefficients.
    target = jnp.maximum(1 - Z.shape[1] / effective_size(weights), 0.1) / 2

    def rounding(coefficients: Array) -> Array:
        return 64 * eps * jnp.sqrt(coefficients @ metric @ coefficients)

    def unfinished(state: _State) -> Array:
        resolved = state.scale > rounding(state.coefficients)
        return resolved & (state.change > eps**0.6) & (state.steps < _MOST_STEPS)

    def step(state: _State) -> _State:
        u = (y - Z @ state.coefficients) / state.scale
        move = 1.3 * project @ (u * lax.rsqrt(1 + (u / 1.5) ** 2))
        ratio = weights @ (1 - 1 / (1 + (u / _NORMAL_C) ** 2)) / target
        change = jnp.sqrt(move @ metric @ move + (ratio - 1) ** 2)
        scale = state.scale * jnp.clip(ratio, 0.3, 2) ** 1.5
        return _State(state.coefficients + state.scale * move, scale, change, state.steps + 1)

    least_squares = project @ y
    first = _State(
        least_squares, weights @ jnp.abs(y - Z @ least_squares), jnp.ones_like(y[0]), jnp.int32(0)
    )
    state = lax.while_loop(unfinished, step, first)

    # Where half the rows lie on the fit, the scale collapses: the other rows then set it. Where all
    # do, any small scale serves.
    sizes = jnp.abs(y - Z @ state.coefficients)
    floor = rounding(state.coefficients)
    off_fit = jnp.where(sizes > 100 * jnp.maximum(state.scale, floor), weights, 0)
    typical = jnp.exp(off_fit @ jnp.log(jnp.where(off_fit > 0, sizes, 1)) / off_fit.sum())
    collapsed = (state.scale <= floor) | ((state.change > 0.01) & (off_fit.sum() > 0.1))
    fallback = jnp.where(off_fit.sum() > 0, typical, jnp.where(floor > 0, 1e3 * floor, eps))
    scale = jnp.where(collapsed, fallback, state.scale)
    start = Start(state.coefficients[int(intercept) :], scale, centre if intercept else None)
    # A subsample may hold no weight at all. Bad data are for the solver to report.
    usable = jnp.isfinite(scale)
    return choose(usable, start, jax.tree.map(jnp.zeros_like, start)._replace(scale=1.0))
