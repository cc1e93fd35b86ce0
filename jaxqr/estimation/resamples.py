"""The weights of bootstrap draws, from the sampling design: a matrix of rows by draws."""

from typing import NamedTuple

from jaxqr.core.numerics import Array, namespace, noise
from jaxqr.estimation.survey import Survey, unit_codes, units_of

REPLICATES = "replicates"  # the scheme whose draws are a survey's own replicate weights


class Sampling(NamedTuple):
    """How the rows were drawn. Rows of zero weight must come last."""

    weights: Array
    clusters: Array | None = None
    survey: Survey | None = None

    @property
    def units(self) -> Array | None:
        """Each row's line in `unit_factors`; None where that has a line for each row."""
        survey = self.survey or Survey()
        if survey.crossed is not None or survey.replicates is not None:
            return None
        return self.clusters if survey.periods is None else survey.periods


def draw_weights(sampling: Sampling, seed: Array, numbers: Array, scheme: str) -> Array:
    """(n, draws): the base weights times the factors of the draws with these numbers.

    `seed` is an unsigned 64-bit integer. A draw depends on it and on its own number alone.
    """
    factors = unit_factors(sampling, seed, numbers, scheme)
    return sampling.weights[:, None] * (
        factors if sampling.units is None else factors[sampling.units]
    )


def unit_factors(sampling: Sampling, seed: Array, numbers: Array, scheme: str) -> Array:
    """(units, draws): counts for "pairs", or "exponential" numbers, or a survey's replicates.

    Two sets of clusters are drawn apart, and their factors multiplied (Owen 2007).
    """
    (weights, clusters, survey), xp = sampling, namespace(seed, numbers, sampling.weights)
    survey, seeds = survey or Survey(), noise.draw_seed(seed, numbers)
    if scheme == REPLICATES:
        return xp.asarray(survey.replicates)[:, numbers]
    if survey.periods is not None:
        return _in_blocks_of_periods(survey, seeds, scheme)
    factors = _factors(weights, clusters, survey, seeds, scheme)
    if survey.crossed is None:
        return factors
    second = _factors(
        weights, survey.crossed, Survey(), noise.draw_seed(seeds, xp.ones_like(numbers)), scheme
    )
    return factors[clusters] * second[survey.crossed]


def _factors(
    weights: Array, clusters: Array | None, survey: Survey, seeds: Array, scheme: str
) -> Array:
    xp, codes = namespace(seeds, weights), unit_codes(weights, clusters)
    slots = xp.group_count(codes)
    if scheme == "pairs" and survey.strata is not None:
        return _within_strata(survey, codes, weights, seeds)
    positions, units = xp.arange(slots), xp.where(weights > 0, codes, 0).max() + 1
    # A spare slot picks the place past the end, which is not counted.
    first, choices = (positions >= units) * slots, (positions < units) * units.astype(float)

    def draw(seeds: Array) -> Array:
        uniform = noise.uniforms(seeds[:, None], positions[None, :])
        if scheme == "exponential":
            return -xp.log(uniform)
        return xp.tally(first[None] + (uniform * choices[None]).astype(int), slots).astype(float)

    return xp.in_pieces(draw, seeds, slots).T


def block_length(survey: Survey) -> Array:
    """In periods: there are about as many blocks as the design has degrees of freedom."""
    assert survey.periods is not None
    return namespace(survey.periods).ceil((survey.periods.max() + 1) / survey.df).astype(int)


def _in_blocks_of_periods(survey: Survey, seeds: Array, scheme: str) -> Array:
    """Blocks of consecutive periods on a circle, so that the factors' covariance is triangular.

    "pairs" is Politis and Romano's circular block bootstrap: blocks start at random periods, until
    they hold as many as the sample. "exponential" cuts the circle into blocks from one random
    period, and gives each block one factor.
    """
    assert survey.periods is not None
    xp, count, length = (
        namespace(seeds, survey.periods),
        survey.periods.max() + 1,
        block_length(survey),
    )
    positions = xp.arange(slots := xp.group_count(survey.periods))[None, :]

    def draw(seeds: Array) -> Array:
        if scheme == "exponential":
            first = (noise.uniforms(seeds[:, None], 0 * positions[:, :1]) * count).astype(int)
            return -xp.log(
                noise.uniforms(seeds[:, None], 1 + (positions + first) % count // length)
            )
        starts = (noise.uniforms(seeds[:, None], positions // length) * count).astype(int)
        picks = xp.where(positions < count, (starts + positions % length) % count, slots)
        return xp.tally(picks, slots).astype(float)

    return xp.in_pieces(draw, seeds, slots).T


def _within_strata(survey: Survey, codes: Array, weights: Array, seeds: Array) -> Array:
    """Rao and Wu's (1988) factors: of a stratum's m units, m − 1 are drawn and scaled up to m."""
    xp = namespace(seeds, weights)
    stratum, live, peers = units_of(survey, codes, weights, present := xp.group_count(codes))
    slots, positions = len(stratum), xp.arange(len(stratum))
    keys = xp.where(live, stratum, xp.iinfo(stratum.dtype).max)
    order = xp.argsort(keys, stable=True)
    first = xp.searchsorted(keys[order], keys[order])
    picks = live[order] & (positions > first)
    first, choices = xp.where(picks, first, slots), picks * peers[order]
    places, scales = xp.argsort(order)[:present], (peers / (peers - 1))[None, :present]

    def draw(seeds: Array) -> Array:
        uniform = noise.uniforms(seeds[:, None], positions[None, :])
        counts = xp.tally(first[None] + (uniform * choices[None]).astype(int), slots)
        return xp.take(counts, places, axis=1) * xp.where(live[None, :present], scales, 0)

    return xp.in_pieces(draw, seeds, slots).T
