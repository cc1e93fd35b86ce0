"""The simplex method on many rows: pivot among those near the fit, then check all of them.

The other rows keep their residuals' signs, and so add a constant to the gradient, as in Portnoy
and Koenker's (1997) preprocessing.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxqr.core.numerics.rows import compress, spread_rows
from jaxqr.core.solvers.simplex import (
    PINNED,
    Pairs,
    Vertex,
    Walk,
    descend,
    must_leave,
    off_zero,
    rounding,
)

_MOST_ROUNDS = 5
_FEW_ROWS = 2048
_BLOCK_CELLS = 2**16


def working_rows(n: int, p: int, levels: int) -> int | None:
    """How many rows a level keeps in play; None where it may as well keep all."""
    size = max(12, round(2.5 * (n * (p + 1) / levels) ** 0.5), 8 * p // levels)
    return size if n > 4 * size and n * levels > 1500 else None


def residuals_at(vertex: Vertex, pairs: Pairs, y: Array) -> Array:
    """Of all pairs, with the basis marked by zeros."""
    level, row = vertex.members
    row = jnp.where(row == PINNED, y.shape[1], row)
    return off_zero(y - pairs.fitted(vertex.coefficients)).at[level, row].set(0, mode="drop")


def _nearest(distances: Array, size: int) -> tuple[Array, Array]:
    """The nearest `size` rows. Of many, about 0.7 × `size`, by a cut-off from a subsample."""
    n = distances.shape[0]
    if n <= _FEW_ROWS or size < 64:
        rows = lax.top_k(-distances.astype(jnp.float32), size)[1]
        return rows, jnp.isfinite(distances[rows])
    sample = distances[spread_rows(n, 64 * n // size)]
    cutoff = -lax.top_k(-sample.astype(jnp.float32), 45)[0][-1]
    return compress((distances <= cutoff.astype(sample.dtype)) & jnp.isfinite(distances), size)


def _leverage(pairs: Pairs) -> Array:
    """1 + Σ_j x_j² / E x_j², in blocks of rows, so that no square of all of X is held."""
    n, p = pairs.X.shape
    count = math.gcd(n, 1 << (n * p // _BLOCK_CELLS).bit_length())
    blocks = pairs.X.reshape(count, n // count, p)
    return 1 + lax.map(lambda X: X**2 @ (1 / jnp.diagonal(pairs.metric)), blocks).ravel()


def descend_nearby(walk: Walk, pairs: Pairs, y: Array, scale: Array, size: int) -> Walk:
    """Rounds of pivots on `size` rows a level. The result is `done` if optimal for all pairs."""
    # A row with leverage moves further when the fit does, so it counts as nearer.
    closeness = lax.rsqrt(_leverage(pairs))[None, :] / scale

    # On few rows, pivoting among all of them is cheaper than another round.
    def unfinished(state: tuple[Walk, Array, Array]) -> Array:
        return ~state[0].done & (state[2] < (1 if y.shape[1] <= _FEW_ROWS else _MOST_ROUNDS))

    def next_round(state: tuple[Walk, Array, Array]) -> tuple[Walk, Array, Array]:
        walk, gradient, rounds = state
        distances = jnp.where(pairs.weights > 0, jnp.abs(walk.residuals) * closeness, jnp.inf)
        rows, filled = jax.vmap(lambda level: _nearest(level, size))(distances)
        weights = jnp.where(filled, pairs.weights[0][rows], 0)
        near = pairs._replace(X=pairs.X[rows], weights=weights, rows=rows)
        residuals = jnp.take_along_axis(walk.residuals, rows, axis=1)
        near = near._replace(outside=near.outside + gradient - near.gradient(residuals))
        vertex, _, steps, _ = descend(walk._replace(residuals=residuals), near)

        residuals = residuals_at(vertex, pairs, y)
        gradient = pairs.gradient(residuals)
        leaving = must_leave(vertex, gradient @ vertex.inverse, rounding(vertex, pairs, steps))
        return Walk(vertex, residuals, steps, ~leaving.any()), gradient, rounds + 1

    first = (walk, pairs.gradient(walk.residuals), jnp.int32(0))
    return lax.while_loop(unfinished, next_round, first)[0]
