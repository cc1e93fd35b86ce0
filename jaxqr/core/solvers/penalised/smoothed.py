"""The smoothed penalised fit, by Newton's method on one orthant at a time.

With g the loss's gradient, θ is optimal when g_j = −c_j sign(θ_j) wherever θ_j ≠ 0, and
|g_j| ≤ c_j elsewhere. The largest miss is the error, and certifies the answer. A step gives a sign
to the coefficients that are not 0 or want to leave it, on which the penalty is then linear, and
solves Newton's equations for them. Any that would change sign stops at exactly 0, and the rest
are solved again. Levenberg's damping, in proportion to the error, makes up for a Hessian that is
singular, as it is where columns outnumber the rows near the fit.

Only this solver takes a penalty. Without one, `newton` is 30 times as fast (10⁴ × 10 at 19 levels,
by experiments/speed/second_solvers.py).
"""

from typing import Any, NamedTuple

from jaxqr.core.data import Data
from jaxqr.core.kernels import cdf_and_density, get_kernel
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.solvers.curvature import gradient, gradient_sums
from jaxqr.core.tolerances import tolerances
from jaxqr.core.weighted import effective_size, level_covariance

_MOST_STEPS = 1000
FIRST_DAMPING, _LEAST_DAMPING, _MORE_DAMPING, _LESS_DAMPING = 1e-3, 1e-8, 6, 4
_CLEAR_PROGRESS = 0.5  # a step that cuts the least error so far to this share needs no other test
_FAST_PROGRESS = 0.1  # after a step that cuts the error to this share, the Hessian serves again
# The first steps leave out of the Hessian the rows with less than this share of the mean density.
_LEAST_DENSITY, _EARLY_STEPS = 1e-2, 12
_NARROWING, _ROUGH_ERROR = 4, 1e-3
_ROUNDINGS = 4


class Task(NamedTuple):
    data: Data
    costs: Array
    bandwidth: Array
    tolerance: Array
    rough_X: Array | None = None  # on the host, X in float32 for the first steps' Hessians


class Point(NamedTuple):
    coefficients: Array
    residuals: Array  # (n,) without the intercepts
    cdf: Array  # (K, n)
    density: Array
    gradient: Array
    error: Array


class Search(NamedTuple):
    point: Point
    hessian: Array
    stale: Array  # whether the Hessian must be taken afresh
    damping: Array
    most_damping: Array
    least_error: Array
    steps: Array
    certified: Array


def point_at(task: Task, kernel: str, coefficients: Array) -> Point:
    xp, data, levels = namespace(coefficients), task.data, task.data.taus.shape[0]
    residuals = data.y - data.X @ coefficients[levels:]
    scaled = coefficients[:levels] / task.bandwidth, residuals / task.bandwidth
    cdf, density = cdf_and_density(kernel, *scaled)
    slope = xp.concatenate(gradient(data, gradient_sums(data, cdf)))
    error = abs(_subgradient(coefficients, slope, task.costs)).max()
    return Point(coefficients, residuals, cdf, density, slope, error)


def _subgradient(coefficients: Array, slope: Array, costs: Array) -> Array:
    """The shortest one of the penalised loss."""
    xp = namespace(slope)
    return slope + xp.where(
        coefficients == 0, xp.clip(-slope, -costs, costs), costs * xp.sign(coefficients)
    )


def hessian_of(
    task: Task, density: Array, least_density: Array | float = 0.0, rough_X: Array | None = None
) -> Array:
    xp, data, density = namespace(density), task.data, task.data.weigh(density)
    by_pair, by_row = density * (data.weights / task.bandwidth)[None, :], density.sum(axis=0)
    shares = xp.where(by_row > least_density * (data.weights @ by_row), by_pair.sum(axis=0), 0)
    by_pair = xp.where(shares[None, :] > 0, by_pair, 0)
    X = data.X if rough_X is None else rough_X
    by_pair, shares = by_pair.astype(X.dtype), shares.astype(X.dtype)
    cross = xp.over_rows(by_pair, X)
    upper = xp.concatenate([xp.diag(by_pair.sum(axis=1)), cross], axis=1)
    lower = xp.concatenate([cross.T, xp.sparse_gram(X, shares)], axis=1)
    return xp.concatenate([upper, lower])


def minimise(
    task: Task,
    kernel: str,
    start: Array,
    damping: Any = FIRST_DAMPING,
    most_steps: int = _MOST_STEPS,
) -> Search:
    """From a start near the answer."""
    xp, size = namespace(start), start.shape[0]
    point, no = point_at(task, kernel, start), xp.bool_(False)
    damping, hessian = xp.asarray(damping, start.dtype), xp.zeros((size, size), start.dtype)
    steps, certified = xp.int32(0), _certified(task, point)
    first = Search(point, hessian, ~no, damping, damping, point.error, steps, certified)

    def unfinished(search: Search) -> Array:
        return ~search.certified & (search.steps < most_steps) & xp.isfinite(search.point.error)

    return xp.while_loop(unfinished, lambda search: _step(task, kernel, search), first)


def minimise_from_afar(task: Task, kernel: str, start: Array) -> Search:
    """Narrow the bandwidth step by step, from the spread of y."""
    xp = namespace(start)

    def narrow(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        bandwidth, start, steps = state
        rough = task._replace(bandwidth=bandwidth, tolerance=0 * bandwidth + _ROUGH_ERROR)
        search = minimise(rough, kernel, start)
        return bandwidth / _NARROWING, search.point.coefficients, steps + search.steps

    first = xp.ones((), start.dtype), start, xp.int32(0)
    narrowest = xp.maximum(task.bandwidth, tolerances(start.dtype).rounding)
    _, start, steps = xp.while_loop(lambda state: state[0] > narrowest, narrow, first)
    search = minimise(task, kernel, start)
    return search._replace(steps=search.steps + steps)


def _certified(task: Task, point: Point) -> Array:
    """Within the tolerance, or as near as the rounding of the residuals lets a gradient come."""
    size = _ROUNDINGS * tolerances(point.error.dtype).rounding * (1 + abs(point.coefficients).sum())
    curvature = (point.density @ task.data.weights).sum() / task.bandwidth
    return point.error <= task.tolerance + size * (1 + curvature)


def _step(task: Task, kernel: str, search: Search) -> Search:
    xp, here = namespace(search.hessian), search.point
    early = search.steps < _EARLY_STEPS
    least_density = xp.where(early, _LEAST_DENSITY, 0).astype(here.error.dtype)
    rough = task.rough_X if task.rough_X is not None and early else None
    hessian = xp.branch(
        search.stale,
        lambda: hessian_of(task, here.density, least_density, rough),
        lambda: search.hessian,
    )
    ridge = search.damping * here.error / task.bandwidth
    there = point_at(task, kernel, _newton_point(here, hessian, ridge, task.costs))
    better = xp.branch(
        there.error < _CLEAR_PROGRESS * search.least_error,
        lambda: xp.bool_(True),
        lambda: _change_of_loss(task, kernel, here, there) < 0,
    )
    point = xp.choose(better, there, here)
    less = xp.maximum(search.damping / _LESS_DAMPING, _LEAST_DAMPING)
    damping = xp.where(better, less, search.damping * _MORE_DAMPING)
    return Search(
        point,
        hessian,
        xp.where(better, there.error > _FAST_PROGRESS * here.error, ~search.stale),
        damping,
        xp.maximum(search.most_damping, damping),
        xp.minimum(search.least_error, point.error),
        search.steps + 1,
        _certified(task, point),
    )


def _newton_point(here: Point, hessian: Array, ridge: Array, costs: Array) -> Array:
    xp, start = namespace(hessian), here.coefficients
    subgradient = _subgradient(start, here.gradient, costs)
    signs = xp.sign(xp.where(start == 0, -subgradient, start))

    def solve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        moving = state[1]
        stopped = xp.where(moving, 0, start)
        rhs = xp.sparse_product(stopped, hessian) - subgradient
        end = xp.where(moving, start + xp.solve_within(hessian, ridge, moving, rhs), 0)
        crossed = (end * signs < 0) & (costs > 0)
        return end, moving & ~crossed, crossed.any()

    first = start, (signs != 0) | (costs == 0), xp.bool_(True)
    return xp.while_loop(lambda state: state[2], solve, first)[0]


def _change_of_loss(task: Task, kernel: str, here: Point, there: Point) -> Array:
    """With the penalty, and in a form that neither outliers nor rounding swamp.

    The smoothed loss of a residual r is ρ(r) + h G(−|r| / h), with G the kernel's integral.
    """
    xp, data, levels = namespace(here.error), task.data, task.data.taus.shape[0]
    move = there.coefficients - here.coefficients
    shifts = move[:levels, None] + (data.X @ move[levels:])[None, :]
    before = here.residuals[None, :] - here.coefficients[:levels, None]
    after, taus, integral = before - shifts, data.taus[:, None], get_kernel(kernel).integral
    plain = xp.where(before > 0, -taus, 1 - taus) * shifts
    plain += xp.where((before > 0) == (after > 0), 0, abs(after))
    bumps = integral(-abs(after) / task.bandwidth) - integral(-abs(before) / task.bandwidth)
    loss = data.weigh(plain + task.bandwidth * bumps).sum(axis=0) @ data.weights
    # Over a very short step the trapezoid rule is exact, and the sum above is mostly rounding.
    short = abs(shifts).max() < tolerances(move.dtype).quarter_digits * task.bandwidth
    loss = xp.where(short, (here.gradient + there.gradient) @ move / 2, loss)
    return loss + task.costs @ (abs(there.coefficients) - abs(here.coefficients))


def gradient_error(data: Data) -> Array:
    """The standard error of the gradient in a slope, in which tolerances are given."""
    xp = namespace(data.y)
    return xp.sqrt(
        level_covariance(data.taus, data.level_weights).sum() / effective_size(data.weights)
    )
