"""Delimited text. pandas parses it, once its rows are known to have the header's shape."""

import csv
import io
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from jaxqr.cli.readers import cells
from jaxqr.cli.readers.reading import TOP_ROWS, Choose, Dialect, find_header, places
from jaxqr.errors import JaxqrError
from jaxqr.runtime.limits import check_design_size

QUOTE_REMEDY = 'close any open quote and write a quote within a cell as "", or give --no-quotes'


def read(path: Path, choose: Choose, dialect: Dialect) -> pd.DataFrame:
    stream = path.open("rb") if path.is_file() else io.BytesIO(path.read_bytes())
    with stream, io.TextIOWrapper(stream, dialect.encoding) as text:
        top = [line.lstrip("\ufeff") for line in islice(text, dialect.header_row or TOP_ROWS)]
        if any("\0" in line for line in top):
            raise UnicodeError
        styles = [_style(mark, dialect) for mark in dialect.delimiter or ",;\t|"]
        way, first, header = find_header([[*csv.reader(top, **s)] for s in styles], choose, dialect)
        style, wanted = styles[way], choose([*filter(None, header)])
        hint = f"row {first} was read as the header and split at {style['delimiter']!r}; see "
        at = places(header, wanted, f" ({hint}--header-row, --delimiter and --encoding)")
        text.seek(0)
        last, skipped = _checked_rows(text, style, first, len(header), dialect)
        rows = pd.RangeIndex(first + 1, last + 1).difference(skipped)
        check_design_size(len(rows), len(wanted))

        def parse(names: list[str], **options: Any) -> pd.DataFrame:
            # pandas uses several cores only for all the columns of a named file.
            whole = 2 * len(names) > len(header) and path.is_file()
            whole &= text.newlines in ("\n", "\r\n")
            text.seek(0)
            frame = pd.read_csv(
                path if whole else text, names=range(len(header)), keep_default_na=False,
                usecols=None if whole else [at[name] for name in names], compression=None,
                skiprows={*range(first), *(row - 1 for row in skipped)} if skipped else first,
                encoding=dialect.encoding if whole else None, **style, **options,
            )  # fmt: skip
            return pd.DataFrame({name: frame[at[name]].array for name in names}, rows, copy=False)

        parsed = parse([*at], na_values=cells.missing(dialect), decimal=dialect.decimal_mark)
        commas = style["delimiter"] == ","
        return cells.typed(parsed, lambda names: parse(names, dtype=str), wanted, dialect, commas)


def _style(delimiter: str, dialect: Dialect) -> dict[str, Any]:
    quoting = csv.QUOTE_MINIMAL if dialect.quotes else csv.QUOTE_NONE
    return {"delimiter": delimiter, "quoting": quoting, "skipinitialspace": delimiter != " "}


def _checked_rows(
    text: TextIO, style: dict[str, Any], first: int, width: int, dialect: Dialect
) -> tuple[int, list[int]]:
    """The last row's number, and the rows to leave out. pandas would pad a short row in silence."""
    mark, listed, skipped = style["delimiter"], set(dialect.skip_rows), []
    for row, line in enumerate(text, 1):
        count = line.count(mark) + 1
        parts = line.split('"') if dialect.quotes and '"' in line else ()
        if parts and (len(parts) % 2 == 0 or mark in "".join(parts[1::2])):
            count = len(record := next(csv.reader(chain([line], text), **style)))
            # Two stray quotes, such as ditto marks, make one cell of all the rows between them.
            full = [each.count(mark) >= width - 1 > 0 for each in mark.join(record).splitlines()]
            if sum(full) > max(1, len(full) / 2):
                raise JaxqrError(f"a quote in row {row} swallows the next rows; {QUOTE_REMEDY}")
        if row > first and (row in listed or not line.strip(f"{mark} \t\n")):
            skipped.append(row)
        elif row > first and count != width:
            raise JaxqrError(
                f"row {row} has {'more' if count > width else 'fewer'} cells than the {width} of "
                f"the header in row {first}; give --skip-rows {row} if it is a note, put quotes "
                f"round cells that hold the delimiter (such as numbers with commas), or see "
                f"--delimiter, --header-row and --no-quotes"
            )
    return row, skipped
