"""Inference that holds for many correlated estimates at once, by the multiplier bootstrap.

A draw is Σ ξ_i ψ_i, for the influences ψ_i of the rows or clusters (Chernozhukov, Fernández-Val and
Melly 2022). With normal multipliers ξ_i it is exactly normal, with the estimates' covariance, so it
is drawn from that: no pass over the rows is needed, whatever the design or the outside information.

Estimates are compared by their own p-values, not by their t statistics. So one with few degrees of
freedom widens only its own part of a band.
"""

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.inference.uncertainty import Uncertainty

_DRAWS = 20_000
_BLOCK_CELLS = 2**21


class SmallestPValue:
    """The law of the smallest of the estimates' own p-values, where each hypothesis is true."""

    def __init__(self, covariance: np.ndarray, seed: int, two_sided: bool = True) -> None:
        from scipy.special import ndtr

        deviations, self._count = np.sqrt(covariance.diagonal()), len(covariance)
        values, vectors = np.linalg.eigh(covariance / np.outer(deviations, deviations))
        # Unlike the eigenvectors, the symmetric root is the same on every machine.
        root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
        rng, largest = np.random.default_rng(seed), []
        for block in np.array_split(np.arange(_DRAWS), 1 + _DRAWS * self._count // _BLOCK_CELLS):
            draws = root @ rng.standard_normal((self._count, len(block)))
            largest.append((np.abs(draws) if two_sided else draws).max(axis=0))
        self._draws = np.sort((1 + two_sided) * ndtr(-np.concatenate(largest)))

    def joint_pvalue(self, smallest: float) -> float:
        """Bonferroni's bound takes over where the draws are too few."""
        share = (1 + self._draws.searchsorted(smallest, side="right")) / (1 + _DRAWS)
        return float(np.clip(share, smallest, self._count * smallest))

    def pointwise_level(self, alpha: float) -> float:
        """The level at which single intervals all hold together with probability 1 − alpha."""
        rank = int(alpha * (1 + _DRAWS))
        return float(np.clip(self._draws[rank - 1] if rank else 0, alpha / self._count, alpha))


def band(
    found: Uncertainty, places: np.ndarray, alpha: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The pointwise intervals of some coefficients, at the level at which all hold together."""
    found.require(places, intervals=True)
    marginals = found.marginals_of(np.eye(len(places)), places)
    varying = places[marginals.errors > 0]
    if len(varying) > 1:
        alpha = SmallestPValue(found.covariance(varying), seed).pointwise_level(alpha)
    return marginals.interval(alpha)


def strongest_evidence(found: Uncertainty, sign: int, seed: int) -> tuple[int, float, float]:
    """Against all the coefficients being 0, or against none having this `sign` if it is not 0.

    The result is the place of the least p-value, its t statistic, and the joint p-value.
    """
    found.require(intervals=True)
    marginals = found.marginals
    statistics = sign * marginals.statistics if sign else abs(marginals.statistics)
    pointwise = marginals.tails()[sign < 0] if sign else marginals.pvalues()
    worst, varying = int(np.lexsort((-statistics, pointwise))[0]), marginals.errors > 0
    if not varying.any():
        raise JaxqrError("the levels are too close for their fits to differ; spread them out")
    law = SmallestPValue(found.covariance(varying), seed, two_sided=not sign)
    return worst, float(statistics[worst]), law.joint_pvalue(pointwise[worst])
