"""Which columns a pattern of replicate weights stands for.

One column too many or too few changes every standard error and shows in none of them. So the
matches must be one whole numbered series, such as repw1 to repw80.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase

from jaxqr.errors import JaxqrError

_REGULAR_EXPRESSION = re.compile(r"[\[+^$\\]")
_REMEDY = "correct the pattern, or list the columns"


def matching(pattern: str, available: Sequence[str], full_weights: object) -> list[str]:
    """The columns of a pattern with * and ?, or of a regular expression as R's `grep` reads it.

    >>> matching("rep[1-9]", ["y", "rep9", "rep10"], None)
    ['rep9', 'rep10']
    """
    candidates = [name for name in available if name != full_weights]
    if not _REGULAR_EXPRESSION.search(pattern):
        found = [name for name in candidates if fnmatchcase(name, pattern)]
    else:
        try:
            found = list(filter(re.compile(pattern).search, candidates))
        except re.error as error:
            raise JaxqrError(f"{pattern!r} is no regular expression: {error}; {_REMEDY}") from None
    if not found:
        raise JaxqrError(
            f"no column matches the replicate weights' pattern {pattern!r}; write * for the "
            f"part that varies, as in 'repwt*'"
        )
    _require_one_series(pattern, found, candidates)
    return found


def numbered_zero(names: Sequence[str]) -> str | None:
    """The member of the series that some surveys use for the full weights."""
    return next((name for name, n in _longest_series(names)[1].items() if n == 0), None)


def _require_one_series(pattern: str, found: list[str], candidates: list[str]) -> None:
    frame, numbers = _longest_series(found)
    if len(numbers) < 2:
        return
    longest = max(_runs(numbers), key=len)
    about = f"the replicates {longest[0]!r} to {longest[-1]!r}; {_REMEDY}"
    for name in found:
        if name not in longest:
            raise JaxqrError(f"the pattern {pattern!r} also takes {name!r}, beside {about}")
    last = numbers[longest[-1]]
    for name, number in _series(candidates)[frame].items():
        if number > 0 and number in (numbers[longest[0]] - 1, last + 1):
            raise JaxqrError(f"the pattern {pattern!r} leaves out {name!r}, next to {about}")


def _series(names: Sequence[str]) -> dict[tuple[str, str], dict[str, int]]:
    """The names' numbers, by the text before and after the number."""
    series: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for name in names:
        for digits in re.finditer("[0-9]+", name):
            series[name[: digits.start()], name[digits.end() :]][name] = int(digits[0])
    return series


def _longest_series(names: Sequence[str]) -> tuple[tuple[str, str], dict[str, int]]:
    return max(_series(names).items(), key=lambda item: len(item[1]), default=(("", ""), {}))


def _runs(numbers: dict[str, int]) -> list[list[str]]:
    """The names in order, cut wherever their numbers skip."""
    runs: dict[int, list[str]] = defaultdict(list)
    for place, name in enumerate(sorted(numbers, key=numbers.__getitem__)):
        runs[numbers[name] - place].append(name)
    return list(runs.values())
