"""Dataclasses that say which of their fields have a line for each row.

Every new shape compiles a program, so rows are padded to one of a few sizes. Padding, and the key
under which a program is found, both follow these marks.
"""

import math
from dataclasses import fields, replace
from functools import cache
from typing import Annotated, Any, TypeVar

import numpy as np

from jaxqr.core.numerics.rows import padded_size

_ALIGNMENT, _ALIGNED_BYTES = 64, 2**16

T = TypeVar("T")
ByRow = Annotated[T, None]  # an array or a nest of them, padded with copies of the first row
ZeroPadded = Annotated[T, 0]
STATIC = {"static": True}  # the metadata of a field that is part of the compiled program


@cache
def _marks(kind: Any) -> list[tuple[str, bool, tuple]]:
    """Each field's name, whether it is static, and its padding if it has rows."""
    return [
        (each.name, "static" in each.metadata, getattr(each.type, "__metadata__", ()))
        for each in fields(kind)
    ]


def padded(value: Any, size: int, fill: float | None = None) -> Any:
    """A record, an array or a nest of those, with `size` rows."""
    if hasattr(value, "__dataclass_fields__"):
        changes = {
            name: padded(getattr(value, name), size, *fill)
            for name, _, fill in _marks(value.__class__)
            if fill
        }
        return replace(value, **changes)
    if isinstance(value, dict):
        return {name: padded(part, size, fill) for name, part in value.items()}
    if isinstance(value, tuple):
        return tuple(padded(part, size, fill) for part in value)
    if value is None or len(value) >= size:
        return value if value is None or len(value) == size else value[:size]
    result = aligned_empty((size, *value.shape[1:]), value.dtype)
    result[: len(value)] = value
    result[len(value) :] = value[0] if fill is None else fill
    return result


def structure(value: Any, has_rows: bool = False) -> Any:
    """Equal for the values that one compiled program would serve, once they are padded."""
    if isinstance(value, np.ndarray):
        return (padded_size(len(value)), value.shape[1:]) if has_rows else value.shape
    if isinstance(value, dict):
        return tuple(value), structure(tuple(value.values()), has_rows)
    if isinstance(value, tuple):
        return tuple(structure(part, has_rows) for part in value)
    if not hasattr(value, "__dataclass_fields__"):
        return None if value is None else ()
    return tuple(
        getattr(value, name) if static else structure(getattr(value, name), bool(fill))
        for name, static, fill in _marks(value.__class__)
    )


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """On a CPU, JAX uses a buffer that starts on a 64-byte boundary without copying it."""
    size = math.prod(shape) * dtype.itemsize
    if size < _ALIGNED_BYTES:
        return np.empty(shape, dtype)
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    skip = -raw.ctypes.data % _ALIGNMENT
    return raw[skip : skip + size].view(dtype).reshape(shape)
