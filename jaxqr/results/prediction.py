"""Conditional quantiles, with their intervals, distribution functions and densities."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.inference import distribution
from jaxqr.inputs import arguments
from jaxqr.inputs.formula.design import FormulaDesign
from jaxqr.inputs.rows import refuse_infinite, total
from jaxqr.runtime.limits import check_size

if TYPE_CHECKING:
    from jaxqr.results.fit import Fit

_DRAWN_AT_ONCE = 2**22  # predictions times draws


def design_rows(fit: Any, data: Any) -> tuple[np.ndarray, pd.Index]:
    """X and the row labels of `data`, or of the own rows of whatever has a `sample`."""
    if data is None:
        return fit.sample.X, fit.sample.labels
    X, labels = fit.sample.design.new_rows(data)
    if not np.isfinite(total(X)):
        refuse_infinite(np.where(np.isnan(X), 0, X), fit.sample.design.terms, labels)
    return X, labels


def design_matrix(fit: "Fit", data: Any) -> pd.DataFrame:
    X, labels = design_rows(fit, data)
    ones = np.ones((len(X), int(fit.problem.intercept)))
    return pd.DataFrame(np.hstack([ones, X]), labels, pd.Index(fit.sample.terms, name="term"))


def quantiles(fit: "Fit", X: np.ndarray) -> np.ndarray:
    """Rows by levels, as fitted: they may cross."""
    check_size(len(X), len(fit.taus), "the predictions", "pass fewer rows at a time")
    intercepts, slopes = fit.problem.split(fit.estimate.coefficients)
    return intercepts + X @ (slopes[:1] if fit.problem.composite else slopes).T


def predict(
    fit: "Fit", data: Any, interval: bool, alpha: float, rearrange: bool
) -> pd.Series | pd.DataFrame:
    X, labels = design_rows(fit, data)
    parts = {"estimate": quantiles(fit, X) + effects_at(fit, data)}
    if interval:
        parts["conf_low"], parts["conf_high"] = _intervals(fit, X, arguments.significance(alpha))
    # Sorting brings both a curve and its band closer to the true, monotone quantiles
    # (Chernozhukov, Fernández-Val and Galichon 2009).
    tables = {
        name: fit.layout.by_level(np.sort(values, axis=1) if rearrange else values, labels)
        for name, values in parts.items()
    }
    return pd.concat(tables, axis=1) if interval else tables["estimate"]


def effects_at(fit: "Fit", data: Any) -> np.ndarray | float:
    """What a large factor adds to the quantiles of some rows, or of the fit's own."""
    effects, design = fit.estimate.effects, fit.sample.design
    if effects is None or not isinstance(design, FormulaDesign):
        return 0.0
    return (
        effects[fit.problem.factor][: fit.nobs]
        if data is None
        else design.effects_at(data, effects)
    )


def _intervals(fit: "Fit", X: np.ndarray, alpha: float) -> np.ndarray:
    """The lower and the upper ends, each as rows by levels."""
    problem, found = fit.problem, fit.uncertainty
    if problem.factor is not None:
        raise JaxqrError(
            "a prediction beside effects has no interval, since each effect rests on a few rows "
            "and its error is not normal; if the units are long, write the factor as a term"
        )
    found.require(intervals=True)
    intercepts, slopes = problem.split(np.arange(len(fit.coefficients)))
    positions = np.column_stack([intercepts, slopes]) if problem.intercept else slopes
    Z = np.column_stack([np.ones(len(X)), X]) if problem.intercept else X
    ends, complete = np.full((2, len(X), len(positions)), np.nan), np.isfinite(Z).all(axis=1)
    at_once = _DRAWN_AT_ONCE // (Z.shape[1] if found.draws is None else len(found.draws))
    for rows in np.array_split(np.flatnonzero(complete), 1 + len(X) // at_once):
        for level, places in enumerate(positions):
            ends[:, rows, level] = found.marginals_of(Z[rows], places).interval(alpha)
    return ends


def conditional(fit: "Fit", data: Any, values: Any, density: bool) -> pd.DataFrame:
    """The distribution function or the density: rows of `data` by `values` of the response."""
    if len(fit.taus) < 3:
        raise JaxqrError(
            "a conditional distribution needs a grid of levels; fit with, for example, "
            "tau=np.arange(1, 50) / 50"
        )
    X, labels = design_rows(fit, data)
    curves = np.sort(quantiles(fit, X) + effects_at(fit, data), axis=1)
    known = np.flatnonzero(~np.isnan(curves).any(axis=1))
    values = _response_values(values, curves[known])
    check_size(len(X), len(values), "the result", "pass fewer rows or values")
    table = np.full((len(X), len(values)), np.nan)
    for row in known:
        curve = curves[row]
        if not density:
            table[row] = distribution.cdf(values, curve, fit.taus)
        elif curve[-1] - curve[0] > 1e-14 * np.abs(curve).max():
            table[row] = distribution.density(values, curve, fit.taus, fit.nobs)
        else:
            raise JaxqrError(
                f"all fitted quantiles are equal in row {labels[row]}, so it has no density; "
                f"use cdf()"
            )
    return pd.DataFrame(table, labels, pd.Index(values, name=fit.sample.design.response))


def _response_values(values: Any, curves: np.ndarray) -> np.ndarray:
    if values is None:
        if not curves.size:
            raise JaxqrError("no row of the data is complete; fill in the missing values")
        margin = (curves[:, -1] - curves[:, 0]) / 3
        return np.linspace((curves[:, 0] - margin).min(), (curves[:, -1] + margin).max(), 400)
    try:
        return np.ravel(np.asarray(values, dtype=np.float64))
    except (TypeError, ValueError):
        raise JaxqrError("values must be numbers on the scale of the response") from None
