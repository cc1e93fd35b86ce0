"""From the groups' scores to variances, and their degrees of freedom by Satterthwaite's rule."""

from typing import NamedTuple

import numpy as np

from jaxqr.core.numerics import eager
from jaxqr.estimation.effects.columns import over_levels
from jaxqr.estimation.effects.driver import Absorbed, shared_levels
from jaxqr.estimation.effects.panel import Line, Panel
from jaxqr.estimation.problem import Problem
from jaxqr.inference.effects.curvature import curvature_at
from jaxqr.inference.methods import residual_df, two_way_sandwich
from jaxqr.inference.sandwich.assembly import Sandwich
from jaxqr.runtime.blas import one_blas_thread

# A slope has no standard error once one cluster makes up this share of its variance.
_MOST_SHARE = 0.8
# Of the sum of the clusters' fourth powers, about this share is noise in the variance.
_SEEN_SHARE = 0.5
# A variance goes as H⁻², so it has four times H's relative variance, which Student's t overrates.
_DENSITY_NOISE = 2.4


class _Rows(NamedTuple):
    """Rows by slopes, for one line or for all side by side."""

    effects: np.ndarray  # on the estimate, to first order
    expected: np.ndarray  # their squares, up to a factor, were all scores alike
    density_noise: np.ndarray  # (1, slopes) the relative variance that H gives a variance


def effects_sandwich(problem: Problem, absorbed: Absorbed) -> Sandwich:
    """Joint over all levels. The problem has clusters, which need not hold whole groups."""
    panel, survey = absorbed.panel, problem.design
    with np.errstate(all="ignore"), one_blas_thread(problem.X):
        centred = panel.groups.centred(panel.X, panel.weights)
        scaled = centred * np.sqrt(panel.weights)
        leverage = np.einsum("ji,ji->i", np.linalg.inv(scaled @ scaled.T) @ scaled, scaled)
        lines = zip(absorbed.lines, shared_levels(problem), strict=True)
        parts = [_rows(absorbed, centred, leverage, *each) for each in lines]
        rows = _Rows(*map(np.hstack, zip(*parts, strict=True)))
        sets = (
            each for each in (problem.clusters, survey.crossed, survey.cells) if each is not None
        )
        found = [_clustered(rows, panel, codes[absorbed.order]) for codes in sets]
        whole = found[0] if len(found) == 1 else two_way_sandwich(*found)
    df = np.fmin(whole.df, max(residual_df(problem), 1))
    whole = whole._replace(covariance=whole.covariance * _loosening(parts), df=df)
    return _behind_intercepts(whole, len(problem.taus)) if problem.composite else whole


def _loosening(parts: list[_Rows]) -> np.ndarray:
    """Factors on the covariances, which lower the correlations between lines by H's noise.

    In short groups, near levels can have the very same scores. A joint test would then read the
    noise in their H as evidence.
    """
    noise = np.array([part.density_noise.mean() for part in parts]) / _DENSITY_NOISE
    factors = np.outer(*2 * [1 / np.sqrt(1 + np.nan_to_num(noise))])
    np.fill_diagonal(factors, 1)
    return np.kron(factors, np.ones(2 * parts[0].effects.shape[1:]))


def _behind_intercepts(found: Sandwich, levels: int) -> Sandwich:
    """With places for a composite fit's intercepts, which have no standard errors."""
    front = levels, 0
    return Sandwich(
        np.pad(found.covariance, front, constant_values=np.nan),
        np.pad(found.df, front, constant_values=1),
        np.pad(found.score_df, front, constant_values=1),
        np.pad(found.unsupported, front),
        np.pad(found.effects, ((0, 0), front)),
        np.pad(found.variance_ratio, front, constant_values=1),
    )


def _rows(
    absorbed: Absorbed, centred: np.ndarray, leverage: np.ndarray, line: Line, taus: np.ndarray
) -> _Rows:
    panel, others, weights = absorbed.panel, len(taus) - 1, absorbed.panel.weights[None]
    (_, means, matrix), densities = curvature_at(panel, line, taus[:, None], weights, leverage)
    loadings = eager.invert_psd(matrix)[0][:, others:] @ absorbed.rotation.T
    by_level, by_slope = np.vstack([0 * loadings[:1], loadings[:others]]), loadings[others:]

    scores, directions = weights * line.scores, centred.T @ by_slope
    effects = directions * over_levels(scores)[:, None]
    if others:
        effects += scores.T @ (by_level - by_level.mean(axis=0))
    directions *= panel.weights[:, None]

    bends = ((panel.X - panel.groups.by_row(means[others:])).T @ by_slope) ** 2 * densities[:, None]
    bends /= bends.sum(axis=0)
    noise = _DENSITY_NOISE * np.einsum("ij,ij->j", bends, bends)
    return _Rows(effects, directions**2, noise[None])


def _clustered(rows: _Rows, panel: Panel, codes: np.ndarray) -> Sandwich:
    groups, count, effects = panel.groups, codes.max() + 1, rows.effects
    # A group's scores sum to 0, which hides part of their variance from clusters that split it.
    split = groups.by_row(groups.least(codes) < -groups.least(-codes))
    if split.any():
        own = panel.weights / groups.by_row(groups.sums(panel.weights))
        effects = effects / np.sqrt(1 - split * np.minimum(own, 0.5))[:, None]
    shares = eager.group_sums(rows.expected, codes, count)
    shares /= shares.sum(axis=0)
    totals = eager.group_sums(effects, codes, count) / np.sqrt(1 - np.minimum(shares, _MOST_SHARE))
    covariance = totals.T @ totals
    seen = _SEEN_SHARE * np.sum((totals * totals / covariance.diagonal()) ** 2, axis=0)
    even = np.sum(shares * shares, axis=0)
    noise = np.maximum(2 * even / (1 - even), seen)
    df, score_df = (np.maximum(2 / each, 1) for each in (noise + rows.density_noise[0], noise))
    unsupported = shares.max(axis=0) > _MOST_SHARE
    return Sandwich(covariance, df, score_df, unsupported, totals, np.ones(len(df)))
