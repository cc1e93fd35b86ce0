"""A problem as the solvers want it: our own copy, well conditioned, and in one of a few sizes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxqr.core.dependence import lengths
from jaxqr.core.numerics import eager
from jaxqr.core.numerics.rows import ALL_ROWS_COUNT, padded_size, spread_rows
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.runtime.blas import one_blas_thread
from jaxqr.runtime.records import aligned_empty, padded

_SAMPLED_ROWS, _SAMPLED_PER_COLUMN = 1024, 10
_WORST_CONDITION = 100
_LARGEST_SIZE = (
    1e50  # of a column that needs no rescaling, for products of columns to stay in range
)
# Blowing up a direction that is only rounding would hide it from the solvers' test of rank.
_ROUNDING = 1e-13
# Columns whose means are all within this share of their deviations need no centring.
_NEARLY_CENTRED = 0.25


def padded_fit(fit: Estimate, size: int) -> Estimate:
    """With weights for exactly `size` rows: rows of zero weight are added or cut."""
    if len(fit.weights) == size:
        return fit
    steps = tuple(each._replace(weights=padded(each.weights, size, 0)) for each in fit.steps)
    return fit._replace(weights=padded(fit.weights, size, 0), steps=steps)


class Coordinates(NamedTuple):
    """The solvers see (X − centre) @ rotation and y − level."""

    centre: np.ndarray
    rotation: np.ndarray | None
    level: float

    @property
    def keep_X(self) -> bool:
        return self.rotation is None and not self.centre.any()

    def to_user(self, problem: Problem, coefficients: np.ndarray) -> np.ndarray:
        intercepts, slopes = problem.split(coefficients)
        slopes = slopes if self.rotation is None else slopes @ self.rotation.T
        return problem.join(intercepts + self.level - slopes @ self.centre, slopes)

    def to_solver(self, problem: Problem, coefficients: np.ndarray) -> np.ndarray:
        intercepts, slopes = problem.split(coefficients)
        intercepts = intercepts - self.level + slopes @ self.centre
        if self.rotation is not None:
            slopes = np.linalg.solve(self.rotation, slopes.T).T
        return problem.join(intercepts, slopes)

    def jacobian(self, problem: Problem, size: int) -> np.ndarray:
        """The user's coefficients by the solvers'."""
        return self._replace(level=0.0).to_user(problem, np.eye(size)).T


def _coordinates(problem: Problem) -> Coordinates:
    """Centre; and decorrelate where normal equations would lose more than four digits."""
    (n, p), X, y, weights = problem.X.shape, problem.X, problem.y, problem.weights
    if n > (size := max(_SAMPLED_ROWS, _SAMPLED_PER_COLUMN * p)):
        rows = spread_rows(n, size)
        X, y, weights = X[rows], y[rows], weights[rows]
    shares = weights / weights.sum()
    centre = shares @ X if problem.intercept else np.zeros(p)
    level = float(np.partition(y, len(y) // 2)[len(y) // 2]) if problem.intercept else 0.0
    X = (X - centre) * np.sqrt(shares)[:, None]
    sizes = lengths(X)
    if (np.abs(centre) < _NEARLY_CENTRED * sizes).all():
        centre = np.zeros(p)
    if not ((sizes > 0) & np.isfinite(sizes)).all():
        return Coordinates(centre, None, level)
    X /= sizes
    moderate = ((sizes > 1 / _LARGEST_SIZE) & (sizes < _LARGEST_SIZE)).all()
    if moderate and (p < 2 or np.linalg.eigvalsh(X.T @ X)[0] > _WORST_CONDITION**-2):
        return Coordinates(centre, None, level)
    _, spreads, axes = np.linalg.svd(X, full_matrices=False)
    if len(spreads) < p or spreads[-1] < _ROUNDING:
        return Coordinates(centre, None, level)
    return Coordinates(centre, axes.T / spreads / sizes[:, None], level)


def copied(X: np.ndarray, rows: int, coordinates: Coordinates | None = None) -> np.ndarray:
    """A copy in the given coordinates, with zeros added up to `rows`, made on all cores."""
    result = aligned_empty((rows, X.shape[1]), np.dtype(float))
    result[len(X) :], filled = 0, result[: len(X)]

    def in_block(block: slice) -> tuple[tuple, tuple]:
        if coordinates is None or coordinates.keep_X:
            filled[block] = X[block]
        elif coordinates.rotation is None:
            np.subtract(X[block], coordinates.centre, out=filled[block])
        else:
            filled[block] = (X[block] - coordinates.centre) @ coordinates.rotation
        return (), ()

    eager.in_blocks(in_block, *X.shape)
    return result


def stage(problem: Problem) -> tuple[Problem, Coordinates]:
    """The problem in the solvers' coordinates.

    Where the solvers take subsamples it is padded too, so that they take the same ones whether or
    not they are compiled.
    """
    n = len(problem.y)
    size = n if n <= ALL_ROWS_COUNT else padded_size(n)
    with one_blas_thread(problem.X):
        coordinates = _coordinates(problem)
        X = copied(problem.X, size, coordinates)
    y, bandwidth = problem.y - coordinates.level, np.float64(problem.bandwidth)
    staged = replace(problem, X=X, y=y, bandwidth=bandwidth, centred=True)
    return staged if size == n else padded(staged, size), coordinates
