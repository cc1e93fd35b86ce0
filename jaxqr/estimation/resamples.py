"""The weights of bootstrap draws, from the sampling design: a matrix of rows by draws."""

from jaxqr.core.numerics import Array, namespace, noise
from jaxqr.estimation.sampling import Sampling
from jaxqr.estimation.strata import unit_codes

REPLICATES = "replicates"  # the scheme whose draws are a survey's own replicate weights


def draw_weights(
    weights: Array, sampling: Sampling, seed: Array, numbers: Array, scheme: str
) -> Array:
    """(n, draws): the base weights times the factors of the draws with these numbers.

    Rows of zero weight must come last. `seed` is an unsigned 64-bit integer. A draw depends on it
    and on its own number alone.
    """
    factors, units = unit_factors(weights, sampling, seed, numbers, scheme), sampling.drawn_together
    return weights[:, None] * (factors if units is None else factors[units])


def unit_factors(
    weights: Array, sampling: Sampling, seed: Array, numbers: Array, scheme: str
) -> Array:
    """(units, draws): counts for "pairs", or "exponential" numbers, or a survey's replicates.

    Two sets of clusters are drawn apart, and their factors multiplied (Owen 2007).
    """
    xp, seeds = namespace(seed, numbers, weights), noise.draw_seed(seed, numbers)
    if scheme == REPLICATES:
        return xp.asarray(sampling.replicates)[:, numbers]
    if sampling.periods is not None:
        return _in_blocks_of_periods(sampling, seeds, scheme)
    if scheme == "pairs" and sampling.strata is not None:
        return _within_strata(sampling, weights, seeds)
    factors = _factors(weights, sampling.clusters, seeds, scheme)
    if sampling.crossed is None:
        return factors
    other_seeds = noise.draw_seed(seeds, xp.ones_like(numbers))
    second = _factors(weights, sampling.crossed, other_seeds, scheme)
    return factors[sampling.clusters] * second[sampling.crossed]


def _factors(weights: Array, clusters: Array | None, seeds: Array, scheme: str) -> Array:
    xp, codes = namespace(seeds, weights), unit_codes(weights, clusters)
    slots = xp.group_count(codes)
    positions, units = xp.arange(slots), xp.where(weights > 0, codes, 0).max() + 1
    # A spare slot picks the place past the end, which is not counted.
    first, choices = (positions >= units) * slots, (positions < units) * units.astype(float)

    def draw(seeds: Array) -> Array:
        uniform = noise.uniforms(seeds[:, None], positions[None, :])
        if scheme == "exponential":
            return -xp.log(uniform)
        return xp.tally(first[None] + (uniform * choices[None]).astype(int), slots).astype(float)

    return xp.in_pieces(draw, seeds, slots).T


def block_length(sampling: Sampling) -> Array:
    """In periods: there are about as many blocks as the design has degrees of freedom."""
    assert sampling.periods is not None
    return namespace(sampling.periods).ceil((sampling.periods.max() + 1) / sampling.df).astype(int)


def _in_blocks_of_periods(sampling: Sampling, seeds: Array, scheme: str) -> Array:
    """Blocks of consecutive periods on a circle, so that the factors' covariance is triangular.

    "pairs" is Politis and Romano's circular block bootstrap: blocks start at random periods, until
    they hold as many as the sample. "exponential" cuts the circle into blocks from one random
    period, and gives each block one factor.
    """
    assert sampling.periods is not None
    xp, count, length = (
        namespace(seeds, sampling.periods),
        sampling.periods.max() + 1,
        block_length(sampling),
    )
    positions = xp.arange(slots := xp.group_count(sampling.periods))[None, :]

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


def _within_strata(sampling: Sampling, weights: Array, seeds: Array) -> Array:
    """Rao and Wu's (1988) factors: of a stratum's m units, m − 1 are drawn and scaled up to m."""
    xp = namespace(seeds, weights)
    stratum, live, peers = sampling.stratified(weights)
    present = xp.group_count(unit_codes(weights, sampling.clusters))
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
