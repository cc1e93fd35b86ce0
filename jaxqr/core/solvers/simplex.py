"""The simplex method for the check loss, with long steps (Barrodale and Roberts 1973).

A pair (k, i) is row i at level k, with the design row z = (e_k, x_i); these are never built. A
vertex passes through K + p pairs, its basis B, whose residuals are held at exactly 0. With G the
gradient of the other pairs' loss, it is optimal when each entry of u = G'B⁻¹ lies between
w(τ − 1) and wτ. Otherwise a pair that breaks its bounds leaves, the fit slides along that column
of B⁻¹ to the line's minimum, and the pair that it meets there enters.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxqr.core.numerics.arrays import choose
from jaxqr.core.numerics.linalg import total
from jaxqr.core.numerics.loops import iterate

# In place of a row: a coefficient pinned to its start, until a pair replaces it or for good.
PINNED = -1


class Pairs(NamedTuple):
    """The pairs in play: all rows at every level, or each level's own m rows."""

    X: Array  # (m, p) or (K, m, p)
    weights: Array  # (1, m) or (K, m)
    rows: Array  # (1, m) or (K, m), their numbers in the whole data
    taus: Array
    metric: Array  # Σ w x x'
    outside: Array  # (K + p,) the gradient of the pairs that are not in play

    def fitted(self, coefficients: Array) -> Array:
        levels = self.taus.shape[0]
        return coefficients[:levels, None] + jnp.atleast_2d(self.X @ coefficients[levels:])

    def scores(self, residuals: Array) -> Array:
        """w ψ_τ(r), and 0 on the basis."""
        taus = self.taus[:, None]
        return self.weights * jnp.where(residuals > 0, taus, jnp.where(residuals < 0, taus - 1, 0))

    def gradient(self, residuals: Array) -> Array:
        scores = self.scores(residuals)
        if self.X.ndim == 2:
            for_slopes = total(self.X, scores.sum(axis=0))
        else:
            for_slopes = jnp.einsum("km,kmp->p", scores, self.X)
        return self.outside - jnp.concatenate([scores.sum(axis=1), for_slopes])

    def units(self) -> Array:
        """The size of each entry of z."""
        return jnp.concatenate([jnp.ones_like(self.taus), jnp.sqrt(jnp.diagonal(self.metric))])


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
    return jnp.where(residuals == 0, jnp.finfo(residuals.dtype).tiny ** 0.5, residuals)


def violations(vertex: Vertex, duals: Array) -> Array:
    """How far each entry of u is outside its bounds; negative inside them."""
    return jnp.maximum(vertex.bounds[0] - duals, duals - vertex.bounds[1])


def rounding(vertex: Vertex, pairs: Pairs, steps: Array) -> Array:
    """How far rounding can move u, after so many updates of B⁻¹."""
    eps = jnp.finfo(vertex.inverse.dtype).eps
    return eps * (8 + steps.astype(eps.dtype)) * (pairs.units() @ jnp.abs(vertex.inverse))


def must_leave(vertex: Vertex, duals: Array, slack: Array) -> Array:
    """Pins first, while there are any; then the pairs that break their bounds."""
    pinned = (vertex.members[1] == PINNED) & (vertex.bounds[1] == 0)
    return jnp.where(pinned.any(), pinned, violations(vertex, duals) > slack)


class _Bracket(NamedTuple):
    short: Array  # the first crossing that may be the minimum
    long: Array  # the last
    guess: Array
    closed: Array


def _line_minimum(crossings: Array, masses: Array, needed: Array) -> Array:
    """The first crossing by which the masses add up to `needed`, or infinity.

    Probes extrapolate until one passes it, then bisect, so no sort is needed.
    """

    def probe(bracket: _Bracket) -> _Bracket:
        short, long, guess, _ = bracket
        trial = jnp.maximum(short, guess)
        passed = crossings <= trial
        # One pass for three answers: the mass, and the crossings on either side of the trial.
        mass, before, after = lax.reduce(
            (
                jnp.where(passed, masses, 0),
                jnp.where(passed, crossings, 0),
                jnp.where(passed, jnp.inf, crossings),
            ),
            (zero, zero, zero + jnp.inf),
            lambda a, b: (a[0] + b[0], jnp.maximum(a[1], b[1]), jnp.minimum(a[2], b[2])),
            (0, 1),
        )
        enough = (mass >= needed) & (mass > 0)
        short, long = jnp.where(enough, short, after), jnp.where(enough, before, long)
        ahead = trial * jnp.minimum(needed / mass, 1e3)
        middle = jnp.sqrt(short) * jnp.sqrt(long)
        guess = jnp.where(jnp.isinf(long), ahead, jnp.where(middle < long, middle, 0))
        return _Bracket(short, long, guess, ~(short < long) | jnp.isnan(guess))

    zero = jnp.zeros_like(needed)
    first = _Bracket(crossings.min(), zero + jnp.inf, zero, jnp.array(False))
    return lax.while_loop(lambda bracket: ~bracket.closed, probe, first).long


def _pivot(walk: Walk, data: tuple[Pairs, Array]) -> Walk:
    (pairs, limit), vertex, residuals = data, walk.vertex, walk.residuals
    levels, inverse = pairs.taus.shape[0], vertex.inverse
    duals = pairs.gradient(residuals) @ inverse
    slack = rounding(vertex, pairs, walk.steps)
    excess, candidates = violations(vertex, duals), must_leave(vertex, duals, slack)

    # The steepest edge, by the change in the fitted values.
    lengths = (inverse[:levels] ** 2).mean(axis=0)
    lengths += (inverse[levels:] * (pairs.metric @ inverse[levels:])).sum(axis=0)
    slot = jnp.argmax(jnp.where(candidates, excess * lax.rsqrt(lengths), -1))
    edge = inverse[:, slot]
    direction = jnp.where(duals[slot] > vertex.bounds[1, slot], -edge, edge)

    # A pair that the edge moves only by rounding would make the basis singular.
    rates = pairs.fitted(direction)
    noise = jnp.finfo(rates.dtype).eps ** 0.75 * (pairs.units() @ jnp.abs(edge))
    meets = (residuals * jnp.sign(rates) > 0) & (jnp.abs(rates) > noise) & (pairs.weights > 0)
    crossings = jnp.where(meets, residuals / rates, jnp.inf)
    needed = jnp.where(candidates.any(), excess[slot] - slack[slot], 0)
    length = _line_minimum(crossings, pairs.weights * jnp.abs(rates), needed)
    positions = jnp.arange(crossings.size, dtype=jnp.int32).reshape(crossings.shape)
    position = jnp.where(crossings == length, positions, 0).max()
    level, column = jnp.divmod(position, crossings.shape[1])

    own = level % pairs.weights.shape[0]
    x = pairs.X[column] if pairs.X.ndim == 2 else pairs.X[level, column]
    weight, tau = pairs.weights[own, column], pairs.taus[level]
    entering = inverse[level] + x @ inverse[levels:]
    replaced = jnp.arange(inverse.shape[0]) == slot
    moved = Vertex(
        vertex.coefficients + length * direction,
        inverse
        - edge[:, None] * (jnp.where(replaced, entering - 1, entering) / entering[slot])[None],
        jnp.where(
            replaced[None], jnp.stack([level, pairs.rows[own, column]])[:, None], vertex.members
        ),
        jnp.where(replaced[None], weight * jnp.stack([tau - 1, tau])[:, None], vertex.bounds),
    )
    # The edge moves the leaving pair at a rate of 1, and the rest of the basis not at all.
    on_basis = ((residuals == 0) & (jnp.abs(rates) < 0.5)) | (positions == position)
    moved_residuals = jnp.where(on_basis, 0, off_zero(residuals - length * rates))
    stopped = ~candidates.any() | ~jnp.isfinite(length) | (walk.steps >= limit)
    return choose(
        stopped, walk._replace(done=stopped), Walk(moved, moved_residuals, walk.steps + 1, stopped)
    )


def descend(walk: Walk, pairs: Pairs) -> Walk:
    """Pivot until the vertex is optimal for these pairs, or an edge meets too few of them."""
    limit = walk.steps + 200 + 50 * walk.vertex.coefficients.shape[0]
    return iterate(_pivot, walk, (pairs, limit), work=walk.residuals.size * 2 + pairs.X.size)
