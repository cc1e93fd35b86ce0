"""Factors such as lags, ranks and x − x.mean(), whose value in a row depends on other rows.

They are evaluated on all the data, before any row is dropped, and never on new rows.
"""

import re
from functools import reduce

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.models.inputs import frames
from jaxqr.models.inputs.formula.factors import (
    Columns,
    Recipe,
    Values,
    columns_of,
    evaluate,
    root_of,
)
from jaxqr.models.inputs.formula.names import Source

# A factor that calls one of these says itself what a missing value means.
_FILLS_GAPS = re.compile(
    r"\b(?:fillna|ffill|bfill|interpolate|combine_first|nan_to_num|isnan|(?:is|not)(?:na|null))\("
)
_SPREAD_ROWS = 5
_ROUNDING = 1e-10


def fills_gaps(recipe: Recipe) -> bool:
    return recipe["code"] != "_0" and bool(_FILLS_GAPS.search(recipe["name"]))


def calls_only_row_wise_functions(recipe: Recipe) -> bool:
    return all(map(_is_row_wise, recipe["sources"]))


def _is_row_wise(source: Source) -> bool:
    if source["origin"] == "column":
        return not source["attributes"]
    if source["origin"] == "transform" and source["what"] != "np":
        return source["what"] != "lag"
    value = reduce(lambda of, name: getattr(of, name, None), source["attributes"], root_of(source))
    if isinstance(value, np.ufunc):
        return value.signature is None
    return value is abs or value is np.where or not callable(value)


def proves_row_wise(recipe: Recipe, columns: Columns, usable: np.ndarray) -> bool:
    """Whether some `usable` rows, each on its own, get the values that they have among all."""
    trial = recipe | {"kinds": {}, "states": []}
    own = {name: columns[name].iloc[usable] for name in columns_of(recipe)}
    if not (rows := int(usable.sum())):
        return False
    try:
        whole = evaluate(trial, own, rows)
        for row in _telling_rows(own, whole):
            alone = evaluate(trial, {name: each.iloc[[row]] for name, each in own.items()}, 1)
            if not _same(alone, 0, whole, row):
                return False
    except JaxqrError:  # as from qcut on one row; a true fault is met again on all rows
        return False
    return True


def _telling_rows(columns: Columns, whole: Values) -> set[int]:
    """Rows from all over, with the extremes and the gaps, which clipping and filling touch."""
    size = len(whole.array)
    rows = {*np.linspace(0, size - 1, _SPREAD_ROWS).astype(int), whole.missing.argmax()}
    numeric = [frames.numbers(each) for each in columns.values() if frames.holds_numbers(each)]
    for values in [whole.array.reshape(size, -1)[:, 0], *numeric]:
        if not np.isnan(values).all():
            rows |= {np.nanargmin(values), np.nanargmax(values)}
    rows |= {frames.missing(each).argmax() for each in columns.values()}
    return set(map(int, rows))


def _same(one: Values, row: int, other: Values, other_row: int) -> bool:
    a, b = one.array[row], other.array[other_row]
    if one.levels is None and other.levels is None:
        if one.fields != other.fields:
            return False
        # A basis's smallest entries are differences of its large ones.
        noise = _ROUNDING * np.abs(np.nan_to_num(b, posinf=0, neginf=0)).max()
        return bool(np.allclose(a, b, rtol=0, atol=noise, equal_nan=True))
    return _label(one, a) == _label(other, b)


def _label(values: Values, code: int) -> object:
    """None stands for a missing value, of either type."""
    if values.levels is None:
        return None if np.isnan(code).all() else (code,)
    return None if code < 0 else values.levels[code]


def on_all_rows(recipe: Recipe, columns: Columns, rows: int) -> tuple[Values, np.ndarray]:
    """A factor's values, and the rows in which they are missing or rest on a missing value."""
    invalid: list[str] = []
    values = evaluate(recipe, columns, rows, on_invalid=lambda kind, _: invalid.append(kind))
    missing = values.missing
    if invalid and missing.any():
        raise JaxqrError(
            f"the term {recipe['name']!r} is undefined in some rows, as the logarithm of a "
            f"negative number is; correct them, or add the term to the data as a column"
        )
    if fills_gaps(recipe):
        return values, missing
    if re.search("[<>=!]=|[<>]", recipe["code"]):
        missing = missing | _differ(values, evaluate(recipe, columns, rows, unknown=True))
    for name in columns_of(recipe):
        gaps = frames.missing(columns[name]) & ~missing
        if gaps.any() and _reads_own_row(recipe, columns, name, values, np.flatnonzero(gaps)):
            missing = missing | gaps
    return values, missing


def _differ(one: Values, other: Values) -> np.ndarray:
    if one.levels is None or other.levels is None:
        return (one.array != other.array).reshape(len(one.array), -1).any(axis=1)
    places = {level: place for place, level in enumerate(one.levels)}
    return (
        one.array != np.array([*(places.get(each, -1) for each in other.levels), -1])[other.array]
    )


def _reads_own_row(
    recipe: Recipe, columns: Columns, name: str, values: Values, gaps: np.ndarray
) -> bool:
    """Whether filling a gap in a column changes that row's value, as it does not for a lag."""
    column = columns[name]
    known = column.dropna()
    if frames.holds_numbers(known) or frames.holds_times(known):
        fills = [known.min(), known.max(), *known.iloc[:1]]
    else:
        fills = list(known.drop_duplicates().iloc[:_SPREAD_ROWS])
    for row in gaps[:: -(-len(gaps) // _SPREAD_ROWS)]:
        for fill in fills:
            filled = column.copy()
            filled.iloc[row] = fill
            again = evaluate(recipe, {**columns, name: filled}, len(column))
            if not _same(again, row, values, row):
                return True
    return not len(known)
