"""Safeguarded Newton's method for the smoothed composite loss.

Three safeguards act where the loss is flat or nearly kinked. Damping keeps a step within a radius.
A step that overshoots is shortened, judged by its slope alone, since one huge y drowns the loss's
value in rounding. A narrow bandwidth is reached through wider ones.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxqr.core.data import Data, Fit, Start
from jaxqr.core.kernels import cdf_and_density
from jaxqr.core.numerics.arrays import choose, effective_size, weighted_quantiles
from jaxqr.core.numerics.loops import iterate, redo_unless
from jaxqr.core.pilot import bandwidth_rule
from jaxqr.core.solvers.curvature import (
    Hessian,
    Metric,
    design_metric,
    gradient,
    hessian,
    hessian_rows,
    sampled_hessian,
)
from jaxqr.core.status import Status, first_failure

# The tolerance of a start for another solver, which need not even be met.
ROUGH = 0.3
_MOST_STEPS = 500
_SAMPLED_STEPS = 30
_LENIENT_STEPS = 20


class _Task(NamedTuple):
    data: Data  # X centred; y less the start, in units of the bandwidth
    metric: Metric
    deviations: Array  # (K + 1,) of the gradient under sampling: each intercept's, then the slopes'
    tolerance: Array


class _Search(NamedTuple):
    base: Array  # the last accepted point, intercepts first
    move: Array  # the point on trial is base + move
    descent: Array  # the loss's slope along the move, at the base; 0 accepts the trial untested
    radius: Array
    width: Array  # the current bandwidth, 1 at the end


class _State(NamedTuple):
    search: _Search
    steps: Array
    done: Array


def _step(state: _State, task: _Task, kernel: str, intercept: bool, rows: int | None) -> _State:
    data, metric, (base, move, descent, radius, width) = task.data, task.metric, state.search
    levels, info = data.taus.shape[0], jnp.finfo(base.dtype)
    point = base + move
    residuals = data.y - data.X @ point[levels:]
    cdf, density = cdf_and_density(kernel, point[:levels] / width, residuals / width)
    for_intercepts, for_slopes = gradient(data, cdf)
    for_intercepts = for_intercepts * int(intercept)
    full_gradient = jnp.concatenate([for_intercepts, for_slopes])
    if rows is None:
        curvature = hessian(data, density, intercept)
    else:
        curvature = sampled_hessian(data, density, intercept, rows)

    # The share of the descent that is left: 0 at the line's minimum, negative beyond it.
    left = jnp.where(descent < 0, full_gradient @ move / descent, 0)
    radius = jnp.where(left > 0.5, 3 * radius, radius)

    # From here on, lengths are in units of the current bandwidth.
    reach = radius / width
    score = jnp.sqrt(jnp.abs(for_slopes @ metric.inverse @ for_slopes))
    damped = Hessian(
        jnp.maximum(curvature.intercepts, jnp.abs(for_intercepts) / reach + info.tiny**0.5),
        curvature.cross,
        curvature.slopes + score / (4 * reach) * metric.matrix,
    )
    d_intercepts, d_slopes = damped.solve(-for_intercepts, -for_slopes)
    newton = jnp.concatenate([d_intercepts, d_slopes]) * width

    # The logistic density changes by at most its own size over a bandwidth, so an exact step of δ
    # bandwidths leaves about δ of the gradient. That spares the pass which would confirm it.
    shift = 2 * jnp.sqrt(jnp.abs(d_slopes @ metric.matrix @ d_slopes))
    sizes = jnp.append(jnp.abs(d_intercepts) + shift, shift)
    leaves = jnp.minimum(sizes, 1) if kernel == "logistic" and rows is None else 1
    # A fit that follows a huge y is rounded coarsely, and no step can remove the gradient of that.
    extent = jnp.abs(point[:levels]) + jnp.abs(point[levels:]) @ jnp.sqrt(jnp.diag(metric.matrix))
    noise = 4 * info.eps * extent / width * jnp.minimum(curvature.intercepts, 1)
    scores = jnp.append(jnp.abs(for_intercepts) - noise, score - 4 * noise.sum())
    error = jnp.max(scores / task.deviations * leaves)
    converged = (width == 1) & (error <= task.tolerance)
    narrow = (width > 1) & ((sizes.max() < 1) | (error < 1e-3))

    # A slight overshoot is nearly always progress; refusing it, later on, guarantees progress.
    accepted = left >= jnp.where(state.steps < _LENIENT_STEPS, -0.5, -0.01)
    shrink = jnp.clip(1 / (1 - left), 0.2, 0.9)
    forward = _Search(point, newton, full_gradient @ newton, radius, width)
    # Over thousands of bandwidths the loss is a row of kinks, which a wider one smooths out.
    forward = choose(reach > 3000, forward._replace(descent=0 * descent, width=10 * width), forward)
    back = _Search(base, shrink * move, shrink * descent, jnp.maximum(radius / 2, width), width)
    # No pass checks a bandwidth's last step. A long one only slides along a flat valley: skip it.
    short = jnp.concatenate([jnp.clip(d_intercepts, -2, 2), d_slopes])
    last = point + jnp.where(shift < 1, short * width, 0)
    stage = _Search(last, 0 * move, 0 * descent, 2 * width, jnp.maximum(width / 4, 1))
    search = choose(converged | narrow, stage, choose(accepted, forward, back))
    limit = _MOST_STEPS if rows is None else _SAMPLED_STEPS
    return _State(search, state.steps + 1, converged | jnp.isnan(error) | (state.steps >= limit))


def _deviations(data: Data) -> Array:
    taus = data.taus
    covariance = jnp.minimum(taus[:, None], taus[None, :]) - taus[:, None] * taus[None, :]
    return jnp.sqrt(jnp.append(taus * (1 - taus), covariance.sum()) / effective_size(data.weights))


def minimise(
    data: Data, bandwidth: Array, start: Start, tolerance: float, kernel: str, intercept: bool
) -> tuple[Fit, Metric]:
    """Run until the gradient is within `tolerance` of its own standard error.

    The last iterate is returned whatever the status, with the metric of the centred X.
    """
    X, levels = start.centred(data.X), data.taus.shape[0]
    scaled = data._replace(X=X, y=(data.y - X @ start.slopes) / bandwidth)
    valid = jnp.all(jnp.isfinite(scaled.y) & (data.weights >= 0))
    valid &= jnp.all((data.taus > 0) & (data.taus < 1)) & (bandwidth > 0) & (bandwidth < jnp.inf)
    metric = design_metric(scaled, intercept)
    task = _Task(scaled, metric, _deviations(data), jnp.asarray(tolerance, X.dtype))

    few = scaled.subsample(2048)
    balanced = data.taus if data.pull is None else data.taus - data.pull[:levels]
    quantiles = weighted_quantiles(few.y, few.weights, balanced) * int(intercept)
    base = jnp.concatenate([quantiles, jnp.zeros_like(start.slopes)])
    width = bandwidth_rule(start.scale, data) / bandwidth
    width = jnp.where(width < 3, 1, width)
    radius = jnp.maximum(3 * width, start.scale / bandwidth / 2)
    search = _Search(base, jnp.zeros_like(base), jnp.zeros_like(width), radius, width)
    state = _State(search, jnp.int32(0), ~(valid & metric.full_rank))

    def run(state: _State, task: _Task, rows: int | None = None) -> _State:
        step = partial(_step, kernel=kernel, intercept=intercept, rows=rows)
        return iterate(step, state, task, work=X.shape[0] * (levels + X.shape[1]))

    rows = hessian_rows(data)
    limit = _MOST_STEPS if rows is None or tolerance < ROUGH else _SAMPLED_STEPS
    state = run(state, task, rows)
    if rows is not None and tolerance < ROUGH:
        # A sample can miss the few rows that decide a rare column.
        resumed = state._replace(done=state.steps <= _SAMPLED_STEPS)
        state = redo_unless(resumed.done, resumed, run, task)

    found = state.search.base * bandwidth
    slopes = start.slopes + found[levels:]
    status = first_failure(
        (~valid, Status.NOT_FINITE),
        (~metric.full_rank, Status.SINGULAR),
        (~jnp.isfinite(found + state.search.move).all(), Status.NOT_FINITE),
        (state.steps > limit, Status.OUT_OF_STEPS),
    )
    return Fit(start.uncentred(found[:levels], slopes), slopes, status, state.steps), metric
