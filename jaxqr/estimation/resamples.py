"""The row weights of a bootstrap draw. Shapes stay fixed, whatever rows are drawn."""

from jaxqr.core.numerics import Array, namespace, noise
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.estimation.survey import Survey, unit_codes, units_of
from jaxqr.weighting.calibration import calibrate_draw

REPLICATES = "replicates"  # the scheme whose draws are a survey's own replicate weights


def draw_weights(problem: Problem, seed: Array, scheme: str) -> Array:
    """The base weights times one draw's counts, or times its exponential weights.

    Two sets of clusters are drawn apart, and their factors multiplied (Owen 2007).
    """
    weights, survey = problem.weights, problem.design
    factors = _factors(weights, problem.clusters, survey, seed, scheme)
    if survey.crossed is not None:
        second = noise.draw_seed(seed, namespace(seed).int64(1))
        factors = factors * _factors(weights, survey.crossed, Survey(), second, scheme)
    return weights * factors


def _factors(
    weights: Array, clusters: Array | None, survey: Survey, seed: Array, scheme: str
) -> Array:
    xp = namespace(seed, weights)
    positions = xp.arange(weights.shape[0], dtype=xp.int32)
    uniform, codes = noise.uniforms(seed, positions), unit_codes(weights, clusters)
    if scheme == "exponential":
        factors = -xp.log(uniform)
    elif survey.strata is not None:
        factors = _within_strata(survey, codes, weights, seed)
    else:
        units = xp.where(weights > 0, codes, 0).max() + 1
        # Padding rows pick a place past the end, which is not counted.
        picks = xp.where(positions < units, uniform * units, positions.size)
        factors = xp.tally(picks.astype(xp.int32))
    return factors if clusters is None else factors[clusters]


def _within_strata(survey: Survey, codes: Array, weights: Array, seed: Array) -> Array:
    """Rao and Wu's (1988) factors: of a stratum's m units, m − 1 are drawn and scaled up to m."""
    stratum, live, peers = units_of(survey, codes, weights, weights.shape[0])
    xp, slots = namespace(seed, weights), stratum.shape[0]
    uniform = noise.uniforms(seed, xp.arange(slots, dtype=xp.int32))
    keys = xp.where(live, stratum, slots)
    order = xp.argsort(keys, stable=True)
    first = xp.searchsorted(keys[order], keys[order])
    picked = order[xp.minimum(first + (uniform * peers[order]).astype(first.dtype), slots - 1)]
    draws = live[order] & (xp.arange(slots) > first)
    counts = xp.tally(xp.where(draws, picked, slots).astype(xp.int32))
    return (counts * peers / (peers - 1))[: weights.shape[0]]


def resample(
    problem: Problem, fit: Estimate, seed: Array, index: Array, scheme: str
) -> tuple[Array, Array, Array]:
    """One draw's weights, calibrated afresh; that calibration's status; and its `out_of_reach`."""
    xp, seed = namespace(seed, index), noise.draw_seed(seed, index)
    if scheme == REPLICATES:
        weights, seed = problem.weights * xp.asarray(problem.design.replicates)[:, index], None
    else:
        weights = draw_weights(problem, seed, scheme)
    if problem.information is None or fit.calibration is None:
        return weights, xp.int32(0), xp.bool_(False)
    calibration = calibrate_draw(problem.information, weights, fit.calibration, seed)
    return calibration.weights, calibration.status, calibration.out_of_reach
