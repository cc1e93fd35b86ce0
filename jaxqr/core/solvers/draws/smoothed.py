"""Smoothed draws, in float32: quasi-Newton steps from a shared Hessian, and Newton's own.

A draw's gradient is Σ w F(fitted − y) z + pull, where F is the kernel's distribution function and
the pull is the part that does not change with the point. X is whitened, so the length of a change
of slopes is the root mean square of the change that it makes in the fitted values.
"""

from functools import partial
from typing import NamedTuple

from jaxqr.core.kernels import get_kernel
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.solvers.draws.pairs import Curvature, SharedPairs, identity

MOST_STEPS, _MOST_QUASI_STEPS = 20, 12
ARRAYS_PER_PASS = 14  # counted generously, so that a block of rows stays in the nearest caches
# A step is judged by the share of its first slope that is left at its end. The trust radius grows
# after a step that was too short, and shrinks after one that was too long and used enough of it.
_TOO_SHORT, _TOO_LONG, _ENOUGH_OF_RADIUS, _GROWTH, _SHRINKAGE = 0.5, -0.3, 0.25, 2.5, 0.5
_SLOPE_ALLOWANCE = 4  # the slopes may move so many radii
_FLAT = 0.02  # of the allowed gradient
_FASTEST_RATE = 0.2  # by which a quasi-Newton step is trusted to shrink the gradient


class Loss(NamedTuple):
    pairs: SharedPairs
    kernel: str


class Targets(NamedTuple):
    weights: Array  # (K or 1, m, draws)
    pull: Array  # (K + p, draws)
    allowed: Array  # (K + 1, draws) the gradient that may be left, as `lengths` measures it
    # (K, m, 1 or draws) of uniform kernels that differ by pair. Otherwise y is in bandwidths.
    heights: Array | None = None


def derivatives(
    loss: Loss, weights: Array, point: Array, curved: bool = False, heights: Array | None = None
) -> tuple:
    """Σ w F z, and if `curved` the three parts of the Hessian."""
    xp, kernel = namespace(point), get_kernel(loss.kernel)

    def in_block(rows: slice) -> tuple[tuple, tuple]:
        pairs, own = loss.pairs.rows(rows), weights[:, rows]
        fitted, y = pairs.sides(point)
        if heights is not None:
            u = (fitted - y) * heights[:, rows]
            weighted = own * (u.clip(-0.5, 0.5) + 0.5)
            density = own * (abs(u) < 0.5) * heights[:, rows] if curved else None
        elif loss.kernel == "logistic":
            below = xp.sigmoid_of_gap(fitted, y)
            weighted = own * below
            density = weighted * (1 - below) if curved else None
        else:
            weighted = own * kernel.cdf(fitted - y)
            density = own * kernel.density(fitted - y) if curved else None
        return (pairs.sums(weighted), *(pairs.curvature(density) if curved else ())), ()

    cells = ARRAYS_PER_PASS * loss.pairs.split(point)[0].size
    return xp.in_blocks(in_block, loss.pairs.y.shape[1], cells)[0]


def _by_part(pairs: SharedPairs, values: Array) -> Array:
    xp, (intercepts, slopes) = namespace(values), pairs.split(values)
    return xp.concatenate([intercepts, xp.summed(slopes, 0)[None]])


def lengths(pairs: SharedPairs, values: Array) -> Array:
    """(K + 1, draws): the size of each intercept's entry, and the length of the slopes'."""
    return namespace(values).sqrt(_by_part(pairs, values * values))


class Newton(NamedTuple):
    point: Array
    move: Array  # the last one
    descent: Array  # (K + 1, draws) the loss's slope along that move, where it began
    radius: Array  # (K + 1, draws)
    steps: Array
    settled: Array
    done: Array


class _Limits(NamedTuple):
    farthest_row: Array  # the greatest length of a row of X
    steps: Array


def newton(
    loss: Loss, targets: Targets, point: Array, radius: Array, skipped: Array, most: Array
) -> Newton:
    """Each intercept has a trust radius of its own, since one may lie in a gap between rows."""
    xp, zeros, no, X = (
        namespace(point),
        0 * lengths(loss.pairs, point),
        skipped & False,
        loss.pairs.Z[..., 1:],
    )
    limits = _Limits(xp.sqrt(xp.dots(X, X, 2).max()), most)
    first = Newton(point, 0 * point, zeros, zeros + radius, no.astype(xp.int32), no, skipped)
    return xp.iterate_draws(partial(_newton_step, loss, limits), first, targets)


def _newton_step(loss: Loss, limits: _Limits, state: Newton, targets: Targets) -> Newton:
    xp, pairs = namespace(state.point), loss.pairs
    sums, diagonal, cross, inner = derivatives(
        loss, targets.weights, state.point, True, targets.heights
    )
    gradient = sums + targets.pull
    sizes, radius = lengths(pairs, gradient), _next_radius(pairs, state, gradient)

    # Levenberg's damping keeps a step within the radius, and vanishes with the gradient.
    damping = sizes / radius
    inner = inner + identity(inner) * (damping[-1] / _SLOPE_ALLOWANCE)[None, None]
    move = -Curvature(xp.maximum(diagonal, damping[:-1]), cross, inner).eliminated().solve(gradient)

    errors = sizes / targets.allowed
    settled = errors.max(axis=0) <= 1
    point = state.point + move
    if targets.heights is None:
        settled, stays = _is_settled(loss.kernel, errors, lengths(pairs, move), limits.farthest_row)
        point = xp.where(stays[None], state.point, point)
    finite = xp.isfinite(abs(point).max(axis=0))
    done = settled | ~finite | (state.steps + 1 >= limits.steps)
    descent = _by_part(pairs, gradient * move)
    return Newton(point, move, descent, radius, state.steps + 1, settled & finite, done)


def _next_radius(pairs: SharedPairs, state: Newton, gradient: Array) -> Array:
    xp, radius, moved = namespace(gradient), state.radius, lengths(pairs, state.move)
    left = _by_part(pairs, gradient * state.move) / state.descent
    too_long = (left < _TOO_LONG) & (moved > _ENOUGH_OF_RADIUS * radius)
    grown = xp.where(left > _TOO_SHORT, xp.maximum(radius, _GROWTH * moved), radius)
    return xp.where(too_long, _SHRINKAGE * xp.minimum(moved, radius), grown)


def _is_settled(kernel: str, errors: Array, moved: Array, farthest: Array) -> tuple[Array, Array]:
    """Whether a step is the last, and whether the draw is better off without it."""
    xp, shift = namespace(errors), farthest * moved[-1:]
    flat = errors.max(axis=0) <= _FLAT
    # A long step from a small gradient crosses a valley, unless only some of the levels take it.
    short = shift[0] + moved[:-1].min(axis=0) < 1
    if kernel == "logistic":
        # Its density changes by at most its own size over a bandwidth, so a step that moves no row
        # by more than δ leaves about δ of the gradient. That spares the pass that would confirm it.
        errors = errors * xp.minimum(xp.concatenate([moved[:-1], 0 * shift]) + shift, 1)
    return flat | (short & (errors.max(axis=0) <= 1)), flat & ~short


class QuasiNewton(NamedTuple):
    point: Array
    move: Array  # the last one
    gradient: Array  # where that move began
    inverse: Array  # (K + p, K + p, draws) of the Hessian
    steps: Array
    settled: Array
    done: Array


def quasi_newton(
    loss: Loss, targets: Targets, gradient: Array, inverse: Array, skipped: Array
) -> QuasiNewton:
    """BFGS from the origin, where the draws have this `gradient` and about this `inverse` Hessian.

    A step needs no Hessian of its own, so at 20 columns it takes a third of the time of Newton's.
    """
    xp, move, no = namespace(gradient), -inverse @ gradient, skipped & False
    inverse = inverse[:, :, None] + 0 * gradient[None]
    first = QuasiNewton(move, move, gradient, inverse, no.astype(xp.int32), no, skipped)
    return xp.iterate_draws(partial(_quasi_newton_step, loss), first, targets)


def _quasi_newton_step(loss: Loss, state: QuasiNewton, targets: Targets) -> QuasiNewton:
    xp, last = namespace(state.point), state.move
    gradient = derivatives(loss, targets.weights, state.point)[0] + targets.pull
    change = gradient - state.gradient
    curvature, image = xp.dots(last, change, 0), xp.dots(state.inverse, change[None], 1)
    factor = xp.where(curvature > 0, 1 / curvature, 0)[None]
    other = factor * (last * (1 + factor * xp.dots(change, image, 0)[None]) / 2 - image)
    update = last[:, None] * other[None]
    inverse = state.inverse + update + update.swapaxes(0, 1)
    move = -xp.dots(inverse, gradient[None], 1)

    error, before = (
        (lengths(loss.pairs, each) / targets.allowed).max(axis=0)
        for each in (gradient, state.gradient)
    )
    settled = error * xp.clip(error / before, _FASTEST_RATE, 1) <= 1
    # With no line search, a draw that strays steps back, and is left to Newton's method.
    strays = ~settled & (~(error < 2 * before) | (state.steps + 1 >= _MOST_QUASI_STEPS))
    point = state.point + xp.where(strays[None], -last, move)
    return QuasiNewton(point, move, gradient, inverse, state.steps + 1, settled, settled | strays)
