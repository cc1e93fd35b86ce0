"""How large a fit may be. Sizes are checked before the memory is taken."""

import os

from jaxqr.errors import JaxqrError

MAX_COLUMNS = 2_000
MAX_CELLS = 10**9
MAX_LEVELS = 1_000
MAX_JOINT_COEFFICIENTS = 5_000
SANDWICH_COPIES = 3  # arrays of rows by coefficients


def max_cells() -> int:
    """A fit holds up to three copies of its design, so that may fill a third of the memory."""
    if not hasattr(os, "sysconf"):  # Windows
        return MAX_CELLS
    return min(MAX_CELLS, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // (3 * 8))


def check_size(rows: int, columns: int, what: str, remedy: str) -> None:
    if rows * columns > max_cells():
        raise JaxqrError(
            f"{what} would hold {rows:,} × {columns:,} numbers, past the limit of "
            f"{max_cells():,} on this machine; {remedy}"
        )


def check_design_size(rows: int, columns: int, remedy: str = "use fewer rows or columns") -> None:
    if columns > MAX_COLUMNS:
        raise JaxqrError(
            f"the design would have {columns:,} columns, past the limit of {MAX_COLUMNS:,}; "
            f"{remedy}"
        )
    check_size(rows, columns, "the design", remedy)
