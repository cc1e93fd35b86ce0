"""What a user's JAX function returns, as one vector with a name for each number."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxqr.core.status import first_failure
from jaxqr.errors import JaxqrError
from jaxqr.runtime.limits import MAX_JOINT_COEFFICIENTS

UNNAMED = "estimate"
_NO_ESTIMATES = ("status", "steps", "last")  # in a solver's result
_UNTRACEABLE = jax.errors.JAXTypeError, jax.errors.JAXIndexError


class Flattened:
    """`function`, giving a vector and a status. Each call notes the names of the numbers.

    It may return numbers and arrays in any dicts and tuples, and results of the core's solvers.
    Where a solver's status is not OK, the vector is NaN.

    >>> flat = Flattened(lambda x: {"b": x, "a": jnp.zeros((1, 2))}, "f")
    >>> flat(3.0)[0].tolist(), flat.terms
    ([3.0, 0.0, 0.0], ['b', 'a[0,0]', 'a[0,1]'])
    """

    def __init__(self, function: Callable, name: str, hint: str = "") -> None:
        self._function, self.name, self._hint = function, name, hint
        self.terms: list[str] = []
        self.groups: dict[str, list[str]] = {}  # the terms of each array

    def __call__(self, *arguments: Any) -> tuple[Array, Array]:
        statuses: list[Array] = []
        parts = _checked(list(_leaves("", self._result(arguments), statuses)), self.name)
        named = [(name, _numbered(name, np.shape(part))) for name, part in parts]
        self.terms = [term for _, own in named for term in own]
        self.groups = {name: own for name, own in named if own != [name]}
        for twice in (term for term, times in Counter(self.terms).items() if times > 1):
            raise JaxqrError(f"{self.name} returns two numbers named {twice!r}; rename one")
        values = jnp.concatenate([jnp.asarray(part, float).ravel() for _, part in parts])
        status = jnp.int32(first_failure(*((each.max() != 0, each.max()) for each in statuses)))
        return jnp.where(status == 0, values, jnp.nan), status

    def _result(self, arguments: tuple) -> Any:
        try:
            return self._function(*arguments)
        except (JaxqrError, MemoryError):
            raise
        except Exception as error:  # the user's code may raise anything
            cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            if isinstance(error, _UNTRACEABLE) or isinstance(error.__cause__, _UNTRACEABLE):
                raise JaxqrError(
                    f"{self.name} cannot be traced by JAX ({cause}). Write it with jax.numpy in "
                    f"place of NumPy, and with jnp.where in place of `if`{self._hint}"
                ) from error
            raise JaxqrError(f"{self.name} failed with {cause}") from error


def _checked(parts: list[tuple[str, Any]], function: str) -> list[tuple[str, Any]]:
    for name, part in parts:
        if not (isinstance(part, Array | np.ndarray | np.generic | float | int) and _is_real(part)):
            raise JaxqrError(
                f"{function} returns {part!r:.60} for {name!r}; return real numbers or arrays, "
                f"alone or in a dict"
            )
    if not 0 < (count := sum(np.size(part) for _, part in parts)) <= MAX_JOINT_COEFFICIENTS:
        raise JaxqrError(
            f"{function} returns {count:,} numbers; return from 1 to {MAX_JOINT_COEFFICIENTS:,}"
        )
    return parts


def _leaves(name: str, node: Any, statuses: list[Array]) -> Iterator[tuple[str, Any]]:
    if isinstance(node, tuple) and hasattr(node, "_asdict"):
        node = node._asdict()
        if {"status", "steps"} <= node.keys():
            statuses.append(jnp.asarray(node["status"]))
            node = {key: part for key, part in node.items() if key not in _NO_ESTIMATES}
    if isinstance(node, Mapping):
        for key, part in node.items():
            yield from _leaves(f"{name}.{key}" if name else str(key), part, statuses)
    elif isinstance(node, tuple | list):
        for place, part in enumerate(node):
            yield from _leaves(f"{name or UNNAMED}[{place}]", part, statuses)
    else:
        yield name or UNNAMED, node


def _is_real(part: Any) -> bool:
    dtype = getattr(part, "dtype", np.dtype(float))
    return any(jnp.issubdtype(dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool))


def _numbered(name: str, shape: tuple[int, ...]) -> list[str]:
    return [f"{name}[{','.join(map(str, at))}]" if at else name for at in np.ndindex(shape)]
