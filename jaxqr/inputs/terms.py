"""Finding coefficients by the names of their columns, or of a formula's terms."""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from jaxqr.errors import JaxqrError

Groups = Mapping[str, list[str]]  # the columns that each of a formula's terms makes
_MOST_LISTED = 20


def chosen_columns(
    wanted: str | Sequence[str] | None, columns: list[str], groups: Groups
) -> list[str]:
    """The `columns` that some names stand for, in the order asked for. None stands for all."""
    if wanted is None:
        return columns
    chosen: list[str] = []
    for name in listed(wanted):
        if not (found := columns_named(name, columns, groups)):
            raise no_such_term(name, term_names(columns, groups))
        chosen += found
    return list(dict.fromkeys(chosen))


def listed(wanted: str | Sequence[str]) -> list[str]:
    names = (
        list(wanted) if hasattr(wanted, "__iter__") and not isinstance(wanted, str) else [wanted]
    )
    if not names or not all(isinstance(name, str) for name in names):
        raise JaxqrError(f"terms must be a term's name or a list of them, not {wanted!r}")
    return list(map(str, names))


def columns_named(name: str, columns: list[str], groups: Groups) -> list[str]:
    """The columns of a term, however it is spaced, quoted or ordered; none if there is no such.

    >>> groups = {"x:C(g)": ["x:C(g)[T.b]", "x:C(g)[T.c]"]}
    >>> columns_named("g : x", ["x", *groups["x:C(g)"]], groups)
    ['x:C(g)[T.b]', 'x:C(g)[T.c]']
    """
    if name in columns:
        return [name]
    known = {column: [column] for column in columns} | dict(groups)
    if name not in known:
        for key in (_spelling, _factors):
            if len(alike := [other for other in known if key(other) == key(name)]) == 1:
                name = alike[0]
                break
    return [column for column in known.get(name, []) if column in columns]


def term_names(columns: list[str], groups: Groups) -> list[str]:
    """The formula's terms, and any column that belongs to none."""
    owners = {column: term for term, members in groups.items() for column in members}
    return list(dict.fromkeys(owners.get(column, column) for column in columns))


def no_such_term(name: str, terms: list[str]) -> JaxqrError:
    close = get_close_matches(name, terms, n=1)
    hint = f"did you mean {close[0]!r}? Choose" if close else "choose"
    return JaxqrError(f"{name!r} is not among the terms; {hint} from {few_of(terms)}")


def few_of(names: Sequence[object]) -> str:
    return ", ".join(map(repr, names[:_MOST_LISTED])) + ", …" * (len(names) > _MOST_LISTED)


def factors_of(name: str) -> list[str]:
    """An interaction's name, split at the colons that are outside brackets."""
    return re.split(r":(?![^(\[]*[)\]])", name)


def _spelling(name: str) -> str:
    return re.sub(r"[\s`]", "", name).replace('"', "'").replace("^", "**")


def _factors(name: str) -> list[str]:
    """An interaction's factors in any order, each without a C() or a basis round its column."""
    parts = factors_of(_spelling(name))
    bare = r"(?:C|bs|cr|cs|cc|ns|poly)\(([^(),]+)(?:,.*)?\)"
    return sorted(found[1] if (found := re.fullmatch(bare, part)) else part for part in parts)
