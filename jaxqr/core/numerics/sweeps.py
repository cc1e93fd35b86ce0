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


def solve_draws(xp: Any, matrices: Any, rhs: Any, skip: bool = True) -> Any:
    """Solve (p, p, draws) for (p, c, draws). With `skip`, columns count as in `invert_psd`."""
    size = len(matrices)
    if size == 0:
        return rhs
    least, positions = floors(matrices).T * skip, xp.arange(size)

    def eliminate(j: Any, table: Any) -> Any:
        factors = xp.where((table[j, j] > least[j])[None], table[:, j] / table[j, j][None], 0)
        return table - (factors * (positions != j)[:, None])[:, None] * table[j][None]

    table = xp.concatenate([matrices, rhs], axis=1)
    if size > _UNROLLED:
        table = xp.counted_loop(size, eliminate, table)
    else:
        for j in range(size):
            table = eliminate(j, table)
    # XLA keeps the result of a division, where it would repeat cheaper steps for each use.
    pivots = table[:, :size].diagonal().T
    return table[:, size:] / xp.where(pivots > least, pivots, xp.inf)[:, None]
