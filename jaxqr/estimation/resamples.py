"""The row weights of a bootstrap draw. Shapes stay fixed, whatever rows are drawn."""

from jaxqr.core.numerics import Array, namespace
from jaxqr.estimation import noise
from jaxqr.estimation.information import calibrate_draw
from jaxqr.estimation.problem import Estimate, Problem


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
