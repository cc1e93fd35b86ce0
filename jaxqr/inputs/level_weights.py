"""The `level_weights` of `cqr`: checked as they were given, or chosen from a first fit."""

from numbers import Integral
from typing import Any

import numpy as np

from jaxqr.core.weighted import effective_size
from jaxqr.errors import JaxqrError
from jaxqr.estimation.driver import Solution
from jaxqr.inference.efficiency import estimate_weights

OPTIMAL = "optimal"
_FEWEST_ROWS = 30


def checked(given: Any, levels: Any, taus: np.ndarray) -> np.ndarray | str | None:
    """Weights in the order of `levels` come back in that of `taus`, with mean 1."""
    if given is None or (isinstance(given, str) and given == OPTIMAL):
        return given
    try:
        weights = np.atleast_1d(np.asarray(given, dtype=np.float64))
    except (TypeError, ValueError):
        raise JaxqrError(
            f"level_weights must be {OPTIMAL!r} or a list of numbers, not {given!r}"
        ) from None
    listed = taus if isinstance(levels, Integral) else np.atleast_1d(np.asarray(levels, np.float64))
    if weights.shape != listed.shape:
        raise JaxqrError(
            f"level_weights has {weights.size} numbers for {listed.size} levels; give a flat list "
            f"with one for each, or set levels= to match"
        )
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise JaxqrError(
            "level_weights must be finite and not negative, which keeps the loss convex, and not "
            "all zero"
        )
    totals = np.bincount(taus.searchsorted(listed), weights / weights.max())
    return totals / totals.mean()


def optimal(first: Solution) -> np.ndarray:
    """From the residuals of a fit with equal weights."""
    problem, fit = first.staged, first.staged_estimate
    if (rows := effective_size(fit.weights)) < _FEWEST_ROWS - 0.5:
        raise JaxqrError(
            f"level_weights={OPTIMAL!r} must estimate the errors' density, which takes "
            f"{_FEWEST_ROWS} rows of equal weight, not {rows:.0f}; leave it out"
        )
    residuals = problem.y - problem.X @ problem.split(fit.coefficients)[1][0]
    # Rounding must not pass for a spread among residuals that are equal.
    residuals = np.round(residuals / fit.scale, 8)
    with np.errstate(all="ignore"):
        weights = estimate_weights(problem.taus, residuals, fit.weights)
    if np.isnan(weights).any():
        raise JaxqrError(
            f"level_weights={OPTIMAL!r} needs errors with a density, but many residuals are "
            f"equal; leave it out, or add uniform noise to a count outcome"
        )
    return weights / weights.mean()
