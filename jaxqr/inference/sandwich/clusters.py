"""What clusters change: the scores' correction for leverage, and their correlation."""

from typing import NamedTuple

from jaxqr.core.numerics import Array, namespace
from jaxqr.core.tolerances import tolerances
from jaxqr.inference.sandwich.design import Design
from jaxqr.inference.sandwich.influence import Influence

_LEAST_EIGENVALUE, _MOST_EIGENVALUE = 1e-3, 0.75


class Clusters(NamedTuple):
    codes: Array  # (n,)
    slots: int  # no fewer than there are

    def totals(self, values: Array, rows: slice = slice(None)) -> Array:
        return namespace(values).group_sums(values, self.codes[rows], self.slots)


class Dependence(NamedTuple):
    score: Array  # (n,) corrected for leverage
    correlation: Array  # of two rows' scores in one cluster
    absorbed: Array  # (G,) the leverage of each cluster's mean: 1 if it has an effect of its own


def dependence(influence: Influence, design: Design, clusters: Clusters) -> Dependence:
    xp, tiny = namespace(design.weights), tolerances(design.weights.dtype).underflow
    curvature = design.weights * influence.densities.modelled
    sums = clusters.totals(design.Z.scaled(curvature))
    absorbed = xp.einsum("gj,gj->g", sums @ influence.densities.inverse, sums)
    absorbed = absorbed / (clusters.totals(curvature) + tiny)
    score = _corrected_scores(influence, design, clusters)
    return Dependence(score, _correlation(influence.score, design.pool, clusters), absorbed)


def _corrected_scores(influence: Influence, design: Design, clusters: Clusters) -> Array:
    """Bell and McCaffrey's (2002) (I − P)^(−1/2) ψ, with P a cluster's block of the hat matrix.

    It is ψ + cPψ, where c is exact for one eigenvalue: the one that ψ mostly lies along, as two
    Rayleigh quotients find it. No cluster's matrix is ever built.
    """
    xp, (Z, weights), inverse = (
        namespace(design.weights),
        (design.Z, design.weights),
        influence.densities.inverse,
    )
    totals = clusters.totals(Z.scaled(weights * influence.score))
    moves = totals @ inverse
    projected = influence.densities.modelled * Z.dots(moves[clusters.codes])
    again = clusters.totals(Z.scaled(weights * projected))
    first, third = (xp.einsum("gj,gj->g", each @ inverse, each) for each in (totals, again))
    eigenvalue = xp.sqrt(abs(third) / (abs(first) + tolerances(first.dtype).underflow))
    eigenvalue = xp.clip(eigenvalue, _LEAST_EIGENVALUE, _MOST_EIGENVALUE)
    factors = (xp.rsqrt(1 - eigenvalue) - 1) / eigenvalue
    return influence.score + factors[clusters.codes] * projected


def _correlation(score: Array, pool: Array, clusters: Clusters) -> Array:
    def between_rows(values: Array) -> Array:
        totals = clusters.totals(values)
        return totals @ totals - values @ values

    xp, own = namespace(pool), pool @ pool
    pairs = between_rows(pool) + tolerances(pool.dtype).half_digits * own
    return xp.clip(between_rows(pool * score) / pairs / (pool @ score**2), 0, 1)
