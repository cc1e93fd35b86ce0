"""Mehrotra's (1992) interior point method for the check loss, as in Portnoy and Koenker (1997).

A residual is the difference of two positive parts, r = over − under. Its score lies inside
(τ − 1, τ): `rise` short of the top, and `fall` above the bottom. At the optimum the scores balance
on every column, and over · rise = under · fall = 0. Newton's method drives those products to 0
together. Each step is one weighted least squares fit, and about twenty are needed at any width.
"""

from typing import Any, NamedTuple, Protocol

from jaxqr.core.numerics import Array, namespace
from jaxqr.core.tolerances import tolerances

# Where the optimum is not unique, the normal equations become singular. So many roundings of their
# diagonal, added to it, keep them sound.
RIDGE = 64
MOST_STEPS = 300
# A step stops at this share of the way to the boundary, or nearer to it as the gap closes.
_LEAST_REACH, _MOST_REACH = 0.9, 0.99995
# The first gap is this multiple of the mean residual. From a smaller one, heavy tails and uneven
# weights make the first steps short. In that mean, no residual counts for more than so many scales.
_FIRST_GAP, _LARGEST_RESIDUAL = 3, 1e4
# The second-order correction is at most this multiple of the gap. A larger one can make it explode.
_LARGEST_CORRECTION = 2
_ODDS_POWER = 0.7  # the two products' targets differ by this power of the odds τ / (1 − τ)
_ARRAYS_PER_STEP = 16


class Columns(Protocol):
    """A design Z, with a row for each of the (K, n) pairs of a level and a row of the data."""

    def zeros(self) -> Array:
        """One for each coefficient."""

    def fitted(self, coefficients: Array) -> Array:
        """Z @ coefficients."""

    def factorise(self, curvatures: Array, gap: Array) -> Any:
        """Z' diag(curvatures) Z, ready for `solve`. At a large gap a few digits are enough."""

    def solve(self, factors: Any, scores: Array) -> Array:
        """That matrix's inverse times the scores' sums, less the offset of any rows left out."""


class Point(NamedTuple):
    """`over` and `under` are parts of the residuals times their weights."""

    move: Array  # of the coefficients, from the start
    over: Array
    under: Array
    rise: Array
    fall: Array
    gap: Array  # the mean of the products, in scales
    steps: Array
    done: Array


class _Task(NamedTuple):
    columns: Columns
    taus: Array
    weights: Array  # with mean 1
    scale: Array
    most_steps: int


def minimise(
    columns: Columns,
    residuals: Array,
    taus: Array,
    weights: Array,
    scale: Array,
    most_steps: int = MOST_STEPS,
    near: bool = False,
) -> Point:
    """The last point, whether or not it is close enough: callers certify what they make of it.

    `residuals` (K, n) are those of a start, and `scale` is their typical size. `taus` is (K, 1),
    and the `weights`, (K, n) or (1, n), have mean 1. From a start that is `near`, `scale` is about
    how far the residuals will move.
    """
    xp, residuals = namespace(residuals), residuals * weights
    typical = scale if near else xp.minimum(abs(residuals), _LARGEST_RESIDUAL * scale).mean()
    product = _FIRST_GAP * xp.maximum(scale, typical)
    # Every product starts on target, also that of a huge outlier.
    upper, lower = (product * each for each in _targets(taus))
    nearer, size = xp.where(residuals > 0, lower, upper), abs(residuals)
    # The smaller part solves upper / over + lower / under = 1.
    half = size / 2 - product
    root = xp.hypot(half, xp.sqrt(nearer) * xp.sqrt(size))
    slack = xp.where(half > 0, nearer * (size / (root + half)), root - half)
    over, under = slack + xp.maximum(residuals, 0), slack + xp.maximum(-residuals, 0)
    parts = over, under, upper / over, lower / under
    first = Point(columns.zeros(), *parts, product / scale, xp.int32(0), xp.isnan(product))
    task = _Task(columns, taus, weights, scale, most_steps)
    return xp.iterate(_step, first, task, work=_ARRAYS_PER_STEP * over.size)


def nearness(point: Point, scale: Array) -> Array:
    """How far each pair's score is from its bounds, over how far the pair is from the fit."""
    room = namespace(point.over).minimum(point.rise, point.fall)
    return room * scale / abs(point.over - point.under)


def is_on_fit(point: Point, scale: Array) -> Array:
    """Whether every optimum passes through each pair, whose score then keeps off its bounds."""
    return nearness(point, scale) > 1


def scores(point: Point, taus: Array) -> Array:
    """Each is measured from its nearer bound, which a pair far from the fit then meets exactly."""
    near_top = point.rise < point.fall
    return namespace(near_top).where(near_top, taus - point.rise, (taus - 1) + point.fall)


def settled_scores(point: Point, taus: Array, scale: Array) -> Array:
    """Each pair's score, exactly at a bound unless the pair is on the fit."""
    below = (point.over < point.under).astype(point.rise.dtype)
    return taus - namespace(below).where(is_on_fit(point, scale), point.rise, below)


def _step(point: Point, task: _Task) -> Point:
    xp, (columns, taus, weights, scale, most_steps) = namespace(point.over), task
    over, under, rise, fall = point[1:5]
    residuals, curvatures = over - under, 1 / (over / rise + under / fall)
    factors, scores = columns.factorise(curvatures * weights**2, point.gap), taus - rise

    def direction(target: Array) -> tuple[Array, Array, Array]:
        """The move, and the relative changes in `rise` and `fall`."""
        move = columns.solve(factors, weights * (curvatures * target + scores))
        change = curvatures * (weights * columns.fitted(move) - target)
        return move, change / rise, -change / fall

    aim_over, aim_under = _aims(point, taus, *direction(residuals)[1:])
    move, d_rise, d_fall = direction(residuals - aim_over + aim_under)
    d_over, d_under = aim_over / over - d_rise - 1, aim_under / under - d_fall - 1
    reach = xp.clip(1 - point.gap, _LEAST_REACH, _MOST_REACH)
    primal, dual = _length(d_over, d_under, reach), _length(d_rise, d_fall, reach)

    over, under = over * (1 + primal * d_over), under * (1 + primal * d_under)
    rise, fall = rise * (1 + dual * d_rise), fall * (1 + dual * d_fall)
    gap = (xp.vdot(over, rise) + xp.vdot(under, fall)) / (2 * over.size * scale)
    small = tolerances(gap.dtype)
    done = (gap < small.long_rounding) | (point.steps >= most_steps)
    ahead = Point(point.move + primal * move, over, under, rise, fall, gap, point.steps + 1, done)
    # The gap grows without end where the rows that are left out make the loss unbounded.
    return xp.choose(gap < 1 / small.rounding, ahead, point._replace(done=xp.bool_(True)))


def _aims(point: Point, taus: Array, d_rise: Array, d_fall: Array) -> tuple[Array, Array]:
    """Where `over` and `under` should go, given the predictor: a step towards products of 0.

    The further that step could go, the lower the aim. Its second-order error is made up for.
    """
    xp, (over, under, rise, fall) = namespace(d_rise), point[1:5]
    d_over, d_under = -1 - d_rise, -1 - d_fall
    primal, dual = _length(d_over, d_under, 1), _length(d_rise, d_fall, 1)
    by_over, by_under = over * d_rise, under * d_fall
    error_over, error_under = by_over * d_over, by_under * d_under
    total = xp.vdot(over, rise) + xp.vdot(under, fall)
    linear = xp.vdot(by_over, rise) + xp.vdot(by_under, fall)
    second = xp.vdot(error_over, rise) + xp.vdot(error_under, fall)
    left = 1 - primal + ((dual - primal) * linear + primal * dual * second) / total
    product = xp.clip(left, 0, 1) ** 3 * total / (2 * over.size)
    size = xp.vdot(abs(error_over), rise) + xp.vdot(abs(error_under), fall)
    share = xp.minimum(_LARGEST_CORRECTION * total / size, 1)
    upper, lower = (product * each for each in _targets(taus))
    return upper / rise - share * error_over, lower / fall - share * error_under


def _targets(taus: Array) -> tuple[Array, Array]:
    """The two products' targets, relative to their mean.

    With equal ones, the fit would near an outer quantile from far beyond it, in short steps.
    """
    upper = 2 / (1 + ((1 - taus) / taus) ** _ODDS_POWER)
    return upper, 2 - upper


def _length(first: Array, second: Array, reach: Array) -> Array:
    """The longest step, up to 1, by which neither relative change falls below −`reach`."""
    xp = namespace(first)
    return reach / xp.maximum(-xp.minimum(first.min(), second.min()), reach)
