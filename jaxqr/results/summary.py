"""What a fit's summary says."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxqr.core.weighted import effective_size
from jaxqr.errors import JaxqrError
from jaxqr.estimation.sampling import Sampling
from jaxqr.inference.methods import DESCRIPTIONS
from jaxqr.inference.uncertainty import Uncertainty
from jaxqr.inputs import arguments
from jaxqr.inputs.rows import Rows
from jaxqr.inputs.terms import chosen_columns
from jaxqr.report.summary import WIDTH, Summary
from jaxqr.report.tables import Grid, panels
from jaxqr.results import wording
from jaxqr.results.diagnostics import test_row, weight_rows
from jaxqr.results.estimates import statistics
from jaxqr.results.notes import notes_on
from jaxqr.results.resampling import describe

if TYPE_CHECKING:
    from jaxqr.results.fit import Fit

_MOST_LEVELS_TESTED = 20
_MOST_LEVELS_IN_FULL = 5
_MOST_WEIGHTS_SHOWN = 4
_MOST_LINES = 120  # of levels side by side; a longer table keeps only some of its levels


def summarise(fit: "Fit", alpha: float, terms: str | Sequence[str] | None) -> Summary:
    if fit.selection is not None:
        return _penalised(fit, alpha, terms)
    kind = "Composite quantile regression" if fit.problem.composite else "Quantile regression"
    shown = chosen_columns(terms, fit.sample.terms, fit.sample.design.groups)
    numbers = np.column_stack(list(statistics(fit.uncertainty, alpha).values()))
    brief = len(fit.taus) > _MOST_LEVELS_IN_FULL and not fit.problem.composite
    tables = [_brief_table(fit, shown)] if brief else _tables(fit, numbers, shown, alpha)
    facts = about_the_fit(fit)
    facts += about_inference(fit.se, about_errors(fit), fit.uncertainty, None if brief else alpha)
    facts += _equal_slopes(fit, shown)
    if fit.diagnostics is not None:
        facts += fit.diagnostics.rows()
    return Summary.of(f"{kind}: {fit.sample.design.formula}", facts, tables, notes_on(fit), brief)


def _penalised(fit: "Fit", alpha: float, terms: str | Sequence[str] | None) -> Summary:
    assert fit.selection is not None
    arguments.significance(alpha)
    composite, facts = fit.problem.composite, about_the_fit(fit) + fit.selection.facts()
    if (test := fit.aux_test) is not None and test.df:
        facts.append(test_row(test))
    table, levels = wording.shown_params(fit, terms), [f"tau = {tau:.4g}" for tau in fit.taus]
    tables = [_grid([f"at {len(levels)} levels"] if composite else levels, table)] * (
        len(table) > 0
    )
    if composite:
        tables.append(_grid(["Intercept"], fit.intercepts.set_axis(levels).to_frame()))
    title = f"Penalised {'composite ' * composite}quantile regression: {fit.sample.design.formula}"
    return Summary.of(title, facts, tables, fit.notes, wrap=True)


def _grid(header: list[str], table: pd.DataFrame) -> Grid:
    rows = zip(table.index, table.to_numpy().tolist(), strict=True)
    return Grid(["", *header], [[name, *(f"{v:.6g}" for v in values)] for name, values in rows])


def about_the_fit(fit: "Fit") -> list[tuple[str, str]]:
    facts = [
        ("Rows", about_rows(fit.nobs, fit.sample.rows)),
        ("Fit", _solver(fit) + wording.qualifier(fit)),
    ]
    if (observed := fit.sample.rows.observed) is not None:
        side = "left" if fit.problem.left_censored else "right"
        facts.append(("Censored", f"{(~observed).sum():,} rows, on the {side} (Portnoy's weights)"))
    facts += [("Reweighted", step) for step in fit.sample.reweighting]
    if fit.sample.reweighting and fit.diagnostics is None:
        weights = fit.estimate.weights
        facts += weight_rows(effective_size(weights), weights.max(), fit.nobs)
    if references := fit.sample.design.references:
        facts.append(
            ("Reference levels", ", ".join(f"{name} = {level}" for name, level in references))
        )
    if (weights := fit.problem.level_weights) is None:
        return facts
    heaviest = np.sort(np.argsort(-weights, kind="stable")[:_MOST_WEIGHTS_SHOWN])
    shown = [
        f"{weights[k] / weights.sum():.2g} at {fit.taus[k]:.4g}" for k in heaviest if weights[k]
    ]
    rest = int(np.count_nonzero(weights)) - len(shown)
    return [*facts, ("Level weights", ", ".join(shown) + f" and {rest} more" * (rest > 0))]


def about_rows(count: int, rows: Rows) -> str:
    text, survey = f"{count:,}", rows.sampling
    if rows.weights is not None:
        text += ", weighted"
    if clusters := wording.count_clusters(survey):
        text += f", in {clusters} clusters"
    if survey.strata is not None:
        text += f"{' within' if clusters else ', in'} {survey.strata.max() + 1:,} strata"
    if survey.periods is not None:
        text += f", in {survey.periods.max() + 1:,} periods"
    if survey.scales is not None:
        text += f", with {len(survey.scales):,} sets of replicate weights"
    if rows.incomplete.size:
        text += f"; {rows.incomplete.size:,} incomplete ones inform the weights"
    if rows.excluded:
        text += f"; {rows.excluded:,} outside the subset"
    if rows.missing:
        text += f"; {rows.missing:,} dropped for missing values"
    if rows.weightless:
        text += f"; {rows.weightless:,} dropped for zero or negligible weight"
    return text


def _solver(fit: "Fit") -> str:
    if not fit.bandwidth:
        return "exact"
    return f"smoothed, {fit.problem.kernel} kernel, bandwidth {fit.bandwidth:.4g}"


def about_errors(fit: "Fit") -> str:
    if fit.uncertainty.draws is not None:
        return describe(fit.assessment.own_draws)
    return DESCRIPTIONS.get(fit.se, "a penalised fit") + about_units(fit.problem.sampling)


def about_units(sampling: Sampling) -> str:
    if sampling.periods is not None and (units := sampling.independent_units):
        return ", with {:,} {}".format(*units)
    return ", by cluster" * (sampling.clusters is not None)


def about_inference(
    se: str, method: str, uncertainty: Uncertainty, alpha: float | None
) -> list[tuple[str, str]]:
    """`alpha` is None where the summary shows no intervals."""
    intervals = "bootstrap percentiles"
    if uncertainty.draws is None:
        intervals = f"Student's t with {_degrees(uncertainty)} degrees of freedom"
    intervals += ", widened for the effects' bias" * (uncertainty.bias is not None)
    facts = [("Standard errors", f"{se} ({method})")]
    if alpha is not None and not all(uncertainty.interval_reasons):
        facts.append(("Intervals", f"{100 * (1 - alpha):g}%, {intervals}"))
    return facts


def _degrees(uncertainty: Uncertainty) -> str:
    found = uncertainty.marginals
    shown = found.df[~np.isnan(found.errors)].tolist() or [0]
    return " to ".join(dict.fromkeys(f"{each:,.0f}" for each in (min(shown), max(shown))))


def _equal_slopes(fit: "Fit", shown: list[str]) -> list[tuple[str, str]]:
    slopes = [term for term in shown if term in fit.sample.design.terms]
    if fit.problem.composite or not slopes or not 1 < len(fit.taus) <= _MOST_LEVELS_TESTED:
        return []
    try:
        test = fit.equal_slopes_test(slopes)
    except JaxqrError as error:
        return (
            []
            if any(fit.uncertainty.interval_reasons)
            else [("Equal slopes", f"not tested: {error}")]
        )
    result = (
        f"F({test.df}, {test.df_denom:.0f}) = {test.statistic:.4g}, p-value {_p_value(test.pvalue)}"
    )
    some = len(slopes) < len(fit.sample.design.terms)
    return [("Equal slopes", result + ", for the terms shown" * some)]


def _side_by_side(fit: "Fit", terms: list[str], levels: Sequence[int]) -> Grid:
    found, places = fit.uncertainty.marginals, fit.layout.positions(terms)[list(levels)]
    rows = []
    for term, own in zip(terms, places.T, strict=True):
        pairs = [wording.cells(found.estimates[j], found.errors[j], wording.DIGITS) for j in own]
        rows += [
            [label, *cells]
            for label, cells in zip((term, ""), zip(*pairs, strict=True), strict=True)
        ]
    footer = [["Pseudo-R2", *(wording.pseudo_r_squared(fit, level) for level in levels)]]
    return Grid(["tau", *(f"{fit.taus[level]:.4g}" for level in levels)], rows, footer=footer)


def _brief_table(fit: "Fit", shown: list[str]) -> Grid:
    count = len(fit.taus)
    grid = _side_by_side(fit, shown, range(count))
    parts = panels(grid, WIDTH)
    room = max(1, _MOST_LINES // (len(grid.rows) + len(grid.footer) + 3))
    if len(parts) <= room:
        return grid._replace(title="Estimates, with standard errors in brackets")
    # An odd number of levels keeps the middle one.
    kept = (room * (len(parts[0].header) - 1) - 1) | 1
    levels = np.linspace(0, count - 1, kept).round().astype(int)
    return _side_by_side(fit, shown, levels.tolist())._replace(
        title=f"Estimates at {kept} of {count} levels, with standard errors in brackets; "
        f"tidy() has all"
    )


def _tables(fit: "Fit", numbers: np.ndarray, shown: list[str], alpha: float) -> list[Grid]:
    """`numbers` has a row for each coefficient, in the columns of `statistics`."""
    shares, count = np.atleast_1d(fit.prsquared), len(fit.taus)
    if not fit.problem.composite:
        levels = zip(fit.taus, shares, fit.layout.positions(shown), strict=True)
        return [
            table_of(f"tau = {tau:g}{_share(share)}", numbers[rows], shown, alpha)
            for tau, share, rows in levels
        ]
    slopes = [term for term in shown if term != "Intercept"]
    tables = []
    if slopes:
        title = f"Slopes at {count} levels{_share(shares[0])}"
        tables.append(table_of(title, numbers[fit.layout.positions(slopes)[0]], slopes, alpha))
    if "Intercept" in shown:
        names = [f"tau = {tau:.4g}" for tau in fit.taus]
        tables.append(table_of("Intercepts", numbers[:count], names, alpha))
    return tables


def _share(share: float) -> str:
    return "" if math.isnan(share) else f", pseudo-R2 = {round(share, 4) + 0.0:.4f}"


def table_of(title: str, numbers: np.ndarray, names: list[str], alpha: float) -> Grid:
    ends = [f"{50 * alpha:g}%", f"{100 - 50 * alpha:g}%"]
    rows = [[name, *_cells(*row)] for name, row in zip(names, numbers.tolist(), strict=True)]
    return Grid(["", "estimate", "std. error", "t", "p-value", *ends], rows, title)


def _cells(estimate: float, error: float, t: float, p: float, low: float, high: float) -> list[str]:
    if math.isnan(error):
        return [f"{estimate:.6g}", *["-"] * 5]
    # An estimate that dwarfs its error, such as an intercept near 1e9, needs more digits.
    digits = min(15, max(6, 3 + math.ceil(math.log10(1 + abs(t))))) if error else 6
    value, *ends = (f"{number:.{digits}g}" for number in (estimate, low, high))
    ratio = "-" if math.isnan(t) else f"{t:.2f}" if abs(t) < 1e4 else f"{t:.2e}"
    return [value, f"{error:.6g}", ratio, *(["-"] * 3 if math.isnan(p) else [_p_value(p), *ends])]


def _p_value(p: float) -> str:
    return "<0.0001" if p < 1e-4 else f"{p:.4f}"
