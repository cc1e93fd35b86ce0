"""Conditional quantiles, with their intervals, distribution functions and densities."""

from typing import Any

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.inference import distribution
from jaxqr.models.inputs.rows import refuse_infinite, total
from jaxqr.models.results.fitted import Fitted
from jaxqr.runtime.limits import check_size


def design_rows(fit: Fitted, data: Any) -> tuple[np.ndarray, pd.Index]:
    """X and the row labels of `data`, or of the fit's own rows."""
    if data is None:
        fit.sample.check_unchanged()
        return fit.sample.X, fit.sample.labels
    X, labels = fit.sample.design.new_rows(data)
    if not np.isfinite(total(X)):
        refuse_infinite(np.where(np.isnan(X), 0, X), fit.sample.design.terms, labels)
    return X, labels


def quantiles(fit: Fitted, X: np.ndarray) -> np.ndarray:
    """Rows by levels, as fitted: they may cross."""
    check_size(len(X), len(fit.taus), "the predictions", "pass fewer rows at a time")
    intercepts, slopes = fit.problem.split(fit.estimate.coefficients)
    return intercepts + X @ (slopes[:1] if fit.problem.composite else slopes).T


def predict(
    fit: Fitted, data: Any, interval: bool, alpha: float, rearrange: bool
) -> pd.Series | pd.DataFrame:
    X, labels = design_rows(fit, data)
    parts = {"estimate": quantiles(fit, X)}
    if interval:
        reach = fit.uncertainty.critical_value(alpha) * _errors(fit, X)
        parts |= {"conf_low": parts["estimate"] - reach, "conf_high": parts["estimate"] + reach}
    # Sorting brings both a curve and its band closer to the true, monotone quantiles
    # (Chernozhukov, Fernández-Val and Galichon 2009).
    tables = {
        name: fit.layout.by_level(np.sort(values, axis=1) if rearrange else values, labels)
        for name, values in parts.items()
    }
    return pd.concat(tables, axis=1) if interval else tables["estimate"]


def _errors(fit: Fitted, X: np.ndarray) -> np.ndarray:
    problem, covariance = fit.problem, fit.uncertainty.require(slice(None))
    intercepts, slopes = problem.split(np.arange(len(covariance)))
    Z = np.column_stack([np.ones(len(X)), X]) if problem.intercept else X
    positions = np.column_stack([intercepts, slopes]) if problem.intercept else slopes
    variances = [np.einsum("ij,ij->i", Z @ covariance[np.ix_(k, k)], Z) for k in positions]
    return np.sqrt(np.maximum(np.column_stack(variances), 0))


def conditional(fit: Fitted, data: Any, values: Any, density: bool) -> pd.DataFrame:
    """The distribution function or the density: rows of `data` by `values` of the response."""
    if len(fit.taus) < 3:
        raise JaxqrError(
            "a conditional distribution needs a grid of levels; fit with, for example, "
            "tau=np.arange(1, 50) / 50"
        )
    X, labels = design_rows(fit, data)
    curves = np.sort(quantiles(fit, X), axis=1)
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
