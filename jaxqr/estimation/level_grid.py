"""Many separate exact levels as one batch, on the host. They share X, as a bootstrap's draws do.

The solver of exact draws brings each level to its vertex. That vertex is then solved from its own
rows and certified on all rows, as any exact fit is. A level that fails is fitted on its own.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from jaxqr.core.data import Data, Fit, Start
from jaxqr.core.numerics import eager
from jaxqr.core.numerics.threads import on_all_cores
from jaxqr.core.solvers import certificate
from jaxqr.core.solvers.draws.exact import NARROWING, Windows, solve_exact_draws, window_widths
from jaxqr.core.solvers.draws.pairs import SharedPairs
from jaxqr.core.solvers.tilt import TILT, tilt_direction
from jaxqr.core.weighted import effective_size, weighted_quantiles
from jaxqr.estimation.estimator import fit_levels
from jaxqr.estimation.lines import Whitening, whitening_of
from jaxqr.estimation.problem import Problem

# Fewer levels share too little. On more rows or columns, a fit of its own gains from subsamples.
_FEWEST_LEVELS, _MOST_ROWS, _MOST_COLUMNS = 8, 2**16, 48
_CELLS_PER_BLOCK, _MOST_BLOCK = 2**21, 50
_FIRST_WINDOW = 0.5  # either side of τ, as a share of its distance from 0 or 1
_LEAST_SPARSITY = 0.1  # in scales; ties make it 0
_SECOND_EFFORT = 3


def suits_a_batch(problem: Problem) -> bool:
    (n, p), separate = problem.X.shape, problem.smoothing == "exact" and not problem.composite
    return (
        separate and len(problem.taus) >= _FEWEST_LEVELS and n <= _MOST_ROWS and p <= _MOST_COLUMNS
    )


def fit_level_grid(
    problem: Problem, data: Data, bandwidth: np.ndarray, start: Start, tolerance: float | None
) -> tuple[Fit, np.ndarray]:
    """`fit_levels` for a staged problem."""
    whitening, count = whitening_of(problem, data.weights), len(data.taus)
    y = (data.y - data.X @ start.slopes) / start.scale
    pairs = SharedPairs(whitening.design(problem, data.X)[None], y[None])
    size = min(_CELLS_PER_BLOCK // len(y), _MOST_BLOCK)
    blocks = np.array_split(data.taus, max(round(count / size), 1))
    found = on_all_cores(partial(_solve_block, problem, data, start, whitening, pairs), blocks)
    coefficients, certified, unique = map(np.concatenate, zip(*found, strict=True))
    intercepts, slopes = problem.split(coefficients.ravel())
    fit = Fit(intercepts, slopes, np.int32(0), np.int32(0))
    if (left := np.flatnonzero(~certified)).size:
        taus = data.taus[left]
        alone, unique[left] = fit_levels(
            replace(problem, taus=taus), data._replace(taus=taus), bandwidth, start, tolerance
        )
        fit.intercepts[left], fit.slopes[left] = alone[:2]
        fit = fit._replace(status=alone.status)
    return fit, unique


def _solve_block(
    problem: Problem,
    data: Data,
    start: Start,
    whitening: Whitening,
    pairs: SharedPairs,
    taus: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each level's coefficients, whether they are certified, and whether they are the only ones."""
    with np.errstate(all="ignore"):  # each thread has its own setting
        point, weights = np.zeros((pairs.Z.shape[2], len(taus))), data.weights[None, :, None]
        point[0] = weighted_quantiles(pairs.y[0], data.weights, taus) * problem.intercept
        units = np.append(problem.intercept, whitening.sizes)
        tilt = TILT * data.weights[data.weights > 0].min(initial=1)
        direction = whitening.of_gradients(1) @ (units * tilt_direction(len(units), float))
        pull = tilt * direction[:, None] - pairs.sums(weights) * taus

        left = np.arange(len(taus))
        for effort in (1, _SECOND_EFFORT):
            if left.size:
                windows, errors = _windows(pairs, data.weights, taus[left])
                given = weights, pull[:, left], point[:, left], np.zeros(len(left), bool)
                found, settled = solve_exact_draws(pairs, windows, errors, given, effort)
                point[:, left[settled]], left = found[:, settled], left[~settled]

        distances = abs(pairs.residuals(point)) + np.where(weights > 0, 0, np.inf)
        basis = eager.nearest_by_draw(distances, len(units) - (not problem.intercept))[0]
        return _vertices(problem, data._replace(taus=taus), start.scale, basis.T, units, tilt)


def _windows(
    pairs: SharedPairs, weights: np.ndarray, taus: np.ndarray
) -> tuple[Windows, np.ndarray]:
    """From the quantiles of the pilot's residuals; and each level's typical standard error."""
    (X,), rows, half = (
        pairs.Z[:, :, 1:],
        effective_size(weights),
        _FIRST_WINDOW * np.minimum(taus, 1 - taus),
    )
    low, high = np.split(
        weighted_quantiles(pairs.y[0], weights, np.append(taus - half, taus + half)), 2
    )
    sparsity, size = np.maximum((high - low) / (2 * half), _LEAST_SPARSITY), 1 + X.shape[1]
    shapes = window_widths(1 + np.einsum("ij,ij->i", X, X), size, rows)
    typical = window_widths(np.float64(size), size, rows)
    last = (shapes[:, None] * sparsity).astype(np.float32)[None]
    stages = round(np.log(max(half.max() / typical, 1)) / np.log(NARROWING))
    windows = Windows(
        last * (half / typical).astype(np.float32), last, stages, np.zeros((1, len(X)))
    )
    return windows, sparsity * np.sqrt(taus * (1 - taus) * size / rows)


def _vertices(
    problem: Problem,
    data: Data,
    scale: np.ndarray,
    basis: np.ndarray,
    units: np.ndarray,
    tilt: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Through the rows in `basis`, (levels, coefficients)."""
    Z = np.column_stack([np.ones(len(data.y)), data.X]) if problem.intercept else data.X
    units, results = units[-Z.shape[1] :], []
    for tau, rows in zip(data.taus, basis, strict=True):
        inverse = eager.invert(Z[rows])
        coefficients = inverse @ data.y[rows]
        coefficients += inverse @ (data.y[rows] - Z[rows] @ coefficients)
        residuals = data.y - Z @ coefficients
        scores = data.weights * (tau - (residuals < 0))
        scores[rows] = 0
        duals, bounds = -(scores @ Z) @ inverse, data.weights[rows] * np.array([[tau - 1], [tau]])
        scores[rows] = duals.clip(*bounds)
        sums = certificate.loss_and_gap(residuals, scores, tau, data.weights)
        optimal = certificate.is_optimal(
            sums, scores @ Z / units, 1, scale, abs(coefficients) @ units
        )
        room = np.minimum(duals - bounds[0], bounds[1] - duals)
        results.append((coefficients, optimal, (room > tilt * (units @ abs(inverse))).all()))
    coefficients, certified, unique = map(np.array, zip(*results, strict=True))
    return coefficients, certified, unique
