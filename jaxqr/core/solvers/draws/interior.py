"""Mehrotra's interior point method for many draws, from a start within sampling error of them.

A pair counts as `below` the fit with a share in (0, 1), and its residual is over − under. At the
optimum Σ w · below · z + pull = 0, and over · below = under · (1 − below) = 0. Under a logistic
kernel of bandwidth 1 the residual has a third part, log((1 − below) / below).

`solvers/interior.py` has the safeguards that a far start needs. Without them a step here takes four
sums or minima over the pairs where that takes twelve, and those are what is slow along many draws.
"""

from functools import partial
from typing import NamedTuple

from jaxqr.core.numerics import Array, namespace
from jaxqr.core.solvers.draws.pairs import OwnPairs, SharedPairs
from jaxqr.core.solvers.tilt import TILT

_MOST_SHARED_STEPS, _MOST_OWN_STEPS = 60, 30
# In the pairs' scales: the mean product at the start; and at the end, that and the step's length.
_FIRST_GAP, _EXACT_END, _SMOOTHED_END = 0.1, (1e-10, 1e-7), (1e-7, 1e-4)
# This bounds the curvature of a pair on the fit, which would otherwise drown a flat direction's.
_LEAST_RESISTANCE = 1e-5
_IMBALANCE = TILT / 100  # that an exact draw's scores may leave, in the weight of a row
ROUNDING = 1e-11  # the mean duality gap that an exact draw may leave, in the unit of y
_UNBOUNDED = 1e6  # a move of so many scales
# A step aims at no more than this share of the gap.
_HIGHEST_AIM = 0.2
# After a predictor that can go less than this share of its way, its correction is scaled down.
_TRUSTED_LENGTH = 0.1
# A step stops at this share of the way to the boundary, or nearer to it as the gap closes.
_LEAST_REACH, _MOST_REACH = 0.9, 0.99995


class _Point(NamedTuple):
    move: Array
    below: Array
    above: Array  # 1 − below, kept apart for its digits
    over: Array
    under: Array
    steps: Array
    settled: Array
    done: Array


class _Task(NamedTuple):
    own: OwnPairs | None
    residuals: Array  # at the start
    weights: Array  # whose products with the scales sum to 1
    live: Array  # 0 for a pair without weight, which must not shorten a step
    scales: Array
    mean_scale: Array
    pull: Array


def minimise(
    pairs: SharedPairs | OwnPairs,
    residuals: Array,
    scales: Array,
    weights: Array,
    pull: Array,
    skipped: Array,
    logistic: bool = False,
) -> tuple[Array, Array]:
    """The moves from a start with these `residuals`, and which of them are settled.

    `scales` are about how far each residual will move.
    """
    xp, no = namespace(pull), skipped & False
    own, shared = (pairs, None) if isinstance(pairs, OwnPairs) else (None, pairs)
    total, live = xp.summed(xp.dots(weights, scales, 1), 0), (weights > 0).astype(pull.dtype)
    row = xp.summed(xp.summed(weights, 1), 0) / weights[:, :, 0].size
    mean_scale = total / (row * residuals[:, :, 0].size)
    task = _Task(
        own, residuals, weights / total[None, None], live, scales, mean_scale, pull / total[None]
    )

    # Every product starts on target, also that of a wild outlier.
    size, product = abs(residuals) + 0 * weights, _FIRST_GAP * scales
    slack = product + 2 * product**2 / (xp.sqrt(size**2 + 4 * product**2) + size)
    over, under = slack + xp.maximum(residuals, 0), slack + xp.maximum(-residuals, 0)
    parts = product / over, product / under, over, under
    first = _Point(0 * pull, *parts, no.astype(xp.int32), no, skipped)
    last = xp.iterate_draws(partial(_step, shared, logistic), first, task, dear=True)
    if logistic:
        return last.move, last.settled
    balanced = abs(pairs.sums(weights * last.below) + pull).max(axis=0) <= _IMBALANCE * row
    gap = duality_gap(weights, last.below, last.above, residuals - pairs.fitted(last.move))
    return last.move, last.settled & balanced & (gap <= ROUNDING * row * residuals[:, :, 0].size)


def duality_gap(weights: Array, below: Array, above: Array, residuals: Array) -> Array:
    """By draw. A pair adds nothing if it is on the fit, or counts wholly for its own side."""
    xp = namespace(residuals)
    return xp.summed(xp.dots(weights, xp.maximum(residuals * below, -residuals * above), 1), 0)


def _step(shared: SharedPairs | None, logistic: bool, point: _Point, task: _Task) -> _Point:
    xp, pairs, (below, above, over, under) = namespace(point.move), shared or task.own, point[1:5]
    assert pairs is not None
    residuals = task.residuals - pairs.fitted(point.move)
    resistance = over / below + under / above + _LEAST_RESISTANCE * task.scales
    if logistic:
        residuals = residuals - xp.log(above / below)
        resistance = resistance + 1 / (below * above)
    curvatures = task.live / resistance
    equations = pairs.curvature(task.weights * curvatures).eliminated()

    def direction(target: Array) -> tuple[Array, Array, Array]:
        """The move, and the relative changes in `below` and `above`."""
        move = -equations.solve(
            pairs.sums(task.weights * (below + curvatures * target)) + task.pull
        )
        change = curvatures * (pairs.fitted(move) + target)
        return move, change / below, -change / above

    # The predictor aims at products of 0. The further it could go, the lower the corrector's aim.
    _, d_below, d_above = direction(-residuals)
    reached = _length(xp.minimum(d_below, -1 - d_below), xp.minimum(d_above, -1 - d_above), 1)
    gap = xp.summed(xp.dots(task.weights, below * over + above * under, 1), 0) / 2
    aim = xp.minimum((1 - reached) ** 3, _HIGHEST_AIM) * gap
    products = aim[None, None] * task.scales
    trust = xp.minimum(reached / _TRUSTED_LENGTH, 1)[None, None] ** 2
    aim_over = products / below + trust * over * d_below * (1 + d_below)
    aim_under = products / above + trust * under * d_above * (1 + d_above)

    move, d_below, d_above = direction(aim_over - aim_under - residuals)
    d_over, d_under = aim_over / over - 1 - d_below, aim_under / under - 1 - d_above
    reach = xp.clip(1 - gap, _LEAST_REACH, _MOST_REACH)
    dual, primal = _length(d_below, d_above, reach), _length(d_over, d_under, reach)
    both, (last_gap, last_move) = (
        xp.minimum(dual, primal),
        _SMOOTHED_END if logistic else _EXACT_END,
    )
    if logistic:
        dual = primal = both
    settled = gap * (1 - both) + aim < last_gap
    settled = settled & (abs(move).max(axis=0) < last_move * task.mean_scale)

    # The last step goes all the way, on to the rows that the optimum passes through.
    move = point.move + xp.where(settled, 1, primal)[None] * move
    bounded = abs(move).max(axis=0) < _UNBOUNDED * task.mean_scale
    return _Point(
        move,
        below * (1 + dual[None, None] * d_below),
        above * (1 + dual[None, None] * d_above),
        over * (1 + primal[None, None] * d_over),
        under * (1 + primal[None, None] * d_under),
        point.steps + 1,
        settled & bounded,
        settled
        | ~bounded
        | (point.steps + 1 >= (_MOST_SHARED_STEPS if shared else _MOST_OWN_STEPS)),
    )


def _length(first: Array, second: Array, reach: Array) -> Array:
    """The longest step, up to 1, by which neither relative change falls below −`reach`."""
    xp = namespace(first)
    return reach / xp.maximum(-xp.least(xp.minimum(first, second)), reach)
