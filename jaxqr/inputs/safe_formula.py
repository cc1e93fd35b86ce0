"""A formula runs as Python, so one that comes from a file is vetted first.

The safe subset has columns, numbers, arithmetic, comparisons and the formula's own functions.
"""

import ast
import datetime
from collections.abc import Sequence
from numbers import Real

from jaxqr.errors import JaxqrError
from jaxqr.inputs.formula.expressions import Use
from jaxqr.inputs.formula.names import Source
from jaxqr.inputs.formula.syntax import parse

_WITHOUT_OPTIONS = (
    *("I", "exp", "exp2", "exp10", "log", "log2", "log10"),
    *("np.abs", "np.exp", "np.log", "np.log1p", "np.log2", "np.log10", "np.sqrt"),
)
_WITH_OPTIONS = (
    *("C", "hashed", "lag", "center", "scale", "standardize"),
    *("poly", "bs", "ns", "cr", "cs", "cc"),
)
_CONTRASTS = (
    *("Treatment", "Sum", "Helmert", "Diff", "Poly"),
    *("contr.treatment", "contr.SAS", "contr.sum", "contr.helmert", "contr.diff", "contr.poly"),
)
# Later arguments go by name, under which a basis's size is checked before it is built.
_MOST_POSITIONAL = 2
_ARITHMETIC = ast.Add | ast.Sub | ast.Mult | ast.Div | ast.Pow
# What a name stands for, unless it is a function.
_COLUMN, _NUMBER, _DATA, _OTHER = "<column>", "<number>", "<data>", "<other>"


def vetted_columns(formula: str) -> list[str]:
    """The names that must be columns, in a formula of the safe subset.

    >>> vetted_columns("np.log(y) ~ I(x ** 2 / 100) + C(`home town`, Treatment('Liège'))")
    ['y', 'x', 'home town']
    """
    factors = parse(formula).factors
    for factor in factors:
        if not _is_safe(factor.code, list(map(_meaning_of_use, factor.uses))):
            raise JaxqrError(
                f"{factor.name!r} is not allowed: a formula in a file may hold only column "
                f"names, arithmetic, comparisons, contrasts and "
                f"{', '.join(_WITH_OPTIONS + _WITHOUT_OPTIONS)}"
            )
    uses = (use for factor in factors for use in factor.uses if _meaning_of_use(use) == _COLUMN)
    return list(dict.fromkeys(use.path[0] for use in uses))


def is_safe_factor(code: str, sources: Sequence[Source]) -> bool:
    """Of a fitted factor, whose names are resolved. The caller's variables count as constants."""
    return _is_safe(code, list(map(_meaning_of_source, sources)))


def _meaning_of_use(use: Use) -> str:
    if len(use.path) == 1 and use.role != "called":
        return _COLUMN
    return _OTHER if use.quoted else ".".join(use.path)


def _meaning_of_source(source: Source) -> str:
    origin, what, attributes = source["origin"], source["what"], source["attributes"]
    if origin == "transform" or (origin, what) == ("module", "numpy"):
        name = ".".join(["np" if origin == "module" else what, *attributes])
        return name if name in _WITHOUT_OPTIONS + _WITH_OPTIONS + _CONTRASTS else _OTHER
    if attributes or callable(what) or origin not in ("column", "value"):
        return _OTHER
    if origin == "column":
        return _COLUMN
    return _NUMBER if isinstance(what, Real | datetime.date | datetime.timedelta) else _DATA


def _is_safe(code: str, meanings: Sequence[str]) -> bool:
    """Of the very code that would be run, in which _0, _1, … have the given meanings."""
    tree = ast.parse(code, mode="eval").body
    stand_ins = {f"_{place}": meaning for place, meaning in enumerate(meanings)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = stand_ins.get(node.id, _OTHER)
    return _allowed(tree)


def _allowed(node: ast.expr) -> bool:
    match node:
        case ast.Name(meaning):
            return meaning in (_COLUMN, _NUMBER)
        case ast.Constant(int() | float()):
            return True
        case ast.UnaryOp(ast.USub() | ast.UAdd(), operand):
            return _allowed(operand)
        case ast.BinOp(left, operator, right) if isinstance(operator, _ARITHMETIC):
            # Python would work at 9 ** 9 ** 9 for hours.
            endless = isinstance(operator, ast.Pow) and not _has_column(node)
            return not endless and _allowed(left) and _allowed(right)
        case ast.Compare(left, _, others):
            return all(map(_allowed_argument, [left, *others]))
        case ast.Call(ast.Name(function), [argument], []) if function in _WITHOUT_OPTIONS:
            return _allowed(argument)
        case ast.Call(ast.Name(function), arguments, keywords):
            return (
                function in _WITH_OPTIONS + _CONTRASTS
                and len(arguments) <= _MOST_POSITIONAL
                and all(keyword.arg and keyword.arg[0] != "_" for keyword in keywords)
                and all(map(_allowed_argument, [*arguments, *(each.value for each in keywords)]))
            )
    return False


def _allowed_argument(node: ast.expr) -> bool:
    """Levels and lists may stand in a comparison or as options, and nowhere else."""
    match node:
        case ast.List(items) | ast.Tuple(items):
            return all(map(_allowed_argument, items))
        case ast.Name(meaning) if meaning in (_DATA, *_CONTRASTS):
            return True
    return isinstance(node, ast.Constant) or _allowed(node)


def _has_column(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Name) and part.id == _COLUMN for part in ast.walk(node))
