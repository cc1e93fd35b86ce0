"""Exact draws: smoothed steps together, then each draw on the few pairs that are nearest to it.

The other pairs keep their scores, which with the interior point's scores make a dual point. Where
none of them adds to the duality gap, the draw is on an optimum.

A fit may lie on a mass of tied rows, far more than a draw can take. Those left out then keep their
smoothed scores, which add nothing to the gap so long as the draw stays on them.
"""

from typing import NamedTuple

from jaxqr.core.numerics import Array, namespace
from jaxqr.core.solvers.draws import interior, smoothed
from jaxqr.core.solvers.draws.pairs import SharedPairs

# The last window holds so many pairs for each coefficient. A draw then takes those and some more.
WINDOW_PAIRS, _PAIRS_PER_INTERCEPT, _PAIRS_PER_SLOPE = 4, 5, 10
NARROWING = 3
_MOST_CURVATURE = 2  # see `window_widths`
# Each stage but the last takes one step. The last takes these, and more for each stage before it.
_LAST_STEPS, _STEPS_PER_STAGE = 5, 3
_ALLOWED_ROWS = 0.5  # the gradient that smoothed steps may leave, in the weight of a row
_FIRST_RADIUS = 0.25  # in standard errors
_SHARE_FOR_TIES = 0.75  # of a draw's pairs
_NO_WIDTH, _NEVER = 1e-30, 1e30


class Windows(NamedTuple):
    """Half the widths, by pair, of the uniform kernels that lead up to the check loss."""

    first: Array  # (K, m, 1 or draws)
    last: Array
    stages: Array  # how often the first ones narrow
    tie_ranks: Array  # (K or 1, m) how many pairs before this one have the same residual


def window_widths(leverages: Array, mean: Array, rows: Array) -> Array:
    """Those that hold `WINDOW_PAIRS` for each coefficient, from z'H⁻¹z by pair and its `mean`.

    They follow each pair's standard error. A row of a rare column gets a wider one, in which its
    share of the curvature along its own z stays bounded.
    """
    xp = namespace(leverages)
    usual = WINDOW_PAIRS * xp.sqrt(leverages * mean)
    return xp.maximum(usual, leverages / _MOST_CURVATURE) / (2 * rows)


def own_pairs(levels: int, slopes: int) -> int:
    """How many pairs a draw usually takes at each level."""
    return round(_PAIRS_PER_INTERCEPT + _PAIRS_PER_SLOPE * slopes / levels)


def solve_exact_draws(
    pairs: SharedPairs,
    windows: Windows,
    error: Array,
    given: tuple[Array, Array, Array, Array],
    effort: int,
) -> tuple[Array, Array]:
    """The points, and which of them are certified.

    `given` are the draws' weights, pulls and starts, and which to skip. `error` is a typical
    standard error of a fitted value. A draw takes `effort` times the usual number of pairs.
    """
    (weights, pull, _, skipped), (levels, m, _) = given, windows.last.shape
    xp, slopes = namespace(pull), len(pull) - levels
    size = min(effort * own_pairs(levels, slopes), m)
    point = _approach(pairs, windows, error, *given)
    # The pairs of a mass of ties count as ever further away, so that other pairs get their turn.
    queue, widths = windows.tie_ranks[:, :, None] / (_SHARE_FOR_TIES * size), windows.last
    steepness = 0.5 / xp.where(queue > 0.5, widths, _NO_WIDTH)
    cells = smoothed.ARRAYS_PER_PASS * pairs.split(point)[0].size

    def below(residuals: Array, steepness: Array) -> Array:
        return (0.5 - residuals * steepness).clip(0, 1)

    def survey(rows: slice) -> tuple[tuple, tuple]:
        block, own = pairs.rows(rows), weights[:, rows]
        residuals = block.residuals(point)
        distances = xp.maximum(abs(residuals) / widths[:, rows], queue[:, rows]).astype(xp.float32)
        distances += (own == 0) * xp.float32(_NEVER)
        return (block.sums(own * below(residuals, steepness[:, rows])),), (distances.mT,)

    (sums,), (distances,) = xp.in_blocks(survey, m, cells)
    chosen = xp.nearest_by_draw(distances.mT, size)
    few = pairs.own(chosen)
    few_weights, few_y, few_widths, few_steepness = (
        xp.take_along_axis(each, chosen, axis=1)
        for each in (weights, pairs.y[:, :, None], widths, steepness)
    )
    few_residuals = few_y - few.fitted(point)
    few_below = below(few_residuals, few_steepness)
    others = pull + sums - few.sums(few_weights * few_below)
    move, settled = interior.minimise(few, few_residuals, few_widths, few_weights, others, skipped)

    def gap_in(rows: slice) -> tuple[tuple, tuple]:
        before, after = (pairs.rows(rows).residuals(each) for each in (point, point + move))
        shares = below(before, steepness[:, rows])
        return (interior.duality_gap(weights[:, rows], shares, 1 - shares, after),), ()

    # What the pairs left out add to the gap.
    gap = xp.in_blocks(gap_in, m, cells)[0][0]
    gap -= interior.duality_gap(
        few_weights, few_below, 1 - few_below, few_residuals - few.fitted(move)
    )
    rounding = interior.ROUNDING * xp.summed(xp.summed(weights, 1), 0)
    return point + move, settled & (gap <= rounding)


def _approach(
    pairs: SharedPairs,
    windows: Windows,
    error: Array,
    weights: Array,
    pull: Array,
    start: Array,
    skipped: Array,
) -> Array:
    """Newton's method on the loss with a uniform kernel, whose window narrows in stages."""
    xp, levels = namespace(pull), len(windows.last)
    pairs, weights = pairs.astype(xp.float32), weights.astype(xp.float32)
    row = xp.summed(xp.summed(weights, 1), 0) / weights[:, :, 0].size
    rows = _ALLOWED_ROWS * xp.sqrt(xp.append(xp.ones(levels), len(pull))).astype(xp.float32)
    targets = smoothed.Targets(weights, pull.astype(xp.float32), rows[:, None] * row[None])
    loss, radius = smoothed.Loss(pairs, "uniform"), xp.float32(_FIRST_RADIUS * error)

    def stage(turn: Array, point: Array) -> Array:
        last = turn == windows.stages
        widths = xp.maximum(windows.last, windows.first * xp.float32((1 - last) / NARROWING**turn))
        own = targets._replace(heights=0.5 / widths.astype(xp.float32))
        steps = xp.where(last, _LAST_STEPS + _STEPS_PER_STAGE * turn, 1)
        return smoothed.newton(loss, own, point, radius, skipped, steps).point

    return xp.counted_loop(windows.stages + 1, stage, start.astype(xp.float32)).astype(pull.dtype)
