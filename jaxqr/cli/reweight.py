"""`--reweight`: steps such as "missing: y + x1" and "propensity: treated ~ age"."""

from collections.abc import Callable, Sequence
from functools import partial

from jaxqr.cli import columns
from jaxqr.cli.readers.reading import Wanted
from jaxqr.errors import JaxqrError
from jaxqr.inputs.reweight import COMPLETE, Missing, Propensity

_KINDS: dict[str, Callable[[str], Missing | Propensity]] = {
    "missing": Missing,
    "propensity": Propensity,
    "propensity-treated": partial(Propensity, target="treated"),
}


def step_of(text: str) -> Missing | Propensity:
    kind, _, formula = (part.strip() for part in text.partition(":"))
    if kind.lower() not in _KINDS or not formula:
        raise JaxqrError(
            f'--reweight is {text!r}; write "missing: y + x1", "propensity: treated ~ age" or '
            f'"propensity-treated: treated ~ age"'
        )
    return _KINDS[kind.lower()](formula)


def wanted_by(steps: list[Missing | Propensity], available: Sequence[str]) -> Wanted:
    parts = (columns.wanted_by(each.formula, {}, [], [*available, COMPLETE]) for each in steps)
    return {name: labels for name, labels in columns.joined(*parts).items() if name != COMPLETE}
