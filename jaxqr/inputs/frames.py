"""Users' frames and vectors, as pandas columns with plain NumPy types."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_hashable

from jaxqr.errors import JaxqrError

_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
# Digits with any decimal or thousands marks, or a currency's or a percent sign: a number that the
# file's reader took for text.
_LIKE_A_NUMBER = re.compile(r"[\s$€£¥]*[-+−]?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?[\s%€]*")
_LEVELS_INSPECTED = 1000


def is_frame(data: Any) -> bool:
    if isinstance(data, pd.DataFrame | Mapping):
        return True
    if data is None or isinstance(data, np.ndarray | pd.Series | list | tuple):
        return False
    import narwhals.stable.v2 as nw

    return isinstance(nw.from_native(data, pass_through=True), nw.DataFrame | nw.LazyFrame)


def column_names(data: Any) -> list[str]:
    if isinstance(data, pd.DataFrame):
        return list(map(str, data.columns.tolist()))
    if isinstance(data, Mapping):
        return list(map(str, data))
    if not is_frame(data):
        raise JaxqrError(
            f"the data must be a pandas or polars frame, an Arrow table or a dict of columns, "
            f"not {type(data).__name__}"
        )
    import narwhals.stable.v2 as nw

    return nw.from_native(data).collect_schema().names()


def no_such_column(name: str, available: list[str]) -> JaxqrError:
    if (owner := name.partition(".")[0]) in available:
        return JaxqrError(
            f"the data have no column {name!r}; to derive it from {owner}, write I({name})"
        )
    alike = [other for other in available if other.casefold().strip() == name.casefold()]
    if close := alike or get_close_matches(name, available, n=1):
        return JaxqrError(f"the data have no column {name!r}; did you mean {close[0]!r}?")
    listed = ", ".join(map(repr, available[:20])) + (", …" if len(available) > 20 else "")
    return JaxqrError(f"the data have no column {name!r}; choose among {listed}")


def select(data: Any, names: Iterable[str]) -> pd.DataFrame:
    """The named columns of any frame, as a pandas frame."""
    found, labels = columns(data, names)
    return pd.DataFrame({name: each.array for name, each in found.items()}, labels, copy=False)


def columns(data: Any, names: Iterable[str]) -> tuple[dict[str, pd.Series], pd.Index]:
    """The named columns of any frame, and its row labels. Only pandas has any; others count."""
    available, names = column_names(data), list(dict.fromkeys(names))
    counts = Counter(available)
    for name in names:
        if name not in counts:
            raise no_such_column(name, available)
        if counts[name] > 1:
            raise JaxqrError(f"the data have several columns named {name!r}; rename all but one")
    if isinstance(data, Mapping):
        one_row = all(np.isscalar(values) for values in data.values())
        try:
            data = pd.DataFrame(dict(data), index=[0] if one_row else None, copy=False)
        except ValueError as error:
            raise JaxqrError(f"the dict's values must be columns of one length: {error}") from None
    if isinstance(data, pd.DataFrame):
        if data.columns.tolist() != available:
            data = data.set_axis(available, axis=1)
        return {name: _plain(data[name]) for name in names}, data.index
    import narwhals.stable.v2 as nw

    places = {name: place for place, name in enumerate(available)}
    frame = nw.from_native(data).select(nw.nth(*[places[name] for name in names] or [0]))
    eager = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    return {name: _plain(_as_pandas(eager[name], name)) for name in names}, pd.RangeIndex(
        len(eager)
    )


def _plain(column: pd.Series) -> pd.Series:
    """In a type that all of pandas can work with, which many of Arrow's are not."""
    dtype = column.dtype
    if isinstance(dtype, pd.ArrowDtype):
        import narwhals.stable.v2 as nw

        arrow = nw.from_native(column.array.__arrow_array__(), series_only=True)
        return _plain(_as_pandas(arrow, column.name).set_axis(column.index))
    if isinstance(dtype, pd.SparseDtype):
        return _plain(column.sparse.to_dense())
    if dtype.kind == "c":
        raise _unusable(column.name, "complex numbers")
    if isinstance(dtype, np.dtype) and not dtype.isnative:  # as in FITS and NetCDF files
        return column.astype(dtype.newbyteorder())
    mixed = dtype == np.dtype(object) and infer_dtype(column).startswith("mixed")
    if mixed and not all(map(is_hashable, column)):
        raise _unusable(column.name, "lists or dicts")
    return column


def _unusable(name: Any, what: str) -> JaxqrError:
    return JaxqrError(f"column {name!r} holds {what}; convert it to numbers, text or dates")


def _as_pandas(column: Any, name: Any) -> pd.Series:
    try:
        return pd.Series(_from_narwhals(column), name=name, copy=False)
    except MemoryError:
        raise
    except Exception as error:  # each library has errors of its own for a type that it cannot give
        raise _unusable(name, f"values of the type {column.dtype}") from error


def _from_narwhals(column: Any) -> Any:
    import narwhals.stable.v2 as nw

    if column.dtype in (nw.Int128, nw.UInt128):  # NumPy has no such type
        return np.array(column.to_list(), dtype=object)
    if column.dtype.is_integer() and column.null_count():  # as floats, long ones would merge
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    if column.implementation.is_pyarrow():  # Narwhals' `to_pandas` fills a dictionary's nulls
        return column.to_native().to_pandas().array
    if not column.implementation.is_polars():
        return column.to_pandas().array
    # Polars' own `to_pandas` would need pyarrow.
    if column.dtype == nw.Enum:
        return pd.Categorical(column.to_numpy(), categories=column.dtype.categories)
    if column.dtype == nw.Categorical:
        return pd.Categorical(column.to_numpy())
    if zone := getattr(column.dtype, "time_zone", None):
        return pd.to_datetime(column.to_native().to_numpy(), utc=True).tz_convert(zone).array
    return column.to_native().to_numpy()


def missing(column: pd.Series) -> np.ndarray:
    if column.dtype.kind == "f":  # a nullable column may hold NaN beside its nulls
        return np.isnan(numbers(column))
    return np.asarray(pd.isna(column.array))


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
    return _plain((values if labels is None else values.set_axis(labels)).rename(name))


def holds_numbers(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf" or (
        column.dtype == object and infer_dtype(column) in _NUMBER_KINDS
    )


def holds_times(column: pd.Series) -> bool:
    return column.dtype.kind in "mM" or (
        column.dtype == object and infer_dtype(column) in ("date", "datetime", "timedelta")
    )


def times(column: pd.Series) -> pd.Series:
    """Dates or durations, with their `dt` accessor."""
    try:
        column = column.infer_objects()
        return column if column.dtype.kind == "m" else pd.to_datetime(column)
    except (TypeError, ValueError) as error:
        raise JaxqrError(f"column {column.name!r} must hold dates: {error}") from None


def numbers(column: pd.Series) -> np.ndarray:
    """Float64 with NaN for missing values. Times count seconds, from 1970 if they are dates."""
    if column.dtype == np.float64:
        return column.to_numpy()
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if holds_times(column):
        if (column := column.infer_objects()).dtype.kind != "m":
            column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
        column = column.dt.total_seconds()
    if not holds_numbers(column):
        raise not_numbers(
            column, "correct it, or use it as a factor or in a condition, as I(a == 'b')"
        )
    try:
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    except OverflowError:
        raise JaxqrError(f"column {column.name!r} holds a number past 1e308; rescale it") from None


def looks_numeric(column: pd.Series, codes: np.ndarray, levels: Sequence[Any]) -> bool:
    """Whether text is no intended factor: most cells are numbers, or half of its `levels` are.

    The levels count because a mark for "no value" may fill most of the cells.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    some = slice(None, None, len(levels) // _LEVELS_INSPECTED + 1)
    numeric = np.array([bool(_LIKE_A_NUMBER.fullmatch(str(level))) for level in levels[some]])
    if not numeric.any():
        return False
    cells = np.bincount(codes[codes >= 0], minlength=len(levels))[some]
    return bool(2 * numeric.sum() >= len(numeric) or 2 * cells[numeric].sum() > cells.sum())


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


def finite_column(frame: pd.DataFrame, name: str) -> np.ndarray:
    values = numbers(frame[name])
    if not (finite := np.isfinite(values)).all():
        raise JaxqrError(
            f"column {name!r} is {values[finite.argmin()]} in row {frame.index[finite.argmin()]}; "
            f"correct the value or drop the row"
        )
    return values
