"""Conditional quantiles, with their intervals, distribution functions and densities."""

from typing import Any

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.inference import distribution
from jaxqr.inference.methods import solution_sandwich
from jaxqr.inference.student import critical_value
from jaxqr.inputs import arguments
from jaxqr.inputs.rows import refuse_infinite, total
from jaxqr.results.fitted import Fitted
from jaxqr.runtime.limits import check_size

# Past so many rows, exact degrees of freedom cost much and change an interval by little.
_FEW_ROWS = 1024
_AT_ONCE = 192


def design_rows(fit: Any, data: Any) -> tuple[np.ndarray, pd.Index]:
    """X and the row labels of `data`, or of the own rows of whatever has a `sample`."""
    if data is None:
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
    parts = {"estimate": quantiles(fit, X) + fit._effects_at(data)}
    if interval:
        reach = _reaches(fit, X, arguments.significance(alpha))
        parts |= {"conf_low": parts["estimate"] - reach, "conf_high": parts["estimate"] + reach}
    # Sorting brings both a curve and its band closer to the true, monotone quantiles
    # (Chernozhukov, Fernández-Val and Galichon 2009).
    tables = {
        name: fit.layout.by_level(np.sort(values, axis=1) if rearrange else values, labels)
        for name, values in parts.items()
    }
    return pd.concat(tables, axis=1) if interval else tables["estimate"]


def _reaches(fit: Fitted, X: np.ndarray, alpha: float) -> np.ndarray:
    """Half the width of each row's interval at each level."""
    problem, covariance = fit.problem, fit.uncertainty.require(slice(None))
    intercepts, slopes = problem.split(np.arange(len(covariance)))
    Z = np.column_stack([np.ones(len(X)), X]) if problem.intercept else X
    positions = np.column_stack([intercepts, slopes]) if problem.intercept else slopes
    blocks = [covariance[np.ix_(k, k)] for k in positions]
    variances = np.column_stack([np.einsum("ij,ij->i", Z @ block, Z) for block in blocks])
    if fit.se == "sandwich" and fit.nobs <= _FEW_ROWS and len(X):
        df = _own_df(fit, np.nan_to_num(Z))
    else:
        levels = zip(blocks, fit.uncertainty.df[positions], strict=True)
        df = np.column_stack([_blended_df(fit, Z, *level) for level in levels])
    return critical_value(df, alpha) * np.sqrt(np.maximum(variances, 0))


def _own_df(fit: Fitted, Z: np.ndarray) -> np.ndarray:
    """Each prediction's degrees of freedom, as if it were a coefficient: a pass over the sample."""
    count, parts = len(fit.taus), []
    for rows in np.array_split(Z, -(-len(Z) // max(_AT_ONCE // count, 1))):
        if fit.problem.composite:
            levels = np.repeat(np.eye(count), len(rows), axis=0)
            rows = np.hstack([levels, np.tile(rows[:, 1:], (count, 1))])
        parts.append(solution_sandwich(fit.solution, rows).df.reshape(count, -1).T)
    return np.concatenate(parts)


def _blended_df(fit: Fitted, Z: np.ndarray, covariance: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Each slope lends its own as far as it adds to the variance at the sample's centre."""
    centre = np.zeros(len(df))
    if fit.problem.intercept:
        centre = np.append(1, fit.estimate.weights @ fit.problem.X)
    added = (Z - centre) ** 2 * covariance.diagonal()
    least = max(centre @ covariance @ centre, np.finfo(float).tiny)
    return (added.sum(axis=1) + least) / (added @ (1 / df) + least / df.max())


def conditional(fit: Fitted, data: Any, values: Any, density: bool) -> pd.DataFrame:
    """The distribution function or the density: rows of `data` by `values` of the response."""
    if len(fit.taus) < 3:
        raise JaxqrError(
            "a conditional distribution needs a grid of levels; fit with, for example, "
            "tau=np.arange(1, 50) / 50"
        )
    X, labels = design_rows(fit, data)
    curves = np.sort(quantiles(fit, X) + fit._effects_at(data), axis=1)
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
