"""A study's rows for readers: which columns they see, and how the numbers are rounded."""

import math
import re
from typing import Any

from jaxqr.report.tables import Grid, as_markdown, as_text

Row = dict[str, Any]

# Readers' tables show these counts only where one is not zero.
_RARE = (
    "infeasible_resamples",
    "unsolved_resamples",
    "infeasible_fits",
    "unsolved_fits",
    "missing_intervals",
    "missing_extras",
)
# And these only where one has a value.
_OPTIONAL = re.compile(r"(.*_)?eff_theory|size|power")


def plain(rows: list[Row]) -> str:
    return as_text(_for_readers(rows))


def markdown(rows: list[Row]) -> str:
    return as_markdown(_for_readers(rows))


def shown(rows: list[Row]) -> list[str]:
    def tells(name: str) -> bool:
        if name in _RARE:
            return any(row[name] for row in rows)
        return not _OPTIONAL.fullmatch(name) or any(_text(row[name], None) for row in rows)

    errors = {f"{name}_se" for name in rows[0]}
    return [name for name in rows[0] if name not in errors and tells(name)]


def _for_readers(rows: list[Row]) -> Grid:
    """Each standard error stands in brackets after its value."""
    names = shown(rows)
    body = [[_text(row[name], row.get(f"{name}_se")) for name in names] for row in rows]
    sides = "".join("l" if isinstance(rows[0][name], str) else "r" for name in names)
    return Grid(names, body, alignment=sides)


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
