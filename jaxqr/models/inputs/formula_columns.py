"""Reading a formula, and finding which columns it uses and how, without evaluating it."""

import ast
import builtins
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names

from jaxqr.errors import JaxqrError


class Use(NamedTuple):
    name: str
    # alone: a term of its own; factor: inside C(); owner: before a dot; called: a function
    role: Literal["alone", "factor", "owner", "called", "value"]


def parse(formula: str, available: Sequence[str] = ()) -> Any:
    """Formulaic's `lhs ~ rhs`. A dot stands for the rest of the `available` columns."""
    try:
        parsed: Any = Formula.from_spec(
            formula, context={"__formulaic_variables_available__": list(available)}
        )
    except (FormulaicError, SyntaxError, ValueError) as error:
        raise JaxqrError(
            f"cannot read the formula {formula!r}: {str(error).splitlines()[0]} "
            f"Put backticks round a column name that has spaces or signs in it."
        ) from None
    sides = [getattr(parsed, side, None) for side in ("lhs", "rhs")]
    if not all(isinstance(side, SimpleFormula) for side in sides) or len(parsed.lhs) != 1:
        raise JaxqrError(
            f"the formula {formula!r} needs one response and one list of terms, as in 'y ~ a + b'"
        )
    return parsed


def syntax_tree(factor: Any) -> tuple[ast.expr, dict[str, str]]:
    """A Python factor's expression, and the real names behind those that had backticks."""
    real_names: dict[str, str] = {}
    code = sanitize_variable_names(factor.expr, {}, real_names)
    return ast.parse(code, mode="eval").body, real_names


def uses(*sides: Any) -> list[Use]:
    # Formulaic's own `required_variables` misses the x of poly(x, 2), and names with dots.
    factors = [factor for side in sides for term in side for factor in term.factors]
    return [use for factor in factors for use in factor_uses(factor)]


def factor_uses(factor: Any) -> list[Use]:
    if factor.eval_method.value == "literal":
        return []
    if factor.eval_method.value == "lookup":
        return [Use(factor.expr, "alone")]
    tree, real_names = syntax_tree(factor)
    return [Use(real_names.get(name, name), role) for name, role in _walk(tree, "value")]


def _walk(node: ast.AST, role: Any) -> Iterator[Use]:
    match node:
        case ast.Name(id=name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
            yield Use(name, role)
        case ast.Attribute(value=owner):
            yield from _walk(owner, "owner")
        case ast.Call(function, arguments, keywords):
            yield from _walk(function, "called")
            is_factor = isinstance(function, ast.Name) and function.id == "C"
            for position, argument in enumerate([*arguments, *keywords]):
                yield from _walk(argument, "factor" if is_factor and position == 0 else "value")
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _walk(child, "value")


def is_column(use: Use, available: Sequence[str]) -> bool:
    """Whether a name means a column of the data, as far as the formula itself can tell."""
    if use.role == "called":
        return False
    if use.role == "alone" or use.name in available:
        return True
    return use.name not in TRANSFORMS and not hasattr(builtins, use.name)


def columns_in(formula: str, available: Sequence[str] = ()) -> list[str]:
    """The columns that a formula needs.

    >>> columns_in("np.log(y) ~ poly(x, 2) + C(`home town`)")
    ['y', 'x', 'home town']
    """
    parsed = parse(formula, available)
    found = uses(parsed.lhs, parsed.rhs)
    return list(dict.fromkeys(use.name for use in found if is_column(use, available)))
