"""A source whose figures are traced by JAX, as in the design of a compiled study."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False, repr=False)
class Deferred:
    """The call that would make it. Its figures have no values yet, so they cannot be checked."""

    make: Callable
    args: tuple
    keywords: dict[str, Any]

    def __repr__(self) -> str:
        return f"{self.make.__qualname__} of traced figures, which only a study can use"


def holds_tracers(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(holds_tracers, value.values() if isinstance(value, Mapping) else value))
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].core.Tracer)
