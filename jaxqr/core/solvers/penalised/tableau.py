"""The simplex method for Σ_r max(low_r e_r, high_r e_r), with residuals e = t − Zθ.

A vertex holds d residuals, its basis, at 0. The tableau T writes every other line of Z in terms of
those of the basis. With g the other lines' scores, high or low by their sign, the basis has the
scores u = −g'T, and the vertex is optimal if each lies within its bounds. Otherwise one leaves, the
fit slides along its column of T to the minimum, and the line that it meets there enters
(Barrodale and Roberts 1973).

A pivot changes T by a product of two vectors. A block of those is kept apart and applied as one
matrix product, so that a pivot itself reads only one column of T and a few rows.

This second simplex method takes more columns than rows, and starts from any basis. On a path of
300 × 600 it is 1.5 times as fast as the unpenalised solver, even when that is told which columns it
needs (experiments/speed/second_solvers.py).
"""

from typing import NamedTuple

from jaxqr.core.numerics import Array, namespace
from jaxqr.core.tolerances import tolerances

_LONGEST_BLOCK, _COLUMNS_PER_BLOCKED_PIVOT = 32, 3
_SPARE_PIVOTS, _PIVOTS_PER_COLUMN = 500, 100


class Bounds(NamedTuple):
    """On every line's score."""

    low: Array
    high: Array


class Walk(NamedTuple):
    table: Array  # (m, d)
    basis: Array  # (d,) the lines held at 0
    others: Array  # (m,) the remaining lines
    residuals: Array  # (m,)
    signs: Array  # (m,) ±1, kept apart since a residual may pass through 0
    duals: Array  # (d,) u
    steps: Array
    done: Array
    unbounded: Array  # whether an edge met too few lines, as it may where some are left out


class _Block(NamedTuple):
    walk: Walk  # its tableau is `table − columns' rows`
    columns: Array
    rows: Array
    count: Array
    widths: Array  # (m,) high − low
    basis_bounds: Array  # (2, d)
    lengths: Array  # (d,) of the edges, squared; estimates after the block's first pivot


def edge_lengths(walk: Walk, bounds: Bounds) -> Array:
    """Each edge's weighted squared change in the other residuals."""
    widths = (bounds.high - bounds.low)[walk.others]
    return namespace(widths).einsum("i,ij,ij->j", widths, walk.table, walk.table)


def slack(lengths: Array) -> Array:
    """By how much rounding may put a score outside its bounds."""
    return tolerances(lengths.dtype).long_rounding * (1 + namespace(lengths).sqrt(lengths))


def descend(walk: Walk, bounds: Bounds) -> Walk:
    """Pivot until the vertex is optimal."""
    xp, (m, d), dtype = namespace(walk.table), walk.table.shape, walk.table.dtype
    size = min(_LONGEST_BLOCK, d // _COLUMNS_PER_BLOCKED_PIVOT + 1)
    limit = walk.steps + _SPARE_PIVOTS + _PIVOTS_PER_COLUMN * d

    def run_block(walk: Walk) -> Walk:
        block = _Block(
            walk,
            xp.zeros((size, m), dtype),
            xp.zeros((size, d), dtype),
            xp.int32(0),
            (bounds.high - bounds.low)[walk.others],
            xp.stack([bounds.low[walk.basis], bounds.high[walk.basis]]),
            edge_lengths(walk, bounds),
        )
        block = xp.while_loop(
            lambda block: ~block.walk.done & (block.count < size),
            lambda block: _pivot(block, bounds),
            block,
        )
        walk, table = block.walk, block.walk.table
        table -= block.columns.T @ block.rows
        return walk._replace(table=table, done=walk.done | (walk.steps > limit))

    return xp.while_loop(lambda walk: ~walk.done, run_block, walk)


def _pivot(block: _Block, bounds: Bounds) -> _Block:
    walk, (low, high), xp = block.walk, block.basis_bounds, namespace(block.widths)
    small = tolerances(low.dtype)
    above = walk.duals - high
    excess = xp.maximum(above, low - walk.duals) - slack(block.lengths)
    # Equal bounds mark a coefficient without a penalty. Its line leaves the basis first, unless
    # its column depends on the others.
    free = (low == high) & (block.lengths > small.long_rounding)
    steepness = xp.where(free, xp.inf, excess * xp.rsqrt(block.lengths + small.rounding))
    slot = steepness.argmax()
    wanted = steepness[slot] > 0

    column = walk.table[:, slot] - block.rows[:, slot] @ block.columns
    sign = xp.where(above[slot] > 0, 1, -1).astype(low.dtype)
    rates = sign * column
    closing = -rates * walk.signs
    masses = block.widths * abs(column)
    # A line that the edge moves only by rounding would make the basis singular.
    met = (closing > small.negligible * (1 + abs(column).max())) & (masses > 0)
    crossings = xp.where(met, (abs(walk.residuals) + small.underflow) / closing, xp.inf)
    length, place = xp.first_reaching(crossings, masses, xp.maximum(excess[slot], 0) * wanted)

    def exchange() -> _Block:
        flips = xp.overwrite(xp.where(crossings < length, walk.signs, 0), place, 0)
        changes = flips * block.widths
        pending = xp.sparse_product(changes, block.columns.T) @ block.rows
        duals = walk.duals + xp.sparse_product(changes, walk.table) - pending
        row = walk.table[place] - block.columns[:, place] @ block.rows
        pivot, entering, leaving = column[place], walk.others[place], walk.basis[slot]
        own = xp.asarray([bounds.low[entering], bounds.high[entering]])
        change = (duals[slot] - xp.choose(sign > 0, high[slot], low[slot])) / pivot
        score = xp.choose(walk.signs[place] > 0, own[1], own[0]) + change
        width, ratios = high[slot] - low[slot], row / pivot
        own_length = (masses @ abs(column) + width) / pivot**2
        # The part of the new lengths that would take a pass over T is left out.
        lengths = block.lengths + row * row * (own_length - 2 * block.widths[place])
        moved = Walk(
            walk.table,
            xp.put(walk.basis, slot, entering),
            xp.put(walk.others, place, leaving),
            xp.overwrite(walk.residuals + length * rates, place, sign * length),
            xp.overwrite(walk.signs - 2 * flips, place, sign),
            xp.overwrite(duals - change * row, slot, score),
            walk.steps + 1,
            walk.done,
            walk.unbounded,
        )
        return _Block(
            moved,
            xp.overwrite(block.columns, block.count, xp.put(column, place, pivot + 1)),
            xp.overwrite(block.rows, block.count, xp.overwrite(ratios, slot, 1 - 1 / pivot)),
            block.count + 1,
            xp.put(block.widths, place, width),
            xp.put(block.basis_bounds, (slice(None), slot), own),
            abs(xp.overwrite(lengths, slot, own_length - block.widths[place])),
        )

    def stop() -> _Block:
        # Within a block the lengths are estimates, so only its first pivot may declare the end.
        final = (block.count == 0) | ~(wanted | (low == high).any())
        ended = walk._replace(done=final, unbounded=wanted & final)
        return block._replace(walk=ended, count=xp.int32(block.rows.shape[0]))

    return xp.branch(wanted & (length < xp.inf), exchange, stop)
