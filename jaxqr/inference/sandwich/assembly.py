"""From the rows' effects at each level to variances and their degrees of freedom."""

from typing import NamedTuple

from jaxqr.core.numerics import Array, namespace
from jaxqr.core.tolerances import tolerances
from jaxqr.core.weighted import effective_size
from jaxqr.estimation.estimator import level_cells
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.inference.sandwich.clusters import Clusters, dependence
from jaxqr.inference.sandwich.design import Design, prepare_design
from jaxqr.inference.sandwich.freedom import noise
from jaxqr.inference.sandwich.influence import linearise
from jaxqr.inference.sandwich.information import project, vertex_share
from jaxqr.inference.sandwich.squares import Effects, Levels, Variance, sum_squares
from jaxqr.inference.sandwich.survey import contrasts_of

# A coefficient has no standard error once the clusters hide this share of its variance.
_MOST_HIDDEN = 0.4
_LEAST_DF = 1
# From simulations at n = 100: a variance grows by this over n, once this share of it is removed.
_SECOND_ORDER_ROWS, _FULLY_AIDED = 10, 0.5
# Of the sum of the effects' fourth powers, about this share is not what equal effects would give.
_SEEN_SHARE = 0.6


class Sandwich(NamedTuple):
    covariance: Array  # NaN for a level whose residuals are too few or too tied to show a density
    df: Array  # by coefficient
    score_df: Array  # the same, were the densities known
    unsupported: Array  # True where too few clusters inform a coefficient; its numbers are wrong
    effects: Array  # the observed ones of all clusters, or of some evenly spread rows
    variance_ratio: Array  # over the variance without auxiliary information
    outside: Array = 0  # the part of the covariance that comes from outside estimates
    missed_noise: Array = 0  # the part of 2 / df that allows for errors of changing shape


def sandwich(problem: Problem, fit: Estimate, basis: Array | None = None) -> Sandwich:
    """Of `fit.coefficients`; robust to heteroscedasticity and to a wrong model.

    With a `basis`, it is of that matrix times the coefficients that share a set of slopes.
    """
    xp, units = namespace(fit.weights), problem.design.units
    codes = problem.clusters if units is None else units
    design = prepare_design(problem.X, fit.weights, problem.intercept, problem.centred)
    clusters = None if codes is None else Clusters(codes, xp.group_count(codes))
    intercepts, slopes = problem.split(fit.coefficients)
    lines = (intercepts[:, None], slopes, problem.taus[:, None])
    if problem.composite:
        lines = (intercepts[None], slopes[:1], problem.taus[None])
    levels = xp.each(
        lambda line: _level(problem, fit, design, clusters, basis, line),
        lines,
        level_cells(problem),
    )

    composite = (intercepts, problem.taus) if problem.composite else None
    aid = None
    if problem.information is not None and fit.calibration is not None:
        aid = project(problem.information, fit.calibration, design.pool, clusters)
        aid = aid._replace(unremovable=vertex_share(problem, design.pool))
    effects = Effects(design, levels, composite)
    variance = sum_squares(effects, aid, clusters, contrasts_of(problem))
    if aid is not None and problem.composite:
        variance = _with_second_order(variance, effective_size(design.pool))
    return _finish(levels, variance)


def _with_second_order(variance: Variance, rows: Array) -> Variance:
    """In a small sample the calibration's own noise adds to what the moments leave.

    At one level the noise of the densities hides this. It fades where the moments remove little.
    """
    xp, own, unaided = namespace(rows), variance.own, variance.unaided
    removed = xp.clip((1 - own.diagonal() / unaided) / _FULLY_AIDED, 0, 1)
    factors = 1 + removed * _SECOND_ORDER_ROWS / rows
    widening = xp.sqrt(xp.outer(factors, factors))
    return variance._replace(
        own=own * widening, outside=variance.outside * widening, unaided=unaided * factors
    )


def _level(
    problem: Problem,
    fit: Estimate,
    design: Design,
    clusters: Clusters | None,
    basis: Array,
    line: tuple,
) -> Levels:
    xp, found = namespace(fit.weights), linearise(problem, fit, design, *line)
    if basis is not None:
        moved = {name: getattr(found, name) @ basis.T for name in ("loadings", "remainder", "bias")}
        found = found._replace(**moved)
    grouping = clusters and (clusters, dependence(found, design, clusters))
    if grouping:
        corrected, correlation = grouping[1][:2]
    else:
        corrected, correlation = (
            found.score * xp.rsqrt(1 - found.densities.leverage),
            0 * found.level,
        )
    lean = found.score_lean
    if line[2].shape[0] == 1:
        # In a tail, a row that the fit passes through has most likely lost its large score.
        modelled = lean + (1 - lean) * xp.minimum(found.densities.leverage * found.kurtosis / 2, 1)
    else:
        modelled = lean / (1 - design.crowding)
    return Levels(
        found.loadings, found.remainder, found.shape, found.bias, found.level, correlation,
        noise(found, design, grouping),
        found.score, corrected, xp.sqrt(1 - lean), xp.sqrt(modelled), found.residuals,
    )  # fmt: skip


def _finish(levels: Levels, variance: Variance) -> Sandwich:
    own, outside, seen_noise, unaided, effects, strata_noise = variance
    xp, bias = namespace(own), levels.bias.ravel()
    scores, density, hidden, missed = (each.ravel() for each in levels.noise)
    covariance = own + outside + xp.outer(bias, bias)
    # What the moments leave of an effect can have far heavier tails than the scores have.
    scores = xp.maximum(scores, _SEEN_SHARE * seen_noise) + strata_noise
    scores = scores * (own.diagonal() / covariance.diagonal()) ** 2 + tolerances(own.dtype).rounding
    df, score_df = (xp.maximum(2 / each, _LEAST_DF) for each in (scores + density, scores))
    ratio = (own + outside).diagonal() / unaided
    return Sandwich(
        covariance, df, score_df, hidden > _MOST_HIDDEN, effects, ratio, outside, missed
    )
