"""What a fit's summary says."""

import math
from collections.abc import Sequence

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.inference.methods import METHODS
from jaxqr.inputs.terms import chosen_columns
from jaxqr.report.summary import WIDTH, Summary
from jaxqr.report.tables import Grid, panels
from jaxqr.results.comparison import count_clusters, levels_side_by_side
from jaxqr.results.fitted import Fitted, statistics
from jaxqr.results.notes import notes_on

_MOST_LEVELS_TESTED = 20
_MOST_LEVELS_IN_FULL = 5
_MOST_WEIGHTS_SHOWN = 4
_MOST_LINES = 120  # of levels side by side; a longer table keeps only some of its levels


def summarise(fit: Fitted, alpha: float, terms: str | Sequence[str] | None) -> Summary:
    kind = "Composite quantile regression" if fit.problem.composite else "Quantile regression"
    shown = chosen_columns(terms, fit.sample.terms, fit.sample.design.groups)
    numbers = np.column_stack(list(statistics(fit.uncertainty, alpha).values()))
    brief = len(fit.taus) > _MOST_LEVELS_IN_FULL and not fit.problem.composite
    tables = [_brief_table(fit, shown)] if brief else _tables(fit, numbers, shown, alpha)
    facts = about_the_fit(fit)
    facts += _inference(fit, None if brief else alpha) + _equal_slopes(fit, shown)
    if fit.diagnostics is not None:
        facts += fit.diagnostics.rows()
    return Summary.of(f"{kind}: {fit.sample.design.formula}", facts, tables, notes_on(fit), brief)


def about_the_fit(fit: Fitted) -> list[tuple[str, str]]:
    facts = [("Rows", _rows(fit)), ("Fit", _solver(fit) + fit._qualifier)]
    if (weights := fit.problem.level_weights) is None:
        return facts
    heaviest = np.sort(np.argsort(-weights, kind="stable")[:_MOST_WEIGHTS_SHOWN])
    shown = [
        f"{weights[k] / weights.sum():.2g} at {fit.taus[k]:.4g}" for k in heaviest if weights[k]
    ]
    rest = int(np.count_nonzero(weights)) - len(shown)
    return [*facts, ("Level weights", ", ".join(shown) + f" and {rest} more" * (rest > 0))]


def _rows(fit: Fitted) -> str:
    rows = fit.sample.rows
    text = f"{fit.nobs:,}"
    if rows.weights is not None:
        text += ", weighted"
    survey = fit.problem.design
    if clusters := count_clusters(fit):
        text += f", in {clusters} clusters"
    if survey.strata is not None:
        text += f"{' within' if clusters else ', in'} {survey.strata.max() + 1:,} strata"
    if survey.scales is not None:
        text += f", with {len(survey.scales):,} sets of replicate weights"
    if rows.excluded:
        text += f"; {rows.excluded:,} outside the subset"
    if rows.missing:
        text += f"; {rows.missing:,} dropped for missing values"
    if rows.weightless:
        text += f"; {rows.weightless:,} dropped for zero or negligible weight"
    return text


def _solver(fit: Fitted) -> str:
    if not fit.bandwidth:
        return "exact"
    return f"smoothed, {fit.problem.kernel} kernel, bandwidth {fit.bandwidth:.4g}"


def _inference(fit: Fitted, alpha: float | None) -> list[tuple[str, str]]:
    """`alpha` is None where the summary shows no intervals."""
    uncertainty = fit.uncertainty
    if uncertainty.bootstrap is None:
        method = METHODS[fit.se].description + (
            ", by cluster" if fit.problem.clusters is not None else ""
        )
        intervals = (
            f"Student's t with {_degrees(uncertainty.df, uncertainty.reasons)} degrees of freedom"
        )
    else:
        method, intervals = uncertainty.bootstrap.describe(), "bootstrap percentiles"
    facts = [("Standard errors", f"{fit.se} ({method})")]
    if alpha is not None and not all(uncertainty.reasons):
        facts.append(("Intervals", f"{100 * (1 - alpha):g}%, {intervals}"))
    return facts


def _degrees(df: np.ndarray, reasons: list[str]) -> str:
    shown = [each for each, reason in zip(df, reasons, strict=True) if not reason] or [0]
    return " to ".join(dict.fromkeys(f"{each:,.0f}" for each in (min(shown), max(shown))))


def _equal_slopes(fit: Fitted, shown: list[str]) -> list[tuple[str, str]]:
    slopes = [term for term in shown if term in fit.sample.design.terms]
    if fit.problem.composite or not slopes or not 1 < len(fit.taus) <= _MOST_LEVELS_TESTED:
        return []
    try:
        test = fit.equal_slopes_test(slopes)
    except JaxqrError as error:
        return [] if any(fit.uncertainty.reasons) else [("Equal slopes", f"not tested: {error}")]
    result = (
        f"F({test.df}, {test.df_denom:.0f}) = {test.statistic:.4g}, p-value {_p_value(test.pvalue)}"
    )
    some = len(slopes) < len(fit.sample.design.terms)
    return [("Equal slopes", result + ", for the terms shown" * some)]


def _brief_table(fit: Fitted, shown: list[str]) -> Grid:
    count = len(fit.taus)
    grid = levels_side_by_side(fit, shown, range(count))
    parts = panels(grid, WIDTH)
    room = max(1, _MOST_LINES // (len(grid.rows) + len(grid.footer) + 3))
    if len(parts) <= room:
        return grid._replace(title="Estimates, with standard errors in brackets")
    # An odd number of levels keeps the middle one.
    kept = (room * (len(parts[0].header) - 1) - 1) | 1
    levels = np.linspace(0, count - 1, kept).round().astype(int)
    return levels_side_by_side(fit, shown, levels.tolist())._replace(
        title=f"Estimates at {kept} of {count} levels, with standard errors in brackets; "
        f"tidy() has all"
    )


def _tables(fit: Fitted, numbers: np.ndarray, shown: list[str], alpha: float) -> list[Grid]:
    """`numbers` has a row for each coefficient, in the columns of `statistics`."""
    shares, count = np.atleast_1d(fit.prsquared), len(fit.taus)
    if not fit.problem.composite:
        levels = zip(fit.taus, shares, fit.layout.positions(shown), strict=True)
        return [
            _table(f"tau = {tau:g}{_share(share)}", numbers[rows], shown, alpha)
            for tau, share, rows in levels
        ]
    slopes = [term for term in shown if term != "Intercept"]
    tables = []
    if slopes:
        title = f"Slopes at {count} levels{_share(shares[0])}"
        tables.append(_table(title, numbers[fit.layout.positions(slopes)[0]], slopes, alpha))
    if "Intercept" in shown:
        names = [f"tau = {tau:.4g}" for tau in fit.taus]
        tables.append(_table("Intercepts", numbers[:count], names, alpha))
    return tables


def _share(share: float) -> str:
    return "" if math.isnan(share) else f", pseudo-R2 = {round(share, 4) + 0.0:.4f}"


def _table(title: str, numbers: np.ndarray, names: list[str], alpha: float) -> Grid:
    ends = [f"{50 * alpha:g}%", f"{100 - 50 * alpha:g}%"]
    rows = [[name, *_cells(*row)] for name, row in zip(names, numbers.tolist(), strict=True)]
    return Grid(["", "estimate", "std. error", "t", "p-value", *ends], rows, title)


def _cells(estimate: float, error: float, t: float, p: float, low: float, high: float) -> list[str]:
    if math.isnan(error):
        return [f"{estimate:.6g}", *["-"] * 5]
    # An estimate that dwarfs its error, such as an intercept near 1e9, needs more digits.
    digits = min(15, max(6, 3 + math.ceil(math.log10(1 + abs(t)))))
    value, *ends = (f"{number:.{digits}g}" for number in (estimate, low, high))
    return [value, f"{error:.6g}", f"{t:.2f}" if abs(t) < 1e4 else f"{t:.2e}", _p_value(p), *ends]


def _p_value(p: float) -> str:
    return "<0.0001" if p < 1e-4 else f"{p:.4f}"
