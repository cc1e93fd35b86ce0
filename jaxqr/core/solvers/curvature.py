"""The gradient and the Hessian of the smoothed loss, summed over levels."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxqr.core.data import Data
from jaxqr.core.numerics.linalg import gram, invert_psd, solve_psd, total
from jaxqr.core.numerics.loops import redo_unless
from jaxqr.core.numerics.rows import compress, scramble


class Hessian(NamedTuple):
    intercepts: Array  # (K,), the diagonal
    cross: Array  # (K, p)
    slopes: Array  # (p, p)

    def solve(self, for_intercepts: Array, for_slopes: Array) -> tuple[Array, Array]:
        """Eliminate the intercepts, and solve p × p."""
        ratios = self.cross / self.intercepts[:, None]
        reduced = self.slopes - ratios.T @ self.cross
        slopes = solve_psd(reduced, for_slopes - for_intercepts @ ratios)
        return for_intercepts / self.intercepts - ratios @ slopes, slopes


def gradient(data: Data, cdf: Array) -> tuple[Array, Array]:
    """In the intercepts and the slopes, from the kernel's distribution function (K, n)."""
    by_row = (cdf.sum(axis=0) - data.taus.sum()) * data.weights
    for_intercepts, for_slopes = cdf @ data.weights - data.taus, total(data.X, by_row)
    if data.pull is None:
        return for_intercepts, for_slopes
    levels = data.taus.shape[0]
    return for_intercepts + data.pull[:levels], for_slopes + data.pull[levels:]


def hessian(data: Data, density: Array, intercept: bool) -> Hessian:
    """From the kernel's density (K, n). Intercepts held at 0 get an infinite curvature."""
    X, weights = data.X, data.weights
    diagonal = density @ weights if intercept else jnp.full_like(data.taus, jnp.inf)
    if 0 < X.shape[1] <= 2:
        cross = jnp.stack([density @ (weights * column) for column in X.T], axis=1)
    else:
        cross = density * weights[None, :] @ X
    return Hessian(diagonal, cross, gram(X, density.sum(axis=0) * weights))


def hessian_rows(data: Data) -> int | None:
    """How many rows a sampled Hessian takes; None where the whole one is cheap enough."""
    n, p = data.X.shape
    size = max(min(n // 16, 16_384), 4096, 60 * p)
    return size if n > 6 * size else None


def sampled_hessian(data: Data, density: Array, intercept: bool, size: int) -> Hessian:
    """`hessian` from at most `size` rows, each drawn with a chance that follows its share in it.

    At a narrow bandwidth few rows have any share, all of them are drawn, and little is lost.
    """
    shares = density.sum(axis=0) * data.weights
    chances = shares * (0.9 * size / shares.sum())
    rows, filled = compress(scramble(jnp.arange(shares.shape[0]), shares.dtype) < chances, size)
    weights = jnp.where(filled, data.weights[rows] / jnp.minimum(chances[rows], 1), 0)
    return hessian(data._replace(X=data.X[rows], weights=weights), density[:, rows], intercept)


class Metric(NamedTuple):
    """Σ w x x', which measures a change of slopes by the change of the fitted values."""

    matrix: Array
    inverse: Array
    full_rank: Array


def design_metric(data: Data, intercept: bool) -> Metric:
    """Of roughly centred X. A subsample of many rows serves, unless it lacks rank."""

    def measure(data: Data) -> Metric:
        matrix = gram(data.X, data.weights)
        inverse, full_rank = invert_psd(matrix)
        if intercept:
            # The share of the constant that the columns leave unexplained.
            mean = data.weights @ data.X
            full_rank &= 1 - mean @ inverse @ mean > jnp.finfo(mean.dtype).eps ** 0.7
        return Metric(matrix, inverse, full_rank)

    size = hessian_rows(data)
    if size is None:
        return measure(data)
    metric = measure(data.subsample(size))
    return redo_unless(metric.full_rank, metric, lambda _, data: measure(data), data)
