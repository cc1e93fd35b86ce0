"""The rows' influences on a censored fit, with those that act through the redistribution.

A row moves the fit at each lower level l, and so the span for which the censored rows near it have
lain below the fit. With u the levels' distances from the start,

    H t = s − (1 − u) Σ_l (u_{l+1} − u_l) G_l t_l / (1 − u_l)²,

where H counts the observed rows near the fit and G_l the censored ones, in the same windows.
"""

import numpy as np

from jaxqr.estimation.censoring import Redistribution, Stage
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.inference.induced.density import Spread, curvature_of, gram_in_windows
from jaxqr.inference.induced.influences import basis_of, density_df, line_of, side_by_side
from jaxqr.inference.induced.pairs import Design
from jaxqr.inference.induced.scores import floored, scores_of
from jaxqr.inference.sandwich import Influences


def censored_influences(
    problem: Problem, fit: Estimate, stages: list[Stage], rotation: np.ndarray | None
) -> Influences:
    """As `quantile_influences`."""
    total = fit.weights @ problem.observed
    design = Design(problem.X, fit.weights * problem.observed / total, 1, problem.intercept)
    censored = design._replace(weights=fit.weights * ~np.asarray(problem.observed) / total)
    spread, basis = Spread.of(design), basis_of(design, fit.weights @ problem.X, rotation)
    moving = Redistribution(problem, censored.weights[:, None], fit.scale)
    carried, rate = np.zeros((2, len(problem.y), len(basis)))
    found = {}
    for distance, place, coefficients in stages:
        level = moving.problem_at(distance)
        intercepts, slopes = level.split(coefficients)
        line = line_of(level, fit, level.taus, intercepts, slopes[0])
        kept = moving.at(distance)[0][:, 0]
        beyond = moving.side * distance * (censored.weights - kept)[None]
        scores = scores_of(design._replace(weights=design.weights + kept), line, beyond)
        curvature = curvature_of(design, line, scores, spread)
        expected = spread.of_squared_weights.across(design, scores.covariance)
        raising, noise = floored(design, scores.values, expected)
        earlier = carried + (distance - moving.last) * rate
        sums = design.row_sums(scores.values, raising).T - (1 - distance) * earlier
        if place is None:
            covariance = curvature.inverse @ expected @ curvature.inverse
            near = gram_in_windows(censored, line, covariance, scores, spread)
            carried, rate = earlier, sums @ (curvature.inverse @ near / (1 - distance) ** 2)
            moving.advance(distance, coefficients[:, None])
        else:
            loadings = curvature.inverse @ basis
            counts = density_df(design, curvature, loadings)
            found[place] = Influences(sums @ loadings, noise @ loadings, counts)
    return side_by_side((found[place] for place in sorted(found)), len(found))
