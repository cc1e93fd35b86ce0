"""A formula runs as Python, so one that comes from a file is vetted first."""

import ast

from jaxqr.errors import JaxqrError
from jaxqr.inputs.formula.expressions import Factor
from jaxqr.inputs.formula.syntax import parse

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
    factors = parse(formula).factors
    for factor in factors:
        if not _allowed(_as_run(factor)):
            raise JaxqrError(
                f"{factor.name!r} is not allowed: a formula in a file may hold only column "
                f"names, arithmetic, comparisons and {', '.join(TRANSFORMS)}"
            )
    uses = (use for factor in factors for use in factor.uses if use.role != "called")
    return list(dict.fromkeys(use.path[0] for use in uses))


def _as_run(factor: Factor) -> ast.expr:
    """The very code that would be run, with the names of its functions put back."""
    tree = ast.parse(factor.code, mode="eval").body
    uses = {f"_{place}": use for place, use in enumerate(factor.uses)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and (use := uses.get(node.id)):
            node.id = ".".join(("column", *use.path[1:]) if use.quoted else use.path)
    return tree


def _allowed(node: ast.expr) -> bool:
    match node:
        case ast.Name(name):
            return "." not in name
        case ast.Constant(int() | float()):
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
