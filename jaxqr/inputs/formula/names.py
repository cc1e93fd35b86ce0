"""Whether a name in a factor is a column, the caller's variable, or a function of ours."""

import builtins
import copy
from collections.abc import Container, Mapping
from types import ModuleType
from typing import Any, Literal, TypedDict

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.inputs.formula import transforms
from jaxqr.inputs.formula.expressions import Factor, Role, Use

# A name such as `log` or `C` that was imported from one of these was not meant to replace ours.
_LIBRARIES = ("math", "numpy", "formulaic", "patsy", "sympy")
_FROM_R = {
    "factor": "C(g)",
    "as.factor": "C(g)",
    "as.character": "C(g)",
    "ordered": "C(g, contr.poly)",
    "relevel": "C(g, Treatment('level'))",
    "interaction": "C(g):C(h)",
    "splines.ns": "ns(x, 4)",
    "s": "ns(x, 4)",
    "c": "a list, as in [1, 2]",
    "ifelse": "np.where(condition, a, b)",
    "pmin": "np.minimum(a, b)",
    "pmax": "np.maximum(a, b)",
    "as.numeric": "x.astype(float)",
    "is.na": "x.isna()",
    "offset": "the response as I(y - x), or give an outside Poisson regression exposure=",
    "ln": "np.log(x)",
    "TRUE": "True",
    "FALSE": "False",
}


class Source(TypedDict):
    """What one stand-in is. A plain dict, like all that a fit stores of its formula."""

    origin: Literal["column", "value", "module", "transform", "builtin"]
    what: Any  # a name; for "value", the caller's object itself
    attributes: tuple[str, ...]
    role: Role


def sources_of(factor: Factor, available: Container[str], scope: Mapping[str, Any]) -> list[Source]:
    """A name that is nothing else is taken for a column, which the data may then lack."""
    return [_source(use, factor, available, scope) for use in factor.uses]


def _source(
    use: Use, factor: Factor, available: Container[str], scope: Mapping[str, Any]
) -> Source:
    (name, *attributes), called = use.path, use.role == "called"

    def source(origin: Any, what: Any, length: int = 1) -> Source:
        role = "owner" if length < len(use.path) else use.role
        return Source(origin=origin, what=what, attributes=use.path[length:], role=role)

    dotted = ".".join(use.path)
    if use.quoted and not (called and dotted in _FROM_R):
        return source("column", name)
    theirs = name in scope and _replaces_ours(name, scope[name], use)
    value = scope[name] if theirs else np if name == "np" else None
    # The module of np.log(np), beside a column of that name.
    module = bool(attributes) and (
        (isinstance(value, ModuleType) and hasattr(value, attributes[0]))
        or (name == "contr" and use.role in ("called", "value"))
    )
    # R's data sets have names such as Sepal.Length.
    for length in range(len(use.path) - called, 0, -1):
        if (column := ".".join(use.path[:length])) in available and (length > 1 or not module):
            return source("column", column, length)
    if theirs and isinstance(value, ModuleType):
        return source("module", value.__name__)  # by name, so that the fit can be pickled
    if theirs:
        mutable = isinstance(value, list | dict | set | np.ndarray)
        return source("value", copy.copy(value) if mutable else value)
    if name in transforms.NAMES:
        return source("transform", name)
    if hasattr(builtins, name):
        return source("builtin", name)
    if (called and (not attributes or dotted in _FROM_R)) or dotted in ("TRUE", "FALSE"):
        ours = _FROM_R.get(dotted, f"np.{name}" if hasattr(np, name) else "")
        remedy = f"write {ours}" if ours else "define it, or correct its name"
        raise JaxqrError(f"cannot evaluate {factor.name!r}: {dotted} is not known here; {remedy}")
    return source("column", name)


def _replaces_ours(name: str, value: Any, use: Use) -> bool:
    if use.role == "called" and len(use.path) == 1 and not callable(value):
        return False
    if name not in transforms.NAMES:
        return True
    if name in ("np", "contr") and len(use.path) > 1:
        return isinstance(value, ModuleType)
    library = str(getattr(value, "__module__", "")).partition(".")[0]
    return not (isinstance(value, type) or (callable(value) and library in _LIBRARIES))
