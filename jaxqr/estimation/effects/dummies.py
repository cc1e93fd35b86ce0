"""A factor's many dummies, solved as effects. The optimum is the same, and is found far sooner."""

from dataclasses import replace

import numpy as np

from jaxqr.estimation.effects.driver import Arranged, fit_effects
from jaxqr.estimation.problem import Estimate, Problem


def estimate_dummies(
    problem: Problem, others: np.ndarray, arranged: Arranged, first: int
) -> Estimate:
    """`others` is X without the dummies, whose columns in the problem begin at `first`."""
    short = replace(problem, X=others, intercept=problem.composite)
    found = fit_effects(short, arranged)
    intercepts, slopes = short.split(found.estimate.coefficients)
    # The standard errors count on a vertex, with a row on the fit for every coefficient.
    effects = found.effects - found.leeway
    effects = np.broadcast_to(effects, (len(intercepts), effects.shape[1]))
    if problem.intercept:
        intercepts, effects = intercepts + effects[:, 0], effects[:, 1:] - effects[:, :1]
    slopes = np.hstack([slopes[:, :first], effects, slopes[:, first:]])
    return found.estimate._replace(
        coefficients=problem.join(intercepts, slopes),
        unique=found.estimate.unique & ~found.leeway.any(axis=1),
    )
