"""Draws on the pairs near a fit. The other pairs keep their scores, so the loss is linear in them.

A draw is given by its weights on the near pairs, (K or 1, m, draws), and by its whole gradient at
the fit. A solver returns the draws' moves from the fit, (K + p, draws), and which are settled.
"""

from typing import NamedTuple

import numpy as np

from jaxqr.core.kernels import get_kernel
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.solvers.draws import interior, smoothed
from jaxqr.core.solvers.draws.exact import Windows, own_pairs, solve_exact_draws
from jaxqr.core.solvers.draws.pairs import SharedPairs, has_full_rank

# In standard errors: what a smoothed draw's steps may leave, and as much for the pairs left out.
TOLERANCE = 0.004
# Calibrated draws move less than plain ones. The tolerance follows their gradient, down to here.
_LEAST_SHARE_OF_PLAIN = 0.1
_FIRST_RADIUS = 2  # bandwidths
_THOROUGH_SCALE = 3  # standard errors, by which a residual may move
TIED = 1e-9  # in the unit of y: residuals so close are equal, and so small a move is none
_LEAST_SHARE_OF_ROW = 0.05
# On fewer pairs at one level, exact draws are faster sharing all than each taking its own.
_FEWEST_PER_OWN_PAIR = 3
# A shared Hessian serves where each coefficient has so many rows within the kernel. It is trusted
# to the end where no row gives more than this share of the curvature along its own z.
_KERNEL_ROWS, _MOST_SHARE_OF_CURVATURE = 6, 0.25


class Beyond(NamedTuple):
    """The next pairs out, which show whether a draw has left the near ones."""

    pairs: SharedPairs
    weights: Array  # (K, m, 1) the fit's; 0 for a pair that is also a near one
    standardise: Array  # (K, 1 + p, 1 + p) turns a level's move into standard errors
    reach: Array  # the length of such a move up to which these pairs are enough


class Near(NamedTuple):
    """Pairs are in the order of y for exact draws, and where the levels share their rows."""

    pairs: SharedPairs
    at_fit: SharedPairs  # with Z times the share with which each pair is below the fit
    origin: Array  # (K + p,) the fit as a point
    errors: Array  # (K, m) about the standard error of each pair's fitted value
    deviations: Array  # (K + 1,) of a plain draw's gradient, in each intercept and in any slope
    tilt: Array  # (K + p,) a gradient that chooses among the optima of an exact draw
    windows: Windows | None = None  # for exact draws
    inverse: Array | None = None  # of the Hessian, where smoothed draws can start from one
    stable: Array = False  # whether no few rows decide any direction of that Hessian
    beyond: Beyond | None = None


def with_hessian(
    near: Near, kernel: str, weights: Array, error: Array, rows: Array, intercept: bool
) -> tuple[Near, Array]:
    """And whether it serves. `weights` are the fit's on the pairs, and `rows` their effective size.

    Draws move by about `error`, so the Hessian that suits them all has a kernel wider by that.
    """
    xp, (Z, y), levels = namespace(weights), near.pairs, len(near.errors)
    width = xp.sqrt(1 + error**2 / 3)  # the logistic law's variance is about 3
    loss = smoothed.Loss(SharedPairs(Z, y / width), kernel)
    parts = smoothed.derivatives(loss, weights[:, :, None], 0 * near.origin[:, None], True)[1:]
    diagonal, cross, inner = (part[..., 0] / width for part in parts)
    peak = float(get_kernel(kernel).density(np.float64(0)))
    diagonal = diagonal if intercept else diagonal + inner.diagonal().mean()
    serves = diagonal.sum() / peak * rows >= _KERNEL_ROWS * len(near.origin)
    inverse, full_rank = xp.invert_psd(xp.block([[xp.diag(diagonal), cross], [cross.T, inner]]))
    X = Z[:, :, 1:]
    shares = peak * weights * xp.einsum("kmj,kmj->km", X @ inverse[levels:, levels:], X)
    stable = serves & full_rank & (shares.max() < _MOST_SHARE_OF_CURVATURE)
    return near._replace(inverse=inverse, stable=stable), serves


def solve_near(
    near: Near, weights: Array, gradient: Array, kernel: str, effort: int = 1
) -> tuple[Array, Array]:
    """An exact draw takes `effort` times the usual number of pairs."""
    xp, pairs, levels = namespace(gradient), near.pairs, len(near.errors)
    few = _FEWEST_PER_OWN_PAIR * effort * own_pairs(levels, len(gradient) - levels)
    if near.windows is not None and levels == 1 and pairs.y.shape[1] < few:
        return solve_thoroughly(near, weights, gradient, kernel)
    pull, skipped = gradient - near.at_fit.sums(weights), ~has_full_rank(pairs, weights)
    start = near.origin[:, None] + 0 * gradient
    if len(pairs.Z) < levels or near.windows is not None:
        intercepts = _quantiles(pairs.y, weights, -pull[:levels], near.windows is None)
        start = xp.concatenate([intercepts * pairs.Z[0, 0, 0], start[levels:]])
    if near.windows is None:
        targets = smoothed.Targets(weights, pull, _allowed(near, gradient))
        point, settled = _smoothed(near, kernel, targets, gradient, start, skipped)
    else:
        given = weights, pull + near.tilt[:, None], start, skipped
        error = xp.exp(xp.log(near.errors).mean())
        point, settled = solve_exact_draws(pairs, near.windows, error, given, effort)
    return _checked(near, point - near.origin[:, None], settled, gradient, kernel)


def solve_thoroughly(
    near: Near, weights: Array, gradient: Array, kernel: str
) -> tuple[Array, Array]:
    """By interior points on all the near pairs, for exact draws and the logistic kernel.

    That takes ten times as long, and copes with rare columns and with draws that leave their ties.
    """
    exact, pairs = near.windows is not None, near.pairs.astype(float)
    pull = (gradient - near.at_fit.sums(weights)).astype(float) + exact * near.tilt[:, None]
    residuals, skipped = pairs.residuals(near.origin[:, None]), ~has_full_rank(near.pairs, weights)
    given = (
        _THOROUGH_SCALE * near.errors[:, :, None].astype(float),
        weights.astype(float),
        pull,
        skipped,
    )
    move, settled = interior.minimise(pairs, residuals, *given, logistic=not exact)
    return _checked(near, move.astype(weights.dtype), settled, gradient, kernel)


def _allowed(near: Near, gradient: Array) -> Array:
    slopes = max(len(gradient) - len(near.errors), 1)
    share = smoothed.lengths(near.pairs, gradient)[-1:] / (near.deviations[-1] * slopes**0.5)
    return TOLERANCE * near.deviations[:, None] * share.clip(_LEAST_SHARE_OF_PLAIN, 1)


def _quantiles(ordered: Array, weights: Array, needed: Array, logistic: bool) -> Array:
    """Where each level's weights add up to `needed`: a start that crosses the gaps between rows."""
    xp, count = namespace(weights), ordered.shape[1]
    totals = xp.cumulative_sum(weights, axis=1, include_initial=True)

    def total_before(ranks: Array) -> Array:
        return xp.take_along_axis(totals, ranks[:, None], axis=1)[:, 0]

    def bisect(turn: Array, ranks: Array) -> Array:
        trial = xp.minimum(ranks + xp.int32(2 ** count.bit_length() >> turn + 1), count - 1)
        return xp.where(total_before(trial) < needed, trial, ranks)

    ranks = xp.counted_loop(count.bit_length(), bisect, xp.zeros(needed.shape, xp.int32))
    found = xp.take_along_axis(ordered, ranks, axis=1)
    if not logistic:
        return found
    # Half way to where the row alone would give the share of its weight that is needed.
    low, high = total_before(ranks), total_before(ranks + 1)
    share = (needed - low) / xp.maximum(high - low, xp.finfo(low.dtype).tiny)
    share = share.clip(_LEAST_SHARE_OF_ROW, 1 - _LEAST_SHARE_OF_ROW)
    return found + xp.log(share / (1 - share)) / 2


def _smoothed(
    near: Near,
    kernel: str,
    targets: smoothed.Targets,
    gradient: Array,
    start: Array,
    skipped: Array,
) -> tuple[Array, Array]:
    xp, loss, settled = namespace(start), smoothed.Loss(near.pairs, kernel), skipped & False
    if near.inverse is not None:
        first = smoothed.quasi_newton(loss, targets, gradient, near.inverse, skipped)
        start, settled = first.point, first.settled & near.stable

    def finish() -> tuple[Array, Array]:
        most = smoothed.MOST_STEPS
        found = smoothed.newton(loss, targets, start, _FIRST_RADIUS, skipped | settled, most)
        return found.point, settled | found.settled

    return xp.skip_unless(~settled.all(), finish, (start, settled))


def _checked(
    near: Near, move: Array, settled: Array, gradient: Array, kernel: str
) -> tuple[Array, Array]:
    """An exact draw may cross no pair beyond, and a smoothed one may hardly feel them."""
    # A draw that stays on a mass of ties is the fit itself, to the last digit.
    move = move * (abs(move) > TIED)
    if near.beyond is None:
        return move, settled
    xp, (pairs, weights, standardise, reach) = namespace(move), near.beyond
    standard = standardise @ pairs.by_level(move)
    settled = settled & (xp.dots(standard, standard, 1) <= reach**2).all(axis=0)
    if near.windows is None:
        # The last column is the fit's.
        points = xp.concatenate([move, 0 * move[:, :1]], axis=1)
        (sums,) = smoothed.derivatives(smoothed.Loss(pairs, kernel), weights, points)
        ignored = smoothed.lengths(pairs, sums[:, :-1] - sums[:, -1:])
        return move, settled & (ignored <= _allowed(near, gradient)).all(axis=0)

    def in_block(rows: slice) -> tuple[tuple, tuple]:
        signs = xp.sign(pairs.y[:, rows, None]) * (weights[:, rows] > 0)
        crossed = (pairs.rows(rows).residuals(move) * signs).min(axis=1) < -TIED
        return (crossed.sum(axis=0),), ()

    cells = smoothed.ARRAYS_PER_PASS * standard[:, 0].size
    return move, settled & (xp.in_blocks(in_block, pairs.y.shape[1], cells)[0][0] == 0)
