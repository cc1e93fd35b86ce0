"""What a fit's summary says."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.report.summary import Summary, Table
from jaxqr.models.results.uncertainty import METHODS

if TYPE_CHECKING:
    from jaxqr.models.results.fit import Fit

_MOST_LEVELS_TESTED = 20


def summarise(fit: "Fit", alpha: float) -> Summary:
    kind = "Composite quantile regression" if fit.problem.composite else "Quantile regression"
    tables = _tables(fit, alpha)
    facts = [("Rows", _rows(fit)), ("Fit", _solver(fit)), *_inference(fit, alpha)]
    if fit.diagnostics is not None:
        facts += fit.diagnostics.rows()
    return Summary.of(f"{kind}: {fit.sample.design.formula}", facts, tables, fit.notes)


def _rows(fit: "Fit") -> str:
    rows = fit.sample.rows
    text = f"{fit.nobs:,}"
    if rows.weights is not None:
        text += ", weighted"
    if rows.clusters is not None:
        text += f", in {fit.df_resid + 1:,} clusters"
    if rows.missing:
        text += f"; {rows.missing:,} dropped for missing values"
    if rows.weightless:
        text += f"; {rows.weightless:,} dropped for zero or negligible weight"
    return text


def _solver(fit: "Fit") -> str:
    if not fit.bandwidth:
        return "exact"
    return f"smoothed, {fit.problem.kernel} kernel, bandwidth {fit.bandwidth:.4g}"


def _inference(fit: "Fit", alpha: float) -> list[tuple[str, str]]:
    uncertainty, level = fit.uncertainty, f"{100 * (1 - alpha):g}%"
    if uncertainty.bootstrap is None:
        method = METHODS[fit.se] + (", by cluster" if fit.problem.clusters is not None else "")
        intervals = f"{level}, Student's t with {uncertainty.df:,} degrees of freedom"
    else:
        method, intervals = uncertainty.bootstrap.describe(), f"{level}, bootstrap percentiles"
    facts = [("Standard errors", f"{fit.se} ({method})")]
    if not all(uncertainty.reasons):
        facts.append(("Intervals", intervals))
    if len(fit.taus) <= _MOST_LEVELS_TESTED:
        try:
            test = fit.equal_slopes_test()
        except JaxqrError:  # the fit has nothing to compare, or nothing to compare it by
            return facts
        result = f"F({test.df}, {test.df_denom}) = {test.statistic:.4g}"
        facts.append(("Equal slopes", f"{result}, p-value {_p_value(test.pvalue)}"))
    return facts


def _tables(fit: "Fit", alpha: float) -> list[Table]:
    tidy, shares = fit.tidy(alpha), np.atleast_1d(fit.prsquared)
    if not fit.problem.composite:
        levels = zip(tidy.groupby("tau"), shares, strict=True)
        return [
            _table(f"tau = {tau:g}{_share(share)}", rows, rows["term"], alpha)
            for (tau, rows), share in levels
        ]
    intercepts, slopes = tidy.iloc[: len(fit.taus)], tidy.iloc[len(fit.taus) :]
    tables = [
        _table(
            f"Slopes at {len(fit.taus)} levels{_share(shares[0])}", slopes, slopes["term"], alpha
        ),
        _table("Intercepts", intercepts, [f"tau = {tau:.4g}" for tau in fit.taus], alpha),
    ]
    return [table for table in tables if table.rows]


def _share(share: float) -> str:
    return "" if math.isnan(share) else f", pseudo-R2 = {round(share, 4) + 0.0:.4f}"


def _table(title: str, tidy: pd.DataFrame, names: Any, alpha: float) -> Table:
    header = [
        "",
        "estimate",
        "std. error",
        "t",
        "p-value",
        f"{50 * alpha:g}%",
        f"{100 - 50 * alpha:g}%",
    ]
    rows = [[name, *_cells(row)] for name, row in zip(names, tidy.itertuples(), strict=True)]
    return Table(title, header, rows)


def _cells(row: Any) -> list[str]:
    if math.isnan(row.std_error):
        return [f"{row.estimate:.6g}", *["-"] * 5]
    # An estimate that dwarfs its error, such as an intercept near 1e9, needs more digits.
    digits = min(15, max(6, 3 + math.ceil(math.log10(1 + abs(row.statistic)))))
    estimate, low, high = (f"{v:.{digits}g}" for v in (row.estimate, row.conf_low, row.conf_high))
    t = f"{row.statistic:.2f}" if abs(row.statistic) < 1e4 else f"{row.statistic:.2e}"
    return [estimate, f"{row.std_error:.6g}", t, _p_value(row.p_value), low, high]


def _p_value(p: float) -> str:
    return "<0.0001" if p < 1e-4 else f"{p:.4f}"
