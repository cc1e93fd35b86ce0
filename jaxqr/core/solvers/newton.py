"""Safeguarded Newton's method for the smoothed composite loss.

Three safeguards act where the loss is flat or nearly kinked. Damping keeps a step within a trust
radius. A step that overshoots is shortened, judged by its slope alone, since one huge y drowns the
loss's value in rounding. A narrow bandwidth is reached through wider ones, in stages.
"""

from functools import partial
from typing import NamedTuple

from jaxqr.core.data import Data, Fit, Start
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.numerics.rows import scramble
from jaxqr.core.pilot import bandwidth_rule
from jaxqr.core.solvers.curvature import (
    Gradient,
    Hessian,
    Metric,
    derivatives,
    hessian_rows,
)
from jaxqr.core.status import Status, first_failure
from jaxqr.core.tolerances import tolerances
from jaxqr.core.weighted import effective_size, level_covariance, weighted_quantiles

# The tolerance of a start for another solver, which need not even be met.
ROUGH = 0.3
_MOST_STEPS, _MOST_SAMPLED_STEPS = 500, 30
_STARTING_ROWS = 2048

# A trial point is judged by the share of the line's first slope that is left there: 0 at the line's
# minimum, and negative beyond it. A slight overshoot is nearly always progress, so the first steps
# allow it. Refusing it later on guarantees progress.
_TOO_SHORT, _LENIENT_OVERSHOOT, _STRICT_OVERSHOOT, _LENIENT_STEPS = 0.5, -0.5, -0.01, 20
_LEAST_BACKTRACK, _MOST_BACKTRACK = 0.2, 0.9
# The trust radius, in bandwidths at first, and how it responds. Slopes may move further than it.
_FIRST_RADIUS, _RADIUS_GROWTH, _RADIUS_DECAY, _SLOPE_ALLOWANCE = 3, 3, 2, 4
# Stages start from the default bandwidth if that is over three times the wanted one. A stage ends
# at its tolerance, or on a step that stays within its bandwidth.
_LEAST_FIRST_STAGE, _NARROWING, _STAGE_TOLERANCE = 3, 4, 1e-3
# Over thousands of bandwidths the loss is a row of kinks, which a wider one smooths out.
_KINKED_RADIUS, _WIDENING = 3000, 10
# A change of slopes moves nearly every row by less than twice its root mean square.
_ROW_SPREAD = 2
_ROUNDINGS = 4


class _Task(NamedTuple):
    data: Data  # X centred; y less the start, in units of the wanted bandwidth
    metric: Metric
    deviations: Array
    tolerance: Array
    uniforms: Array | None  # by row, where the Hessian is that of a sample


class _Search(NamedTuple):
    base: Array  # the last accepted point, intercepts first
    move: Array  # the point on trial is base + move
    descent: Array  # the loss's slope along the move, at the base; 0 accepts the trial untested
    radius: Array
    width: Array  # this stage's bandwidth, 1 at the end


class _State(NamedTuple):
    search: _Search
    steps: Array
    done: Array


class _Direction(NamedTuple):
    """A damped Newton step, in units of the stage's bandwidth."""

    intercepts: Array
    slopes: Array
    shift: Array  # how far the slopes move a row
    lengths: Array  # (K + 1,) how far the step moves a row at each level, then `shift`


def _step(state: _State, task: _Task, kernel: str, intercept: bool) -> _State:
    search, xp, sampled = state.search, namespace(task.data.y), task.uniforms is not None
    point = search.base + search.move
    gradient, curvature = derivatives(task.data, point, search.width, kernel, task.uniforms)
    gradient, curvature = (gradient[0] * int(intercept), gradient[1]), curvature.holding(intercept)
    flat = xp.concatenate(gradient)
    left = xp.choose(search.descent < 0, flat @ search.move / search.descent, 0 * search.descent)
    radius = xp.choose(left > _TOO_SHORT, _RADIUS_GROWTH * search.radius, search.radius)
    search = search._replace(radius=radius)

    slope_norm = xp.sqrt(abs(gradient[1] @ task.metric.inverse @ gradient[1]))
    direction = _damped_step(gradient, slope_norm, curvature, task.metric, radius / search.width)
    errors = _gradient_errors(task, gradient[0], slope_norm, curvature, point / search.width)
    if kernel == "logistic" and not sampled:
        # The logistic density changes by at most its own size over a bandwidth, so an exact step of
        # δ bandwidths leaves about δ of the gradient. That spares the pass which would confirm it.
        # A rare or heavy-tailed column moves its own rows further than the rest.
        stretch = xp.maximum(xp.sqrt(task.metric.kurtosis) / _ROW_SPREAD, 1)
        errors = errors * xp.minimum(direction.lengths * stretch, 1)
    error = errors.max()

    converged = (search.width == 1) & (error <= task.tolerance)
    stage_over = (search.width > 1) & ((direction.lengths.max() < 1) | (error < _STAGE_TOLERANCE))
    accepted = left >= xp.choose(
        state.steps < _LENIENT_STEPS, _LENIENT_OVERSHOOT, _STRICT_OVERSHOOT
    )
    search = xp.branch(
        converged | stage_over,
        lambda: _next_stage(search, direction),
        lambda: xp.branch(
            accepted, lambda: _advance(search, direction, flat), lambda: _backtrack(search, left)
        ),
    )
    limit = _MOST_SAMPLED_STEPS if sampled else _MOST_STEPS
    return _State(search, state.steps + 1, converged | xp.isnan(error) | (state.steps >= limit))


def _damped_step(
    gradient: Gradient, slope_norm: Array, curvature: Hessian, metric: Metric, radius: Array
) -> _Direction:
    """Levenberg's damping, just strong enough to keep a step within the radius."""
    xp, least = namespace(radius), tolerances(radius.dtype).underflow
    damped = Hessian(
        xp.maximum(curvature.intercepts, abs(gradient[0]) / radius + least),
        curvature.cross,
        curvature.slopes + slope_norm / (_SLOPE_ALLOWANCE * radius) * metric.matrix,
    )
    intercepts, slopes = damped.solve(-gradient[0], -gradient[1])
    shift = _ROW_SPREAD * xp.sqrt(abs(slopes @ metric.matrix @ slopes))
    lengths = xp.concatenate([abs(intercepts) + shift, shift[None]])
    return _Direction(intercepts, slopes, shift, lengths)


def _gradient_errors(
    task: _Task, for_intercepts: Array, slope_norm: Array, curvature: Hessian, point: Array
) -> Array:
    """The gradient in its own standard errors, less the rounding that no step can remove.

    That rounding is coarse in float32, and for a fit that follows a huge y.
    """
    xp, levels = namespace(point), for_intercepts.shape[0]
    sizes = abs(point)
    extent = sizes[:levels] + sizes[levels:] @ xp.sqrt(task.metric.matrix.diagonal())
    noise = extent * xp.minimum(curvature.intercepts, 1) + task.data.weigh(task.data.taus)
    noise = _ROUNDINGS * tolerances(point.dtype).rounding * noise
    slopes = slope_norm - _ROUNDINGS * noise.sum()
    return xp.concatenate([abs(for_intercepts) - noise, slopes[None]]) / task.deviations


def _advance(search: _Search, direction: _Direction, gradient: Array) -> _Search:
    xp = namespace(gradient)
    move = xp.concatenate(direction[:2]) * search.width
    ahead = _Search(search.base + search.move, move, gradient @ move, search.radius, search.width)
    wider = _Search(ahead.base, move, 0 * ahead.descent, search.radius, _WIDENING * search.width)
    return xp.choose(search.radius > _KINKED_RADIUS * search.width, wider, ahead)


def _backtrack(search: _Search, left: Array) -> _Search:
    """To where the secant of the slope is 0."""
    xp, (base, move, descent, radius, width) = namespace(left), search
    shrink = xp.clip(1 / (1 - left), _LEAST_BACKTRACK, _MOST_BACKTRACK)
    radius = xp.maximum(radius / _RADIUS_DECAY, width)
    return _Search(base, shrink * move, shrink * descent, radius, width)


def _next_stage(search: _Search, direction: _Direction) -> _Search:
    """Take a last step, and narrow the bandwidth.

    No later pass checks this step, so it is taken only if it is short. With the gradient this
    small, a long step means that the loss is flat there, and gains nothing.
    """
    xp, (base, move, descent, _, width) = namespace(search.base), search
    intercepts = xp.clip(direction.intercepts, -_ROW_SPREAD, _ROW_SPREAD)
    last = xp.concatenate([intercepts, direction.slopes]) * width
    point = base + move + xp.choose(direction.shift < 1, last, 0 * base)
    return _Search(point, 0 * move, 0 * descent, 2 * width, xp.maximum(width / _NARROWING, 1))


def gradient_deviations(data: Data) -> Array:
    """Under sampling: each intercept's, and then that of the slopes in the design's metric."""
    xp, covariance = namespace(data.taus), level_covariance(data.taus, data.level_weights)
    variances = xp.concatenate([covariance.diagonal(), covariance.sum()[None]])
    return xp.sqrt(variances / effective_size(data.weights))


def starting_intercepts(data: Data, start: Start) -> Array:
    """The quantiles of the start's residuals in a subsample, allowing for any rows left out.

    The residuals do not depend on the weights, so a batch of draws sorts them once.
    """
    few, taus, offset = (
        data.subsample(hessian_rows(data) or _STARTING_ROWS),
        data.taus,
        data.gradient_offset,
    )
    balanced = taus if offset is None else taus - offset[: taus.shape[0]]
    return weighted_quantiles(few.y - few.X @ start.slopes, few.weights, balanced)


def residual_data(data: Data, start: Start, unit: Array) -> tuple[Data, Array]:
    """With y less the start, in `unit`s; and whether all the inputs are in range."""
    xp, X = namespace(data.y), data.X

    def in_block(rows: slice) -> tuple[tuple, tuple]:
        y = (data.y[rows] - X[rows] @ start.slopes) / unit
        return ((~(xp.isfinite(y) & (data.weights[rows] >= 0))).sum(),), (y,)

    (faults,), (y,) = xp.in_blocks(in_block, *X.shape)
    valid = (faults == 0) & ((data.taus > 0) & (data.taus < 1)).all() & (unit > 0) & (unit < xp.inf)
    return data._replace(y=y), valid


def minimise(
    data: Data,
    bandwidth: Array,
    start: Start,
    metric: Metric,
    tolerance: float,
    kernel: str,
    intercept: bool,
) -> Fit:
    """Run until the gradient is within `tolerance` of its own standard error.

    X is already centred. The last iterate is returned whatever the status.
    """
    xp, (n, p), levels = namespace(data.y), data.X.shape, data.taus.shape[0]
    scaled, valid = residual_data(data, start, bandwidth)
    task = _Task(
        scaled, metric, gradient_deviations(data), xp.asarray(tolerance, data.y.dtype), None
    )

    base = xp.concatenate(
        [starting_intercepts(data, start) / bandwidth * int(intercept), 0 * start.slopes]
    )
    width = bandwidth_rule(start.scale, data) / bandwidth
    width = xp.choose(width < _LEAST_FIRST_STAGE, 0 * width + 1, width)
    radius = xp.maximum(_FIRST_RADIUS * width, start.scale / bandwidth / 2)
    search = _Search(base, xp.zeros_like(base), 0 * width, radius, width)
    state = _State(search, xp.int32(0), ~(valid & metric.full_rank))

    def run(state: _State, task: _Task) -> _State:
        step = partial(_step, kernel=kernel, intercept=intercept)
        return xp.iterate(step, state, task, work=n * (levels + p))

    def draw(rows: slice) -> tuple[tuple, tuple]:
        return (), (scramble(positions[rows], data.y.dtype),)

    sampled, positions = hessian_rows(data) is not None, xp.arange(n, dtype=xp.uint32)
    limit = _MOST_SAMPLED_STEPS if sampled and tolerance >= ROUGH else _MOST_STEPS
    state = run(state, task._replace(uniforms=xp.in_blocks(draw, n, 4)[1][0]) if sampled else task)
    if sampled and tolerance < ROUGH:
        # A sample can miss the few rows that decide a rare column.
        resumed = state._replace(done=state.steps <= _MOST_SAMPLED_STEPS)
        state = xp.redo_unless(resumed.done, resumed, run, task)

    found = state.search.base * bandwidth
    slopes = start.slopes + found[levels:]
    status = first_failure(
        (~valid, Status.NOT_FINITE),
        (~metric.full_rank, Status.SINGULAR),
        (~xp.isfinite(found + state.search.move).all(), Status.NOT_FINITE),
        (state.steps > limit, Status.OUT_OF_STEPS),
    )
    return Fit(found[:levels], slopes, status, state.steps)
