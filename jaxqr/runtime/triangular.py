"""The triangular factor of a design, built a block of rows at a time, and what it reveals."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dgeqrt, dtrtri

from jaxqr.core.dependence import allowance, is_constant, lengths
from jaxqr.core.numerics.eager import factorise
from jaxqr.runtime.blas import one_blas_thread

_CLEAR_EIGENVALUE, _LEAST_PRODUCT = 1e-6, 1e-280  # smaller products have lost digits
_ROUNDING = 16 * np.finfo(np.float64).eps
# An earlier column is named as a cause if its part is so many times what may be left.
_CLEAR_PART = 10
_BLOCK_COLUMNS = 256


class Dependence(NamedTuple):
    column: int  # the first that is a combination of earlier ones, by `core.dependence`
    causes: list[int]


def row_blocks(X: np.ndarray) -> Iterator[slice]:
    size = max(4096, 4 * X.shape[1])
    return (slice(start, start + size) for start in range(0, len(X), size))


def triangular_factor(
    X: np.ndarray, intercept: bool, scale: np.ndarray | None = None, y: np.ndarray | None = None
) -> np.ndarray:
    """The square R with R'R = Z'Z, where Z is `[1, X, y]` with each row times its `scale`.

    Unlike Z'Z itself, R keeps its digits where columns are offset or nearly dependent.
    """
    width = intercept + X.shape[1] + (y is not None)
    columns = slice(int(intercept), intercept + X.shape[1])
    # Measured from one of its rows, X leaves rounding in proportion to its spread, not its size.
    origin = intercept * X[0 if scale is None else scale.argmax()]
    factor = np.zeros((width, width))
    for rows in row_blocks(X):
        stack = np.ones((width + len(X[rows]), width), order="F")
        stack[:width], block = factor, stack[width:]
        block[:, columns] = X[rows]
        block[:, columns] -= origin
        if y is not None:
            block[:, -1] = y[rows]
        if scale is not None:
            block *= scale[rows, None]
        # On tall blocks, LAPACK's recursive QR is five times as fast as the one that NumPy calls.
        factor = np.triu(dgeqrt(min(width, 32), stack, overwrite_a=True)[0][:width])
    factor[0, columns] += factor[0, 0] * origin
    return factor


def least_squares(X: np.ndarray, y: np.ndarray, weights: np.ndarray, intercept: bool) -> np.ndarray:
    factor = triangular_factor(X, intercept, np.sqrt(weights), y)
    return np.linalg.solve(factor[:-1, :-1], factor[:-1, -1])


def first_dependence(X: np.ndarray, intercept: bool) -> Dependence | None:
    """Among the columns of `[1, X]`.

    Full rank on some rows proves it for all, so a large design is rarely read in full.
    """
    rows = max(256, 4 * X.shape[1])
    if X.size and _is_far_from_dependent(X[:: max(1, len(X) // rows)]):
        return None
    while True:
        step = max(1, len(X) // rows)
        with one_blas_thread(X):
            found = _dependence(triangular_factor(X[::step], intercept), intercept)
        if found is None or step == 1:
            return found
        rows *= 16


def _is_far_from_dependent(X: np.ndarray) -> bool:
    """A quick proof of full rank beside a constant: the correlations have no small eigenvalue."""
    with np.errstate(all="ignore"), one_blas_thread(X):
        mean = X.sum(axis=0) / len(X)
        centred = X - mean
        products = centred.T @ centred
        floor = _CLEAR_EIGENVALUE * products.diagonal() + _ROUNDING * len(X) * mean**2
        return bool(np.isfinite(factorise(products, -floor - _LEAST_PRODUCT)).all())


def dependence_beside_effects(
    within: np.ndarray, means: np.ndarray, sizes: np.ndarray
) -> Dependence | None:
    """Among the columns of X, from the factor of X less its groups' `means` (p, G)."""
    mean, factor = means @ (sizes / sizes.sum()), np.pad(within, (1, 0))
    factor[0] = np.sqrt(sizes.sum()) * np.append(1, mean)
    found = _dependence(factor, True, np.append(0, lengths(means.T - mean, sizes.astype(float))))
    return found and Dependence(found.column - 1, [j - 1 for j in found.causes if j])


def _dependence(
    factor: np.ndarray, intercept: bool, between: np.ndarray | float = 0.0
) -> Dependence | None:
    """`between` is the part of each column's spread that effects have already explained."""
    largest = np.maximum(np.abs(factor).max(axis=0), between)
    factor, between = (each / np.where(largest > 0, largest, 1) for each in (factor, between))
    # Beside an intercept, the first row holds the columns' means and the rest their spread.
    within = np.linalg.norm(factor[int(intercept) :], axis=0)
    size = np.hypot(np.linalg.norm(factor, axis=0), between)
    left = np.abs(np.diag(factor))
    # Column j: 1 for itself, and the sizes of the earlier columns' parts in its best combination.
    unit = factor / np.where(left > 0, np.diag(factor), 1)[:, None]
    np.fill_diagonal(unit, 1)
    parts = np.abs(dtrtri(unit)[0])
    with np.errstate(over="ignore", invalid="ignore"):  # only past the first dependent column
        allowed = allowance(np.hypot(within, between), size @ parts)
    dependent = np.flatnonzero(left <= allowed)
    if not dependent.size:
        return None
    j = int(dependent[0])
    reach = np.where(np.arange(j) < intercept, size[:j], within[:j])
    return Dependence(j, np.flatnonzero(parts[:j, j] * reach > _CLEAR_PART * allowed[j]).tolist())


def independent_columns(X: np.ndarray, intercept: bool) -> np.ndarray:
    """A mask of the columns that do not depend on the intercept and the columns before them."""
    origin, most = X[0] * intercept, len(X) - intercept
    columns = np.flatnonzero(~is_constant(lengths(X - origin) / np.sqrt(len(X)), origin)).tolist()
    while columns[:most] and (found := first_dependence(X[:, columns[:most]], intercept)):
        del columns[found.column - intercept]
    return np.isin(np.arange(X.shape[1]), columns[:most])


def combinations(
    X: np.ndarray, intercept: bool, others: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which of the `others` depend on `[1, X]`, and each one's best combination of those columns.

    X's own columns must be independent.
    """
    origin, ones, first = X[0] * intercept, np.ones((len(X), int(intercept))), int(intercept)
    (Q, R), sizes = np.linalg.qr(np.hstack([ones, X - origin])), lengths(np.hstack([ones, X]))

    def of_some(some: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        centred = some - some[0] * intercept
        coordinates = Q.T @ centred
        left, multiples = lengths(centred - Q @ coordinates), solve_triangular(R, coordinates)
        multiples[:first] += some[0] - origin @ multiples[first:]
        spread = np.hypot(lengths(coordinates[first:]), left)
        return left <= allowance(spread, lengths(some) + sizes @ abs(multiples)), multiples

    blocks = np.array_split(others, -(-others.shape[1] // _BLOCK_COLUMNS), axis=1)
    dependent, multiples = map(np.hstack, zip(*map(of_some, blocks), strict=True))
    return dependent, multiples
