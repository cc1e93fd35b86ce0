"""Hypotheses in text, such as "a = 0, b[0.9] = b[0.1]", as a matrix of restrictions."""

import ast
import math
import re
from collections.abc import Sequence

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.inputs.terms import Groups, columns_named, few_of, term_names

_LEVEL = r"\s*\[\s*(?:(?:tau|τ)\s*=\s*)?(\d*\.\d+(?:e-\d+)?)\s*\]"
# A level may be written as a summary prints it, to four digits.
_LEVEL_TOLERANCE = 5e-4
# A name, or a call with one more pair of brackets inside it, or an interaction of those.
_FACTOR = r"(?:`[^`]+`|[^\W\d][\w.]*(?:\((?:[^()]|\([^()]*\))*\))?)(?:\[(?:T\.)[^\]]*\])?"
_ANY_TERM = rf"{_FACTOR}(?:\s*:\s*{_FACTOR})*"


def read_restrictions(
    texts: Sequence[str], columns: list[str], groups: Groups, taus: list[float]
) -> tuple[np.ndarray, np.ndarray]:
    """R and r of Rβ = r. R has a column for each of `columns`, at each level if the text has any.

    >>> read_restrictions(["b = 2 * a + 1"], ["a", "b"], {}, [0.5])
    (array([[-2.,  1.]]), array([1.]))
    """
    # Formulaic's parser of constraints cannot read "x = -1". Terms become the names _0, _1, …
    # first, since they may hold brackets, commas and signs of their own.
    exact = "|".join(map(re.escape, sorted([*columns, *groups], key=len, reverse=True)))
    pattern = rf"(?<![\w.])(?:(`?)({exact})\1(?![\w.(]|\s*:)|({_ANY_TERM}))(?:{_LEVEL})?"
    mentions: list[tuple[list[str], int | None]] = []

    def stand_in(found: re.Match[str]) -> str:
        if not (members := columns_named(found[2] or found[3], columns, groups)):
            raise ValueError
        mentions.append(
            (members, None if found[4] is None else level_number(float(found[4]), taus))
        )
        return f"_{len(mentions) - 1}"

    def unreadable(text: str) -> JaxqrError:
        return JaxqrError(
            f"cannot read the hypothesis {text!r}; write linear equations such as "
            f"'a = 0, b = 2 * c' or 'a[0.9] = a[0.1]' in the terms "
            f"{few_of(list(dict.fromkeys([*term_names(columns, groups), *columns])))}"
        )

    equations = []
    for text in texts:
        try:
            equations += [(text, part) for part in re.sub(pattern, stand_in, text).split(",")]
        except JaxqrError:
            raise
        except ValueError:
            raise unreadable(text) from None
    units, size = _unit_rows(mentions, columns, len(taus))
    rows = []
    for text, equation in equations:
        sides = re.split("==?", equation)
        try:
            forms = [
                _linear_form(ast.parse(s.strip(), mode="eval").body, units, size) for s in sides
            ]
            rows += [_sum(a, -b) for a, b in zip(forms, forms[1:] or [0 * forms[0]], strict=False)]
        except (SyntaxError, ValueError):
            raise unreadable(text) from None
    stacked = np.vstack(rows)
    return stacked[:, :-1], -stacked[:, -1]


def level_number(tau: float, taus: list[float]) -> int:
    if not taus:
        raise JaxqrError("the slopes of cqr are the same at every level; leave the level out")
    nearest = min(range(len(taus)), key=lambda k: abs(taus[k] - tau))
    if not math.isclose(taus[nearest], tau, rel_tol=_LEVEL_TOLERANCE):
        levels = few_of([float(f"{level:.4g}") for level in taus])
        raise JaxqrError(f"the fit has no level {tau:g}; choose from {levels}")
    return nearest


def _unit_rows(
    mentions: list[tuple[list[str], int | None]], columns: list[str], levels: int
) -> tuple[dict[str, np.ndarray], int]:
    """For each stand-in, a row that picks each of its coefficients; and how many there are."""
    with_level = {level is not None for _, level in mentions}
    if len(with_level) > 1:
        raise JaxqrError("give every term of a hypothesis its level, as in 'a[0.9]', or none")
    size = len(columns) * (levels if True in with_level else 1)
    units = {}
    for number, (members, level) in enumerate(mentions):
        places = [columns.index(member) + len(columns) * (level or 0) for member in members]
        units[f"_{number}"] = np.equal.outer(places, np.arange(size + 1)).astype(float)
    return units, size


def _linear_form(node: ast.expr, units: dict[str, np.ndarray], size: int) -> np.ndarray:
    """The multiple of each coefficient, then the constant: a row for each column of a term."""
    match node:
        case ast.Name(name) if name in units:
            return units[name]
        case ast.Constant(int(value) | float(value)):
            return value * np.eye(1, size + 1, size)
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _linear_form(operand, units, size) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(first, operator, second):
            left, right = _linear_form(first, units, size), _linear_form(second, units, size)
            match operator:
                case ast.Add():
                    return _sum(left, right)
                case ast.Sub():
                    return _sum(left, -right)
                case ast.Mult() if _is_constant(left):
                    return left[0, -1] * right
                case ast.Mult() if _is_constant(right):
                    return left * right[0, -1]
                case ast.Div() if _is_constant(right) and right[0, -1]:
                    return left / right[0, -1]
    raise ValueError("not linear in the terms")


def _sum(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if len(left) != len(right) and not (_is_constant(left) or _is_constant(right)):
        raise ValueError("the terms differ in their numbers of columns")
    return left + right


def _is_constant(form: np.ndarray) -> bool:
    return not form[:, :-1].any()
