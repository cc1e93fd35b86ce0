"""The weights on a composite fit's levels that make its slopes most precise.

With errors independent of x, weights a give the slopes a variance in proportion to a'Γa / (a'f)²,
where f is the errors' density at the levels and Γ_kl = min(τ_k, τ_l) − τ_k τ_l. The best a ≥ 0
minimises a'Γa − 2a'f (Bradic, Fan and Wang 2011). As a function of τ, Γa is concave, is 0 at both
ends, and has a kink of a_k at τ_k. So at the optimum it is the least concave majorant of f.
"""

from itertools import pairwise

import numpy as np

from jaxqr.core.numerics import eager
from jaxqr.core.weighted import effective_size, weighted_quantiles
from jaxqr.inference.steps import normal_density

# The furthest that a window reaches, in normal scores, times n^(-1/5). Nested ones are averaged.
_REACH, _WINDOWS = 3.5, 4
_ROWS_LEFT_OUTSIDE = 2
_MOST_BINS, _ROWS_PER_BIN = 50, 5
_NEGLIGIBLE_ODDS = 0.01


def estimate_weights(taus: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """From a fit's residuals and row weights. The result sums to 1, or is NaN among many ties.

    A smooth density blurs a sharp peak, at which one level alone would be best. So each single
    level's law, an asymmetric Laplace, gets a share as far as it explains the residuals' spacings
    better than the smooth one does, by Schwarz's criterion.
    """
    rows, weights = effective_size(weights), weights / weights.sum()
    bins = min(_MOST_BINS, int(rows // _ROWS_PER_BIN))
    edges = np.arange(1, bins) / bins
    middles = (edges[1:] + edges[:-1]) / 2
    densities = _densities(np.append(taus, middles), residuals, weights)
    if not np.isfinite(densities).all():
        return taus * np.nan
    smooth, shape = np.split(densities, [len(taus)])
    shapes = np.vstack([shape, np.minimum.outer(taus, middles) - np.outer(taus, middles)])
    spacings = np.diff(weighted_quantiles(residuals, weights, edges))
    scores = rows / bins * np.log(shapes / (shapes @ spacings)[:, None]).sum(axis=1)
    scores[0] -= rows**0.2 / _REACH * np.log(rows) / 2
    scores[1:] -= np.log(len(taus))
    odds = np.exp(scores - scores.max())
    odds[odds < _NEGLIGIBLE_ODDS] = 0
    return (odds[0] * best_weights(taus, smooth) + odds[1:]) / odds.sum()


def best_weights(taus: np.ndarray, densities: np.ndarray) -> np.ndarray:
    """They sum to 1. The levels must increase.

    >>> best_weights(np.array([0.25, 0.5, 0.75]), np.array([0.2, 0.5, 0.2])).tolist()
    [0.0, 1.0, 0.0]
    """
    levels, heights = np.pad(taus, 1, constant_values=(0, 1)), np.pad(densities, 1)

    def slope(left: int, right: int) -> float:
        return (heights[right] - heights[left]) / (levels[right] - levels[left])

    corners = [0]
    for point in range(1, len(levels)):
        while len(corners) > 1 and slope(*corners[-2:]) <= slope(corners[-1], point):
            corners.pop()
        corners.append(point)
    kinks = np.zeros(len(levels))
    kinks[corners[1:-1]] = -np.diff([slope(*ends) for ends in pairwise(corners)])
    return kinks[1:-1] / kinks.sum()


def _densities(taus: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """From the slope of the residuals' quantiles against normal ones, which seldom bends much."""
    rows, z = effective_size(weights), eager.normal_quantile(taus)
    reaches = _REACH * rows**-0.2 * np.arange(1, _WINDOWS + 1)[:, None] / _WINDOWS
    last = -eager.normal_quantile(np.minimum(_ROWS_LEFT_OUTSIDE / rows, 0.25))
    centres = np.clip(z, -last, last)
    ends = np.clip([centres - reaches, centres + reaches], -last, last)
    quantiles = weighted_quantiles(residuals, weights, eager.normal_cdf(ends.ravel()))
    run, rise = (
        np.diff(each, axis=0)[0].sum(axis=0) for each in (ends, quantiles.reshape(ends.shape))
    )
    return normal_density(z) * run / rise
