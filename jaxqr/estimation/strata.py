"""The sampled units of a stratified design, and their totals about their stratum's mean."""

from typing import NamedTuple

from jaxqr.core.numerics import Array, namespace


class Units(NamedTuple):
    """By sampled unit: a cluster, or else a row. Spare slots are not `live`."""

    stratum: Array
    live: Array
    peers: Array  # how many units the stratum has in the sample, the absent ones too


def unit_codes(weights: Array, clusters: Array | None) -> Array:
    xp = namespace(weights)
    return xp.arange(weights.shape[0], dtype=xp.int32) if clusters is None else clusters


def units_of(strata: Array, absent: Array | None, codes: Array, weights: Array) -> Units:
    """The slots of the units with rows come first, and then the absent units."""
    xp, counted = namespace(strata, weights), (weights > 0).astype(weights.dtype)
    rows = xp.group_sums(counted, codes, slots := xp.group_count(codes))
    stratum = (xp.group_sums(counted * strata, codes, slots) / xp.maximum(rows, 1)).astype(xp.int32)
    live = rows > 0
    if absent is not None:
        stratum = xp.concatenate([stratum, absent])
        live = xp.concatenate([live, absent >= 0])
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
