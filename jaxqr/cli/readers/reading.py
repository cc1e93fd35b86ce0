"""What to read from a data file, how its text is written, and where its header is."""

import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from jaxqr.errors import JaxqrError
from jaxqr.inputs.frames import no_such_column

TOP_ROWS = 101  # among which the header is looked for
# The columns that a fit needs, each with whether it is only a factor's or a cluster's labels.
Wanted = dict[str, bool]
# From the columns that a file has, which a formula's dot stands for, to those wanted.
Choose = Callable[[Sequence[str]], Wanted]


@dataclass(frozen=True)
class Dialect:
    """The options about the file. None stands for one that was not given."""

    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8"
    missing: Sequence[str] | None = None
    header_row: int | None = None
    sheet: str | None = None
    skip_rows: Sequence[int] = ()
    quotes: bool = True

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise JaxqrError(f"--decimal is {self.decimal!r}; give . or ,")
        if self.thousands not in (None, ".", ",", " ", "'"):
            raise JaxqrError(f"--thousands is {self.thousands!r}; give one of . , ' or a space")
        if self.thousands == self.decimal_mark:
            raise JaxqrError("--thousands and --decimal are the same mark; change one")
        if self.delimiter is not None and len(self.delimiter) != 1:
            raise JaxqrError(f"--delimiter is {self.delimiter!r}; give one character, or tab")

    @property
    def decimal_mark(self) -> str:
        return self.decimal or ("," if self.thousands == "." else ".")


def tidied(cell: object) -> str:
    """Cells that differ only in their kind of space or accent would pass for two levels."""
    return " ".join(unicodedata.normalize("NFC", str(cell)).split())


def find_header(splits: list[list], choose: Choose, dialect: Dialect) -> tuple[int, int, list[str]]:
    """Which split of the top rows into cells, and which row of it, names most of the columns."""
    names, given, ranks = {tidied(name).casefold() for name in choose([])}, dialect.header_row, {}
    for way, rows in enumerate(splits):
        for row, cells in enumerate(rows, 1):
            filled = {tidied(cell).casefold() for cell in cells} - {""}
            if row == given if given else filled:
                ranks[way, row] = len(names & filled), len(filled) > 1, -row, len(filled)
    if not ranks:
        raise JaxqrError("the file is empty" + f" from row {given}" * bool(given))
    way, row = max(ranks, key=ranks.__getitem__)
    if any(map(any, splits[way][: row - 1])):
        print(f"The header is row {row}; the rows above it are left out.", file=sys.stderr)
    return way, row, list(map(tidied, splits[way][row - 1]))


def places(header: Sequence[str], wanted: Wanted, hint: str = "") -> dict[str, int]:
    """Where the wanted columns are in a header, in its order."""
    names = list(map(tidied, header))
    counts, numbers = Counter(names), {name: place for place, name in enumerate(names)}
    for name in map(tidied, wanted):
        if name not in counts:
            raise JaxqrError(f"{no_such_column(name, [*filter(None, names)])}{hint}")
        if counts[name] > 1:
            raise JaxqrError(f"the file has several columns named {name!r}; rename all but one")
    found = {name: numbers[tidied(name)] for name in wanted}
    return dict(sorted(found.items(), key=lambda item: item[1]))
