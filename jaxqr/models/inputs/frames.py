"""Users' frames and vectors, as pandas columns with plain NumPy types."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_bool_dtype, is_numeric_dtype

from jaxqr.errors import JaxqrError

_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
# Digits with any decimal or thousands marks: a number that the file's reader took for text.
_LIKE_A_NUMBER = r"\s*[-+]?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?\s*"


def is_frame(data: Any) -> bool:
    return isinstance(data, pd.DataFrame | Mapping) or isinstance(
        nw.from_native(data, pass_through=True), nw.DataFrame | nw.LazyFrame
    )


def column_names(data: Any) -> list[str]:
    if not is_frame(data):
        raise JaxqrError(
            f"the data must be a pandas or polars frame, or a dict of columns, "
            f"not {type(data).__name__}"
        )
    if isinstance(data, pd.DataFrame | Mapping):
        return [str(name) for name in data]
    return nw.from_native(data).collect_schema().names()


def no_such_column(name: str, available: list[str]) -> JaxqrError:
    if close := get_close_matches(name, available, n=1):
        return JaxqrError(f"the data have no column {name!r}; did you mean {close[0]!r}?")
    listed = ", ".join(map(repr, available[:20])) + (", …" if len(available) > 20 else "")
    return JaxqrError(f"the data have no column {name!r}; choose among {listed}")


def select(data: Any, names: Iterable[str]) -> pd.DataFrame:
    """The named columns of any frame. Only pandas has row labels; other rows are numbered."""
    available, names = column_names(data), list(dict.fromkeys(names))
    for name in names:
        if name not in available:
            raise no_such_column(name, available)
        if available.count(name) > 1:
            raise JaxqrError(f"the data have several columns named {name!r}; rename all but one")
    if isinstance(data, Mapping):
        one_row = all(np.isscalar(values) for values in data.values())
        try:
            data = pd.DataFrame(dict(data), index=[0] if one_row else None)
        except ValueError as error:
            raise JaxqrError(f"the dict's values must be columns of one length: {error}") from None
    if isinstance(data, pd.DataFrame):
        return data.iloc[:, [available.index(name) for name in names]].set_axis(names, axis=1)
    frame = nw.from_native(data).select(nw.nth(*map(available.index, names or available[:1])))
    eager = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    columns = {name: _from_narwhals(eager[name]) for name in names}
    return pd.DataFrame(columns, index=pd.RangeIndex(len(eager)), copy=False)


def _from_narwhals(column: nw.Series) -> Any:
    # Column by column, because `to_pandas` would need pyarrow.
    if column.dtype == nw.Enum:
        return pd.Categorical(column.to_numpy(), categories=column.cat.get_categories().to_list())
    return column.to_numpy()


def vector(values: Any, name: str, rows: int, labels: pd.Index | None = None) -> pd.Series:
    """One value a row, such as weights. `labels` are the data's own, where they have any."""
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if not isinstance(values, pd.Series):
        array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
        if np.ma.isMaskedArray(values):
            array = np.where(np.ma.getmaskarray(values), np.nan, array)
        if array.shape[1:] == (1,):
            array = array[:, 0]
        if array.ndim != 1:
            raise JaxqrError(f"{name} must hold one value a row, but has shape {array.shape}")
        values = pd.Series(array, copy=False)
    elif labels is not None and len(values) == rows and not values.index.equals(labels):
        raise JaxqrError(
            f"the index of {name} differs from the data's; reindex it to match rows by label, "
            f"or pass its .to_numpy() to match them by position"
        )
    if len(values) != rows:
        raise JaxqrError(f"{name} has {len(values)} values for {rows} rows; give one a row")
    return (values if labels is None else values.set_axis(labels)).rename(name)


def holds_numbers(column: pd.Series) -> bool:
    if is_numeric_dtype(column):
        return column.dtype.kind != "c"
    return column.dtype == object and infer_dtype(column) in _NUMBER_KINDS


def holds_times(column: pd.Series) -> bool:
    return column.dtype.kind in "mM" or (
        column.dtype == object and infer_dtype(column) in ("date", "datetime")
    )


def numbers(column: pd.Series) -> np.ndarray:
    """Float64 with NaN for missing values. Times count seconds, from 1970 if they are dates."""
    if column.dtype == np.float64:
        return column.to_numpy()
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if holds_times(column):
        if column.dtype.kind != "m":
            column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
        column = column.dt.total_seconds()
    if not holds_numbers(column):
        raise not_numbers(column, "correct it, or make the column a factor in a formula")
    return column.to_numpy(dtype=np.float64, na_value=np.nan)


def looks_numeric(column: pd.Series) -> bool:
    """Whether most of a text column's cells are numbers, so that it is no intended factor."""
    cells = column.iloc[:: max(1, len(column) // 1000)].dropna().astype(str)
    return bool(2 * cells.str.fullmatch(_LIKE_A_NUMBER).sum() > len(cells))


def not_numbers(column: pd.Series, remedy: str) -> JaxqrError:
    cells = column.dropna()
    unreadable = cells[pd.to_numeric(cells.astype(str), errors="coerce").isna().to_numpy()]
    if unreadable.empty:
        return JaxqrError(
            f"column {column.name!r} holds numbers stored as text; convert it with "
            f"pandas.to_numeric, or write C({column.name}) in a formula to make it a factor"
        )
    return JaxqrError(
        f"column {column.name!r} holds {str(unreadable.iloc[0])!r} in row {unreadable.index[0]}, "
        f"which is not a number; {remedy}"
    )


def levels_kept(column: pd.Series) -> pd.Series:
    """A complete column in a NumPy type, with the values and the order of a factor's levels."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories()
    if is_bool_dtype(column):
        return column.astype(bool)
    if column.dtype.kind in "iu":
        return column.astype(np.int64)
    return column.astype(np.float64 if holds_numbers(column) else object)
