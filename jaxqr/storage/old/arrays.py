"""Python's and NumPy's values, from the calls that a pickle has for them."""

import collections
import datetime
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

from jaxqr.storage.old.calls import Call, Makers, Read, label


def _plainly(maker: Callable) -> Callable[[Call, Read], Any]:
    return lambda call, read: maker(*read(call.args))


def _dtype(call: Call, read: Read) -> np.dtype:
    """From its name alone, since NumPy would take any flags and sizes from its state."""
    name, order = call.args[0], call.state[1]
    if name[0] not in "biufcOUSmM":
        return read.as_written(call)
    if name[0] in "mM":
        unit, count, *_ = read(call.state[-1][1])
        name += f"[{count}{unit.decode()}]"
    return np.dtype(order + name)


def _from_buffer(data: Any, dtype: np.dtype, shape: Any, order: Any, axes: Any = None) -> Any:
    values = np.frombuffer(data, dtype).copy()  # which refuses objects' addresses
    return (
        values.reshape(shape, order=order)
        if axes is None
        else values.reshape(shape).transpose(axes)
    )


def _array(call: Call, read: Read) -> np.ndarray:
    if label(call.args[0]) != "numpy.ndarray":
        return read.as_written(call)
    _, shape, dtype, by_column, data = read(call.state)
    if type(data) is list:
        return np.fromiter(data, object, len(data)).reshape(shape)
    return _from_buffer(data, dtype, shape, "F" if by_column else "C")


def _scalar(dtype: np.dtype, data: bytes = b"") -> Any:
    return np.frombuffer(data, dtype)[0] if dtype.itemsize else dtype.type()


def _by_getattr(call: Call, read: Read) -> Any:
    """The result of a method. Only zoneinfo's is needed."""
    owner, method = call.callee.args if call.callee else (Call, "")
    if isinstance(owner, type) and (label(owner), method) == ("zoneinfo.ZoneInfo", "_unpickle"):
        return ZoneInfo(call.args[0])
    return read.as_written(call)


def _dateutil_zone(call: Call, read: Read) -> Any:
    for text in (each for each in call.args if type(each) is str and "zoneinfo/" in each):
        return ZoneInfo(text.partition("zoneinfo/")[2])
    return read.as_written(call)


def _fixed_offset(minutes: int) -> datetime.timezone:
    return datetime.timezone(datetime.timedelta(minutes=minutes))


def _datetime(call: Call, read: Read) -> datetime.datetime:
    value = datetime.datetime(*read(call.args))
    zone = call.args[-1]
    if isinstance(zone, Call) and label(zone) == "pytz._p" and len(zone.args) > 1:
        # pytz has the offset in the zone, where an hour occurs twice.
        offset = datetime.timezone(datetime.timedelta(seconds=zone.args[1]))
        return value.replace(tzinfo=offset).astimezone(value.tzinfo)
    return value


MAKERS: Makers = {
    "builtins.bytes": _plainly(lambda: b""),
    "builtins.bytearray": _plainly(lambda data=b"": bytearray(memoryview(data))),
    "_codecs.encode": _plainly(lambda text, _: text.encode("latin1")),
    "builtins.set": _plainly(lambda items: set(list.copy(items))),
    "builtins.frozenset": _plainly(lambda items: frozenset(list.copy(items))),
    "builtins.complex": _plainly(complex),
    "builtins.slice": _plainly(slice),
    "builtins.range": _plainly(range),
    "builtins.getattr": _by_getattr,
    "collections.OrderedDict": lambda call, read: collections.OrderedDict(read(call.pairs)),
    "decimal.Decimal": _plainly(Decimal),
    "uuid.UUID": lambda call, _: UUID(int=call.state["int"]),
    "datetime.date": _plainly(datetime.date),
    "datetime.time": _plainly(datetime.time),
    "datetime.datetime": _datetime,
    "datetime.timedelta": _plainly(datetime.timedelta),
    "datetime.timezone": _plainly(datetime.timezone),
    "pytz._p": _plainly(lambda name, *_: ZoneInfo(name)),
    "pytz._UTC": _plainly(lambda: datetime.UTC),
    "pytz.FixedOffset": _plainly(_fixed_offset),
    "dateutil.tzutc": _plainly(lambda: datetime.UTC),
    "dateutil.tzoffset": lambda call, read: datetime.timezone(read(call.fields["_offset"])),
    "dateutil.tzfile": _dateutil_zone,
    "dateutil._unpickle": _dateutil_zone,
    "numpy.dtype": _dtype,
    "numpy._reconstruct": _array,
    "numpy._frombuffer": _plainly(_from_buffer),
    "numpy.scalar": _plainly(_scalar),
}
