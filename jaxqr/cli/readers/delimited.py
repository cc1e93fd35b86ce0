"""Delimited text, split by DuckDB. The header is the first row that names the fit's columns."""

import re
import sys
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import duckdb
import numpy as np
import pandas as pd

from jaxqr.cli.readers import cells
from jaxqr.cli.readers.reading import Choose, Dialect
from jaxqr.errors import JaxqrError
from jaxqr.models.inputs.frames import no_such_column
from jaxqr.runtime.limits import check_design_size

MOST_TITLE_ROWS = 100
_OFFLINE: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
# Left to itself, DuckDB would take a # for a comment and an apostrophe for a quote.
_FIXED = """header = false, comment = '', quote = '"', escape = '"', hive_partitioning = false"""


def read(text: TextIO, choose: Choose, dialect: Dialect) -> pd.DataFrame:
    named = [name for names in choose([]) for name in names]
    with TemporaryDirectory() as folder, duckdb.connect(config=_OFFLINE) as database:
        # DuckDB reads a copy, since it knows few encodings and takes a file's name as a pattern.
        copy = Path(folder, "copy.csv")
        lines, header_row = _from_header(text, named, dialect.header_row)
        empty = _copy(lines, text, copy, len(named))
        try:
            table = _Table(database, copy, dialect.delimiter, header_row)
            return _typed(table, choose, dialect, empty)
        except duckdb.Error as error:
            raise _explain(error, header_row) from None


def _from_header(text: TextIO, names: list[str], header_row: int | None) -> tuple[str, int]:
    """The lines read so far from the header on, and the header's row."""
    lines = [line.lstrip("\ufeff") for line in islice(text, header_row or MOST_TITLE_ROWS + 1)]
    if any("\0" in line for line in lines):
        raise UnicodeError
    if not any(map(str.strip, lines[(header_row or 1) - 1 :])):
        raise JaxqrError("the file is empty" + f" from row {header_row}" * bool(header_row))
    # A name within a sentence, as in a title, does not count.
    alone = [re.compile(rf"(?<!\w)(?<!\w ){re.escape(name)}(?! ?\w)") for name in names]
    counts = [sum(bool(name.search(line)) for name in alone) - line.isspace() for line in lines]
    header_row = header_row or counts.index(max(counts)) + 1
    if any(map(str.strip, lines[: header_row - 1])):
        print(f"The header is row {header_row}; the rows above it are left out.", file=sys.stderr)
    return "".join(lines[header_row - 1 :]), header_row


def _copy(block: str, text: TextIO, copy: Path, columns: int) -> list[int]:
    """Write `block` and the rest of `text`. Returns the empty lines' places, which DuckDB skips."""
    rows, empty = 0, []
    with copy.open("w", encoding="utf-8", newline="\n") as target:
        while block:
            lines = block.split("\n")
            if blank := [place for place, line in enumerate(lines[:-1]) if not line.strip(" ")]:
                empty += [rows + place for place in blank]
                block = re.sub(r"(?m)^ +$", "", block)
            rows += len(lines) - 1
            check_design_size(rows, columns)
            target.write(block)
            block = text.read(2**16) + text.readline()
    return empty


class _Table:
    """The cells of a file as text, in columns c0, c1, …"""

    def __init__(self, database: Any, path: Path, delimiter: str | None, header_row: int) -> None:
        self.database, self.header_row = database, header_row
        database.execute("SET enable_progress_bar = false")
        # Only the sniffer ignores ragged rows, so that the reader can name them.
        given = f", delim = {cells.literal(delimiter)}" if delimiter else ""
        file = cells.literal(str(path))
        self.delimiter, columns = database.execute(
            f"SELECT Delimiter, Columns FROM sniff_csv({file}, {_FIXED}{given}, skip = 0, "
            f"all_varchar = true, ignore_errors = true)"
        ).fetchall()[0]
        types = ", ".join(f"'c{place}': 'VARCHAR'" for place in range(len(columns)))
        self.source = (
            f"read_csv({file}, {_FIXED}, delim = {cells.literal(self.delimiter)}, "
            f"auto_detect = false, columns = {{{types}}})"
        )
        header = database.execute(f"FROM {self.source} LIMIT 1").fetchall()[0]
        self.names = [cells.tidied(name or "") for name in header]

    def column(self, name: str) -> str:
        name = cells.tidied(name)
        if self.names.count(name) > 1:
            raise JaxqrError(f"the file has several columns named {name!r}; rename all but one")
        if name not in self.names:
            raise JaxqrError(
                f"{no_such_column(name, self.names)} (row {self.header_row} was read as the header "
                f"and split at {self.delimiter!r}; see --header-row, --delimiter and --encoding)"
            )
        return f"c{self.names.index(name)}"

    def fetch(self, *expressions: str) -> list[np.ndarray]:
        """Each expression's value in every row below the header."""
        listed = ", ".join(f"{each} AS e{place}" for place, each in enumerate(expressions))
        found = self.database.execute(f"SELECT {listed} FROM {self.source}").fetchnumpy()
        return [values[1:] for values in found.values()]


def _typed(table: _Table, choose: Choose, dialect: Dialect, empty: list[int]) -> pd.DataFrame:
    values, labels = choose([name for name in table.names if name])
    columns = {name: table.column(name) for name in values + labels}
    check_design_size(0, len(columns))
    every = ", ".join(f"c{place}" for place in range(len(table.names)))
    filled, *parsed = table.fetch(
        f"coalesce({every}) IS NOT NULL", *(cells.number(c, dialect) for c in columns.values())
    )
    places = np.arange(1 + len(filled) + len(empty))
    # With a single column, an empty line is a row like any other.
    places = np.delete(places, empty) if len(table.names) > 1 else places
    rows = pd.Index(table.header_row + places[1 : 1 + len(filled)])

    def text_of(name: str) -> pd.Series:
        (text,) = table.fetch(f"coalesce({columns[name]}, '')")
        codes, distinct = pd.factorize(text)
        return pd.Series(
            np.array(list(map(cells.tidied, distinct)), object)[codes], rows, object, name
        )

    frame: dict[str, Any] = {}
    for name, numbers in zip(columns, parsed, strict=True):
        unread = np.ma.getmaskarray(numbers)
        if name not in values:
            frame[name] = cells.as_labels(text_of(name), np.ma.asarray(numbers), dialect)
        elif unread.any():
            frame[name] = cells.as_words(text_of(name), unread, dialect)
        else:
            frame[name] = pd.Series(
                cells.without_codes(np.asarray(numbers), dialect), rows, copy=False
            )
    if dialect.decimal is None and dialect.thousands is None:
        numeric = {name: frame[name] for name in values if frame[name].dtype == float}
        cells.refuse_unclear_points(numeric, text_of, table.delimiter)
    whole = pd.DataFrame(frame, copy=False)
    return whole if filled.all() else whole[filled]


def _explain(error: Exception, header_row: int) -> JaxqrError:
    message = str(error)
    line = re.search(r"Error on Line: (\d+)", message)
    row = f"row {int(line[1]) + header_row - 1}" if line else "a row"
    if counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
        than = "more" if int(counts[2]) > int(counts[1]) else "fewer"
        return JaxqrError(
            f"{row} has {than} cells than the {counts[1]} of the header in row {header_row}; "
            f"delete it if it is a note, put quotes round cells that hold the delimiter (such as "
            f"numbers with commas), or give --delimiter or --header-row"
        )
    if "quote" in message.lower():
        return JaxqrError(
            f"cannot split {row} into cells; close any open quote, write a quote within a cell "
            f'as "", or give --delimiter'
        )
    return JaxqrError(f"cannot read the file: {message.splitlines()[0]}")
