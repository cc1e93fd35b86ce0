"""How far each pair of a level and a row is from a fit, in standard errors of its fitted value.

Those come from a rough sandwich. Only the draws' speed depends on it, since every draw is checked.
"""

from typing import NamedTuple

import numpy as np

from jaxqr.core.numerics import eager
from jaxqr.core.solvers.draws.near import TIED
from jaxqr.core.weighted import effective_size, level_covariance
from jaxqr.estimation.lines import Line
from jaxqr.estimation.problem import Estimate, Problem

_DENSITY_WINDOW = 2  # standard errors, either side of a level
_LEAST_DENSITY = 0.05  # of the average, in any direction
_WIDEST = 100  # scales; beside a mass of ties, the nearest other rows may be outliers


class Distances(NamedTuple):
    """In the line's unit."""

    residuals: np.ndarray  # (K, n)
    errors: np.ndarray  # (K, n)
    standardise: np.ndarray  # (K, 1 + p, 1 + p) turns a level's move into standard errors
    inverses: np.ndarray  # (K, 1 + p, 1 + p) of the Hessian, in a level's intercept and the slopes
    crossed: np.ndarray  # (K,) about how many rows a move of one standard error crosses


def residuals_of(problem: Problem, line: Line, dtype: type) -> np.ndarray:
    residuals = (problem.y - problem.X @ line.slopes) / line.unit
    by_level: np.ndarray = np.empty((len(line.taus), len(residuals)), dtype)
    return np.subtract(residuals, (line.intercepts / line.unit)[:, None], out=by_level)


def distances_of(
    problem: Problem, fit: Estimate, line: Line, residuals: np.ndarray, noise: np.ndarray
) -> Distances:
    """`noise` is the covariance of the draws' gradients, as far as the sample shows it."""
    levels, p, rows = len(line.taus), len(line.slopes), effective_size(fit.weights)
    scores = level_covariance(line.taus, line.level_weights)
    plain = np.append(scores.diagonal(), np.full(p, scores.sum())) / rows
    noise = _clipped(noise, plain, 1, np.inf)
    variances = line.taus * (1 - line.taus) / rows * np.mean(noise.diagonal() / plain)
    crossed = np.count_nonzero(fit.weights) * np.sqrt(variances * (1 + p))
    inverse = np.linalg.inv(_hessian(problem, fit, line, residuals, crossed))
    covariance = inverse @ noise @ inverse

    parts = [np.append(k, levels + np.arange(p)) for k in range(levels)]
    covariances, inverses = (
        np.array([whole[np.ix_(part, part)] for part in parts]) for whole in (covariance, inverse)
    )
    standardise = np.linalg.inv(np.linalg.cholesky(covariances))
    return Distances(residuals, _errors(problem, line, covariance), standardise, inverses, crossed)


def _errors(problem: Problem, line: Line, covariance: np.ndarray) -> np.ndarray:
    """The root of V_kk + 2 x'V_k + x'V x, in whitened x."""
    (centre, rotation, _), levels, p = line.whitening, len(line.taus), len(line.slopes)
    covariance = covariance.copy()
    covariance[:, :levels] *= problem.intercept
    root = np.linalg.cholesky(covariance[levels:, levels:])
    transform = (rotation @ np.hstack([root, 2 * covariance[levels:, :levels]])).T
    shift = np.append(np.zeros(p), covariance.diagonal()[:levels]) - transform @ centre

    def in_block(rows: slice) -> tuple[tuple, tuple]:
        parts = (transform @ problem.X[rows].T).astype(np.float32)
        parts += shift[:, None].astype(np.float32)
        variances = parts[p:] + np.einsum("ji,ji->i", parts[:p], parts[:p])
        return (), (np.sqrt(variances.clip(TIED**2)),)

    return eager.in_blocks(in_block, len(problem.y), 8 * (p + levels))[1][0]


def _clipped(matrix: np.ndarray, diagonal: np.ndarray, least: float, most: float) -> np.ndarray:
    """With its eigenvalues, relative to a diagonal matrix, kept within bounds."""
    sizes = np.outer(np.sqrt(diagonal), np.sqrt(diagonal))
    values, axes = np.linalg.eigh(matrix / sizes)
    return (axes * values.clip(least, most)) @ axes.T * sizes


def _hessian(
    problem: Problem, fit: Estimate, line: Line, residuals: np.ndarray, crossed: np.ndarray
) -> np.ndarray:
    """From each level's nearest rows but those on it. It is never above the average density."""
    levels, size, weights = len(line.taus), len(line.taus) + len(line.slopes), fit.weights
    idle, widest = weights == 0, _WIDEST * fit.scale / line.unit
    hessian, densities = np.zeros((size, size)), np.zeros(levels)
    for k, level_weight in enumerate(line.weigh(np.ones(levels))):
        gaps = np.abs(residuals[k], dtype=np.float32)
        gaps[(gaps <= TIED) | idle] = np.inf
        count = int(min(2 * _DENSITY_WINDOW * crossed[k], np.count_nonzero(gaps < np.inf) // 2))
        width = min(float(np.partition(gaps, count)[count]), widest)
        rows, part = np.flatnonzero(gaps <= width), np.append(k, np.arange(levels, size))
        own = weights[rows] * level_weight / (2 * width)
        hessian[np.ix_(part, part)] += eager.gram(
            line.whitening.design(problem, problem.X[rows]), own
        )
        densities[k] = max(own.sum(), level_weight / (2 * width * len(weights)))
    average = np.append(densities, np.full(size - levels, densities.sum()))
    return _clipped(hessian, average, _LEAST_DENSITY, 1)
