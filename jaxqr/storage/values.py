"""Labels, tables and tuples as JSON's types and NumPy's arrays, whatever the release of pandas.

A value that JSON lacks becomes an object whose "$" names its type, beside its parts:

>>> encode((2, datetime.date(2020, 1, 31)), keep=id)
{'$': 'tuple', 'items': [2, {'$': 'date', 'text': '2020-01-31'}]}
"""

import datetime
import math
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

_TAG = "$"
_ATOMS = {str, int, bool, type(None)}
_NULLABLE = {
    "b": pd.arrays.BooleanArray,
    "i": pd.arrays.IntegerArray,
    "u": pd.arrays.IntegerArray,
    "f": pd.arrays.FloatingArray,
}
Parts = tuple[str, dict[str, Any]]


def encode(value: Any, keep: Callable[[Any], Any]) -> Any:
    """`keep` gives what stands for an array of numbers, or for an object of an unlisted type."""
    kind = type(value)
    if kind in _ATOMS or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return value if _only_atoms(value) else [encode(item, keep) for item in value]
    if kind is dict and _TAG not in value and all(type(key) is str for key in value):
        return {key: encode(part, keep) for key, part in value.items()}
    if kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
        return {_TAG: "array", "kept": keep(np.asarray(value))}
    if found := _container(value) or _label(value) or _table(value):
        return {_TAG: found[0]} | encode(found[1], keep)
    return {_TAG: "python", "name": _name(value), "kept": keep(value)}


def decode(node: Any, array: Callable[[Any], Any], python: Callable[[str, Any], Any]) -> Any:
    """`array` and `python` undo `keep`. The latter also gets the object's name."""
    if type(node) is list:
        return node[:] if _only_atoms(node) else [decode(item, array, python) for item in node]
    if type(node) is not dict:
        return node
    if (tag := node.get(_TAG)) == "array":
        return array(node["kept"])
    if tag == "python":
        return python(node["name"], node["kept"])
    parts = {key: decode(part, array, python) for key, part in node.items() if key != _TAG}
    return parts if tag is None else MAKERS[tag](**parts)


def _only_atoms(items: list[Any]) -> bool:
    return _ATOMS.issuperset(map(type, items))


def _name(value: Any) -> str:
    named = value if hasattr(value, "__name__") else type(value)
    return f"{getattr(named, '__module__', None) or type(value).__module__}.{named.__name__}"


def _container(value: Any) -> Parts | None:
    kind = type(value)
    if kind in (tuple, set, frozenset):
        return kind.__name__, {"items": list(value)}
    if kind is dict:
        return "mapping", {"keys": list(value), "values": list(value.values())}
    if kind is range:
        return "range", {"start": value.start, "stop": value.stop, "step": value.step}
    if kind is np.ndarray and value.dtype == object:
        return "objects", {"items": value.ravel().tolist(), "shape": list(value.shape)}
    return None


def _label(value: Any) -> Parts | None:
    """Subclasses, such as a user's enumeration of texts, are not taken for their bases."""
    kind = type(value)
    if kind in (float, complex, Decimal, UUID, datetime.date):
        return kind.__name__.lower(), {"text": str(value)}
    if kind is datetime.datetime:
        return "datetime", {"text": value.isoformat(), "zone": value.tzinfo}
    if kind is datetime.time:
        return "time", {"text": value.isoformat()}
    if kind is datetime.timedelta:
        return "timedelta", {"microseconds": value // datetime.timedelta(microseconds=1)}
    if kind is bytes:
        return "bytes", {"text": value.hex()}
    if value is pd.NA or value is pd.NaT:
        return "NA" if value is pd.NA else "NaT", {}
    if kind is pd.Timestamp:
        return "timestamp", {"utc": value.asm8, "zone": value.tzinfo}
    if kind is pd.Timedelta:
        return "duration", {"length": value.asm8}
    if kind is pd.Period:
        return "period", {"ordinal": value.ordinal, "freq": value.freqstr}
    if kind is pd.Interval:
        return "interval", {"left": value.left, "right": value.right, "closed": value.closed}
    if isinstance(value, np.generic) and value.dtype.kind in "biufUSmM":
        item = value.astype(np.int64).item() if value.dtype.kind in "mM" else value.item()
        return None if type(item) is kind else ("scalar", {"dtype": value.dtype.str, "item": item})
    return _zone(value) if isinstance(value, datetime.tzinfo) else None


def _zone(zone: datetime.tzinfo) -> Parts | None:
    """Of zoneinfo, pytz or dateutil."""
    file = str(getattr(zone, "_filename", "")).partition("zoneinfo/")[2]
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None) or file:
        return "zone", {"name": name}
    offset = zone.utcoffset(None)
    return None if offset is None else ("offset", {"seconds": offset.total_seconds()})


def _table(value: Any) -> Parts | None:
    if type(value) is pd.DataFrame:
        columns = [_values(column) for _, column in value.items()]
        return "frame", {"values": columns, "index": value.index, "columns": value.columns}
    if type(value) is pd.Series:
        return "series", {"values": _values(value), "index": value.index, "name": value.name}
    if isinstance(value, pd.MultiIndex):
        levels, codes = list(value.levels), list(value.codes)
        return "multi-index", {"levels": levels, "codes": codes, "names": list(value.names)}
    if isinstance(value, pd.RangeIndex):
        values = range(value.start, value.stop, value.step)
        return "index", {"values": values, "name": value.name, "freq": None}
    if isinstance(value, pd.Index):
        freq = value.freqstr if isinstance(value, pd.DatetimeIndex | pd.TimedeltaIndex) else None
        return "index", {"values": _values(value), "name": value.name, "freq": freq}
    if isinstance(value, pd.CategoricalDtype):
        return "categories", {"categories": value.categories, "ordered": value.ordered}
    return _column(value) if isinstance(value, ExtensionArray) else None


def _values(column: pd.Series | pd.Index) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _column(array: Any) -> Parts | None:
    dtype = array.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "categorical", {"codes": array.codes, "dtype": dtype}
    if isinstance(dtype, pd.DatetimeTZDtype):
        return "timestamps", {"utc": array.tz_convert(None).to_numpy(), "zone": dtype.tz}
    if isinstance(dtype, pd.PeriodDtype):
        return "periods", {"ordinals": array.asi8, "freq": array.freqstr}
    if isinstance(dtype, pd.IntervalDtype):
        return "intervals", {"left": array.left, "right": array.right, "closed": array.closed}
    if isinstance(dtype, pd.StringDtype):
        items = array.to_numpy(object, na_value=None).tolist()
        return "texts", {"items": items, "nullable": dtype.na_value is pd.NA}
    if type(array) in _NULLABLE.values():
        return "nullable", _masked(array)
    if not isinstance(dtype, pd.ArrowDtype):
        return None
    # With the nearest of pandas' own types, which stands in where pyarrow is absent.
    if dtype.kind in _NULLABLE:
        nearest = _nullable(**_masked(array))
    else:
        nearest = _values(pd.Series(np.asarray(array, dtype=object).tolist()))
    name = str(dtype.pyarrow_dtype)  # pandas would read "string" as a type of its own
    return "arrow", {"values": nearest, "dtype": "utf8" if name == "string" else name}


def _masked(array: Any) -> dict[str, np.ndarray]:
    dtype = array.dtype.numpy_dtype
    return {"values": array.to_numpy(dtype, na_value=dtype.type(0)), "missing": array.isna()}


def _objects(items: list[Any], shape: list[int]) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _scalar(dtype: str, item: Any) -> Any:
    kind = np.dtype(dtype)
    return np.int64(item).view(kind) if kind.kind in "mM" else kind.type(item)


def _datetime(text: str, zone: Any) -> datetime.datetime:
    value = datetime.datetime.fromisoformat(text)
    return value if zone is None else value.astimezone(zone)


def _zoned(times: Any, zone: Any) -> Any:
    if zone is None:
        return times
    # By its name, so that pandas takes the zone from the same library as for new data.
    return times.tz_localize("UTC").tz_convert(getattr(zone, "key", zone))


def _nullable(values: np.ndarray, missing: np.ndarray) -> Any:
    return _NULLABLE[values.dtype.kind](values, missing)


def _texts(items: list[Any], nullable: bool) -> Any:
    """In the type that this release of pandas gives to text."""
    items = [np.nan if item is None else item for item in items]
    return _values(pd.Series(items, dtype="string" if nullable else pd.Index([""]).dtype))


def _arrow(values: Any, dtype: str) -> Any:
    # Without pyarrow this fails in one of two ways, and with it for types that have parameters.
    with suppress(ImportError, NameError, TypeError, NotImplementedError):
        return pd.array(values, dtype=f"{dtype}[pyarrow]")
    return values


def _index(values: Any, name: Any, freq: Any) -> pd.Index:
    index = pd.Index(values, getattr(values, "dtype", None), name=name, tupleize_cols=False)
    if freq is not None:
        with suppress(ValueError):  # a frequency's name leaves out any holidays
            index.freq = freq
    return index


def _series(values: Any, index: pd.Index, name: Any) -> pd.Series:
    return pd.Series(values, index, values.dtype, name)


def _frame(values: list[Any], index: pd.Index, columns: pd.Index) -> pd.DataFrame:
    rows = pd.RangeIndex(len(index))
    frame = pd.DataFrame({j: _series(each, rows, j) for j, each in enumerate(values)}, rows)
    return frame.set_axis(index).set_axis(columns, axis=1)


MAKERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda items: tuple(items),
    "set": lambda items: set(items),
    "frozenset": lambda items: frozenset(items),
    "mapping": lambda keys, values: dict(zip(keys, values, strict=True)),
    "range": lambda start, stop, step: range(start, stop, step),
    "objects": _objects,
    "float": lambda text: float(text),
    "complex": lambda text: complex(text),
    "decimal": lambda text: Decimal(text),
    "uuid": lambda text: UUID(text),
    "bytes": lambda text: bytes.fromhex(text),
    "date": lambda text: datetime.date.fromisoformat(text),
    "time": lambda text: datetime.time.fromisoformat(text),
    "datetime": _datetime,
    "timedelta": lambda microseconds: datetime.timedelta(microseconds=microseconds),
    "zone": lambda name: ZoneInfo(name),
    "offset": lambda seconds: datetime.timezone(datetime.timedelta(seconds=seconds)),
    "NA": lambda: pd.NA,
    "NaT": lambda: pd.NaT,
    "timestamp": lambda utc, zone: _zoned(pd.Timestamp(utc), zone),
    "duration": lambda length: pd.Timedelta(length),
    "period": lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    "interval": pd.Interval,
    "scalar": _scalar,
    "categories": pd.CategoricalDtype,
    "categorical": lambda codes, dtype: pd.Categorical.from_codes(codes, dtype=dtype),
    "timestamps": lambda utc, zone: _zoned(pd.DatetimeIndex(utc), zone).array,
    "periods": lambda ordinals, freq: pd.PeriodIndex.from_ordinals(ordinals, freq=freq).array,
    "intervals": pd.arrays.IntervalArray.from_arrays,
    "texts": _texts,
    "nullable": _nullable,
    "arrow": _arrow,
    "index": _index,
    "multi-index": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "series": _series,
    "frame": _frame,
}
