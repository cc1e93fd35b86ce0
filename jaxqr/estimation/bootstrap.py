"""A bootstrap draw: a fit with resampled weights, which starts from the fit itself."""

from jaxqr.core.data import Start, as_data
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.status import first_failure
from jaxqr.estimation.estimator import WORKING_TOLERANCE, Shortcut, exact_intercepts, fit_levels
from jaxqr.estimation.problem import Draws, Estimate, Problem
from jaxqr.estimation.resamples import resample


def bootstrap_draw(
    problem: Problem,
    fit: Estimate,
    seed: Array,
    index: Array,
    scheme: str = "pairs",
    shortcut: Shortcut | None = None,
    slopes_only: bool = False,
) -> Draws:
    """Refit on resample number `index`, with the bandwidth held fixed. Padding must come last.

    `seed` is an unsigned 64-bit integer, and `slopes_only` is as in `estimate`.
    """
    weights, calibrated, out_of_reach = resample(problem, fit, seed, index, scheme)
    xp, data = namespace(weights), as_data(problem.X, problem.y, problem.taus, weights)
    centre = fit.weights @ data.X if problem.intercept and not problem.centred else None
    start = Start(problem.split(fit.coefficients)[1], fit.scale, centre)
    refit, _ = fit_levels(problem, data, fit.bandwidth, start, WORKING_TOLERANCE, shortcut)
    if not slopes_only:
        refit = refit._replace(intercepts=exact_intercepts(problem, data, *refit[:2]))
    status = first_failure(
        (fit.status != 0, fit.status), (calibrated != 0, calibrated), (True, refit.status)
    )
    coefficients = xp.void_unless(status == 0, problem.join(refit.intercepts, refit.slopes))
    return Draws(coefficients, status, out_of_reach)
