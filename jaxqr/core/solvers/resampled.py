"""The rule for a `vmap` of a smoothed fit over its weights alone, at a draw's tolerance.

The lanes share X, so they are solved as one matrix, from the fit at their mean weights. A lane
that does not settle there goes to the solver of one fit.
"""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from jaxqr.core.data import Data, Fit, Start
from jaxqr.core.kernels import get_kernel
from jaxqr.core.numerics import lanes, traced
from jaxqr.core.pilot import fit_pilot
from jaxqr.core.solvers.draws.near import Near, solve_near, with_hessian
from jaxqr.core.solvers.draws.pairs import SharedPairs
from jaxqr.core.solvers.newton import ROUGH, gradient_deviations
from jaxqr.core.solvers.smoothed import differentiable, search
from jaxqr.core.weighted import LOGISTIC_DENSITY, effective_size

_MOST_PRODUCTS = 2**28  # of a row's columns with each other or with the levels, in all rows


def solve_resampled(
    data: Data, bandwidth: Array, kernel: str, intercept: bool, tolerance: float
) -> Fit:
    def from_start(shared: tuple[Data, Array], start: Start, weights: Array) -> Fit:
        own = shared[0]._replace(weights=weights)
        return search(own, shared[1], start, kernel, intercept, tolerance)

    def alone(shared: tuple[Data, Array], weights: Array) -> Fit:
        start = fit_pilot(shared[0]._replace(weights=weights), intercept, rough=True)
        return from_start(shared, start, weights)

    def together(shared: tuple[Data, Array], weights: Array) -> Fit:
        valid = weights.min(axis=1) >= 0
        mean = traced.summed(jnp.where(valid[:, None], weights, 0), 0)
        data, bandwidth = shared[0]._replace(weights=mean / mean.sum()), shared[1]
        start = fit_pilot(data, intercept, rough=True)
        centre = search(data, bandwidth, start, kernel, intercept, ROUGH)
        found, settled = _as_matrix(data, bandwidth, start, centre, weights.T, kernel, intercept)
        settled &= valid & (centre.status == 0)
        redone = traced.redo_draws(settled, found, from_start, (shared, start), (weights.T,))
        return Fit(*(part.T for part in redone))

    shared = data._replace(weights=None), bandwidth
    found = lanes.by_last_argument(alone, together)(*lax.stop_gradient((shared, data.weights)))
    return differentiable(found, data, bandwidth, kernel, intercept)


def _as_matrix(
    data: Data,
    bandwidth: Array,
    start: Start,
    centre: Fit,
    weights: Array,
    kernel: str,
    intercept: bool,
) -> tuple[Fit, Array]:
    """The fits for `weights` (n, draws), with the draws last; and which of them are settled."""
    (n, p), levels, single = data.X.shape, len(data.taus), partial(jnp.asarray, dtype="float32")
    means = traced.over_rows(data.weights, data.X) * int(intercept)
    X = jnp.where(data.weights[:, None] > 0, data.X - means[None], 0)
    rotation = jnp.linalg.cholesky(traced.invert_psd(traced.gram(X, data.weights))[0])
    zeros = jnp.zeros(weights.shape[1], jnp.int32)
    move, settled = jnp.zeros((levels + p, len(zeros))), zeros != 0

    if n * (1 + p) * max(levels, p // 2) <= _MOST_PRODUCTS:
        Z = single(jnp.pad(X @ rotation, ((0, 0), (1, 0)), constant_values=int(intercept)))
        residuals = (data.y - data.X @ centre.slopes)[None] - centre.intercepts[:, None]
        pairs = SharedPairs(Z[None], single(residuals / bandwidth))
        near = _near(data, pairs, start.scale / bandwidth, kernel, intercept)
        on_pairs = single(data.weigh(weights[None]))
        scores = near.at_fit.Z - pairs.Z * single(data.taus)[:, None, None]
        move, settled = solve_near(near, on_pairs, pairs._replace(Z=scores).sums(on_pairs), kernel)

    move = bandwidth * move.astype(X.dtype)
    change = rotation @ move[levels:]
    intercepts = centre.intercepts[:, None] + move[:levels] - (means @ change)[None]
    return Fit(intercepts, centre.slopes[:, None] + change, zeros, zeros + centre.steps), settled


def _near(data: Data, pairs: SharedPairs, scale: Array, kernel: str, intercept: bool) -> Near:
    """All pairs. `scale` is that of the errors, in bandwidths."""
    (levels, _), size, dtype = pairs.y.shape, pairs.Z.shape[2], pairs.y.dtype
    rows, variance = effective_size(data.weights), (data.taus * (1 - data.taus)).mean()
    # Of a typical fitted value, as if the errors were logistic.
    error = (scale / LOGISTIC_DENSITY * jnp.sqrt(size / variance / rows)).astype(dtype)
    at_fit = pairs._replace(Z=pairs.Z * get_kernel(kernel).cdf(-pairs.y)[:, :, None])
    origin, deviations = jnp.zeros(levels + size - 1, dtype), gradient_deviations(data)
    near = Near(pairs, at_fit, origin, jnp.full((levels, 1), error), deviations.astype(dtype), None)
    weights = data.pair_weights.astype(dtype)
    return with_hessian(near, kernel, weights, error, rows.astype(dtype), intercept)[0]
