"""A study's table for a paper: chosen columns, headings in words, and even digits."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from jaxqr.errors import JaxqrError
from jaxqr.report.tables import Grid, as_latex
from jaxqr.report.text import typeset
from jaxqr.study import limits, summary, tables
from jaxqr.study.outcomes import Replicates, StudyLayout
from jaxqr.study.tables import Row

Columns = str | Sequence[str] | Mapping[str, str] | None

_HEADINGS = {
    "sd": "SD",
    "mse": "MSE",
    "cp": "Coverage",
    "eff": "Efficiency",
    "eff_theory": "Limit in theory",
    "se_ratio": "SE/SD",
    "std_error": "Mean SE",
}
_BY_TERM = ("truth", "bias", "sd", "coverage", "size", "power", "failure_rate")
_PLAIN_DIGITS = 3  # significant ones, of a number without a standard error
_MOST_DIGITS = 6  # past these, a number is written with a power of ten
_MOST_ACROSS = 5  # measures, past which each estimator gets rows of its own


def latex(
    results: Replicates,
    tidy: bool = False,
    columns: Columns = None,
    by_term: bool = False,
    digits: int | None = None,
    errors: bool = True,
) -> str:
    """See `Results.to_latex`."""
    if digits is not None:
        limits.check_whole("digits", digits, 0)
    chosen = [columns] if isinstance(columns, str) else list(columns or ())
    layout, rows = results.layout, _rows_with(chosen, results, tidy or by_term)
    keys = list(layout.cells[0])
    if not (chosen or tidy or by_term) and len(_usual(rows, False)) > len(keys) + _MOST_ACROSS:
        rows = summary.estimator_rows(results)
    labels = [name for name in [*keys, "estimator", "interval", "term"] if name in rows[0]]
    if "interval" not in chosen and len({row.get("interval") for row in rows} - {""}) < 2:
        labels = [name for name in labels if name != "interval"]
    measures = [name for name in chosen or _usual(rows, by_term) if name not in labels]

    own = columns if isinstance(columns, Mapping) else {}
    names = [*labels, *measures]
    header = [own.get(name, name if name in keys else _heading(name, layout)) for name in names]
    body = [_labels([row[name] for row in rows]) for name in labels]
    for name in measures:
        alike = [other for other in measures if _split(other, layout)[0] == _split(name, layout)[0]]
        decimals = max(_decimals(rows, other) for other in alike) if digits is None else digits
        body.append([_number(row, name, decimals, digits is not None, errors) for row in rows])
    sides = "".join("l" if isinstance(rows[0][name], str) else "r" for name in names)
    note = f"{results.outcomes.status.shape[1]:,} replicates."
    if errors and any(f"{name}_se" in rows[0] for name in measures):
        note += " Monte Carlo standard errors in brackets."
    grid = Grid(header, list(map(list, zip(*body, strict=True))), alignment=sides)
    return as_latex(grid, _typeset, note)


def _rows_with(names: list[str], results: Replicates, by_term: bool) -> list[Row]:
    """The first of the study's tables that has all these columns."""
    makers = [summary.readers_rows, summary.cell_rows, summary.estimator_rows] * (not by_term)
    known: dict[str, Any] = {}
    for make in [*makers, summary.tidy_rows]:
        rows = make(results)
        if set(names) <= rows[0].keys():
            return rows
        known |= rows[0]
    for name in (name for name in names if name not in known):
        offered = ", ".join(name for name in known if not name.endswith("_se"))
        raise JaxqrError(f"there is no column {name!r}; choose among {offered}")
    raise JaxqrError(
        f"no one table has all of {', '.join(names)}; choose columns of table(), of "
        "table(by_estimator=True) or of tidy()"
    )


def _usual(rows: list[Row], by_term: bool) -> list[str]:
    def tells(name: str) -> bool:
        values = [
            row[name] for row in rows if isinstance(row[name], str) or not math.isnan(row[name])
        ]
        return any(values) if name.startswith("fail") else bool(values)

    left_out = {"replicates", "interval"}
    if "failed_resamples" in rows[0]:
        left_out |= {"infeasible_resamples", "unsolved_resamples"}
    names = [name for name in tables.shown(rows) if name not in left_out and tells(name)]
    return [name for name in names if name in _BY_TERM or not by_term]


def _split(name: str, layout: StudyLayout) -> tuple[str, list[str]]:
    """A column's measure, and what it is of: "cp" and ["cqr", "basic"] for cqr_basic_cp."""
    about = []
    for estimator in sorted(layout.estimators, key=len, reverse=True):
        if name.startswith(f"{estimator}_") and name not in _HEADINGS:
            about, name = [estimator], name.removeprefix(f"{estimator}_")
            break
    for suffix, measure in ("_cp", "cp"), ("_reject", "rejections"):
        if name.endswith(suffix):
            return measure, about + [name.removesuffix(suffix)] * (name != "interval_cp")
    return name, about


def _heading(name: str, layout: StudyLayout) -> str:
    measure, about = _split(name, layout)
    words = _HEADINGS.get(measure, measure[:1].upper() + measure[1:].replace("_", " "))
    return f"{words} ({', '.join(about)})" if about else words


def _labels(values: list[Any]) -> list[str]:
    """A grid's numbers get the fewest decimals that show all of them."""
    numbers = [value for value in values if type(value) in (int, float)]
    for decimals in range(_MOST_DIGITS + 1):
        if all(math.isclose(round(number, decimals), number) for number in numbers):
            return [f"{v:.{decimals}f}" if type(v) in (int, float) else str(v) for v in values]
    return [f"{value:g}" if type(value) is float else str(value) for value in values]


def _number(row: Row, name: str, decimals: int, exactly: bool, bracketed: bool) -> str:
    value, error = row[name], row.get(f"{name}_se", math.nan)
    if isinstance(value, Integral):
        return f"{value:,}"
    if not math.isfinite(value):
        return "" if math.isnan(value) else "-" * (value < 0) + "∞"
    long = len(f"{abs(value):.{decimals}f}".replace(".", "").removeprefix("0")) > _MOST_DIGITS
    form = ".2e" if long and not exactly else f"z.{decimals}f"
    return f"{value:{form}}" + f" ({error:{form}})" * (bracketed and math.isfinite(error))


def _decimals(rows: list[Row], name: str) -> int:
    """Enough for the first digit of the column's smallest standard error."""
    pairs = [(row[name], row.get(f"{name}_se", math.nan)) for row in rows]
    # An error this far below its value is only the rounding of a constant.
    if known := [error for value, error in pairs if 1e-12 * abs(value) < error < math.inf]:
        return max(0, -math.floor(math.log10(min(known))))
    sizes = [abs(value) for value, _ in pairs if 0 < abs(value) < math.inf]
    most = max(0, _PLAIN_DIGITS - 1 - math.floor(math.log10(min(sizes, default=1))))
    exact = (d for d in range(most) if all(math.isclose(round(size, d), size) for size in sizes))
    return next(exact, most)


def _typeset(cell: str) -> str:
    return " ".join(map(typeset, cell.split(" ")))
