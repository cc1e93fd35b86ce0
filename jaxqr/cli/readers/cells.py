"""Which cells are numbers, missing values or a factor's levels. What is unclear is refused."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxqr.cli.readers.reading import Dialect, Wanted, tidied
from jaxqr.errors import JaxqrError
from jaxqr.inputs.formula.expressions import spelt

# Not "-", which accountants write for zero, nor "None", which is a fair name for a level.
MISSING = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", ".")
_NUMBER = r"[-+]?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?"
# A number with something round it: $12, 12%, (12), 12 kg, EUR 1.50, or a date.
_NUMBER_WITH_SIGNS = r"\W*\d.*|.*\d[.,]\d.*|[A-Z]{3} \d+"
_ISO_DATE = r"\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d.*)?"
_LARGEST_EXACT_INTEGER = 2**53
_LEVELS_INSPECTED = 10_000
Written = Callable[[list[str]], pd.DataFrame]  # some columns, as their cells are written


def missing(dialect: Dialect) -> list[str]:
    return ["", *(MISSING if dialect.missing is None else dialect.missing)]


def typed(
    parsed: pd.DataFrame, written: Written, wanted: Wanted, dialect: Dialect, commas: bool = False
) -> pd.DataFrame:
    """The `parsed` columns, with labels, text and long identifiers read again from their cells."""
    floats = parsed.select_dtypes("floating")
    again = {*parsed.select_dtypes(["object", "string"]), *filter(wanted.get, wanted)}
    again |= {name for name in floats if floats[name].max() > _LARGEST_EXACT_INTEGER}
    if dialect.decimal is None and dialect.thousands is None:
        _refuse_unclear_points(floats[[n for n in floats if n not in again]], written, commas)
    names = [name for name in wanted if name in again and parsed[name].dtype.kind not in "mM"]
    for name, cells in written(names).items() if names else ():
        parsed[name] = _column(cells, wanted[name], dialect)
    if dialect.missing:  # such as -999, however it is written
        codes = _numbers(pd.Series(dialect.missing), dialect).dropna().tolist()
        for name in parsed.select_dtypes("number", exclude="timedelta"):
            parsed[name] = parsed[name].mask(parsed[name].isin(codes))
    return parsed


def _numbers(cells: pd.Series, dialect: Dialect) -> pd.Series:
    """Missing where a cell is no number."""
    digits = cells.astype(str).str.strip().str.replace("−", "-")
    if dialect.thousands:
        marks = {" ": " \u00a0\u202f", "'": "'’"}.get(dialect.thousands, dialect.thousands)
        # Groups of three, or India's of two. A mark elsewhere is no thousands separator.
        grouped = rf"[-+]?[1-9]\d{{0,2}}([{marks}]\d{{2,3}})*[{marks}]\d{{3}}"
        grouped += rf"([{dialect.decimal_mark}]\d*)?"
        bare = digits.str.replace(f"[{marks}]", "", regex=True)
        digits = digits.mask(digits.str.fullmatch(grouped), bare)
    if dialect.decimal_mark == ",":
        digits = digits.str.replace(".", "!").str.replace(",", ".")
    if cells.dtype == object:  # a workbook's numbers
        digits = cells.where(cells.map(type).isin([int, float]), digits)
    return pd.to_numeric(digits.mask(digits == ""), errors="coerce", dtype_backend="numpy_nullable")


def _column(cells: pd.Series, labels: bool, dialect: Dialect) -> pd.Series:
    """Numbers, true or false, dates, or a factor."""
    codes, distinct = pd.factorize(cells)
    text = pd.Series(np.array([*map(tidied, distinct)], object)[codes], cells.index, object)
    levels = text.mask(text.isin(missing(dialect))).rename(cells.name)
    numbers, known = _numbers(cells, dialect).mask(levels.isna()), levels.dropna()
    unread, words = levels[levels.notna() & numbers.isna()], known.unique()
    if unread.empty:  # Numbers order a factor's levels, unless two labels would become one.
        return levels if labels and numbers.nunique() < len(words) else numbers.convert_dtypes()
    if _all_match("(?i)true|false", words):
        return levels.map({word: word.lower() == "true" for word in words}).astype("boolean")
    if dialect.missing is None and text.eq("NA").any() and _all_match("[A-Z]{2,5}", words):
        raise JaxqrError(
            f"column {cells.name!r} holds NA in row {text.eq('NA').idxmax()}, among codes such as "
            f"{words[0]}; give --missing NA if it means missing, or --missing '' if not"
        )
    if not labels and (iso := known.str.fullmatch(_ISO_DATE)).any():
        zones = known.str.extract(r":\d\d(?:\.\d+)? ?(Z|[-+].*)$")[0].nunique(dropna=False)
        dates = pd.to_datetime(known.where(iso), format="ISO8601", errors="coerce", utc=zones > 1)
        if (unread := known[dates.isna()]).empty:
            return dates.reindex(cells.index)
    if not labels:
        refuse_numbers(known, unread, dialect)
    return levels


def look_alike_levels(column: pd.Series) -> tuple[str, str] | None:
    """Two labels that differ only in case, width or a full stop, perhaps on purpose: Aa, AA."""
    first: dict[str, str] = {}
    for label in column.unique()[:_LEVELS_INSPECTED] if column.dtype.kind in "OU" else ():
        if isinstance(label, str):
            plain = unicodedata.normalize("NFKC", label).casefold().strip(" .")
            if first.setdefault(plain, label) != label:
                return first[plain], label
    return None


def _all_match(pattern: str, words: np.ndarray) -> bool:
    return all(re.fullmatch(pattern, word) for word in words)


def refuse_numbers(text: pd.Series, unread: pd.Series, dialect: Dialect | None) -> None:
    """Text that holds a number, or mostly looks like numbers, must not pass for a factor."""
    distinct = pd.Series(text.unique(), dtype=object)
    # A sample of the values will do for a column of names that are all different.
    some = distinct[:: len(distinct) // _LEVELS_INSPECTED + 1].str.strip()
    if some.str.fullmatch(_NUMBER).any() or some.str.fullmatch(_NUMBER_WITH_SIGNS).mean() > 0.5:
        name, row, cell = str(text.name), unread.index[0], unread.iloc[0]
        remedy = _remedy(cell, name, row) if dialect else "store the column as numbers, not as text"
        raise JaxqrError(
            f"column {name!r} holds {cell[:40]!r} in row {row}, which was not read as a number; "
            f"{remedy}. If the column is a factor, write C({spelt(name)})"
        )


def _remedy(cell: str, name: str, row: int) -> str:
    if cell == name:
        return f"the header is repeated there, so give --skip-rows {row}"
    if re.match(r"(\d{4}|\d\d?)([-/. ])(\d\d?|[A-Za-z]{3,9})\2\d+", cell):
        return "if it is a date, it must be a true one and written as 2024-01-31"
    if not re.fullmatch(_NUMBER, cell.replace("’", "'").replace("−", "-")):
        return (
            f"give --skip-rows {row} if the row holds units or a note, give --missing with the "
            f"cell's text if it marks a missing value, or correct it"
        )
    marks = re.findall(r"[.,']", cell.replace("’", "'").replace(" ", ""))
    options = ["--thousands ' '"] if re.search(r"\s", cell) else []
    if len(marks) > 1 or marks == ["'"]:
        options.append(f'--thousands "{marks[0]}"')
    elif not options and re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell):
        return f"give --decimal {marks[0]} if that is a fraction, or else --thousands {marks[0]}"
    if marks[-1:] in ([","], ["."]) and marks.count(marks[-1]) == 1:
        options.append(f"--decimal {marks[-1]}")
    return f"give {' '.join(options)} if all the file's numbers are written so"


def _refuse_unclear_points(floats: pd.DataFrame, written: Written, commas: bool) -> None:
    """In much of Europe 1.234 is a thousand and more. Ask, unless some number settles it."""
    for _, values in floats.items():
        fractions = values.abs()[values > np.floor(values)]
        if not (fractions.between(1, 1000) & (fractions == fractions.round(3))).all():
            return
    unclear = []
    for name, cells in written(list(floats)).items() if floats.size else ():
        cells = cells[floats[name].notna()]
        found = cells[np.array([isinstance(cell, str) and "." in cell for cell in cells], bool)]
        if not _all_match(r"\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*", found.unique()):
            return
        # Between commas, three decimals in every cell are just that.
        if len(found) and not (commas and len(found) == len(cells)):
            unclear.append(f"column {name!r} holds {found.iloc[0]} in row {found.index[0]}")
    if unclear:
        raise JaxqrError(
            f"{unclear[0]}, and every number with a point has three digits after it; "
            f"give --decimal . if these are fractions, or --thousands . if not"
        )
