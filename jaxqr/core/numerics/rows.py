"""Sizes, subsamples and noise that depend on a row's position alone."""

from typing import Any

import numpy as np

# Up to so many rows, no result depends on a subsample.
ALL_ROWS_COUNT = 4096
_GOLDEN_RATIO = 0.6180339887498949


def padded_size(n: int) -> int:
    """A power of two from 64 to 4096, then eight sizes an octave: every new shape compiles."""
    if n <= ALL_ROWS_COUNT:
        return max(64, 1 << (n - 1).bit_length())
    step = 1 << ((n - 1).bit_length() - 4)
    return -(-n // step) * step


def spread_rows(n: int, size: int) -> np.ndarray:
    """`size` of n rows, evenly spread, with a jitter that no period in the data can match."""
    if n <= size:
        return np.arange(n)
    strata = np.arange(size)
    return ((strata + strata * _GOLDEN_RATIO % 1) * (n / size)).astype(np.int32)


def scramble(positions: Any, dtype: Any) -> Any:
    """Fixed numbers in (0, 1] that look random, from the 32-bit finaliser of MurmurHash3."""
    bits = positions.astype(np.uint32) + np.uint32(1)
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    return (((bits ^ bits >> 16) >> 1).astype(np.int32).astype(dtype) + 0.5) / 2.0**31
