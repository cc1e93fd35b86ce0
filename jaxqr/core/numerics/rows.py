"""Picking some of many rows, in fixed shapes and without a sort."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike


def padded_size(n: int) -> int:
    """A power of two from 64 to 4096, then eight sizes an octave: every new shape compiles."""
    if n <= 4096:
        return max(64, 1 << (n - 1).bit_length())
    step = 1 << ((n - 1).bit_length() - 4)
    return -(-n // step) * step


def spread_rows(n: int, size: int) -> np.ndarray:
    """`size` of n rows, evenly spread, with a jitter that no period in the data can match."""
    if n <= size:
        return np.arange(n)
    strata = np.arange(size)
    return ((strata + strata * 0.6180339887498949 % 1) * (n / size)).astype(np.int32)


def scramble(positions: Array, dtype: DTypeLike) -> Array:
    """Fixed numbers in (0, 1] that look random, from the 32-bit finaliser of MurmurHash3."""
    bits = positions.astype(jnp.uint32) + np.uint32(1)
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    return (((bits ^ bits >> 16) >> 1).astype(jnp.int32).astype(dtype) + 0.5) / 2.0**31


def compress(mask: Array, size: int) -> tuple[Array, Array]:
    """The first `size` positions at which `mask` holds, and which of those slots are filled.

    `jnp.nonzero` takes a running sum over every row, which is slow. Here it runs over words of 32
    rows, and a binary search on the bits finds each row within its word.
    """
    padded = jnp.pad(mask, (0, -mask.shape[0] % 32)).reshape(-1, 32).astype(jnp.uint32)
    words = (padded << jnp.arange(32, dtype=jnp.uint32)[None, :]).sum(axis=1, dtype=jnp.uint32)
    counts = lax.population_count(words).astype(jnp.int32)
    ends = jnp.cumsum(counts)
    slots = jnp.arange(size, dtype=jnp.int32)
    word = jnp.minimum(jnp.cumsum(jnp.zeros_like(slots).at[ends].add(1)), words.shape[0] - 1)
    bits, rank = words[word], (slots - (ends - counts)[word]).astype(jnp.uint32)
    bit = jnp.zeros_like(bits)
    for stride in (16, 8, 4, 2, 1):
        below = lax.population_count(bits & ((np.uint32(1) << (bit + stride)) - 1))
        bit = jnp.where(below <= rank, bit + stride, bit)
    filled = slots < ends[-1]
    return jnp.where(filled, 32 * word + bit.astype(jnp.int32), 0), filled
