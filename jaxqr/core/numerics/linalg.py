"""Small symmetric systems and the sums that make them, without LAPACK so that they vectorise."""

import jax.numpy as jnp
from jax import Array, lax

_FEW = 3
_MANY_CELLS = 2**20
_BLOCKS = 64


def invert_psd(matrix: Array) -> tuple[Array, Array]:
    """A generalised inverse of a positive semidefinite matrix, and whether it has full rank.

    Gauss–Jordan sweeps, in order. A column that the earlier ones explain, up to rounding relative
    to its own size, is skipped and gets a zero row and column.
    """
    size = matrix.shape[0]
    if size == 0:
        return matrix, jnp.array(True)
    floors = 256 * jnp.finfo(matrix.dtype).eps * jnp.diagonal(matrix)
    positions = jnp.arange(size)

    def sweep(j: Array | int, table: Array) -> Array:
        row = table[j]
        usable = row[j] > floors[j]
        inverse = jnp.where(usable, 1 / jnp.where(usable, row[j], 1), 0)
        here = positions == j
        edge = jnp.where(here, -1, row)
        rest = jnp.where(here[:, None] | here[None, :], 0, table)
        return rest - edge[:, None] * (edge * inverse)[None, :]

    inverse = -lax.fori_loop(0, size, sweep, matrix, unroll=size <= _FEW)
    return inverse, jnp.all(jnp.diagonal(inverse) > 0)


def solve_psd(matrix: Array, rhs: Array) -> Array:
    """Solve matrix @ x = rhs, with zeros in x for columns that depend on earlier ones."""
    return invert_psd(matrix)[0] @ rhs


def total(X: Array, weights: Array) -> Array:
    """Σ w_i x_i. XLA spreads a batch of matrix–vector products over cores, but not a single one."""
    n, p = X.shape
    if n * p < _MANY_CELLS or p <= _FEW or n % _BLOCKS:
        return weights @ X
    blocks = weights.reshape(_BLOCKS, -1), X.reshape(_BLOCKS, -1, p)
    return jnp.einsum("bi,bij->bj", *blocks).sum(axis=0)


def gram(X: Array, weights: Array) -> Array:
    """Σ w_i x_i x_i'."""
    n, p = X.shape
    if p > _FEW:
        return jnp.einsum("ij,ik->jk", X * weights[:, None], X)
    # Under vmap, many tiny matrix products cost far more than matrix–vector ones.
    return ((X.T[:, None, :] * X.T[None, :, :]).reshape(p * p, n) @ weights).reshape(p, p)
