"""How noisy each variance is, by Satterthwaite's rule: ν = 2 / its relative variance.

The noise comes from the squared scores, from the observed densities and from the fitted scales.
Each counts as far as few rows or clusters make up the coefficient's variance.
"""

from typing import NamedTuple

from jaxqr.core.numerics import Array, namespace
from jaxqr.core.tolerances import tolerances
from jaxqr.core.weighted import effective_size
from jaxqr.inference.sandwich.clusters import Clusters, Dependence
from jaxqr.inference.sandwich.design import Design
from jaxqr.inference.sandwich.influence import Influence

# Student's t would overrate this noise: it is lighter-tailed than a χ², and variances lean high.
_SCORE_SHARE, _DENSITY_SHARE = 0.8, 0.75
_SCALE_NOISE = 0.35  # the relative variance that one row gives a scale, after shrinkage
_TAIL_NOISE = 2
# From samples of real populations: the noise grows by this share of itself for each unit of strain
# between these two. That fades past this noise, where Student's tails are wide enough already.
_STRAIN_SHARE, _LEAST_STRAIN, _MOST_STRAIN, _FADING_NOISE = 5.5, 0.5, 2.5, 0.07
_MOST_SPARSITY = 2
_LEAST_UNABSORBED = 0.2
# A cluster hides its share as this power of its leverage: two alike hide little, one nearly all.
_HIDING_POWER = 4


class Noise(NamedTuple):
    """By coefficient."""

    scores: Array  # the relative variance of the sum of squared effects
    density: Array  # what the densities add to that
    hidden: Array  # the share of the variance that lies in clusters which the fit absorbs
    missed: Array  # what a model of the errors misses, and `density` includes


def noise(
    influence: Influence, design: Design, grouping: tuple[Clusters, Dependence] | None
) -> Noise:
    xp, weights = namespace(design.weights), design.weights
    tiny, lean = tolerances(weights.dtype).underflow, influence.densities.lean
    # Each coefficient in units of its own, so that fourth powers neither overflow nor vanish.
    sizes = xp.rsqrt(influence.densities.inverse.diagonal() + tiny) @ abs(influence.loadings)
    loadings = influence.loadings / (sizes + tiny)[None, :]
    curvature, seen = (
        weights * influence.densities.modelled,
        weights**2 * (1 - influence.score_lean),
    )
    observed = curvature * (1 - lean)

    def in_block(rows: slice) -> tuple[tuple, tuple]:
        squares = design.Z.within(rows).times(loadings) ** 2
        own, pool, spread = observed[rows], design.pool[rows], influence.densities.noise[rows]
        first = [weights[rows] ** 2, curvature[rows], own, own * pool * spread]
        first += [weights[rows], (weights[rows] * influence.score[rows]) ** 2]
        second = [seen[rows] ** 2, own**2 * spread, (curvature[rows] - own) ** 2]
        return (
            xp.over_rows(xp.asarray(first), squares),
            xp.over_rows(xp.asarray(second), squares**2),
        ), ()

    first, second = xp.in_blocks(in_block, *design.Z.X.shape)[0]
    (variance, total, direct, crossed, even, scored), (fourth, scattered, modelled) = first, second
    # A row's observed density counts directly, and through the pooled one that other rows lean on.
    pooled = total - direct
    hits = (
        scattered + 2 * pooled * crossed + pooled**2 * (design.pool**2 @ influence.densities.noise)
    )
    density = 4 * (_DENSITY_SHARE * hits + _SCALE_NOISE * modelled) / total**2
    # With hardly a row beyond the fit, the shape of the tail there is only guessed.
    beyond = xp.minimum(influence.level, 1 - influence.level) * effective_size(design.pool)
    density = density + (_TAIL_NOISE / beyond**2 if influence.shape.shape[0] == 1 else 0)
    own_scores = _SCORE_SHARE * influence.kurtosis * fourth / variance**2
    scores, hidden = own_scores, 0 * density
    if grouping is not None:
        scores, hidden = _between_clusters(influence, design, loadings, fourth, *grouping)
    strain = scored / variance * xp.minimum(curvature.sum() * even / total, _MOST_SPARSITY)
    missed = _missed_share(influence, strain) * (own_scores + density)
    missed = missed / (1 + ((scores + density) / _FADING_NOISE) ** 3)
    return Noise(scores, density + missed, hidden, missed)


def _missed_share(influence: Influence, strain: Array) -> Array:
    """Of the rows' noise, by a model in which the errors keep their shape. Real ones do not.

    `strain` is how much larger the squared scores and the scales are in the rows that inform a
    coefficient than in all rows. A tail's errors lean high already.
    """
    level = influence.level
    central = (4 * level * (1 - level)) ** 2 if influence.shape.shape[0] == 1 else 1
    excess = namespace(strain).clip(strain, _LEAST_STRAIN, _MOST_STRAIN) - _LEAST_STRAIN
    return _STRAIN_SHARE * central * excess


def _between_clusters(
    influence: Influence,
    design: Design,
    loadings: Array,
    fourth: Array,
    clusters: Clusters,
    dependence: Dependence,
) -> tuple[Array, Array]:
    """The scores' noise, if rows in a cluster are equally correlated (Imbens and Kolesár 2016)."""
    xp, weights, correlation = namespace(fourth), design.weights, dependence.correlation
    tiny, totals = tolerances(weights.dtype).underflow, clusters.totals
    directions, curvature = design.Z.times(loadings), weights * influence.densities.modelled
    effects = directions * weights[:, None]
    seen = effects * xp.sqrt(1 - influence.score_lean)[:, None]
    own = totals(effects**2)
    expected = (1 - correlation) * own + correlation * totals(effects) ** 2
    variable = (1 - correlation) * totals(seen**2) + correlation * totals(seen) ** 2
    variance = expected.sum(axis=0)
    shares = expected / variance[None, :]

    # A cluster's leverage on a coefficient: its share, or what its own effect absorbs.
    bent = directions * curvature[:, None]
    in_mean = totals(bent) ** 2 / (totals(curvature)[:, None] * totals(bent * directions) + tiny)
    leverage = xp.minimum(xp.maximum(shares, in_mean * dependence.absorbed[:, None]), 1)
    # One dominant row is no loss: its variance comes from the model, as without clusters.
    several_rows = 1 - totals((effects * effects) ** 2) / (own**2 + tiny)
    hidden = (shares * leverage**_HIDING_POWER * several_rows).sum(axis=0)
    scatter = 2 * xp.maximum((variable**2).sum(axis=0) - fourth, 0) + influence.kurtosis * fourth
    unabsorbed = xp.maximum(1 - (shares * leverage).sum(axis=0), _LEAST_UNABSORBED)
    return _SCORE_SHARE * scatter / variance**2 / unabsorbed, hidden
