"""How large a fit may be. Sizes are checked before the memory is taken."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from jaxqr.errors import JaxqrError
from jaxqr.machine import memory

MAX_COLUMNS = 2_000
MAX_PENALISED_COLUMNS = 200_000
MAX_CELLS = 10**9
MAX_LEVELS = 1_000
MAX_JOINT_COEFFICIENTS = 5_000

_penalised = ContextVar("penalised", default=False)


@contextmanager
def penalised_width(penalised: bool = True) -> Iterator[None]:
    """For reading a penalised fit's design, which may be far wider, and need not have full rank."""
    token = _penalised.set(penalised)
    try:
        yield
    finally:
        _penalised.reset(token)


def reading_penalised() -> bool:
    return _penalised.get()


def max_cells() -> int:
    """A fit holds up to three copies of its design, so that may fill a third of the memory."""
    return int(min(MAX_CELLS, memory() / (3 * 8)))


def check_size(rows: int, columns: int, what: str, remedy: str) -> None:
    if rows * columns > max_cells():
        raise JaxqrError(
            f"{what} would hold {rows:,} × {columns:,} numbers, past the limit of "
            f"{max_cells():,} on this machine; {remedy}"
        )


def check_design_size(rows: int, columns: int, remedy: str = "use fewer rows or columns") -> None:
    if columns > (most := MAX_PENALISED_COLUMNS if reading_penalised() else MAX_COLUMNS):
        raise JaxqrError(
            f"the design would have {columns:,} columns, past the limit of {most:,}; {remedy}"
        )
    check_size(rows, columns, "the design", remedy)
