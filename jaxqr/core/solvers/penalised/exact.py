"""The exact penalised fit as a linear program, solved by pivots and proved by its dual.

A cost c_j |θ_j| is one more line of the design: e_j, with target 0 and score bounds ±c_j. These
lines come first, and then the pairs (k, i), row i at level k, with bounds w(τ − 1) and wτ. While
its line is in the basis, a coefficient is exactly 0.

Ties would stall the pivots, so the targets are shifted by a little fixed noise. The basis found is
then solved on the true targets, and the noise shrinks until the duality gap closes.
"""

from typing import NamedTuple

from jaxqr.core.data import Data
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.numerics.rows import scramble
from jaxqr.core.solvers.penalised import tableau
from jaxqr.core.solvers.penalised.tableau import Lines, Walk
from jaxqr.core.tolerances import tolerances

_FIRST_NOISE_POWER, _NOISE_SHRINKAGE = 0.45, 20  # the first noise is this power of rounding
_MOST_ROUNDS = 10
_REFINEMENTS = 2
_CERTIFICATE_SLACK = 10  # times the slack of the pivots
_FITTED_ROUNDINGS = 16


class Program(NamedTuple):
    Z: Array  # (d + m, d)
    targets: Array
    noise: Array
    lines: Lines
    outside: Array  # (d,) Σ score · z over any pairs that are left out


class Vertex(NamedTuple):
    coefficients: Array
    basis: Array
    others: Array
    scores: Array  # of every line: the dual point
    noise: Array  # the size of the noise for another round
    rounds: Array
    steps: Array
    certified: Array
    unbounded: Array


def program_of(data: Data, costs: Array, level: Array, row: Array, outside: Array) -> Program:
    """The program of some pairs."""
    xp, dtype, levels = namespace(data.y), data.y.dtype, data.taus.shape[0]
    own_level = (level[:, None] == xp.arange(levels, dtype=level.dtype)[None, :]).astype(dtype)
    pairs = xp.concatenate([own_level, data.X[row]], axis=1)
    y, weights, taus, zeros = data.y[row], data.weights[row], data.taus[level], 0 * costs
    if data.level_weights is not None:
        weights = weights * data.level_weights[level]
    noise = (scramble(row * levels + level, dtype) - 0.5) * (1 + abs(y))
    return Program(
        xp.concatenate([xp.eye(costs.shape[0], dtype=dtype), pairs]),
        xp.concatenate([zeros, y]),
        xp.concatenate([zeros, noise]),
        Lines(
            xp.concatenate([-costs, weights * (taus - 1)]), xp.concatenate([costs, weights * taus])
        ),
        outside,
    )


def solve_program(program: Program, basis: Array, others: Array) -> Vertex:
    """The optimal vertex, from the vertex of any `basis`."""
    xp, dtype = namespace(program.Z), program.Z.dtype
    noise = xp.asarray(tolerances(dtype).rounding ** _FIRST_NOISE_POWER, dtype)
    zero, no = xp.int32(0), xp.bool_(False)
    first = Vertex(program.outside, basis, others, program.targets, noise, zero, zero, no, no)
    return xp.while_loop(
        lambda vertex: ~vertex.certified & ~vertex.unbounded & (vertex.rounds < _MOST_ROUNDS),
        lambda vertex: _certify(
            program, tableau.descend(_walk(program, vertex), program.lines), vertex
        ),
        first,
    )


def _walk(program: Program, vertex: Vertex) -> Walk:
    """A fresh tableau."""
    xp, (basis, others) = namespace(program.Z), vertex[1:3]
    inverse, table = xp.in_basis(program.Z, basis, others)
    targets = program.targets + vertex.noise * program.noise
    residuals = targets[others] - table @ targets[basis]
    signs = xp.where(residuals < 0, -1, 1).astype(table.dtype)
    duals = -(_scores(program.lines, others, signs) @ table + program.outside @ inverse)
    no = xp.bool_(False)
    return Walk(table, basis, others, residuals, signs, duals, vertex.steps, no, no)


def _scores(lines: Lines, which: Array, signs: Array) -> Array:
    return namespace(signs).where(signs > 0, lines.high[which], lines.low[which])


def _certify(program: Program, walk: Walk, before: Vertex) -> Vertex:
    """Solve the basis on the true targets, and test it against Z itself and not the tableau.

    If the scores balance and lie within their bounds, the duality gap is what the lines whose
    true residual has the other sign add to the loss.
    """
    xp, (Z, targets, _, lines, outside) = namespace(program.Z), program
    small, basis, others, d = tolerances(Z.dtype), walk.basis, walk.others, walk.basis.shape[0]
    # The first d lines are the identity, so their rows of the tableau are the basis's inverse.
    slots, places = xp.arange(d, dtype=basis.dtype), xp.zeros(Z.shape[0], basis.dtype)
    places = xp.put(places, others, xp.arange(others.shape[0], dtype=basis.dtype))
    pinned = slots[:, None] == basis[None, :]
    at_zero = pinned.any(axis=1)
    inverse = xp.where(at_zero[:, None], pinned.astype(Z.dtype), walk.table[places[:d]])

    coefficients = inverse @ targets[basis]
    scores = xp.put(0 * targets, others, _scores(lines, others, walk.signs))
    for _ in range(1 + _REFINEMENTS):
        coefficients = coefficients + inverse @ (targets - Z @ coefficients)[basis]
        imbalance = xp.over_rows(scores, Z) + outside
        scores = xp.put(scores, basis, scores[basis] - imbalance @ inverse)

    # Ties can put a coefficient at 0 while its line is outside the basis.
    resolution = _FITTED_ROUNDINGS * small.rounding * (1 + abs(coefficients).sum())
    errors = resolution * abs(inverse).sum(axis=1)
    vanishes = (abs(coefficients) < xp.minimum(errors, small.negligible)) & (lines.high[:d] > 0)
    coefficients = xp.where(at_zero | vanishes, 0, coefficients)

    residuals, lengths = targets - Z @ coefficients, tableau.edge_lengths(walk, lines)
    losses = xp.maximum(lines.low * residuals, lines.high * residuals)
    gap, total = (losses - scores * residuals).sum(), (lines.high - lines.low)[d:].sum()
    closed = gap <= small.long_rounding * xp.minimum(losses.sum(), total) + resolution * total
    excess = xp.maximum(lines.low - scores, scores - lines.high)[basis]
    feasible = (excess <= _CERTIFICATE_SLACK * tableau.slack(lengths)).all()
    balanced = abs(xp.over_rows(scores, Z) + outside).max() <= small.negligible
    noise = xp.where(closed, before.noise, before.noise / _NOISE_SHRINKAGE)
    return Vertex(
        coefficients, basis, others, scores, noise, before.rounds + 1, walk.steps,
        closed & feasible & balanced, walk.unbounded & ~feasible,
    )  # fmt: skip
