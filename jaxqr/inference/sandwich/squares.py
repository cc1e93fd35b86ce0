"""The sums of the rows' or clusters' squared effects, part observed and part modelled."""

from typing import NamedTuple

from jaxqr.core.numerics import Array, namespace
from jaxqr.core.numerics.rows import ALL_ROWS_COUNT, spread_rows
from jaxqr.core.weighted import level_covariance
from jaxqr.inference.sandwich.clusters import Clusters
from jaxqr.inference.sandwich.design import Design
from jaxqr.inference.sandwich.freedom import Noise
from jaxqr.inference.sandwich.influence import signs
from jaxqr.inference.sandwich.information import Projection
from jaxqr.inference.sandwich.survey import Contrasts

# The unaided errors already allow for the fit's jumps, so their share fades as less is removed.
_VERTEX_TAPER = 3


class Levels(NamedTuple):
    """What the sums need of an `Influence`, with a first axis for the separate levels."""

    loadings: Array
    remainder: Array
    shape: Array
    bias: Array
    level: Array
    correlation: Array
    noise: Noise
    # By row, each a factor on w z' loadings:
    raw: Array  # the score
    corrected: Array  # the score, corrected for leverage
    seen: Array  # the share of that which counts
    modelled: Array  # the deviation that is taken from the model
    residuals: Array


class Effects(NamedTuple):
    """The rows' effects on all coefficients, built for a block of rows at a time."""

    design: Design
    levels: Levels
    composite: tuple[Array, Array] | None  # the intercepts and the levels of a composite fit

    def along(self, rows: Array, *factors: Array) -> list[Array]:
        """w z' loadings, levels side by side, times each of some factors by level and row."""
        xp, weights = namespace(self.levels.bias), self.design.weights[None, rows]
        unit = self.design.Z.within(rows).times(xp.concatenate(list(self.levels.loadings), axis=1))
        unit = unit.reshape(-1, *self.levels.bias.shape)
        return [(unit * (weights * by).T[:, :, None]).reshape(unit.shape[0], -1) for by in factors]

    def with_remainder(self, rows: Array, effects: Array) -> Array:
        if self.composite is None:
            return effects
        left = signs(self.levels.residuals[0, rows], *self.composite)
        left = left - self.levels.shape[0, :, None] * self.levels.raw[:, rows]
        return effects + (left * self.design.weights[None, rows]).T @ self.levels.remainder[0]

    def raw(self, rows: Array) -> Array:
        return self.with_remainder(rows, self.along(rows, self.levels.raw[:, rows])[0])


class Variance(NamedTuple):
    own: Array  # from the sample
    outside: Array
    noise: Array  # the relative variance of own's diagonal, as the effects themselves show it
    unaided: Array  # by coefficient
    observed: Array  # the effects of all clusters, or of some evenly spread rows
    strata_noise: Array = 0  # what the strata's means add to the relative variance


class _Sums(NamedTuple):
    """Over rows. With clusters, the effects themselves are summed by cluster, and squared later."""

    observed: Array
    modelled: Array
    modelled_totals: Array = 0
    fourth: Array = 0  # of the observed effects
    unaided: Array = 0  # the effects without the information, or their squares by coefficient
    aided: Array = 0  # with it


def sum_squares(
    effects: Effects,
    aid: Projection | None,
    clusters: Clusters | None,
    contrasts: Contrasts | None = None,
) -> Variance:
    clusters = clusters if contrasts is None else contrasts.groups
    levels, xp = effects.levels, namespace(effects.levels.bias)
    n, (count, width) = levels.raw.shape[1], levels.bias.shape
    # Each block's cluster totals are as long as all of them, so clusters take few blocks.
    work = n, 1 if clusters else 3 * count * width

    def explain(rows: slice) -> tuple[tuple, tuple]:
        return (aid.instruments[rows].T @ effects.raw(rows) if aid else 0,), ()

    def parts(rows: Array) -> tuple[Array, ...]:
        """The observed and the modelled effects, then the whole ones without and with `aid`."""
        seen = levels.seen[:, rows]
        corrected = levels.corrected[:, rows] * (1 if aid else seen)
        observed, modelled = effects.along(rows, corrected, levels.modelled[:, rows])
        observed = effects.with_remainder(rows, observed)
        if aid is None:
            return observed, modelled
        left = (effects.raw(rows) - aid.regressors[rows] @ explained) * aid.inflation[rows, None]
        unaided = observed * aid.unweighting[rows, None]
        return left * xp.repeat(seen.T, width, axis=1), modelled, unaided, left

    def in_block(rows: slice) -> tuple[tuple, tuple]:
        observed, modelled, *whole = parts(rows)
        if clusters:
            observed, totals, *whole = (
                clusters.totals(e, rows) for e in (observed, modelled, *whole)
            )
            return _Sums(observed, modelled.T @ modelled, totals, 0, *whole), ()
        sizes = [(e * e).sum(axis=0) for e in (observed * observed, *whole)] if aid else []
        squares = xp.over_rows(observed.T, observed), xp.over_rows(modelled.T, modelled)
        return _Sums(*squares, 0, *sizes), ()

    explained: Array = xp.in_blocks(explain, *work)[0][0] if aid else None
    sums = _Sums(*xp.in_blocks(in_block, *work)[0])
    design_effects, strata_noise = xp.ones_like(levels.bias.ravel()), 0
    if contrasts is not None:
        # The design changes the modelled variance by the same factor as the observed.
        design_effects = contrasts.design_effects(sums.unaided if aid else sums.observed)
        totals = ("observed", "unaided", "aided") if aid else ("observed",)
        sums = sums._replace(**{name: contrasts(getattr(sums, name)) for name in totals})
        strata_noise = contrasts.noise(sums.observed)
    shown = sums.observed if clusters else parts(spread_rows(n, ALL_ROWS_COUNT))[0]
    sums = _squared_totals(sums, xp.repeat(levels.correlation, width)) if clusters else sums
    modelled = sums.modelled * _correlations(xp.repeat(levels.level, width))
    modelled = modelled * xp.sqrt(xp.outer(design_effects, design_effects))
    if aid is None:
        own = sums.observed + modelled
        return Variance(own, 0 * own, 0 * own[0], own.diagonal(), shown, strata_noise)
    # The information removes the same share of the modelled variance as of the observed.
    ratio, outside = sums.aided / sums.unaided, explained.T @ aid.outside
    left = xp.sqrt(xp.minimum(ratio, 1))
    own = sums.observed + modelled * xp.outer(left, left)
    unaided = own.diagonal() / ratio
    vertex = aid.unremovable * (1 - left**2) ** _VERTEX_TAPER
    widening = xp.sqrt(1 + vertex / ratio)
    own = own * xp.outer(widening, widening)
    noise = sums.fourth / own.diagonal() ** 2
    return Variance(own, outside @ outside.T, noise, unaided, shown, strata_noise)


def _squared_totals(sums: _Sums, correlations: Array) -> _Sums:
    """In the model, the rows of a cluster are equally correlated."""
    xp, totals = namespace(correlations), sums.observed
    apart = xp.sqrt(1 - correlations)
    together = sums.modelled_totals * xp.sqrt(correlations)[None, :]
    modelled = sums.modelled * xp.outer(apart, apart) + together.T @ together
    squares = (xp.sum(xp.atleast_2d(each) ** 2, axis=0) for each in (sums.unaided, sums.aided))
    return _Sums(totals.T @ totals, modelled, 0, ((totals * totals) ** 2).sum(axis=0), *squares)


def _correlations(levels: Array) -> Array:
    covariance = level_covariance(levels)
    deviations = namespace(levels).sqrt(covariance.diagonal())
    return covariance / deviations[:, None] / deviations[None, :]
