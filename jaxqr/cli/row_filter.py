"""`--where`: keep the rows that are known to meet a condition."""

import ast
import operator
import sys
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.cli.columns import joined
from jaxqr.cli.readers.reading import Wanted
from jaxqr.errors import JaxqrError
from jaxqr.inputs.formula.expressions import python_factor
from jaxqr.inputs.formula.factors import root_of
from jaxqr.inputs.formula.names import Source, sources_of
from jaxqr.inputs.formula.operators import ARITHMETIC, COMPARISONS, calculate

_EXAMPLE = "as in \"age >= 18 and region == 'north'\", with backticks round a name with spaces"
_TESTS = COMPARISONS | {
    "In": lambda values, listed: values.isin(listed),
    "NotIn": lambda values, listed: ~values.isin(listed),
}


def wanted_by(condition: str, available: Sequence[str]) -> Wanted:
    columns = (each for each in _read(condition, available)[1] if each["origin"] == "column")
    return joined(*({each["what"]: each["role"] == "compared_to_text"} for each in columns))


def _read(condition: str, available: Sequence[str]) -> tuple[str, list[Source]]:
    try:
        factor = python_factor(condition)
    except (SyntaxError, ValueError):
        raise JaxqrError(f"cannot read --where {condition!r}; write it {_EXAMPLE}") from None
    return factor.code, sources_of(factor, available, {})


def rows_that_meet(condition: str, frame: pd.DataFrame) -> np.ndarray:
    (code, sources), names = _read(condition, list(frame)), {}
    try:
        for place, source in enumerate(sources):
            is_column = source["origin"] == "column"
            owner = _as_from_text(frame[source["what"]]) if is_column else root_of(source)
            names[f"_{place}"] = reduce(getattr, source["attributes"], owner)
        met = _value(ast.parse(code, mode="eval").body, names)
    except Exception as error:  # the condition is the user's Python
        raise JaxqrError(f"cannot evaluate --where {condition!r}: {error}") from None
    if not (isinstance(met, pd.Series) and met.dtype.kind == "b"):
        raise JaxqrError(f"--where {condition!r} is not true or false by row; write it {_EXAMPLE}")
    kept = met.fillna(False).to_numpy(bool)
    if not kept.any():
        raise JaxqrError(f"none of the {len(frame):,} rows meets --where {condition!r}; check it")
    print(f"--where keeps {kept.sum():,} of {len(frame):,} rows.", file=sys.stderr)
    return kept


def _as_from_text(column: pd.Series) -> pd.Series:
    """In the type that a CSV file would give: Stata's byte would overflow at 127."""
    if column.dtype.kind not in "iuf" or column.dtype.itemsize == 8:
        return column
    # By way of its digits, the single precision 0.1 stays equal to the condition's 0.1.
    return column.astype("Int64") if column.dtype.kind in "iu" else column.astype(str).astype(float)


def _value(node: ast.expr, names: dict[str, Any]) -> Any:
    """As in SQL, a comparison with a missing value is unknown, and so is its negation."""
    match node:
        case ast.BoolOp(word, values):
            join = operator.and_ if isinstance(word, ast.And) else operator.or_
            return reduce(join, [_value(each, names).astype("boolean") for each in values])
        case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as sign, right):
            both = ast.And() if isinstance(sign, ast.BitAnd) else ast.Or()
            return _value(ast.BoolOp(both, [left, right]), names)
        case ast.BinOp(left, sign, right) if type(sign).__name__ in ARITHMETIC:
            return calculate(type(sign).__name__, _value(left, names), _value(right, names))
        case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
            return ~_value(operand, names).astype("boolean")
        case ast.Compare(left, signs, others):
            pairs = pairwise(_value(side, names) for side in [left, *others])
            return reduce(operator.and_, map(_compared, signs, pairs))
    return eval(ast.unparse(node), dict(names))


def _compared(sign: ast.cmpop, sides: tuple[Any, Any]) -> pd.Series:
    columns = [side for side in sides if isinstance(side, pd.Series)]
    if type(sign).__name__ not in _TESTS or not columns:
        raise ValueError("compare a column by ==, !=, <, <=, >, >= or in, or write x.isna()")
    if any(isinstance(side, str) for side in sides) and columns[0].dtype.kind in "iuf":
        raise ValueError(f"{columns[0].name} holds numbers, so write its value without quotes")
    result = _TESTS[type(sign).__name__](*sides).astype("boolean")
    return result.mask(reduce(operator.or_, map(pd.isna, columns)))
