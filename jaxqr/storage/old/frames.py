"""The objects of pandas 2 and 3, made afresh through the public interface of either.

Columns that Arrow held are read from their buffers, and come back in pandas' own types.
"""

import re
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.storage.old.calls import Call, Makers, Read, label
from jaxqr.storage.values import MAKERS as FROM_PARTS

_UNITS = {7: "s", 8: "ms", 9: "us", 10: "ns"}  # by NumPy's numbers for them
_ARROW_TEXTS = {"string": np.int32, "large_string": np.int64}  # the types of their offsets
_ARROW_NUMBERS = {"double": "float64", "float": "float32"}


def _index(call: Call, read: Read) -> pd.Index:
    kind, parts = call.args[0].name, call.args[1]
    if kind == "MultiIndex":
        return pd.MultiIndex(*read([parts["levels"], parts["codes"]]), names=read(parts["names"]))
    freq = parts.get("freq")
    if kind == "RangeIndex":
        values = range(*read([parts["start"], parts["stop"], parts["step"]]))
    elif kind == "IntervalIndex":
        values = FROM_PARTS["intervals"](*read([parts["left"], parts["right"], parts["closed"]]))
    else:
        values = read(data := parts["data"])
        if kind in ("DatetimeIndex", "TimedeltaIndex") and data.state[2:]:  # of pandas 2
            freq = data.state[2].get("_freq", freq)
    return FROM_PARTS["index"](values, read(parts["name"]), _frequency(freq, read))


def _frequency(call: Call | None, read: Read) -> Any:
    """None for those that a few numbers do not describe, such as a calendar of holidays."""
    if call is None or call.state or call.name not in pd.offsets.__all__ or "Custom" in call.name:
        return None
    return getattr(pd.offsets, call.name)(*read(call.args))


def _backed_by_numpy(call: Call, read: Read) -> Any:
    kind, (dtype, data) = call.args[0].name, call.state[:2]
    values = read(data)
    if kind == "Categorical":
        return pd.Categorical.from_codes(values, dtype=read(dtype))
    if kind == "PeriodArray":
        return FROM_PARTS["periods"](values.ravel(), pd.PeriodDtype(dtype.args[0]).freq)
    if kind.startswith("StringArray"):
        return _texts(values.tolist(), dtype, read)
    if label(dtype) == "pandas.DatetimeTZDtype":
        return FROM_PARTS["timestamps"](values.ravel(), read(dtype.fields["tz"]))
    return values


def _texts(items: list[Any], dtype: Call, read: Read) -> Any:
    return FROM_PARTS["texts"](items, nullable=not dtype.args or read(dtype.args[-1]) is pd.NA)


def _backed_by_arrow(call: Call, read: Read) -> Any:
    column = call.state.get("_pa_array") or call.state["_data"]
    chunks = column.args[0] if label(column) == "pyarrow.chunked_array" else [column]
    parts = [_arrow_chunk(read, *chunk.args[0]) for chunk in chunks]
    if any(part is None for part in parts):
        return read.as_written(call)
    values = pd.concat(parts, ignore_index=True)
    if values.dtype == object and label(dtype := call.state["_dtype"]) == "pandas.StringDtype":
        return _texts(values.tolist(), dtype, read)
    return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array


def _arrow_chunk(
    read: Read, kind: Call, length: int, _: int, offset: int, buffers: list[Any], *__: Any
) -> pd.Series | None:
    """As Arrow's columnar format lays it out. None for the rarer types."""
    name = str(kind.args[0]) if kind.name == "type_for_alias" else kind.name
    name, rows = _ARROW_NUMBERS.get(name, name), slice(offset, offset + length)
    valid, *data = (b"" if each is None else read(each.args[0]) for each in buffers)

    def bits(buffer: bytes) -> np.ndarray:
        return np.unpackbits(np.frombuffer(buffer, np.uint8), bitorder="little")[rows] == 1

    def numbers(dtype: Any, extra: int = 0) -> np.ndarray:
        return np.frombuffer(data[0], dtype, rows.stop + extra)[offset:].copy()

    if name in _ARROW_TEXTS:
        ends = numbers(_ARROW_TEXTS[name], extra=1).tolist()
        values = pd.Series([data[1][a:b].decode() for a, b in pairwise(ends)], dtype=object)
    elif name == "bool" or re.fullmatch(r"(u?int|float)\d+", name):
        plain = bits(data[0]) if name == "bool" else numbers(name)
        values = pd.Series(FROM_PARTS["nullable"](plain, np.zeros(len(plain), bool)))
    elif name == "timestamp":
        unit, zone = kind.args
        values = pd.Series(FROM_PARTS["timestamps"](numbers(f"M8[{unit}]"), zone))
    elif name == "date32[day]":
        values = pd.Series(numbers(np.int32).astype("M8[D]").tolist(), dtype=object)
    else:
        return None
    return values.where(bits(valid), None) if valid else values


def _series(call: Call, read: Read) -> pd.Series:
    (index,), (values,) = read(call.state["_mgr"].state[:2])
    return FROM_PARTS["series"](values, index, read(call.state["_name"]))


def _frame(call: Call, read: Read) -> pd.DataFrame:
    """A block holds some columns: as the rows of a matrix, or end to end."""
    blocks, (columns, index) = call.state["_mgr"].args
    columns, rows = read(columns), len(index := read(index))
    found: dict[int, Any] = {}
    for block in blocks:
        values, places = read(block.args[:2])
        places = range(len(columns))[places] if isinstance(places, slice) else places.tolist()
        if np.ndim(values) == 1:
            values = [values[j * rows : (j + 1) * rows] for j in range(len(places))]
        found.update(zip(places, values, strict=True))
    return FROM_PARTS["frame"]([found[j] for j in sorted(found)], index, columns)


def _fields(maker: Any, *names: str) -> Any:
    return lambda call, read: maker(*(read(call.fields[name]) for name in names))


def _interval_array(call: Call, read: Read) -> Any:
    left, right, dtype = (call.fields[name] for name in ("_left", "_right", "_dtype"))
    return FROM_PARTS["intervals"](read(left), read(right), read(dtype.fields["closed"]))


def _timestamp(call: Call, read: Read) -> pd.Timestamp:
    count, _, zone, unit = read(call.args)
    return FROM_PARTS["timestamp"](np.int64(count).view(f"M8[{_UNITS[unit]}]"), zone)


def _duration(call: Call, read: Read) -> pd.Timedelta:
    count, unit = read(call.args)
    return pd.Timedelta(np.int64(count).view(f"m8[{_UNITS[unit]}]"))


def _period(call: Call, read: Read) -> pd.Period:
    return pd.Period(ordinal=read(call.args[2]), freq=_frequency(call.args[1], read))


_NULLABLE = _fields(FROM_PARTS["nullable"], "_data", "_mask")
MAKERS: Makers = {
    "pandas._new_Index": _index,
    "pandas._new_DatetimeIndex": _index,
    "pandas._new_TimedeltaIndex": _index,
    "pandas._new_IntervalIndex": _index,
    "pandas.__pyx_unpickle_NDArrayBacked": _backed_by_numpy,
    "pandas.__pyx_unpickle_IntervalMixin": _interval_array,
    "pandas.ArrowStringArray": _backed_by_arrow,
    "pandas.ArrowExtensionArray": _backed_by_arrow,
    "pandas.BooleanArray": _NULLABLE,
    "pandas.IntegerArray": _NULLABLE,
    "pandas.FloatingArray": _NULLABLE,
    "pandas.CategoricalDtype": _fields(pd.CategoricalDtype, "categories", "ordered"),
    "pandas.Series": _series,
    "pandas.DataFrame": _frame,
    "pandas._unpickle_timestamp": _timestamp,
    "pandas._timedelta_unpickle": _duration,
    "pandas._nat_unpickle": lambda *_: pd.NaT,
    "pandas.__nat_unpickle": lambda *_: pd.NaT,
    "pandas.Period": _period,
    "pandas.Interval": lambda call, read: pd.Interval(*read(call.args)),
}
