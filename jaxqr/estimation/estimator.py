"""The one estimator: weigh the rows, choose the bandwidth, fit the levels."""

from collections.abc import Callable
from functools import partial

from jaxqr.core.data import Data, Fit, Start, as_data
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.pilot import bandwidth_rule, fit_pilot
from jaxqr.core.solvers.curvature import hessian_rows
from jaxqr.core.solvers.exact import solve_exact
from jaxqr.core.solvers.level_weights import solve_weighted
from jaxqr.core.solvers.smoothed import solve_smoothed
from jaxqr.core.status import first_failure
from jaxqr.core.weighted import weighted_quantiles
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.weighting.steps import Step, outcome, weigh

# In standard errors, for bootstrap draws and for fits to many rows, where each step is dear.
WORKING_TOLERANCE = 1e-4
_VECTORS_PER_LEVEL = 10


def estimate(
    problem: Problem, slopes_only: bool = False, solver: Callable | None = None
) -> Estimate:
    """Fit a problem. It composes with `jit`, `vmap` and `grad`.

    `slopes_only` spares a sort, and leaves the intercepts of a smoothed composite fit smoothed.
    A `solver` stands in for `fit_levels`.
    """
    return estimate_each(problem, [problem.steps], slopes_only, solver)[0]


def estimate_each(
    problem: Problem,
    weightings: list[tuple[Step, ...]],
    slopes_only: bool = False,
    solver: Callable | None = None,
) -> list[Estimate]:
    """One fit for each of the `weightings`. They share a pilot, and one compiled solver."""
    data = as_data(problem.X, problem.y, problem.taus, problem.weights)
    results = [weigh(steps, data.weights) for steps in weightings]
    outcomes = [outcome(each, data.weights) for each in results]
    if results[0]:  # a row that a step leaves out may hold anything
        data = as_data(*data[:3], problem.weights * (outcomes[0].weights != 0))
    xp, start = namespace(data.y), fit_pilot(data, problem.intercept, problem.smoothing != "auto")
    if problem.smoothing == "auto":
        bandwidth = bandwidth_rule(start.scale, data)
    else:
        bandwidth = xp.asarray(problem.bandwidth, data.y.dtype) * (problem.smoothing == "given")
    tolerance = fit_tolerance(data)

    def fit_with(weights: Array) -> tuple[Fit, Array, Array]:
        weighted = data._replace(weights=weights)
        fit, unique = (solver or fit_levels)(problem, weighted, bandwidth, start, tolerance)
        exact = fit.intercepts if slopes_only else exact_intercepts(problem, weighted, *fit[:2])
        return fit._replace(intercepts=exact), unique, fit.intercepts - exact

    fits = xp.for_all(fit_with, [each.weights for each in outcomes])

    def finish(place: int) -> Estimate:
        (fit, unique, shifts), (weights, weighted) = fits[place], outcomes[place]
        status = first_failure((weighted != 0, weighted), (True, fit.status))
        coefficients = xp.void_unless(status == 0, problem.join(fit.intercepts, fit.slopes))
        return Estimate(
            coefficients, weights, bandwidth, start.scale, unique, status, results[place], shifts
        )

    return list(map(finish, range(len(weightings))))


def fit_tolerance(data: Data) -> float | None:
    return WORKING_TOLERANCE if hessian_rows(data) else None


def exact_intercepts(problem: Problem, data: Data, intercepts: Array, slopes: Array) -> Array:
    """Smoothing biases a composite fit's quantiles, hardly its slopes: take the former afresh."""
    if not problem.composite or problem.smoothing == "exact":
        return intercepts
    return weighted_quantiles(data.y - data.X @ slopes[0], data.weights, data.taus)


def level_cells(problem: Problem) -> int:
    """About how many array elements the fit of one separate level works on."""
    return problem.X.shape[0] * (problem.X.shape[1] + _VECTORS_PER_LEVEL)


def fit_levels(
    problem: Problem,
    data: Data,
    bandwidth: Array,
    start: Start,
    tolerance: float | None,
) -> tuple[Fit, Array]:
    """Solve the levels, together or apart. The fit's slopes are (K, p).

    `start.slopes` is (p,) from a pilot, or (K, p) from the fit that a draw resamples.
    """
    xp, levels, p = namespace(data.y), data.taus.shape[0], data.X.shape[1]
    drawn, slopes = start.slopes.ndim == 2, start.slopes + xp.zeros((levels, p), data.y.dtype)
    start = start._replace(slopes=slopes[0], centre=None if problem.centred else start.centre)

    def solve(data: Data, bandwidth: Array, start: Start) -> tuple[Fit, Array]:
        if problem.smoothing == "exact":
            return solve_exact(data, start, problem.intercept, near=drawn)
        fit = solve_smoothed(data, bandwidth, start, problem.kernel, problem.intercept, tolerance)
        return fit, xp.bool_(True)

    if problem.composite:
        weighted = partial(solve, bandwidth=bandwidth, start=start)
        fit, unique = solve_weighted(weighted, data, problem.level_weights, problem.intercept)
        return fit._replace(slopes=xp.broadcast_to(fit.slopes, slopes.shape)), unique.repeat(levels)

    def solve_level(level: tuple[Array, Array]) -> tuple[Fit, Array]:
        return solve(data._replace(taus=level[0]), bandwidth, start._replace(slopes=level[1]))

    fits, unique = xp.each(solve_level, (data.taus[:, None], slopes), level_cells(problem))
    return Fit(fits.intercepts[:, 0], fits.slopes, fits.status.max(), fits.steps.sum()), unique
