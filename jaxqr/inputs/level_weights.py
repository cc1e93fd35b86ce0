"""The `level_weights` of `cqr`: checked as they were given, or chosen from a first fit."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.core.weighted import effective_size
from jaxqr.errors import JaxqrError
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.inference.efficiency import estimate_weights
from jaxqr.inputs.terms import few_of

OPTIMAL = "optimal"
_FEWEST_ROWS = 30
_TYPED = 5e-3


def checked(given: Any, levels: Any, taus: np.ndarray) -> np.ndarray | str | None:
    """Weights in the order of `levels` come back in that of `taus`, with mean 1."""
    if given is None or (isinstance(given, str) and given == OPTIMAL):
        return given
    numbered = isinstance(given, pd.Series) and given.index.equals(pd.RangeIndex(len(given)))
    if isinstance(given, Mapping | pd.Series) and not numbered:
        given, levels = _by_level(pd.Series(given), taus), taus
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


def _by_level(given: pd.Series, taus: np.ndarray) -> Any:
    """Labelled weights, in the order of `taus`."""
    labels = pd.to_numeric(given.index, errors="coerce").to_numpy(np.float64)
    # Levels such as 1/3 are typed with a few digits.
    places = np.abs(labels[:, None] - taus).argmin(axis=1)
    if sorted(places) != list(range(len(taus))) or not (abs(labels - taus[places]) < _TYPED).all():
        raise JaxqrError(
            f"the labels of level_weights, {few_of(given.index.tolist())}, are not the levels "
            f"{few_of(taus.round(4).tolist())}; label each by its level, or give a plain list"
        )
    return given.to_numpy()[places.argsort()]


def optimal(problem: Problem, fit: Estimate) -> np.ndarray:
    """From the residuals of a fit with equal weights."""
    if (rows := effective_size(fit.weights)) < _FEWEST_ROWS - 0.5:
        raise JaxqrError(
            f"level_weights={OPTIMAL!r} must estimate the errors' density, which takes "
            f"{_FEWEST_ROWS} rows of equal weight, not {rows:.0f}; leave it out"
        )
    residuals = problem.y - problem.X @ problem.split(fit.coefficients)[1][0]
    weights = fit.weights
    if problem.factor is not None and fit.effects is not None:
        # Each effect passes near a row of its unit, and exactly through that of a unit of one.
        residuals = residuals - fit.effects[problem.factor, 0]
        weights = weights * (np.bincount(problem.factor)[problem.factor] > 1)
    # Rounding must not pass for a spread among residuals that are equal.
    residuals = np.round(residuals / fit.scale, 8)
    with np.errstate(all="ignore"):
        weights = estimate_weights(problem.taus, residuals, weights)
    if np.isnan(weights).any():
        raise JaxqrError(
            f"level_weights={OPTIMAL!r} needs errors with a density, but many residuals are "
            f"equal; leave it out, or add uniform noise to a count outcome"
        )
    return weights / weights.mean()
