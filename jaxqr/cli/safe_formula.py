"""Formulaic runs a formula as Python, so one that comes from a file is vetted first."""

import ast

from jaxqr.errors import JaxqrError
from jaxqr.models.inputs.formula_columns import parse, syntax_tree, uses

TRANSFORMS = (
    *("C", "I", "Treatment", "exp", "log", "log2", "log10"),
    *("np.abs", "np.exp", "np.log", "np.log1p", "np.log2", "np.log10", "np.sqrt"),
)
_ARITHMETIC = ast.Add | ast.Sub | ast.Mult | ast.Div | ast.Pow


def vetted_columns(formula: str) -> list[str]:
    """The names that must be columns, in a formula of only such names and listed transforms.

    >>> vetted_columns("np.log(y) ~ I(x ** 2 / 100) + C(`home town`, Treatment('Liège'))")
    ['y', 'x', 'home town']
    """
    parsed = parse(formula)
    for term in [*parsed.lhs, *parsed.rhs]:
        for factor in term.factors:
            if factor.eval_method.value == "python" and not _allowed(syntax_tree(factor)[0]):
                raise JaxqrError(
                    f"{factor.expr!r} is not allowed: a formula in a file may hold only column "
                    f"names, arithmetic, comparisons and {', '.join(TRANSFORMS)}"
                )
    found = uses(parsed.lhs, parsed.rhs)
    return list(dict.fromkeys(use.name for use in found if use.role not in ("called", "owner")))


def _allowed(node: ast.expr) -> bool:
    match node:
        case ast.Name() | ast.Constant(int() | float()):
            return True
        case ast.UnaryOp(ast.USub() | ast.UAdd(), operand):
            return _allowed(operand)
        case ast.BinOp(left, operator, right) if isinstance(operator, _ARITHMETIC):
            # Python would work at 9 ** 9 ** 9 for hours.
            endless = isinstance(operator, ast.Pow) and not (_has_name(left) or _has_name(right))
            return not endless and _allowed(left) and _allowed(right)
        case ast.Compare(left, _, others):
            return all(map(_allowed_argument, [left, *others]))
        case ast.Call(function, arguments, keywords) if ast.unparse(function) in TRANSFORMS:
            if ast.unparse(function) not in ("C", "Treatment"):
                return len(arguments) == 1 and not keywords and _allowed(arguments[0])
            given = [*arguments, *(keyword.value for keyword in keywords)]
            return all(keyword.arg for keyword in keywords) and all(map(_allowed_argument, given))
    return False


def _allowed_argument(node: ast.expr) -> bool:
    """Levels may be named in a comparison or a contrast, and nowhere else."""
    if isinstance(node, ast.List):
        return all(map(_allowed_argument, node.elts))
    return isinstance(node, ast.Constant) or _allowed(node)


def _has_name(node: ast.expr) -> bool:
    match node:
        case ast.Call(args=arguments):
            return any(map(_has_name, arguments))
    children = (child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr))
    return isinstance(node, ast.Name) or any(map(_has_name, children))
