"""Each row's first-order effect on an unaided estimate, at levels that share one set of slopes."""

from typing import NamedTuple

from jaxqr.core.kernels import get_kernel
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.numerics.rows import ALL_ROWS_COUNT, spread_rows
from jaxqr.core.tolerances import tolerances
from jaxqr.core.weighted import level_covariance, weighted_quantiles
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.inference.sandwich.density import Densities, Levels, estimate_densities
from jaxqr.inference.sandwich.design import Design
from jaxqr.inference.sandwich.spread import fit_spread
from jaxqr.inference.sandwich.window import (
    HEAVY_TAILS,
    reference_density,
    reference_quantile,
)
from jaxqr.inference.ties import pinned_by_ties

_ROUNDINGS = 16
# The odds that a squared score is replaced by its mean, per unit of kurtosis times leverage, and
# per squared leverage.
_KURTOSIS_ODDS, _LEVERAGE_ODDS, _COMPOSITE_LEVERAGE_ODDS = 3, 4, 1
_UNIFORM_KURTOSIS = 0.8  # a sum of many levels' scores is about uniform
# Per unit of mean leverage, a central level's variance comes out too high by this share: rows on
# the fit have smaller scores than any sign gives, and noise in H inflates its inverse.
_CROWDED_EXCESS = 1.8
_BIAS_FACTOR = 1.1


class Influence(NamedTuple):
    """A row's effect is w (z' loadings · score + (signs − shape · score)' remainder).

    Only a composite fit has a remainder: the part of its scores that their sum does not explain.
    """

    loadings: Array  # (1 + p, size)
    remainder: Array  # (K, size)
    shape: Array  # (K,)
    bias: Array  # (size,)
    level: Array  # at which a single level's fit lies, in effect
    kurtosis: Array  # the variance of a squared score
    densities: Densities
    # By row:
    residuals: Array  # y − x'β, or exactly the intercept where the fit passes through the row
    score: Array  # summed over the levels, with variance 1
    score_lean: Array  # how far the squared score is replaced by its mean


def linearise(
    problem: Problem, fit: Estimate, design: Design, intercepts: Array, slopes: Array, taus: Array
) -> Influence:
    """The result is NaN where the residuals are too few or too tied to show a density."""
    xp, weights = namespace(fit.weights), design.weights
    kernel = None if problem.smoothing == "exact" else get_kernel(problem.kernel)
    shift = fit.smoothing_shifts if problem.composite else 0
    levels = Levels(taus, intercepts + shift, fit.bandwidth, kernel, problem.level_weights)
    residuals, zeros = _residuals(problem, intercepts, slopes, fit.scale)
    ties = zeros - slopes.shape[0] - problem.intercept
    tied = pinned_by_ties(ties, taus, (weights > 0).sum().astype(taus.dtype)).any()
    score, free, blurred = _scores(levels, residuals, design)
    crowded = _crowded_levels(taus, design.crowding)
    covariance = (
        level_covariance(crowded) * (1 - blurred[1]) if levels.single else level_covariance(taus)
    )
    at = (crowded if levels.single else taus) + blurred[0]
    at = xp.clip(at, taus / 10, 1 - (1 - taus) / 10)

    spread = fit_spread(design, residuals - _median(residuals, design), fit.scale)
    densities = estimate_densities(levels, design, residuals, free, spread, at)

    with_sum = levels.weigh(covariance).sum(axis=0)
    deviation = xp.sqrt(levels.weigh(with_sum).sum())
    shape = with_sum / deviation
    by_level, by_slope = xp.void_unless(~tied, _responses(densities.hessian, design, levels))
    loadings = by_slope * deviation
    if problem.intercept:
        loadings = xp.concatenate([(shape @ by_level)[None, :], loadings])
    kurtosis, score_lean = _score_lean(crowded, densities.leverage, levels.weights)
    if levels.single:
        central = (4 * taus * (1 - taus)) ** 2
        excess = _CROWDED_EXCESS * central * (design.pool @ design.leverage)
        loadings = loadings * xp.rsqrt(1 + excess)
    drift = _drift(taus, crowded, at)
    bias = drift @ by_level + levels.weigh(drift).sum() * (weights @ design.Z.X) @ by_slope
    return Influence(
        loadings,
        by_level,
        shape,
        bias,
        crowded[0],
        kurtosis,
        densities,
        residuals,
        score / deviation,
        score_lean,
    )


def signs(residuals: Array, intercepts: Array, taus: Array) -> Array:
    """ψ_τ at each level (K, n), and 0 on the fit."""
    gaps = residuals[None, :] - intercepts[:, None]
    return (taus[:, None] - (gaps < 0)) * (gaps != 0)


def _residuals(
    problem: Problem, intercepts: Array, slopes: Array, scale: Array
) -> tuple[Array, Array]:
    """y − x'β, put exactly on a level that it meets up to rounding; and how many meet each."""
    xp, small = namespace(slopes), tolerances(slopes.dtype)

    def in_block(rows: slice) -> tuple[tuple, tuple]:
        y, fitted = problem.y[rows], problem.X[rows] @ slopes
        residuals = y - fitted
        nearest = intercepts[xp.ranks(midpoints, residuals)]
        tolerance = _ROUNDINGS * small.rounding * (abs(y) + abs(fitted)) + small.certificate * scale
        residuals = xp.where(abs(residuals - nearest) <= tolerance, nearest, residuals)
        on_level = (residuals[None, :] == intercepts[:, None]) & (problem.weights[None, rows] > 0)
        return (on_level.sum(axis=1),), (residuals,)

    midpoints = xp.concatenate([(intercepts[1:] + intercepts[:-1]) / 2, intercepts[-1:]])
    (zeros,), (residuals,) = xp.in_blocks(in_block, *problem.X.shape)
    return residuals, zeros


def _scores(levels: Levels, residuals: Array, design: Design) -> tuple[Array, Array, tuple]:
    """Each row's summed score, and how far it is free of the fit.

    Last come what smoothing adds to each level, and the share of the variance that it removes.
    """
    xp, (taus, intercepts, bandwidth, kernel, _) = namespace(residuals), levels

    def in_block(rows: slice) -> tuple[tuple, tuple]:
        if kernel is None:
            return (), (levels.weigh(signs(residuals[rows], intercepts, taus)).sum(axis=0),)
        below = kernel.outer_cdf(intercepts / bandwidth, residuals[rows] / bandwidth)
        score = levels.weigh(taus).sum() - levels.weigh(below).sum(axis=0)
        added = ((residuals[None, rows] < intercepts[:, None]) - below) @ design.weights[rows]
        return (added,), (score,)

    sums, (score,) = xp.in_blocks(in_block, residuals.shape[0], 4 * taus.shape[0])
    if not levels.single:
        return score, xp.ones_like(score), (sums[0] if sums else 0, 0)
    if kernel is None:
        return score, (score != 0).astype(score.dtype), (0, 0)
    # A smoothed fit draws in as many rows as an exact one does, but each of them only in part.
    blur = (taus[0] - score) * (1 - taus[0] + score)
    mean = design.weights @ blur + tolerances(score.dtype).underflow
    drawn = blur * xp.minimum(4, design.crowding / mean)
    return score, 1 - drawn, (sums[0], mean / (taus * (1 - taus)))


def _crowded_levels(taus: Array, crowding: Array) -> Array:
    """With many parameters a fit follows its own rows, and so lies at levels nearer the median.

    For one level this is the result of Bai, Mei, Wang and Xiong (2021).
    """
    xp = namespace(taus)
    if taus.shape[0] == 1:
        return taus + crowding * (0.5 - taus)
    return xp.normal_cdf(xp.normal_quantile(taus) * xp.sqrt(1 - crowding))


def _drift(taus: Array, crowded: Array, at: Array) -> Array:
    """The constant scores that would move the fit from its crowded levels to its own."""
    distance = reference_quantile(taus, HEAVY_TAILS) - reference_quantile(crowded, HEAVY_TAILS)
    return _BIAS_FACTOR * distance * reference_density(at, HEAVY_TAILS)


def _median(residuals: Array, design: Design) -> Array:
    some = spread_rows(residuals.shape[0], ALL_ROWS_COUNT)
    pool, half = design.pool[some], namespace(residuals).asarray([0.5], residuals.dtype)
    return weighted_quantiles(residuals[some], pool / pool.sum(), half)[0]


def _responses(
    hessian: tuple[Array, Array, Array], design: Design, levels: Levels
) -> tuple[Array, Array]:
    """H⁻¹, by its rows for the intercepts' scores and for the slopes'."""
    (diagonal, cross, inner), xp = hessian, namespace(hessian[0])
    means = cross / diagonal[:, None] * int(design.Z.intercept)
    inverse, invertible = xp.invert_psd(inner - means.T @ levels.weigh(cross))
    by_level, by_slope = -levels.weigh(means) @ inverse, inverse
    if design.Z.intercept:
        lever = (means + design.centre[None, :]).T
        by_level = xp.concatenate([xp.diag(1 / diagonal) - by_level @ lever, by_level], axis=1)
        by_slope = xp.concatenate([-inverse @ lever, inverse], axis=1)
    return xp.void_unless(
        invertible & ((diagonal > 0) & (diagonal < xp.inf)).all(), (by_level, by_slope)
    )


def _score_lean(levels: Array, leverage: Array, weights: Array | None) -> tuple[Array, Array]:
    """The variance of a squared score, and how far each row's is replaced by its mean."""
    alone = leverage**2 / (1 - leverage)
    if levels.shape[0] > 1:
        kurtosis, odds = 0 * levels[0] + _UNIFORM_KURTOSIS, _COMPOSITE_LEVERAGE_ODDS * alone
        if weights is not None:
            kurtosis = _weighted_kurtosis(levels, weights)
            odds += (
                _KURTOSIS_ODDS * namespace(odds).maximum(kurtosis - _UNIFORM_KURTOSIS, 0) * leverage
            )
    else:
        kurtosis = (1 - 2 * levels[0]) ** 2 / (levels[0] * (1 - levels[0]))
        odds = _KURTOSIS_ODDS * kurtosis * leverage + _LEVERAGE_ODDS * alone
    return kurtosis, odds / (1 + odds)


def _weighted_kurtosis(levels: Array, weights: Array) -> Array:
    """The summed score steps up by a level's weight as a row passes that level."""
    xp = namespace(levels)
    chances = xp.diff(levels, prepend=0, append=1)
    squares = (xp.append(0 * weights[0], weights.cumsum()) - weights @ (1 - levels)) ** 2
    return chances @ squares**2 / (chances @ squares) ** 2 - 1
