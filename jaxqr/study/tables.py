"""Rows as CSV, and for readers as plain text, Markdown and LaTeX. None of it needs pandas."""

import csv
import math
from collections.abc import Callable, Iterable
from typing import IO, Any

import numpy as np

from jaxqr.report.text import for_csv, for_latex, for_markdown, for_terminal

Row = dict[str, Any]

# Readers' tables show these counts only where one is not zero.
_RARE = (
    "infeasible_resamples",
    "unsolved_resamples",
    "infeasible_fits",
    "unsolved_fits",
    "missing_intervals",
)


def write_csv(file: IO[str], blocks: Iterable[Row]) -> None:
    """Each block is one row, or several where it holds arrays. NaN is left empty."""
    writer = csv.writer(file, lineterminator="\n")
    for number, block in enumerate(blocks):
        if number == 0:
            writer.writerow(map(for_csv, block))
        rows = max(np.size(column) for column in block.values())
        columns = (
            map(_csv_value, column.tolist()) if np.ndim(column) else [_csv_value(column)] * rows
            for column in block.values()
        )
        writer.writerows(zip(*columns, strict=True))


def plain(rows: list[Row]) -> str:
    lines = _for_readers(rows, for_terminal)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)


def markdown(rows: list[Row]) -> str:
    head, *body = _for_readers(rows, for_markdown)
    rule = [":--" if side == "l" else "--:" for side in _sides(rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in [head, rule, *body])


def latex(rows: list[Row]) -> str:
    head, *body = (" & ".join(line) + r" \\" for line in _for_readers(rows, for_latex))
    start = rf"\begin{{tabular}}{{{_sides(rows)}}}"
    return "\n".join([start, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def _csv_value(value: Any) -> Any:
    if isinstance(value, str):
        return for_csv(value)
    return "" if isinstance(value, float) and math.isnan(value) else value


def _shown(rows: list[Row]) -> list[str]:
    def tells(name: str) -> bool:
        if name in _RARE:
            return any(row[name] for row in rows)
        return not name.endswith("_eff_theory") or not all(math.isnan(row[name]) for row in rows)

    errors = {f"{name}_se" for name in rows[0]}
    return [name for name in rows[0] if name not in errors and tells(name)]


def _sides(rows: list[Row]) -> str:
    return "".join("l" if isinstance(rows[0][name], str) else "r" for name in _shown(rows))


def _for_readers(rows: list[Row], escape: Callable[[str], str]) -> list[list[str]]:
    """The header and the rows as text, with each standard error in brackets after its value."""
    names = _shown(rows)
    body = [[_text(row[name], row.get(f"{name}_se")) for name in names] for row in rows]
    return [[escape(text) for text in line] for line in [names, *body]]


def _text(value: Any, se: float | None) -> str:
    """A number is rounded where its standard error has two digits."""
    if not isinstance(value, float):
        return str(value)
    if math.isnan(value):
        return ""
    if se is None or not math.isfinite(se):
        return f"{value:.4g}"
    if not 1e-7 < se < 1e4:
        return f"{value:.4g} ({se:.2g})"
    decimals = max(0, 1 - math.floor(math.log10(se)))
    return f"{value:.{decimals}f} ({se:.{decimals}f})"
