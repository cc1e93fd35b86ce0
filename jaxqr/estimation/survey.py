"""How a sample was drawn, beyond one set of clusters, and what that does to a total's variance."""

from typing import NamedTuple

from jaxqr.core.numerics import Array, namespace
from jaxqr.core.tolerances import tolerances

# A jackknife's scales are a half or more. Those of other methods fall as replicates are added.
_JACKKNIFE_SCALE = 0.45
_FEW_DELETED_ROWS = 2


class Survey(NamedTuple):
    """It has strata, or a second set of clusters, or replicate weights."""

    strata: Array | None = None  # (n,) codes from 0; clusters lie within them
    crossed: Array | None = None  # (n,) codes of the second set of clusters
    cells: Array | None = None  # (n,) codes of the two sets' intersections
    replicates: Array | None = None  # (n, R) factors on the base weights
    scales: Array | None = None  # (R,) of the replicates' squared deviations
    about_estimate: Array | None = None  # whether those are from the estimate, or from their mean
    df: Array | None = None  # the design's degrees of freedom
    units: Array | None = None  # (n,) codes of the rows that the replicates move together
    absent: Array | None = None  # the stratum of each sampled unit that has no row in the fit
    periods: Array | None = None  # (n,) codes of times, in order; `df` is then the number of blocks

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


class Units(NamedTuple):
    """By sampled unit: a cluster, or else a row. Spare slots are not `live`."""

    stratum: Array
    live: Array
    peers: Array  # how many units the stratum has in the sample, the absent ones too


def unit_codes(weights: Array, clusters: Array | None) -> Array:
    xp = namespace(weights)
    return xp.arange(weights.shape[0], dtype=xp.int32) if clusters is None else clusters


def units_of(survey: Survey, codes: Array, weights: Array, slots: int) -> Units:
    """The slots of the units with rows come first, and then the absent units."""
    xp, counted = namespace(survey.strata, weights), (weights > 0).astype(weights.dtype)
    rows = xp.group_sums(counted, codes, slots)
    stratum = (xp.group_sums(counted * survey.strata, codes, slots) / xp.maximum(rows, 1)).astype(
        xp.int32
    )
    live = rows > 0
    if survey.absent is not None:
        stratum = xp.concatenate([stratum, survey.absent])
        live = xp.concatenate([live, survey.absent >= 0])
    peers = xp.group_sums(live.astype(weights.dtype), stratum, slots)[stratum]
    return Units(stratum, live, peers)


def within_strata(totals: Array, units: Units) -> Array:
    """The units' totals about their stratum's mean, scaled so that their squares are unbiased.

    Absent units have totals of 0. Their squares are folded into those of the others.
    """
    xp, slots = namespace(totals), totals.shape[0]
    stratum, live, peers = (each[:slots] for each in units)
    present = xp.group_sums(live.astype(totals.dtype), stratum, slots)[stratum]
    share = (1 - xp.sqrt(1 - present / peers)) / present
    centres = xp.group_sums(totals, stratum, slots)[stratum] * share[:, None]
    return (totals - centres) * (live * xp.sqrt(peers / (peers - 1)))[:, None]


def across_replicates(values: Array, survey: Survey) -> Array:
    """How far each replicate moves the sum of the rows' weighted values, times its scale's root."""
    assert survey.replicates is not None
    return replicate_deviations(survey.replicates.T @ values - values.sum(axis=0)[None, :], survey)


def replicate_deviations(moves: Array, survey: Survey) -> Array:
    """Rows whose products sum to a covariance, from the replicates' estimates less the fit's."""
    assert survey.scales is not None
    xp, counted = namespace(moves), (survey.scales > 0).astype(moves.dtype)
    centre = xp.where(survey.about_estimate, 0, counted @ moves / counted.sum())
    return (moves - centre[None, :]) * xp.sqrt(survey.scales)[:, None]


def covariance_of_sum(
    values: Array, weights: Array, clusters: Array | None, survey: Survey | None
) -> Array:
    """The design's covariance of the sum of `values`, which are weighted and have mean 0."""
    xp, survey = namespace(values, weights), survey or Survey()

    def by_cluster(codes: Array) -> Array:
        slots = xp.group_count(codes)
        totals = xp.group_sums(values, codes, slots)
        count = (xp.group_sums(weights, codes, slots) > 0).sum()
        return totals.T @ totals * count / (count - 1)

    if survey.crossed is not None:
        return two_way(*map(by_cluster, (clusters, survey.crossed, survey.cells)))
    if survey.replicates is not None:
        values = across_replicates(values, survey)
    elif survey.strata is not None:
        codes = unit_codes(weights, clusters)
        slots = xp.group_count(codes)
        units = units_of(survey, codes, weights, slots)
        values = within_strata(xp.group_sums(values, codes, slots), units)
    elif clusters is not None:
        return by_cluster(clusters)
    return values.T @ values


def two_way(first: Array, second: Array, cells: Array) -> Array:
    """Cameron, Gelbach and Miller's (2011) first + second − cells, kept positive semidefinite.

    No variance is less than either one-way variance. The correlations are those of the same sum,
    raised in any direction in which it falls below the mean of the two one-way covariances.
    """
    xp, small = namespace(first), tolerances(first.dtype)
    both = first + second
    sizes = xp.sqrt(both.diagonal() + small.underflow)
    units = xp.outer(sizes, sizes)
    spreads, axes = xp.linalg.eigh(both / units)
    kept = spreads > small.negligible
    roots = xp.sqrt(xp.where(kept, spreads, 1))
    whitening, colouring = axes * (kept / roots)[None, :], axes * (kept * roots)[None, :]
    overlaps, turn = xp.linalg.eigh(whitening.T @ (cells / units) @ whitening)
    root = colouring @ turn * xp.sqrt(1 - xp.minimum(overlaps, 0.5))[None, :]
    root = root * xp.rsqrt((root**2).sum(axis=1) + small.underflow)[:, None]
    one_way = xp.maximum(first.diagonal(), second.diagonal())
    root = root * xp.sqrt(xp.maximum((both - cells).diagonal(), one_way))[:, None]
    return root @ root.T
