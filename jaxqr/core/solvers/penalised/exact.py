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
from jaxqr.core.solvers import certificate
from jaxqr.core.solvers.penalised import tableau
from jaxqr.core.solvers.penalised.tableau import Bounds, Walk
from jaxqr.core.tolerances import tolerances

_FIRST_NOISE_POWER, _NOISE_SHRINKAGE = 0.45, 20  # the first noise is this power of rounding
_MOST_ROUNDS = 10
_REFINEMENTS = 2
_BOUNDS_SLACK = 10  # a score may pass its bounds by this multiple of what the pivots allow


class Loss(NamedTuple):
    """The penalised loss as a check loss, by line. A cost c is a weight of 2c at the median."""

    targets: Array
    taus: Array
    weights: Array

    @property
    def bounds(self) -> Bounds:
        return Bounds(self.weights * (self.taus - 1), self.weights * self.taus)

    def is_least(
        self, coefficients: Array, residuals: Array, scores: Array, imbalance: Array, levels: int
    ) -> Array:
        """The certificate in standard units, where the scale is 1 and each level weighs 1."""
        sums = certificate.loss_and_gap(residuals, scores, self.taus, self.weights)
        return certificate.is_optimal(sums, imbalance, levels, 1, abs(coefficients).sum())


class Program(NamedTuple):
    Z: Array  # (d + m, d)
    loss: Loss
    noise: Array
    outside: Array  # (d,) Σ score · z over any pairs that are left out
    levels: int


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


def loss_of(data: Data, costs: Array, level: Array, row: Array) -> Loss:
    """Of the costs and some pairs."""
    xp, weights = namespace(data.y), data.weights[row]
    if data.level_weights is not None:
        weights = weights * data.level_weights[level]
    return Loss(
        xp.concatenate([0 * costs, data.y[row]]),
        xp.concatenate([0 * costs + 0.5, data.taus[level]]),
        xp.concatenate([2 * costs, weights]),
    )


def program_of(data: Data, costs: Array, level: Array, row: Array, outside: Array) -> Program:
    xp, dtype, levels = namespace(data.y), data.y.dtype, data.taus.shape[0]
    own_level = (level[:, None] == xp.arange(levels, dtype=level.dtype)[None, :]).astype(dtype)
    pairs = xp.concatenate([own_level, data.X[row]], axis=1)
    noise = (scramble(row * levels + level, dtype) - 0.5) * (1 + abs(data.y[row]))
    return Program(
        xp.concatenate([xp.eye(costs.shape[0], dtype=dtype), pairs]),
        loss_of(data, costs, level, row),
        xp.concatenate([0 * costs, noise]),
        outside,
        levels,
    )


def solve_program(program: Program, basis: Array, others: Array) -> Vertex:
    """The optimal vertex, from the vertex of any `basis`."""
    xp, dtype = namespace(program.Z), program.Z.dtype
    noise = xp.asarray(tolerances(dtype).rounding ** _FIRST_NOISE_POWER, dtype)
    zero, no = xp.int32(0), xp.bool_(False)
    first = Vertex(program.outside, basis, others, program.loss.targets, noise, zero, zero, no, no)
    return xp.while_loop(
        lambda vertex: ~vertex.certified & ~vertex.unbounded & (vertex.rounds < _MOST_ROUNDS),
        lambda vertex: _certify(
            program, tableau.descend(_walk(program, vertex), program.loss.bounds), vertex
        ),
        first,
    )


def _walk(program: Program, vertex: Vertex) -> Walk:
    """A fresh tableau."""
    xp, (basis, others) = namespace(program.Z), vertex[1:3]
    inverse, table = xp.in_basis(program.Z, basis, others)
    targets = program.loss.targets + vertex.noise * program.noise
    residuals = targets[others] - table @ targets[basis]
    signs = xp.where(residuals < 0, -1, 1).astype(table.dtype)
    duals = -(_scores(program.loss.bounds, others, signs) @ table + program.outside @ inverse)
    no = xp.bool_(False)
    return Walk(table, basis, others, residuals, signs, duals, vertex.steps, no, no)


def _scores(bounds: Bounds, which: Array, signs: Array) -> Array:
    return namespace(signs).where(signs > 0, bounds.high[which], bounds.low[which])


def _certify(program: Program, walk: Walk, before: Vertex) -> Vertex:
    """Solve the basis on the true targets, and test it against Z itself and not the tableau."""
    xp, (Z, loss, _, outside, levels) = namespace(program.Z), program
    targets, bounds = loss.targets, loss.bounds
    small, basis, others, d = tolerances(Z.dtype), walk.basis, walk.others, walk.basis.shape[0]
    # The first d lines are the identity, so their rows of the tableau are the basis's inverse.
    slots, places = xp.arange(d, dtype=basis.dtype), xp.zeros(Z.shape[0], basis.dtype)
    places = xp.put(places, others, xp.arange(others.shape[0], dtype=basis.dtype))
    pinned = slots[:, None] == basis[None, :]
    at_zero = pinned.any(axis=1)
    inverse = xp.where(at_zero[:, None], pinned.astype(Z.dtype), walk.table[places[:d]])

    coefficients = inverse @ targets[basis]
    scores = xp.put(0 * targets, others, _scores(bounds, others, walk.signs))
    for _ in range(1 + _REFINEMENTS):
        coefficients = coefficients + inverse @ (targets - Z @ coefficients)[basis]
        imbalance = xp.over_rows(scores, Z) + outside
        scores = xp.put(scores, basis, scores[basis] - imbalance @ inverse)

    # Ties can put a coefficient at 0 while its line is outside the basis.
    errors = certificate.resolution(1, abs(coefficients).sum()) * abs(inverse).sum(axis=1)
    vanishes = (abs(coefficients) < xp.minimum(errors, small.negligible)) & (bounds.high[:d] > 0)
    coefficients = xp.where(at_zero | vanishes, 0, coefficients)

    imbalance = xp.over_rows(scores, Z) + outside
    least = loss.is_least(coefficients, targets - Z @ coefficients, scores, imbalance, levels)
    excess = xp.maximum(bounds.low - scores, scores - bounds.high)[basis]
    within = (excess <= _BOUNDS_SLACK * tableau.slack(tableau.edge_lengths(walk, bounds))).all()
    noise = xp.where(least, before.noise, before.noise / _NOISE_SHRINKAGE)
    return Vertex(
        coefficients, basis, others, scores, noise, before.rounds + 1, walk.steps,
        least & within, walk.unbounded & ~within,
    )  # fmt: skip
