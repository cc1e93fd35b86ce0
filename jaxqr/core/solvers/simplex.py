"""The simplex method for the check loss, with long steps (Barrodale and Roberts 1973).

A pair (k, i) is row i at level k, with the design row z = (e_k, x_i); these are never built. A
vertex passes through K + p pairs, its basis B, whose residuals are held at exactly 0. With G the
gradient of the other pairs' loss, it is optimal when each entry of u = G'B⁻¹ lies between
w(τ − 1) and wτ. Otherwise a pair that breaks its bounds leaves, the fit slides along that column
of B⁻¹ to the line's minimum, and the pair that it meets there enters. On many rows, the pivots
first run among the pairs near the fit.

Without a penalty this is 5 times as fast as `penalised.tableau` at one level, and 90 times at 19
(10⁴ × 10, by experiments/speed/second_solvers.py).
"""

from typing import NamedTuple

from jaxqr.core.numerics import Array, namespace
from jaxqr.core.solvers import reduction
from jaxqr.core.tolerances import tolerances

# In place of a row: a coefficient pinned to its start, until a pair replaces it or for good.
PINNED = -1
_FIRST_ROUNDINGS = 8
_SPARE_PIVOTS, _PIVOTS_PER_COEFFICIENT = 200, 50
# On many columns, measuring every edge would cost more than the rest of a pivot.
_MEASURED_EDGES = 32
_FEW_PAIRS = 16
# Sampling error moves a fit across about √(np) rows. A level keeps this multiple of them in play.
# A composite fit starts nearer to its answer.
_MARGIN, _COMPOSITE_MARGIN = 2.5, 1.8
_FEWEST_IN_PLAY, _PAIRS_PER_SLOPE = 8, 8
# Choosing the near pairs pays from so many pairs, and where it leaves under this share of them.
_FEWEST_TO_CHOOSE_FROM, _LARGEST_SHARE = 1500, 1 / 4
# On this many rows, pivoting among all of them is cheaper than a second round.
_FEW_ROWS = 2048


class Pairs(NamedTuple):
    """The pairs in play: all rows at every level, or each level's own m rows."""

    X: Array  # (m, p) or (K, m, p)
    weights: Array  # (1, m) or (K, m)
    rows: Array  # (1, m) or (K, m), their numbers in the whole data
    taus: Array
    metric: Array  # Σ w x x'
    units: Array  # (K + p,) the size of each entry of z
    offset: Array  # (K + p,) the gradient of the pairs that are not in play

    def fitted(self, coefficients: Array, rows: slice = slice(None)) -> Array:
        levels = self.taus.shape[0]
        along = self.X[..., rows, :] @ coefficients[levels:]
        return coefficients[:levels, None] + (along[None] if along.ndim == 1 else along)

    def design(self, level: Array, row: Array) -> Array:
        """z of some pairs, where all rows are in play. A held intercept has its level's 1 alone."""
        xp = namespace(self.X)
        own_level = level[:, None] == xp.arange(self.taus.shape[0], dtype=level.dtype)[None, :]
        x = xp.where((row != PINNED)[:, None], self.X[row], 0)
        return xp.concatenate([own_level.astype(x.dtype), x], axis=1)

    def scores(self, residuals: Array, rows: slice = slice(None)) -> Array:
        """w ψ_τ(r), and 0 on the basis."""
        xp, taus = namespace(residuals), self.taus[:, None]
        signs = xp.where(residuals > 0, taus, xp.where(residuals < 0, taus - 1, 0))
        return self.weights[:, rows] * signs

    def score_sums(self, scores: Array, rows: slice = slice(None)) -> Array:
        """Σ scores · z."""
        xp = namespace(scores)
        if self.X.ndim == 2:
            by_row = scores[0] if scores.shape[0] == 1 else scores.sum(axis=0)
            for_slopes = xp.over_rows(by_row, self.X[rows])
        else:
            for_slopes = xp.over_rows(scores.ravel(), self.X.reshape(scores.size, self.X.shape[2]))
        return xp.concatenate([scores.sum(axis=1), for_slopes])

    def gradient(self, residuals: Array) -> Array:
        def in_block(rows: slice) -> tuple[tuple, tuple]:
            return (self.score_sums(self.scores(residuals[:, rows], rows), rows),), ()

        return self.offset - namespace(residuals).in_blocks(in_block, *self.work)[0][0]

    @property
    def work(self) -> tuple[int, int]:
        """The rows of one pass, and the array elements that it touches for each."""
        return self.X.shape[-2], self.X.shape[-1] + 4 * self.taus.shape[0]


class Vertex(NamedTuple):
    coefficients: Array  # (K + p,) intercepts first
    inverse: Array  # B⁻¹
    members: Array  # (2, K + p) the level and the row of each pair of the basis
    bounds: Array  # (2, K + p) on u


class Walk(NamedTuple):
    vertex: Vertex
    residuals: Array  # (K, m): 0 on the basis and nowhere else
    steps: Array
    done: Array


def off_zero(residuals: Array) -> Array:
    least = tolerances(residuals.dtype).underflow
    return namespace(residuals).where(residuals == 0, least, residuals)


def marked(residuals: Array, vertex: Vertex) -> Array:
    """Residuals of all pairs, none of them 0, with zeros put on the basis."""
    level, row = vertex.members
    return namespace(residuals).zeroed(residuals, level, row, row != PINNED)


def violations(vertex: Vertex, duals: Array) -> Array:
    """How far each entry of u is outside its bounds; negative inside them."""
    return namespace(duals).maximum(vertex.bounds[0] - duals, duals - vertex.bounds[1])


def sensitivities(vertex: Vertex, pairs: Pairs) -> Array:
    """How far each entry of u can move, if each of the gradient's moves by its own unit."""
    return pairs.units @ abs(vertex.inverse)


def rounding(steps: Array, dtype: Array) -> Array:
    """The relative error of B⁻¹ after so many updates."""
    return tolerances(dtype).rounding * (_FIRST_ROUNDINGS + steps.astype(dtype))


def must_leave(vertex: Vertex, excess: Array, slack: Array) -> Array:
    """Pins first, while there are any; then the pairs that break their bounds."""
    xp = namespace(excess)
    pinned = (vertex.members[1] == PINNED) & (vertex.bounds[1] == 0)
    return xp.branch(pinned.any(), lambda: pinned, lambda: excess > slack)


def _pivot(walk: Walk, task: tuple[Pairs, Array]) -> Walk:
    (pairs, limit), vertex, xp = task, walk.vertex, namespace(walk.residuals)
    duals = (pairs.offset - pairs.score_sums(pairs.scores(walk.residuals))) @ vertex.inverse
    excess, sensitivity = violations(vertex, duals), sensitivities(vertex, pairs)
    slack = rounding(walk.steps, duals.dtype) * sensitivity
    candidates = must_leave(vertex, excess, slack)
    wanted, stay = candidates.any() & (walk.steps < limit), Walk(*walk[:3], xp.bool_(True))

    def slide() -> Walk:
        slot = _steepest(vertex, pairs, candidates, excess)
        edge = vertex.inverse[:, slot]
        direction = xp.choose(duals[slot] > vertex.bounds[1, slot], -edge, edge)
        rates = pairs.fitted(direction)
        speeds, crossings = abs(rates), walk.residuals / rates
        # A pair that the edge moves only by rounding would make the basis singular.
        moving = speeds > tolerances(rates.dtype).long_rounding * sensitivity[slot]
        crossings = xp.where((crossings > 0) & moving & (pairs.weights > 0), crossings, xp.inf)
        needed = xp.choose(wanted, excess[slot] - slack[slot], 0 * slack[slot])
        # Any earlier crossing lowers the loss too. With few pairs a level, a step passes few.
        few = pairs.X.ndim == 3 and rates.shape[1] <= _FEW_PAIRS
        length, place = xp.first_reaching(crossings, pairs.weights * speeds, needed, few)

        # The edge moves the leaving pair at a rate of 1, and the rest of the basis not at all.
        on_basis = ((walk.residuals == 0) & (speeds < 0.5)) | xp.only_at(place, rates.shape)
        residuals = xp.where(on_basis, 0, off_zero(walk.residuals - length * rates))
        moved = _exchange(vertex, pairs, slot, place, length * direction)
        ahead = Walk(moved, residuals, walk.steps + 1, xp.bool_(False))
        return xp.choose(wanted & (length < xp.inf), ahead, stay)

    return xp.skip_unless(wanted, slide, stay)


def _steepest(vertex: Vertex, pairs: Pairs, candidates: Array, excess: Array) -> Array:
    """The slot whose edge lowers the loss most, for its change in the fitted values."""
    xp, edges = namespace(excess), vertex.inverse
    if pairs.X.shape[-1] <= 2 * _MEASURED_EDGES:
        return xp.where(candidates, excess * xp.rsqrt(_edge_lengths(edges, pairs)), -1).argmax()
    rough = xp.where(candidates, -excess * xp.rsqrt(pairs.units**2 @ (edges * edges)), 1)
    slots = xp.argsort(rough)[:_MEASURED_EDGES].astype(xp.int32)
    slopes = excess[slots] * xp.rsqrt(_edge_lengths(edges[:, slots], pairs))
    return slots[xp.where(candidates[slots], slopes, -1).argmax()]


def _edge_lengths(edges: Array, pairs: Pairs) -> Array:
    """Each edge's mean squared change in the fitted values."""
    levels = pairs.taus.shape[0]
    intercepts, slopes = edges[:levels], edges[levels:]
    lengths = (slopes * (pairs.metric @ slopes)).sum(axis=0)
    return lengths + (intercepts * intercepts).sum(axis=0) / levels


def _exchange(vertex: Vertex, pairs: Pairs, slot: Array, place: Array, move: Array) -> Vertex:
    """The vertex at which the pair at the flat `place` has taken over `slot`."""
    xp, inverse = namespace(move), vertex.inverse
    level, column = divmod(place, pairs.X.shape[-2])
    own = level % pairs.weights.shape[0]
    x = pairs.X[column] if pairs.X.ndim == 2 else pairs.X[level, column]
    weight, tau = pairs.weights[own, column], pairs.taus[level]
    entering = inverse[level] + x @ inverse[pairs.taus.shape[0] :]
    replaced = xp.only_at(slot, entering.shape)
    update = (entering - replaced.astype(entering.dtype)) / entering[slot]
    member = xp.asarray([level, pairs.rows[own, column]], vertex.members.dtype)
    bounds = xp.asarray([weight * (tau - 1), weight * tau])
    return Vertex(
        vertex.coefficients + move,
        inverse - inverse[:, slot][:, None] * update[None],
        xp.where(replaced[None], member[:, None], vertex.members),
        xp.where(replaced[None], bounds[:, None], vertex.bounds),
    )


def descend(walk: Walk, pairs: Pairs) -> Walk:
    """Pivot until the vertex is optimal for these pairs, or an edge meets too few of them."""
    limit = walk.steps + _SPARE_PIVOTS + _PIVOTS_PER_COEFFICIENT * pairs.units.shape[0]
    work = walk.residuals.size * 2 + pairs.X.size
    return namespace(walk.residuals).iterate(_pivot, walk, (pairs, limit), work=work)


def descend_nearby(walk: Walk, pairs: Pairs, y: Array, scale: Array) -> Walk:
    """Pivots on each level's nearest rows. The result is `done` if it is optimal for all pairs."""
    xp, (levels, n), p = namespace(y), y.shape, pairs.X.shape[1]
    crossed, margin = (n * (p + 1) / levels) ** 0.5, _COMPOSITE_MARGIN if levels > 1 else _MARGIN
    size = max(_FEWEST_IN_PLAY, round(margin * crossed), _PAIRS_PER_SLOPE * p // levels)
    if size >= _LARGEST_SHARE * n or y.size <= _FEWEST_TO_CHOOSE_FROM:
        return walk

    def distances(at: tuple[Walk, Array]) -> Array:
        def in_block(rows: slice) -> tuple[tuple, tuple]:
            leverage = 1 + xp.row_squares(pairs.X[rows], 1 / pairs.metric.diagonal())
            found = reduction.distances_of(at[0].residuals[:, rows], leverage[None, :], scale)
            return (), (xp.where(pairs.weights[:, rows] > 0, found, xp.inf),)

        return xp.in_blocks(in_block, *pairs.work)[1][0]

    def refit(at: tuple[Walk, Array], near: reduction.Near) -> reduction.Round:
        (walk, gradient), rows = at, near.places
        X = xp.take(pairs.X, rows[0] if levels == 1 else rows, axis=0)
        weights = xp.where(near.filled, xp.take_along_axis(pairs.weights, rows, axis=1), 0)
        part, residuals = (
            pairs._replace(X=X, weights=weights, rows=rows),
            xp.take_along_axis(walk.residuals, rows, axis=1),
        )
        part = part._replace(offset=gradient + part.score_sums(part.scores(residuals)))
        vertex, _, steps, _ = descend(walk._replace(residuals=residuals), part)

        residuals = _residuals_at(vertex, pairs, y)
        gradient = pairs.gradient(residuals)
        excess = violations(vertex, gradient @ vertex.inverse)
        slack = rounding(steps, y.dtype) * sensitivities(vertex, pairs)
        done = walk.done | ~must_leave(vertex, excess, slack).any()
        # Pivots stop at a vertex when they run out of pairs, and that is always a fair start.
        return reduction.Round((Walk(vertex, residuals, steps, done), gradient), done, done & False)

    start, rounds = (
        (walk, pairs.gradient(walk.residuals)),
        1 if n <= _FEW_ROWS else reduction.MOST_ROUNDS,
    )
    return reduction.solve_near(xp, distances, refit, start, size, rounds).fit[0]


def _residuals_at(vertex: Vertex, pairs: Pairs, y: Array) -> Array:
    def in_block(rows: slice) -> tuple[tuple, tuple]:
        return (), (off_zero(y[:, rows] - pairs.fitted(vertex.coefficients, rows)),)

    return marked(namespace(y).in_blocks(in_block, *pairs.work)[1][0], vertex)
