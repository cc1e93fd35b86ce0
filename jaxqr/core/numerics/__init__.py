"""Linear algebra, loops, rows and derivatives: the only code that knows NumPy from JAX.

Everything above is written once, over `xp = namespace(array)`. That is the module `eager` for NumPy
arrays and `traced` for JAX's. Each offers its library's array functions, and the same few
primitives of our own, which `eager` documents.
"""

import sys
from importlib import import_module
from typing import Any, TypeAlias, TypeVar

import numpy as np

from jaxqr.core.numerics import eager

Array: TypeAlias = Any  # NumPy's or JAX's
Record = TypeVar("Record", bound=type)

RECORDS: list[type] = []
_TRACED = "jaxqr.core.numerics.traced"
_ON_HOST = (np.ndarray, np.generic, float, int, list, tuple, type(None))


def namespace(*arrays: Any) -> Any:
    """`traced` if any of the arrays is JAX's. Until one is, JAX is not even imported."""
    for array in arrays:
        if not isinstance(array, _ON_HOST):
            return import_module(_TRACED)
    return eager


def pytree(dataclass: Record) -> Record:
    """Let JAX see into a dataclass, from the moment that `traced` is imported."""
    RECORDS.append(dataclass)
    if _TRACED in sys.modules:
        sys.modules[_TRACED].register(dataclass)
    return dataclass
