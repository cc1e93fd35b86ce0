"""Which cells are numbers, missing values or a factor's levels. What is unclear is refused."""

import re
import unicodedata
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from jaxqr.cli.readers.reading import Dialect
from jaxqr.errors import JaxqrError

# Not "-", which accountants write for zero, nor "None", which is a fair name for a level.
MISSING = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", ".")
_SPACES = " \t\u00a0\u202f"
_NUMBER = r"[-+]?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?"
# A number with something round it: $12, 12%, (12), 12 kg, EUR 1.50, or a date.
_DRESSED_NUMBER = r"\W*\d.*|.*\d[.,]\d.*|[A-Z]{3} \d+"


def literal(text: str) -> str:
    """`text` as an SQL string."""
    return "'" + text.replace("'", "''") + "'"


def tidied(cell: str) -> str:
    """Cells that differ only in their kind of space or accent would pass for two levels."""
    return " ".join(unicodedata.normalize("NFC", cell).split())


def _missing(dialect: Dialect) -> list[str]:
    return ["", *(MISSING if dialect.missing is None else dialect.missing)]


def number(column: str, dialect: Dialect) -> str:
    """SQL for a column's cells as numbers: NaN where missing, and NULL where no number."""
    bare = f"trim({column}, {literal(_SPACES)})"
    digits = f"replace({bare}, '−', '-')"
    if dialect.thousands:
        marks = {" ": _SPACES, "'": "'’"}.get(dialect.thousands, dialect.thousands)
        # Groups of three, or India's of two. A mark elsewhere is no thousands separator.
        grouped = rf"[-+]?[1-9]\d{{0,2}}([{marks}]\d{{2,3}})*[{marks}]\d{{3}}"
        grouped += rf"([{dialect.decimal_mark}]\d*)?"
        digits = (
            f"CASE WHEN regexp_full_match({digits}, {literal(grouped)}) "
            f"THEN translate({digits}, {literal(marks)}, '') ELSE {digits} END"
        )
    if dialect.decimal_mark == ",":
        attempts = [f"replace(replace({text}, '.', '!'), ',', '.')" for text in (column, digits)]
    else:
        attempts = [column, digits]  # the first reads nearly every cell, and quickly
    casts = ", ".join(f"TRY_CAST({text} AS DOUBLE)" for text in attempts)
    tokens = ", ".join(map(literal, _missing(dialect)))
    absent = f"CASE WHEN coalesce({bare}, '') IN ({tokens}) THEN 'NaN'::DOUBLE END"
    # SQL would read the label 2020_01 as a number.
    return f"coalesce(CASE WHEN NOT contains({column}, '_') THEN coalesce({casts}) END, {absent})"


def without_codes(numbers: np.ndarray, dialect: Dialect) -> np.ndarray:
    """NaN for the values, such as -999, that --missing lists."""
    if not dialect.missing:
        return numbers
    listed = [token.replace(dialect.decimal_mark, ".") for token in dialect.missing]
    return np.where(np.isin(numbers, pd.to_numeric(listed, errors="coerce")), np.nan, numbers)


def as_labels(text: pd.Series, numbers: np.ma.MaskedArray, dialect: Dialect) -> pd.Series:
    """A factor or clusters. Numbers order the levels, unless two labels would become one."""
    levels = _levels(text, dialect)
    values = pd.Series(without_codes(numbers.filled(np.nan), dialect), text.index)
    if np.ma.is_masked(numbers) or values.nunique() != levels[values.notna()].nunique():
        return levels
    whole = (values.dropna() % 1 == 0).all() and not values.abs().gt(2**53).any()
    return values.astype("Int64") if whole else values


def as_words(text: pd.Series, unread: np.ndarray, dialect: Dialect) -> pd.Series:
    """A column in which the `unread` cells are no numbers: true or false, a factor, or an error."""
    levels = _levels(text, dialect)
    if levels.dtype != "boolean":
        refuse_numbers(levels.dropna(), text[unread])
    return levels


def _levels(text: pd.Series, dialect: Dialect) -> pd.Series:
    levels = text.mask(text.isin(_missing(dialect)))
    others = levels.dropna().unique()
    if len(others) and all(level.lower() in ("true", "false") for level in others):
        return levels.map({level: level.lower() == "true" for level in others}).astype("boolean")
    codes = len(others) and all(re.fullmatch("[A-Z]{2,5}", level) for level in others)
    if codes and dialect.missing is None and text.eq("NA").any():
        raise JaxqrError(
            f"column {text.name!r} holds NA in row {text.eq('NA').idxmax()}, among codes such as "
            f"{others[0]}; give --missing NA if it means missing, or --missing '' if not"
        )
    return levels


def refuse_numbers(text: pd.Series, unread: pd.Series | None = None) -> None:
    """Text that holds a number, or mostly looks like numbers, must not pass for a factor."""
    distinct = pd.Series(text.unique(), dtype=object)
    # Both tests look at a column of unique names only so far.
    some = distinct[:: len(distinct) // 10_000 + 1].str.strip()
    if not (some.str.fullmatch(_NUMBER).any() or some.str.fullmatch(_DRESSED_NUMBER).mean() > 0.5):
        return
    if unread is None:
        row, cell, remedy = text.index[0], text.iloc[0], "store the column as numbers, not as text"
    else:
        row, cell = unread.index[0], unread.iloc[0]
        remedy = _remedy(cell, str(text.name))
    raise JaxqrError(
        f"column {text.name!r} holds {cell[:40]!r} in row {row}, which was not read as a number; "
        f"{remedy}. If the column is a factor, write C({_quoted(str(text.name))})"
    )


def _remedy(cell: str, name: str) -> str:
    if cell.lstrip("\ufeff") == name:
        return "the header is repeated there, so delete that row"
    if not re.fullmatch(_NUMBER, cell.replace("’", "'").replace("−", "-")):
        return "correct the cell, or give --missing with its text if it marks a missing value"
    marks = re.findall(r"[.,']", cell.replace("’", "'").replace(" ", ""))
    options = ["--thousands ' '"] if re.search(r"\s", cell) else []
    if len(marks) > 1 or marks == ["'"]:
        options.append(f'--thousands "{marks[0]}"')
    elif not options and re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell):
        return f"give --decimal {marks[0]} if that is a fraction, or else --thousands {marks[0]}"
    if marks[-1:] in ([","], ["."]) and marks.count(marks[-1]) == 1:
        options.append(f"--decimal {marks[-1]}")
    return f"give {' '.join(options)} if all the file's numbers are written so"


def _quoted(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"


def refuse_unclear_points(
    columns: Mapping[str, pd.Series], text_of: Callable[[str], pd.Series], delimiter: str
) -> None:
    """In much of Europe 1.234 is a thousand and more. Ask, unless some number settles it."""
    unclear = None
    for values in columns.values():
        sizes = np.abs(values.to_numpy())
        fractional = sizes[np.isfinite(sizes) & (sizes != np.floor(sizes))]
        if ((fractional < 1) | (fractional >= 1000)).any():
            return
        if np.abs(fractional * 1000 - np.round(fractional * 1000)).max(initial=0) > 1e-6:
            return
    for name, values in columns.items():
        text = text_of(name)[values.notna()] if values.abs().lt(1000).any() else None
        if text is None or not (pointed := text.str.contains(".", regex=False)).any():
            continue
        if not text[pointed].str.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}").all():
            return
        # Between commas, three decimals in every cell are just that.
        if unclear is None and (delimiter != "," or not pointed.all()):
            unclear = f"column {name!r} holds {text[pointed].iloc[0]} in row {pointed.idxmax()}"
    if unclear:
        raise JaxqrError(
            f"{unclear}, and every number with a point has three digits after it; "
            f"give --decimal . if these are fractions, or --thousands . if not"
        )
