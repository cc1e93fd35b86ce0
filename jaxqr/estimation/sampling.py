"""How the rows were drawn, and what that does to the variance of a total."""

from dataclasses import dataclass

import numpy as np

from jaxqr.core.numerics import Array, eager, pytree
from jaxqr.core.tolerances import tolerances
from jaxqr.estimation.strata import Units, unit_codes, units_of, within_strata
from jaxqr.runtime.records import ByRow

# A jackknife's scales are a half or more. Those of other methods fall as replicates are added.
_JACKKNIFE_SCALE = 0.45
_FEW_DELETED_ROWS = 2
# Lazarus, Lewis, Stock and Watson (2018) take 0.4 T^(2/3) cosines for T periods.
_COSINES_SHARE, _COSINES_POWER = 0.4, 2 / 3


@pytree
@dataclass(frozen=True)
class Sampling:
    """With nothing in it, the rows are independent. All codes count from 0, without gaps."""

    clusters: ByRow[Array | None] = None
    strata: ByRow[Array | None] = None  # clusters lie within them
    absent: Array | None = None  # the stratum of each sampled unit that has no row in the fit
    crossed: ByRow[Array | None] = None  # a second set of clusters
    cells: ByRow[Array | None] = None  # the two sets' intersections
    replicates: ByRow[Array | None] = None  # (n, R) factors on the base weights
    scales: Array | None = None  # (R,) of the replicates' squared deviations
    about_estimate: bool = False  # whether those are from the estimate, or from their mean
    units: ByRow[Array | None] = None  # the rows that the replicates move together
    periods: ByRow[Array | None] = None  # of rows that depend on those near them in time
    df: float | None = None  # what the design leaves; None for independent rows or clusters

    @property
    def rows(self) -> int | None:
        """How many it describes, unless they are independent."""
        by_row = self.clusters, self.strata, self.replicates, self.periods
        return next((len(each) for each in by_row if each is not None), None)

    @property
    def drawn_together(self) -> Array | None:
        """Codes of the rows that share a factor in every draw; None where each has its own."""
        if self.crossed is not None or self.replicates is not None:
            return None
        return self.clusters if self.periods is None else self.periods

    @property
    def resampled_units(self) -> str:
        if self.periods is not None:
            return "blocks of periods"
        return "rows" if self.clusters is None else "clusters"

    def stratified(self, weights: Array) -> Units:
        """The sampled units of a design with strata."""
        return units_of(self.strata, self.absent, unit_codes(weights, self.clusters), weights)

    @property
    def cluster_sets(self) -> list[np.ndarray]:
        """The codes of each set of clusters, also of those behind replicate weights."""
        return [codes for codes in (self.clusters, self.crossed, self.units) if codes is not None]

    @property
    def is_simple(self) -> bool:
        """Whether the rows are independent draws."""
        return self.clusters is None and self.df is None

    @property
    def deletes_few_rows(self) -> bool:
        """Whether it is a jackknife of single rows, or nearly: quantiles jump under those."""
        if self.replicates is None or self.scales is None:
            return False
        deleted = (self.replicates == 0).sum() / len(self.scales)
        return bool(self.scales.mean() > _JACKKNIFE_SCALE and deleted < _FEW_DELETED_ROWS)

    @property
    def has_negative_weights(self) -> bool:
        """Some agencies publish those. The loss then has no minimum to refit."""
        return self.replicates is not None and bool(self.replicates.min() < 0)

    @property
    def independent_units(self) -> tuple[int, str] | None:
        """How many units the errors rest on and what they are, unless they are the rows."""
        if self.scales is not None:
            return len(self.scales), "replicates"
        if self.periods is not None:
            return cosine_count(int(self.periods.max()) + 1), "cosines in time"
        counts = [int(codes.max()) + 1 for codes in self.cluster_sets]
        return (min(counts), "clusters") if counts else None


INDEPENDENT = Sampling()


def cosine_count(periods: int) -> int:
    return max(int(_COSINES_SHARE * periods**_COSINES_POWER), 1)


def contrasts(totals: np.ndarray, sampling: Sampling) -> np.ndarray:
    """Rows whose products sum to the covariance of Σ totals. `totals` is by cluster, or by row."""
    if sampling.replicates is not None:
        return replicate_deviations(sampling.replicates.T @ totals - totals.sum(axis=0), sampling)
    if sampling.strata is not None:
        return within_strata(totals, sampling.stratified(np.ones(len(sampling.strata))))
    if sampling.periods is not None:
        from scipy.fft import dct

        count = int(sampling.periods.max()) + 1
        waves = dct(eager.group_sums(totals, sampling.periods, count), axis=0, norm="ortho")
        return waves[1 : 1 + cosine_count(count)] * np.sqrt(count / cosine_count(count))
    return totals


def replicate_deviations(moves: np.ndarray, sampling: Sampling) -> np.ndarray:
    """Rows whose products sum to a covariance, from the replicates' estimates less the fit's."""
    scales = np.asarray(sampling.scales)
    centre = 0 if sampling.about_estimate else moves[scales > 0].mean(axis=0)
    return (moves - centre) * np.sqrt(scales)[:, None]


def covariance_of_sum(values: np.ndarray, sampling: Sampling) -> np.ndarray:
    """The design's covariance of the sum of `values`, which are weighted and have mean 0."""
    if sampling.crossed is not None:
        sets = sampling.clusters, sampling.crossed, sampling.cells
        return two_way(*(covariance_of_sum(values, Sampling(codes)) for codes in sets))
    if sampling.clusters is not None:
        count = int(sampling.clusters.max()) + 1
        values = eager.group_sums(values, sampling.clusters, count)
        values *= np.sqrt(count / (count - 1)) if sampling.strata is None else 1
    rows = contrasts(values, sampling)
    return rows.T @ rows


def two_way(first: np.ndarray, second: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Cameron, Gelbach and Miller's (2011) first + second − cells, kept positive semidefinite.

    It is raised in any direction in which it falls below the mean of the two one-way covariances.
    """
    small, both = tolerances(first.dtype), first + second
    sizes = np.sqrt(both.diagonal() + small.underflow)
    units = np.outer(sizes, sizes)
    spreads, axes = np.linalg.eigh(both / units)
    kept = spreads > small.negligible
    whitening, colouring = (axes[:, kept] * spreads[kept] ** power for power in (-0.5, 0.5))
    overlaps, turn = np.linalg.eigh(whitening.T @ (cells / units) @ whitening)
    root = colouring @ turn * np.sqrt(1 - np.minimum(overlaps, 0.5))
    return root @ root.T * units
