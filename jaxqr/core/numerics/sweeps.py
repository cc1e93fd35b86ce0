"""Inverting a small symmetric matrix that may lack rank, without LAPACK so that it vectorises."""

from typing import Any

import numpy as np

_UNROLLED = 3
_ROUNDINGS = 256


def floors(matrix: Any) -> Any:
    """What the earlier columns must leave of each diagonal entry, for its column to count."""
    return _ROUNDINGS * np.finfo(matrix.dtype).eps * matrix.diagonal()


def invert_psd(xp: Any, matrix: Any) -> tuple[Any, Any]:
    """A generalised inverse of a positive semidefinite matrix, and whether it has full rank.

    Gauss–Jordan sweeps, in order. A column that the earlier ones explain, up to rounding relative
    to its own size, is skipped and gets a zero row and column.
    """
    size = matrix.shape[0]
    if size == 0:
        return matrix, xp.asarray(True)
    least, positions = floors(matrix), xp.arange(size)

    def sweep(j: Any, table: Any) -> Any:
        row = table[j]
        usable = row[j] > least[j]
        inverse = xp.where(usable, 1 / xp.where(usable, row[j], 1), 0)
        here = positions == j
        edge = xp.where(here, -1, row)
        rest = xp.where(here[:, None] | here[None, :], 0, table)
        return rest - edge[:, None] * (edge * inverse)[None, :]

    inverse = -xp.counted_loop(size, sweep, matrix, unroll=size <= _UNROLLED)
    return inverse, xp.all(inverse.diagonal() > 0)
