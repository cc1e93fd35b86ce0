"""Smoothed composite draws on many rows, where a row is near only a few of the levels.

The rows are sorted by the fit's residuals and cut into blocks, each with its own band of levels. At
the other levels its scores are constants. Every draw steps from the fit with the same Hessian, so
its first step is its linear prediction, and a later one costs only a gradient.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxqr.core.data import Data, Fit, Start
from jaxqr.core.kernels import get_kernel
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.numerics.rows import ALL_ROWS_COUNT
from jaxqr.core.solvers.curvature import derivatives, design_metric
from jaxqr.core.solvers.newton import gradient_deviations
from jaxqr.core.weighted import effective_size
from jaxqr.estimation.nearby import Solver
from jaxqr.estimation.problem import Estimate, Problem

_BLOCKS, _FAR_MOVING_BLOCKS = 256, 4
# A band reaches so many bandwidths past its rows, and further as the draws' fitted values scatter.
_KERNEL_TAIL = 12
# Draws move by about a bandwidth, so the Hessian that suits them all is a smoother one.
_HESSIAN_WIDTH = 2
# A draw whose gradient shrinks by less than this in a step is solved afresh, as with a rare column.
_SLOWEST_RATE, _MOST_STEPS = 0.7, 20


class Blocks(NamedTuple):
    rows: Array  # (blocks, rows a block)
    X: Array  # of those rows, in their flat order
    residuals: Array  # y − x'β at the fit, in bandwidths
    levels: Array  # (width, blocks) consecutive ones


class Bands(NamedTuple):
    banded: Blocks
    far_moving: Blocks  # the rows of most leverage, in one block with all levels
    intercepts: Array  # (K,) the smoothed fit's, in bandwidths
    inverse: Array  # of the Hessian
    metric: Array  # the inverse of Σ w x x'
    deviations: Array  # (K + 1,) of the gradient under sampling


def find_bands(problem: Problem, fit: Estimate) -> Bands | None:
    """For a staged problem, on the host. None where they would save too little."""
    X, (n, p), count = problem.X, problem.X.shape, len(problem.taus)
    alike = problem.composite and problem.level_weights is None
    if not alike or problem.smoothing == "exact" or n <= ALL_ROWS_COUNT:
        return None
    intercepts, slopes = problem.split(fit.coefficients)
    intercepts = (intercepts + fit.smoothing_shifts) / fit.bandwidth
    data = Data(X, (problem.y - X @ slopes[0]) / fit.bandwidth, problem.taus, fit.weights)
    metric, some = design_metric(data, True).inverse, n // _BLOCKS * _FAR_MOVING_BLOCKS
    far, rest = np.split(np.argpartition(-np.einsum("ij,ij->i", X @ metric, X), some), [some])
    rows = rest[data.y[rest].argsort()].reshape(_BLOCKS - _FAR_MOVING_BLOCKS, -1)

    # The kernel's tail is exponential, so a normal move lengthens it by half its variance.
    scatter = (fit.scale / fit.bandwidth) ** 2 * (p + 1) / effective_size(fit.weights)
    margin, ends = _KERNEL_TAIL + scatter / 2, data.y[rows[:, [0, -1]]]
    first, end = intercepts.searchsorted(ends + np.array([-margin, margin])).T
    width = max((end - first).max(), 1)
    if 2 * width > count:
        return None
    levels = np.minimum(first, count - width) + np.arange(width)[:, None]
    banded = Blocks(rows, X[rows.ravel()], data.y[rows], levels)
    far_moving = Blocks(far[None], X[far], data.y[far][None], np.arange(count)[:, None])

    at_fit = np.append(intercepts, np.zeros(p))
    diagonal, cross, inner = derivatives(
        data, at_fit, np.float64(_HESSIAN_WIDTH), problem.kernel, None
    )[1]
    hessian = np.block([[np.diag(diagonal), cross], [cross.T, inner]]) / _HESSIAN_WIDTH
    inverse = namespace(hessian).invert_psd(hessian)[0]
    return Bands(banded, far_moving, intercepts, inverse, metric, gradient_deviations(data))


class _State(NamedTuple):
    point: Array  # the intercepts, and the slopes less the fit's, in bandwidths
    error: Array  # the last gradient, in its own standard errors
    steps: Array
    done: Array


def solve_in_bands(
    solve: Solver,
    data: Data,
    bandwidth: Array,
    start: Start,
    bands: Bands,
    kernel: str,
    tolerance: float,
) -> tuple[Fit, Array]:
    """`solve` from the fit's slopes, by the chord method where that converges within the bands."""
    xp, cdf, count = namespace(data.weights), get_kernel(kernel).cdf, data.taus.shape[0]
    groups = [(blocks, data.weights[blocks.rows]) for blocks in (bands.banded, bands.far_moving)]

    def step(state: _State) -> _State:
        banded, far_moving = (_gradient(*group, data.taus, state.point, cdf) for group in groups)
        gradient = banded + far_moving
        slopes = xp.sqrt(abs(gradient[count:] @ bands.metric @ gradient[count:]))
        error = (xp.concatenate([abs(gradient[:count]), slopes[None]]) / bands.deviations).max()
        slow = ~(error < _SLOWEST_RATE * state.error) | (state.steps >= _MOST_STEPS)
        point = state.point - bands.inverse @ gradient
        return _State(point, error, state.steps + 1, (error <= tolerance) | slow)

    point, far = (
        xp.concatenate([bands.intercepts, 0 * start.slopes]),
        xp.asarray(xp.inf, data.y.dtype),
    )
    first = _State(point, far, xp.int32(0), xp.bool_(False))
    point, error, steps, _ = xp.while_loop(lambda state: ~state.done, step, first)

    # What the nearest level outside each band would have added.
    (blocks, weights), edges = groups[0], xp.concatenate([-far[None], point[:count], far[None]])
    residuals = _residuals(blocks, point[count:])
    under, over = edges[blocks.levels[0]][:, None], edges[blocks.levels[-1] + 2][:, None]
    ignored = (weights * cdf(xp.maximum(under - residuals, residuals - over))).sum()
    enough = (error <= tolerance) & (ignored <= tolerance * bands.deviations[-1])
    fit = Fit(
        point[:count] * bandwidth, start.slopes + point[count:] * bandwidth, xp.int32(0), steps
    )
    # Weights that are NaN belong to a draw that has already failed.
    settled = enough | xp.isnan(weights[0, 0])
    return xp.redo_unless(
        settled, (fit, xp.bool_(True)), lambda _, args: solve(*args), (data, bandwidth, start)
    )


def _residuals(blocks: Blocks, slopes: Array) -> Array:
    return blocks.residuals - (blocks.X @ slopes).reshape(blocks.residuals.shape)


def _gradient(blocks: Blocks, weights: Array, taus: Array, point: Array, cdf: Callable) -> Array:
    xp, count = namespace(weights), taus.shape[0]
    below = cdf(point[blocks.levels][:, :, None] - _residuals(blocks, point[count:])[None])
    # A block lies under all the levels above its band.
    outside = (xp.arange(count)[:, None] > blocks.levels[-1][None, :]) - taus[:, None]
    by_block = xp.einsum("wbm,bm->wb", below, weights).ravel()
    for_intercepts = xp.group_sums(by_block, blocks.levels.ravel(), count) + outside @ weights.sum(
        axis=1
    )
    by_row = (below.sum(axis=0) + outside.sum(axis=0)[:, None]) * weights
    return xp.concatenate([for_intercepts, by_row.ravel() @ blocks.X])
