"""The triangular factor of a design, built a block of rows at a time, and what it reveals."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg.lapack import dgeqrt, dtrtri

from jaxqr.core.numerics.eager import factorise
from jaxqr.runtime.blas import one_blas_thread

# A column depends on earlier ones if they explain all but this share of its spread, as in R's lm.
_DEPENDENT = 1e-7
_CLEAR_EIGENVALUE, _LEAST_PRODUCT = 1e-6, 1e-280  # smaller products have lost digits
_ROUNDING = 16 * np.finfo(np.float64).eps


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


def first_dependence(X: np.ndarray, intercept: bool) -> tuple[int, list[int]] | None:
    """The first column of `[1, X]` that is a combination of earlier ones, and those ones.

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


def _dependence(factor: np.ndarray, intercept: bool) -> tuple[int, list[int]] | None:
    largest = np.abs(factor).max(axis=0)
    factor = factor / np.where(largest > 0, largest, 1)
    size = np.linalg.norm(factor, axis=0)
    # Beside an intercept, the first row holds the columns' means and the rest their spread.
    spread = np.linalg.norm(factor[int(intercept) :], axis=0)
    left = np.abs(np.diag(factor))
    # Column j: 1 for itself, and the sizes of the earlier columns' parts in its best combination.
    unit = factor / np.where(left > 0, np.diag(factor), 1)[:, None]
    np.fill_diagonal(unit, 1)
    parts = np.abs(dtrtri(unit)[0])
    # Each part brings its own rounding, which an offset makes large.
    with np.errstate(over="ignore", invalid="ignore"):  # only past the first dependent column
        noise = _DEPENDENT * spread + _ROUNDING * size @ parts
    dependent = np.flatnonzero(left <= noise)
    if not dependent.size:
        return None
    j = int(dependent[0])
    reach = np.where(np.arange(j) < intercept, size[:j], spread[:j])
    return j, np.flatnonzero(parts[:j, j] * reach > 10 * noise[j]).tolist()
