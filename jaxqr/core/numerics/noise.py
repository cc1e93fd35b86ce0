"""The bootstrap's random numbers, from the SplitMix64 stream (Steele, Lea and Flood 2014).

A word depends on its seed and its position alone, so NumPy and JAX draw the same numbers, in any
batches and on any devices. JAX needs its 64-bit mode for this.
"""

import numpy as np

from jaxqr.core.numerics import Array, namespace
from jaxqr.core.numerics.rows import scramble

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
# Normal numbers lie further along a stream than the numbers of any rows.
_FIRST_NORMAL = 2**40


def words(seed: Array, positions: Array) -> Array:
    bits = seed + (positions.astype(np.uint64) + 1) * _GOLDEN_GAMMA
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> 31


def draw_seed(seed: Array, index: Array) -> Array:
    """The seed of draw number `index`."""
    return words(words(seed, 0 * index), index)


def uniforms(seed: Array, positions: Array) -> Array:
    """Strictly between 0 and 1."""
    return ((words(seed, positions) >> 12).astype(np.int64) + 0.5) / 2.0**52


def normals(seed: Array, count: int) -> Array:
    """(count, …) for seeds of any shape, by Box and Muller's transform."""
    xp = namespace(seed)
    positions = _FIRST_NORMAL + np.arange(2 * count).reshape(2, count, *(1,) * seed.ndim)
    radius, angle = uniforms(seed[None, None], positions)
    return xp.sqrt(-2 * xp.log(radius)) * xp.cos(2 * np.pi * angle)


def quick_exponentials(seeds: Array, positions: Array) -> Array:
    """(positions, seeds) in float32, from 32-bit hashes, which take half the time of `words`."""
    xp, by_seed = namespace(seeds, positions), seeds.astype(np.uint32)[None, :]
    by_position = words(np.uint64(0), positions).astype(np.uint32)
    return xp.in_pieces(
        lambda some: -xp.log(scramble(some[:, None] + by_seed, np.float32)), by_position, len(seeds)
    )
