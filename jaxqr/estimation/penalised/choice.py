"""The two ways to choose a strength: cross-validation, and the extended BIC."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event

import numpy as np

from jaxqr.core.data import weigh_levels
from jaxqr.core.numerics.eager import group_sums
from jaxqr.core.solvers import interior
from jaxqr.core.solvers.wide import DenseColumns
from jaxqr.core.tolerances import tolerances
from jaxqr.core.weighted import effective_size, level_covariance
from jaxqr.estimation.penalised.path import Trace, Tracer
from jaxqr.estimation.penalised.penalties import Penalty
from jaxqr.estimation.penalised.solved import failure
from jaxqr.estimation.problem import Problem
from jaxqr.estimation.strata import unit_codes
from jaxqr.machine import cores
from jaxqr.runtime.blas import quietly
from jaxqr.runtime.limits import max_cells

# Criteria are equal if they differ by less than this share of their range, plus rounding.
_EQUAL_SHARE, _ROUNDINGS = 1e-6, 16
_FEWEST_THREADED_CELLS, _COPIES_PER_FOLD = 2**18, 3
# How far beyond all the fits a y may count: in the residuals' scales, and in those of y itself.
_BIC_REACH, _HELD_OUT_REACH = 5, 1e6
_MOST_COLUMNS_PER_ROW = 0.5  # beyond this a loss near 0 would win, whatever the charge


def fitted_values(trace: Trace, X: np.ndarray) -> np.ndarray:
    """x'β, as strengths by rows."""
    used = trace.slopes.any(axis=0)
    return trace.slopes @ X.T if used.mean() > 0.5 else trace.slopes[:, used] @ X[:, used].T


def residuals_within(
    reach: float, trace: Trace, problem: Problem, rows: np.ndarray | slice
) -> np.ndarray:
    """y − x'β, as strengths by rows, with each y drawn in to `reach` beyond all its fits.

    That takes one amount off its loss at every strength, and so changes no difference between them.
    """
    fitted, counted = (
        fitted_values(trace, problem.X[rows]),
        trace.intercepts[:, _shares(problem) > 0],
    )
    lowest = (fitted + counted.min(axis=1, keepdims=True)).min(axis=0)
    highest = (fitted + counted.max(axis=1, keepdims=True)).max(axis=0)
    return np.clip(problem.y[rows], lowest - reach, highest + reach) - fitted


def row_losses(residuals: np.ndarray, trace: Trace, problem: Problem) -> np.ndarray:
    """The mean check loss over levels, as strengths by rows."""
    losses = np.zeros_like(residuals)
    for tau, share, intercepts in zip(
        problem.taus, _shares(problem), trace.intercepts.T, strict=True
    ):
        gaps = residuals - intercepts[:, None]
        losses += np.maximum(share * tau * gaps, share * (tau - 1) * gaps)
    return losses


def _shares(problem: Problem) -> np.ndarray:
    """Each level's in the loss."""
    weights = weigh_levels(problem.level_weights, np.ones(len(problem.taus)))
    return weights / weights.sum()


def bic(problem: Problem, trace: Trace, scale: float) -> np.ndarray:
    """2n log(loss) / κ + slopes × (log n + 2 log p), after Chen and Chen (2008).

    Outliers are drawn in first. One of them could otherwise swell the loss until no gain in fit
    showed in its logarithm.
    """
    shares, p = problem.weights / problem.weights.sum(), problem.X.shape[1]
    residuals = residuals_within(_BIC_REACH * scale, trace, problem, slice(None))
    loss = row_losses(residuals, trace, problem) @ shares
    loss = np.maximum(loss, tolerances(loss.dtype).negligible * scale)
    rows, slopes = effective_size(shares), np.count_nonzero(trace.slopes, axis=1)
    criterion = 2 * rows * np.log(loss) / _inflation(problem.taus, _shares(problem)) + slopes * (
        np.log(rows) + 2 * np.log(p)
    )
    return np.where(slopes > max(_MOST_COLUMNS_PER_ROW * rows, slopes.min()), np.inf, criterion)


def _inflation(taus: np.ndarray, shares: np.ndarray) -> float:
    """κ: under logistic errors, an idle slope lowers 2n log(loss) by κ times a χ²(1).

    It is 1 for many even levels, 1.4 at the median, 3.1 at τ = 0.9 and 18 at τ = 0.99.
    """
    losses = -taus * np.log(taus) - (1 - taus) * np.log1p(-taus)
    densities = taus * (1 - taus)
    return float(level_covariance(taus, shares).sum() / (shares @ densities) / (shares @ losses))


def first_least(criterion: np.ndarray) -> int:
    """The greatest strength at which a criterion is least, up to the solvers' precision."""
    least, spread = criterion.min(), np.ptp(criterion[np.isfinite(criterion)])
    equal = _EQUAL_SHARE * spread + _ROUNDINGS * np.spacing(abs(least))
    return int(np.argmax(criterion <= least + equal))


def random_folds(problem: Problem, count: int, seed: int) -> np.ndarray:
    """Each row's fold. The rows of a cluster share one, and each stratum is dealt out evenly.

    Rows that depend on their neighbours in time are held out in runs of periods.
    """
    if (periods := problem.sampling.periods) is not None:
        return periods * count // (periods.max() + 1)
    units = unit_codes(problem.weights, problem.sampling.clusters)
    places = np.random.default_rng(seed).permutation(units.max() + 1)
    if problem.sampling.strata is not None:
        strata = np.zeros(len(places), int)
        strata[units] = problem.sampling.strata
        places = np.lexsort((places, strata)).argsort()
    return places[units] % count


def _workers(problem: Problem) -> int:
    """Pivots and small products hold Python's lock, and gain nothing by threads."""
    if problem.smoothing == "exact" or problem.X.size < _FEWEST_THREADED_CELLS:
        return 1
    return max(min(cores(), max_cells() // (_COPIES_PER_FOLD * problem.X.size)), 1)


def held_out_losses(
    problem: Problem, penalty: Penalty, strengths: np.ndarray, folds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """By strength, the loss on rows that a fit did not see, and the standard error of its excess
    over the least such loss.

    Each fold gives its rows zero weight, and the deviations, the adaptive weights and the scale are
    all taken again, so that nothing leaks from them. Only the bandwidth stays.

    A fold may hold all the rows that inform a free coefficient, as all those of one firm. That
    coefficient is then fitted to the fold at each strength, and so plays no part in the choice.
    """
    losses, ended = np.empty((len(strengths), len(folds))), Event()

    def validate(fold: int) -> None:
        out, kept = folds == fold, folds != fold
        rest = replace(problem, X=problem.X[kept], y=problem.y[kept], weights=problem.weights[kept])
        with quietly(rest.X):
            tracer = Tracer(rest, penalty)
            trace, scale = tracer.trace(strengths, ended), tracer.scaling.scale
            residuals = residuals_within(_HELD_OUT_REACH * scale, trace, problem, out)
            if (unknown := tracer.unknown_directions(problem.X[out])).size:
                residuals -= _fits_along(unknown, residuals, trace, problem, out, scale)
            losses[:, out] = row_losses(residuals, trace, problem)

    with ThreadPoolExecutor(_workers(problem)) as pool:
        try:
            list(pool.map(validate, np.unique(folds)))
        finally:
            ended.set()  # so that Ctrl-C need not wait for whole paths
    shares = problem.weights / problem.weights.sum()
    means = losses @ shares
    excess = losses - losses[means.argmin()]
    parts = ((excess - (excess @ shares)[:, None]) * shares).T
    if problem.sampling.clusters is not None:
        parts = group_sums(parts, problem.sampling.clusters, problem.sampling.clusters.max() + 1)
    return means, np.sqrt(np.square(parts).sum(axis=0))


def _fits_along(
    columns: np.ndarray,
    residuals: np.ndarray,
    trace: Trace,
    problem: Problem,
    rows: np.ndarray,
    scale: float,
) -> np.ndarray:
    """By strength, the combination of the columns that gives these rows their least loss."""
    counted, basis = _shares(problem) > 0, np.linalg.qr(columns)[0]
    weights = np.outer(_shares(problem)[counted], problem.weights[rows])
    design = DenseColumns.of(basis, np.zeros(counted.sum() + basis.shape[1]), intercept=False)
    taus, fits = problem.taus[counted, None], []
    for shared, intercepts in zip(residuals, trace.intercepts[:, counted], strict=True):
        left = shared - intercepts[:, None]
        point = interior.minimise(design, left, taus, weights / weights.mean(), scale)
        if not point.gap < tolerances(left.dtype).half_digits:
            raise failure()
        fits.append(design.fitted(point.move)[0])
    return np.array(fits)
