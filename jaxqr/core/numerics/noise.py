"""The bootstrap's random numbers, from the SplitMix64 stream (Steele, Lea and Flood 2014).

A word depends on its seed and its position alone, so NumPy and JAX draw the same numbers, in any
batches and on any devices. JAX needs its 64-bit mode for this.
"""

import numpy as np

from jaxqr.core.numerics import Array, namespace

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
    return words(words(seed, namespace(seed, index).uint64(0)), index)


def uniforms(seed: Array, positions: Array) -> Array:
    """Strictly between 0 and 1."""
    return ((words(seed, positions) >> 12).astype(np.int64) + 0.5) / 2.0**52


def normals(seed: Array, count: int) -> Array:
    """By Box and Muller's transform."""
    xp = namespace(seed)
    radius, angle = uniforms(seed, _FIRST_NORMAL + np.arange(2 * count).reshape(2, count))
    return xp.sqrt(-2 * xp.log(radius)) * xp.cos(2 * np.pi * angle)
