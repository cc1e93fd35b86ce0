"""The simplex method on many rows: pivot among those near the fit, then check all of them.

The other rows keep their residuals' signs, and so add a constant to the gradient, as in Portnoy
and Koenker's (1997) preprocessing.
"""

from jaxqr.core.numerics import Array, namespace
from jaxqr.core.solvers import simplex
from jaxqr.core.solvers.simplex import PINNED, Pairs, Vertex, Walk

_MOST_ROUNDS = 5
# On this many rows, pivoting among all of them is cheaper than a second round.
_FEW_ROWS = 2048
# Sampling error moves a fit across about √(np) rows. A level keeps this multiple of them in play.
# A composite fit starts nearer to its answer.
_MARGIN, _COMPOSITE_MARGIN = 2.5, 1.8
_FEWEST_IN_PLAY, _PAIRS_PER_SLOPE = 8, 8
_LEAST_SAVING, _FEWEST_PAIRS = 4, 1500


def working_rows(n: int, p: int, levels: int) -> int | None:
    """How many rows a level keeps in play; None where it may as well keep all."""
    crossed, margin = (n * (p + 1) / levels) ** 0.5, _COMPOSITE_MARGIN if levels > 1 else _MARGIN
    size = max(_FEWEST_IN_PLAY, round(margin * crossed), _PAIRS_PER_SLOPE * p // levels)
    return size if n > _LEAST_SAVING * size and n * levels > _FEWEST_PAIRS else None


def marked(residuals: Array, vertex: Vertex) -> Array:
    """Residuals of all pairs, none of them 0, with zeros put on the basis."""
    level, row = vertex.members
    return namespace(residuals).zeroed(residuals, level, row, row != PINNED)


def _residuals_at(vertex: Vertex, pairs: Pairs, y: Array) -> Array:
    def in_block(rows: slice) -> tuple[tuple, tuple]:
        return (), (simplex.off_zero(y[:, rows] - pairs.fitted(vertex.coefficients, rows)),)

    return marked(namespace(y).in_blocks(in_block, *pairs.work)[1][0], vertex)


def _nearest(pairs: Pairs, residuals: Array, scale: Array, size: int) -> tuple[Pairs, Array]:
    """Each level's nearest pairs and their residuals."""
    xp = namespace(residuals)

    def in_block(rows: slice) -> tuple[tuple, tuple]:
        # A row with leverage moves further when the fit does, so it counts as nearer.
        leverage = 1 + xp.row_squares(pairs.X[rows], 1 / pairs.metric.diagonal())
        distances = abs(residuals[:, rows]) * (xp.rsqrt(leverage) / scale)[None, :]
        return (), (xp.where(pairs.weights[:, rows] > 0, distances, xp.inf),)

    rows, filled = xp.nearest_rows(xp.in_blocks(in_block, *pairs.work)[1][0], size)
    X = xp.take(pairs.X, rows[0] if rows.shape[0] == 1 else rows, axis=0)
    weights = xp.take_along_axis(pairs.weights, rows, axis=1)
    near = pairs._replace(X=X, weights=xp.where(filled, weights, 0), rows=rows)
    return near, xp.take_along_axis(residuals, rows, axis=1)


def descend_nearby(walk: Walk, pairs: Pairs, y: Array, scale: Array, size: int) -> Walk:
    """Rounds of pivots on `size` rows a level. The result is `done` if optimal for all pairs."""
    xp = namespace(y)

    def unfinished(state: tuple[Walk, Array, Array]) -> Array:
        return ~state[0].done & (state[2] < _MOST_ROUNDS)

    def next_round(state: tuple[Walk, Array, Array]) -> tuple[Walk, Array, Array]:
        walk, gradient, rounds = state
        near, residuals = _nearest(pairs, walk.residuals, scale, size)
        near = near._replace(offset=gradient + near.score_sums(near.scores(residuals)))
        vertex, _, steps, _ = simplex.descend(walk._replace(residuals=residuals), near)

        residuals = _residuals_at(vertex, pairs, y)
        gradient = pairs.gradient(residuals)
        excess = simplex.violations(vertex, gradient @ vertex.inverse)
        slack = simplex.rounding(steps, y.dtype) * simplex.sensitivities(vertex, pairs)
        done = walk.done | ~simplex.must_leave(vertex, excess, slack).any()
        return Walk(vertex, residuals, steps, done), gradient, rounds + 1

    first = (walk, pairs.gradient(walk.residuals), xp.int32(0))
    if y.shape[1] <= _FEW_ROWS:
        return next_round(first)[0]
    return xp.while_loop(unfinished, next_round, first)[0]
