"""What to read from a data file, and how its text is written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jaxqr.errors import JaxqrError


class Wanted(NamedTuple):
    """The columns that a fit needs."""

    values: list[str]  # numbers, unless their cells are all words
    labels: list[str]  # factors and clusters, whatever their cells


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
