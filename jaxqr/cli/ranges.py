"""Options that take a list with ranges in it."""

import re
from decimal import Decimal, DecimalException

from jaxqr.errors import JaxqrError

_LONGEST_RANGE = 100_000


def levels(options: list[str]) -> list[float]:
    """Decimal arithmetic keeps 0.3 from becoming 0.30000000000000004.

    >>> levels(["0.1:0.3:0.1,0.5", "0.9"])
    [0.1, 0.2, 0.3, 0.5, 0.9]
    """
    found = []
    for part in ",".join(options).split(","):
        try:
            found += _range(*map(Decimal, part.split(":"))) if ":" in part else [float(part)]
        except (DecimalException, TypeError, ValueError):
            raise JaxqrError(
                f"--tau has {part!r}; give levels as in 0.1,0.5,0.9, or FIRST:LAST:STEP as in "
                f"0.1:0.9:0.2, with a step that leads from the first to the last"
            ) from None
    return found


def _range(first: Decimal, last: Decimal, step: Decimal) -> list[float]:
    # Strict, so that MATLAB's order, 0.1:0.1:0.9, is not read as a single level.
    steps, rest = divmod(last - first, step)
    if rest or not 0 < steps <= _LONGEST_RANGE:
        raise ValueError
    return [float(first + step * k) for k in range(int(steps) + 1)]


def rows(options: list[str]) -> tuple[int, ...]:
    """The rows of --skip-rows.

    >>> rows(["2,7-9"])
    (2, 7, 8, 9)
    """
    found: list[int] = []
    for part in (part for option in options for part in option.split(",")):
        ends = [int(end) for end in re.findall(r"\d+", part)]
        if not (
            re.fullmatch(r" *\d+(-\d+)? *", part) and 0 <= ends[-1] - ends[0] <= _LONGEST_RANGE
        ):
            raise JaxqrError(f"--skip-rows has {part!r}; give rows' numbers, as in 2,240-243")
        found += range(ends[0], ends[-1] + 1)
    return tuple(found)
