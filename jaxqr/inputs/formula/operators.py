"""Arithmetic and comparisons in a term, where NumPy's own would give a wrong number in silence."""

import ast
import operator
from functools import lru_cache, partial
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd

# By the names of their classes in `ast`.
ARITHMETIC = {"Add": operator.add, "Sub": operator.sub, "Mult": operator.mul, "Pow": operator.pow}
COMPARISONS = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
}


def calculate(name: str, left: Any, right: Any) -> Any:
    """Narrow integers would wrap round, as in day.dt.year**3, and True + True would be True."""
    return ARITHMETIC[name](_widened(left, name), _widened(right, name))


def _widened(value: Any, name: str) -> Any:
    kind = getattr(getattr(value, "dtype", None), "kind", "O")
    if kind not in "biu" or (kind == "b" and name == "Mult"):
        return value
    if name != "Pow" and value.dtype.itemsize == 8:
        return value
    wide = "Float64" if name == "Pow" else "Int64"
    return value.astype(wide.lower() if isinstance(value.dtype, np.dtype) else wide)


def _compare(unknown: bool, name: str, left: Any, right: Any) -> Any:
    """NaN > 0 would pass for a known False."""
    result = COMPARISONS[name](left, right)
    if np.ndim(result) != 1:
        return result
    absent = pd.isna(left) | pd.isna(right)
    return result | absent if unknown else result & ~absent


def namespace(unknown: bool) -> dict[str, Any]:
    """What `compiled` code calls. `unknown` is the result of comparing a missing value."""
    return {"_calculate": calculate, "_compare": partial(_compare, unknown)}


@lru_cache(maxsize=1024)
def compiled(code: str) -> CodeType:
    tree = _AsCalls().visit(ast.parse(code, mode="eval"))
    return compile(ast.fix_missing_locations(tree), "<formula>", "eval")


class _AsCalls(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        match self.generic_visit(node):
            case ast.BinOp(left, sign, right) if type(sign).__name__ in ARITHMETIC:
                function = "_calculate"
            case ast.Compare(left, [sign], [right]) if type(sign).__name__ in COMPARISONS:
                function = "_compare"
            case _:
                return node
        name = ast.Constant(type(sign).__name__)
        return ast.Call(ast.Name(function, ast.Load()), [name, left, right], [])
