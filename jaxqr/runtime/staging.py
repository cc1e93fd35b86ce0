"""A problem as the compiled solvers want it: well conditioned, and padded to one of a few sizes."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from jaxqr.core.numerics.rows import padded_size, spread_rows
from jaxqr.estimation.problem import Problem, Values
from jaxqr.runtime.batching import cores
from jaxqr.runtime.blas import one_blas_thread

_BLOCK_BYTES = 2**23
_WORST_CONDITION = 100


def _aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """On a CPU, JAX uses a buffer that starts on a 64-byte boundary without copying it."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


def pad_rows(values: Values, size: int, fill: float | None = None) -> np.ndarray:
    """Extend to `size` rows with `fill`, or else with copies of the first row."""
    values = np.asarray(values)
    if len(values) == size:
        return values
    result = _aligned_empty((size, *values.shape[1:]), values.dtype)
    result[: len(values)] = values
    result[len(values) :] = values[0] if fill is None else fill
    return result


def padded(problem: Problem) -> Problem:
    """With rows of zero weight added, up to `padded_size`."""
    size = padded_size(len(problem.y))
    information = problem.information
    if information is not None:
        data = jax.tree.map(lambda leaf: pad_rows(leaf, size), information.data)
        information = replace(information, data=data)
    return replace(
        problem,
        X=pad_rows(problem.X, size),
        y=pad_rows(problem.y, size),
        weights=pad_rows(problem.weights, size, 0),
        clusters=None if problem.clusters is None else pad_rows(problem.clusters, size),
        bandwidth=np.float64(problem.bandwidth),
        information=information,
    )


class Coordinates(NamedTuple):
    """The solvers see (X − centre) @ rotation and y − level."""

    centre: np.ndarray
    rotation: np.ndarray | None
    level: float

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


def _coordinates(problem: Problem) -> Coordinates:
    """Centre; and decorrelate where normal equations would lose more than four digits."""
    n, p = problem.X.shape
    rows = spread_rows(n, max(1024, 10 * p))
    X, y, weights = problem.X[rows], problem.y[rows], problem.weights[rows]
    shares = weights / weights.sum()
    centre = shares @ X if problem.intercept else np.zeros(p)
    level = float(np.median(y)) if problem.intercept else 0.0
    X = (X - centre) * np.sqrt(shares)[:, None]
    sizes = np.sqrt(np.einsum("ij,ij->j", X, X))
    if p < 2 or not np.all((sizes > 0) & np.isfinite(sizes)):
        return Coordinates(centre, None, level)
    X /= sizes
    if np.linalg.eigvalsh(X.T @ X)[0] > _WORST_CONDITION**-2:
        return Coordinates(centre, None, level)
    _, spreads, axes = np.linalg.svd(X, full_matrices=False)
    # Blowing up a direction that is only rounding would hide it from the solvers' test of rank.
    if len(spreads) < p or spreads[-1] < 1e-13:
        return Coordinates(centre, None, level)
    return Coordinates(centre, axes.T / spreads / sizes[:, None], level)


def stage(problem: Problem) -> tuple[Problem, Coordinates]:
    """The problem in the solvers' coordinates, padded, with one copy of X."""
    n, p = problem.X.shape
    X = _aligned_empty((padded_size(n), p), np.dtype(float))
    X[n:] = 0
    block = max(1, _BLOCK_BYTES // (8 * max(p, 1)))

    def convert(first: int) -> None:
        rows = slice(first, min(first + block, n))
        np.subtract(problem.X[rows], coordinates.centre, out=X[rows])
        if coordinates.rotation is not None:
            X[rows] = X[rows] @ coordinates.rotation

    with one_blas_thread(X):
        coordinates = _coordinates(problem)
        if n <= block:
            convert(0)
        else:
            with ThreadPoolExecutor(cores()) as pool:
                list(pool.map(convert, range(0, n, block)))
    return padded(replace(problem, X=X, y=problem.y - coordinates.level, centred=True)), coordinates
