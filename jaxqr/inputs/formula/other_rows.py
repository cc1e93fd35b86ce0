"""Factors such as lags, ranks and x − x.mean(), whose value in a row depends on other rows.

They are evaluated on all the data, before any row is dropped, and never on new rows.
"""

import math
import re
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.inputs import frames
from jaxqr.inputs.formula.factors import (
    Columns,
    Recipe,
    Values,
    columns_of,
    evaluate,
    root_of,
)
from jaxqr.inputs.formula.names import Source
from jaxqr.inputs.formula.panels import Panel

# A factor that calls one of these deals with missing values itself, so those rows stay.
_FILLS_GAPS = re.compile(
    r"\b(?:fillna|ffill|bfill|interpolate|combine_first|nan_to_num|isnan|(?:is|not)(?:na|null))\("
)
_GAPS_TRIED = 5
_ROWS_BESIDE_OUTLIER = 30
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


def is_row_wise_on_subsets(recipe: Recipe, columns: Columns, usable: np.ndarray) -> bool:
    """Whether subsets of the `usable` rows get the values that they have among all of those."""
    trial = recipe | {"kinds": {}, "states": []}
    own = {name: columns[name].iloc[usable] for name in columns_of(recipe)}
    if not (rows := int(usable.sum())):
        return False
    if fills_gaps(recipe):  # new rows may have gaps where these have none
        own = {name: each.mask(np.arange(rows) == rows // 2) for name, each in own.items()}
    try:
        whole = evaluate(trial, own, rows)
        for subset in _trial_subsets(own, whole):
            some = {name: each.iloc[subset] for name, each in own.items()}
            if _differ(evaluate(trial, some, len(subset)), _at(whole, subset)).any():
                return False
    except JaxqrError:  # as from qcut on one row; a true fault is met again on all rows
        return False
    return True


def _trial_subsets(columns: Columns, whole: Values) -> Iterator[np.ndarray]:
    size = len(whole.array)
    # Rows on their own: the extremes and a filled gap, which clipping and filling touch.
    alone: set[Any] = {size // 2}
    alone |= {(frames.missing(each) & ~whole.missing).argmax() for each in columns.values()}
    numeric = [frames.numbers(each) for each in columns.values() if frames.holds_numbers(each)]
    result = whole.array.reshape(size, -1)[:, 0]
    for values in (each for each in [result, *numeric] if not np.isnan(each).all()):
        alone |= {np.nanargmin(values), np.nanargmax(values)}
    yield from (np.array([row]) for row in alone)
    # The largest value as an outlier among the smallest.
    count = min(_ROWS_BESIDE_OUTLIER, size - 1)
    yield np.unique([*np.argpartition(result, count)[:count], np.nan_to_num(result).argmax()])
    # Halves of the data, which split even a group of two rows.
    yield np.arange(0, size, 2)
    yield np.random.default_rng(0).permutation(size)[: (size + 1) // 2]


def _at(values: Values, rows: np.ndarray) -> Values:
    return values._replace(array=values.array[rows])


def _differ(one: Values, other: Values, axis: int = 1) -> np.ndarray:
    """By row, beyond the rounding of the largest values along `axis`. A missing value equals only
    another, of either type."""
    rows = len(one.array)
    if one.levels is not None and other.levels is not None:
        places = {level: place for place, level in enumerate(one.levels)}
        codes = [places.get(level, len(places)) for level in other.levels]
        return one.array != np.array([*codes, -1])[other.array]
    if one.levels is not None or other.levels is not None or one.fields != other.fields:
        return ~(one.missing & other.missing)
    a, b = one.array.reshape(rows, -1), other.array.reshape(rows, -1)
    # A spline's small entries carry the rounding error of its large ones.
    noise = _ROUNDING * np.abs(np.nan_to_num(b, posinf=0, neginf=0)).max(axis, keepdims=True)
    return np.asarray(~np.isclose(a, b, rtol=0, atol=noise, equal_nan=True).all(axis=1))


def on_all_rows(
    recipe: Recipe, columns: Columns, rows: int, panel: Panel | None
) -> tuple[Values, np.ndarray]:
    """A factor's values, and the rows in which they are missing or rest on a missing value."""
    invalid: list[str] = []
    values = evaluate(recipe, columns, rows, panel, on_invalid=lambda kind, _: invalid.append(kind))
    missing = values.missing
    if invalid and missing.any():
        raise JaxqrError(
            f"the term {recipe['name']!r} is undefined in some rows, as the logarithm of a "
            f"negative number is; correct them, or make them missing as in np.log(x.where(x > 0))"
        )
    if panel is not None:
        _require_panel_order(recipe, columns, values, panel)
    if missing.all():
        raise JaxqrError(
            f"the term {recipe['name']!r} has no value in any row; if it is a lag, check that some "
            f"rows of one unit are that many periods apart"
        )
    missing = missing | compares_missing(recipe, columns, values, panel)
    if fills_gaps(recipe):
        return values, missing
    for name in columns_of(recipe):
        gaps = frames.missing(columns[name]) & ~missing
        if gaps.any() and _reads_own_row(recipe, columns, name, values, gaps, panel):
            missing = missing | gaps
    return values, missing


def _require_panel_order(recipe: Recipe, columns: Columns, values: Values, panel: Panel) -> None:
    """Refuses a term that reads neighbouring rows by other means than the panel's, as np.roll."""
    order = panel.another_order()
    moved = {name: columns[name].iloc[order] for name in columns_of(recipe)}
    again = evaluate(recipe, moved, len(order), panel.take(order))
    if _differ(again, _at(values, order), axis=0).any():
        rules = {"stay within each": panel.unit, "follow": panel.time}
        broken = " and ".join(f"{rule} {name}" for rule, name in rules.items() if name)
        raise JaxqrError(
            f"the term {recipe['name']!r} depends on the order of the rows, and cannot be made to "
            f"{broken}; write it with lag or with methods such as x.shift(), x.diff(), x.cumsum() "
            f"and x.rolling(3).mean(), or add it to the data as a column"
        )


def compares_missing(
    recipe: Recipe, columns: Columns, values: Values, panel: Panel | None = None
) -> np.ndarray:
    """The rows whose value would change if a comparison with a missing value were true."""
    rows = len(values.array)
    if not re.search("[=!]=|[<>]", recipe["code"]):
        return np.zeros(rows, dtype=bool)
    return _differ(values, evaluate(recipe, columns, rows, panel, unknown=True))


def _reads_own_row(
    recipe: Recipe,
    columns: Columns,
    name: str,
    values: Values,
    gaps: np.ndarray,
    panel: Panel | None,
) -> bool:
    """Whether filling a gap in a column changes that row's value, as it does not for a lag."""
    column = columns[name]
    known = column.dropna()
    if frames.holds_numbers(known) or frames.holds_times(known):
        fills = [known.min(), known.max(), *known.iloc[:1]]
    else:
        fills = list(known.drop_duplicates().iloc[:_GAPS_TRIED])
    rows = np.flatnonzero(gaps)
    for row in rows[:: math.ceil(len(rows) / _GAPS_TRIED)]:
        for fill in fills:
            filled = column.copy()
            filled.iloc[row] = fill
            again = evaluate(recipe, {**columns, name: filled}, len(column), panel)
            if _differ(again, values)[row]:
                return True
    return not len(known)
