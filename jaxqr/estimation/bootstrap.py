"""A bootstrap draw, as row weights: shapes stay fixed, and each draw starts from the fit."""

from jaxqr.core.data import Start, as_data
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.status import first_failure
from jaxqr.estimation import noise
from jaxqr.estimation.estimator import WORKING_TOLERANCE, exact_intercepts, fit_levels
from jaxqr.estimation.information import calibrate_draw
from jaxqr.estimation.nearby import Nearby
from jaxqr.estimation.problem import Draws, Estimate, Problem


def draw_weights(problem: Problem, seed: Array, scheme: str) -> Array:
    """The base weights times one draw's counts, or times its exponential weights."""
    xp, clusters = namespace(seed, problem.weights), problem.clusters
    positions = xp.arange(problem.y.shape[0], dtype=xp.int32)
    uniform = noise.uniforms(seed, positions)
    if scheme == "exponential":
        factors = -xp.log(uniform)
    else:
        units = (
            xp.where(problem.weights > 0, positions if clusters is None else clusters, 0).max() + 1
        )
        # Padding rows pick a place past the end, which is not counted.
        picks = xp.where(positions < units, uniform * units, positions.size)
        factors = xp.tally(picks.astype(xp.int32))
    return problem.weights * (factors if clusters is None else factors[clusters])


def resample(
    problem: Problem, fit: Estimate, seed: Array, index: Array, scheme: str
) -> tuple[Array, Array, Array]:
    """One draw's weights, calibrated afresh; that calibration's status; and its `out_of_reach`."""
    seed = noise.draw_seed(seed, index)
    xp, weights = namespace(seed), draw_weights(problem, seed, scheme)
    if problem.information is None or fit.calibration is None:
        return weights, xp.int32(0), xp.bool_(False)
    calibration = calibrate_draw(problem.information, weights, fit.calibration, seed)
    return calibration.weights, calibration.status, calibration.out_of_reach


def bootstrap_draw(
    problem: Problem,
    fit: Estimate,
    seed: Array,
    index: Array,
    scheme: str = "pairs",
    nearby: Nearby | None = None,
    slopes_only: bool = False,
) -> Draws:
    """Refit on resample number `index`, with the bandwidth held fixed. Padding must come last.

    `seed` is an unsigned 64-bit integer, and `slopes_only` is as in `estimate`.
    """
    weights, calibrated, out_of_reach = resample(problem, fit, seed, index, scheme)
    xp, data = namespace(weights), as_data(problem.X, problem.y, problem.taus, weights)
    centre = fit.weights @ data.X if problem.intercept and not problem.centred else None
    start = Start(problem.split(fit.coefficients)[1], fit.scale, centre)
    refit, _ = fit_levels(problem, data, fit.bandwidth, start, WORKING_TOLERANCE, nearby)
    if not slopes_only:
        refit = refit._replace(intercepts=exact_intercepts(problem, data, *refit[:2]))
    status = first_failure(
        (fit.status != 0, fit.status), (calibrated != 0, calibrated), (True, refit.status)
    )
    coefficients = xp.void_unless(status == 0, problem.join(refit.intercepts, refit.slopes))
    return Draws(coefficients, status, out_of_reach)
