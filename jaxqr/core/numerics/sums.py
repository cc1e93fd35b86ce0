"""Sums over rows, in the forms that XLA computes best."""

import jax.numpy as jnp
from jax import Array

_FEW_COLUMNS = 3
_MANY_CELLS = 2**20
_BLOCKS_FOR_CORES = 64
# A running sum of this many terms keeps about five digits in float32.
_LONGEST_SHORT_SUM = 1024


def over_rows(a: Array, b: Array) -> Array:
    """a @ b, in blocks of rows where one running sum would lose digits or leave cores idle."""
    rows = b.shape[0]
    if rows > _LONGEST_SHORT_SUM and b.dtype != jnp.float64:
        return _in_blocks(a, b, rows // _LONGEST_SHORT_SUM)
    if a.ndim == 1 and b.ndim == 2 and rows <= _LONGEST_SHORT_SUM and b.shape[1] == 2:
        # Under vmap, the product with so narrow a matrix is not vectorised.
        return jnp.stack([a @ b[:, 0], a @ b[:, 1]])
    # XLA spreads a batch of matrix–vector products over cores, but not a single one.
    wide = a.ndim == 1 and b.size >= _MANY_CELLS and b.size > _FEW_COLUMNS * rows
    return _in_blocks(a, b, _BLOCKS_FOR_CORES) if wide and rows % _BLOCKS_FOR_CORES == 0 else a @ b


def _in_blocks(a: Array, b: Array, blocks: int) -> Array:
    size = b.shape[0] // blocks
    even = blocks * size
    left = a[..., :even].reshape(*a.shape[:-1], blocks, size)
    right = b[:even].reshape(blocks, size, *b.shape[1:])
    columns = "j" * (b.ndim - 1)
    sums = jnp.einsum(f"...bi,bi{columns}->b...{columns}", left, right)
    # Halving keeps XLA from joining the two sums into one long one again.
    while sums.shape[0] > _BLOCKS_FOR_CORES:
        half = sums.shape[0] // 2
        sums = jnp.concatenate([sums[:half] + sums[half : 2 * half], sums[2 * half :]])
    total = sums.sum(axis=0)
    return total if even == b.shape[0] else total + a[..., even:] @ b[even:]


def gram(X: Array, weights: Array) -> Array:
    n, p = X.shape
    if p > _FEW_COLUMNS:
        return over_rows((X * weights[:, None]).T, X)
    # Under vmap, many tiny matrix products cost far more than matrix–vector ones.
    return over_rows((X.T[:, None, :] * X.T[None, :, :]).reshape(p * p, n), weights).reshape(p, p)


def row_squares(X: Array, factors: Array) -> Array:
    # As a product, XLA would write out the square of all of X.
    return (X * X * factors[None, :]).sum(axis=1)
