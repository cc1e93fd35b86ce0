"""Users' functions, frozen as they are now, which NumPy code can call like any other."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from jaxqr.core.numerics import Array, eager, namespace
from jaxqr.core.numerics.rows import padded_size
from jaxqr.errors import JaxqrError
from jaxqr.runtime import compiled, forks
from jaxqr.runtime.records import padded

_PROBED_ROWS = 1024
_SAME = 1e-6


def as_matrix(g: Callable, shape: tuple[int, ...], data: dict, theta: Any) -> Array:
    values = jnp.asarray(g(dict(data), theta.reshape(shape)), theta.dtype)
    return values[:, None] if values.ndim == 1 else values


@contextmanager
def calling(call: str) -> Iterator[None]:
    """Round the tracing of a user's function, which `call` names."""
    forks.start_jax()
    try:
        with jax.enable_x64(True):
            yield
    except Exception as error:
        raise JaxqrError(
            f"{call} failed with {type(error).__name__}: {str(error).partition(chr(10))[0]}; "
            f"write it with jax.numpy, taking all its data from `columns`"
        ) from error


def columns_read(function: Callable, second: Callable[[Array], Any]) -> list[str]:
    """Those that `function(columns, second(a column))` asks for by name."""
    asked: dict[str, Array] = {}

    def probe(column: Array) -> None:
        recorder: dict[str, Array] = defaultdict(lambda: column)
        function(recorder, second(column))
        asked.update(recorder)

    jax.eval_shape(probe, np.zeros(7))
    return list(asked)


class Frozen:
    """A function of arrays like the `examples`, as it is now. `source` is the user's own.

    It may read variables that change, such as a loop's. Were it called again later, lazy standard
    errors would see new values, and were it compared by identity, jit would reuse old ones.
    """

    def __init__(self, source: Callable, function: Callable, *examples: Any) -> None:
        with jax.enable_x64(True):
            traced = jax.make_jaxpr(function)(*examples)
        self.source, self.shape = source, traced.out_avals[0].shape
        self.jaxpr = traced.replace(consts=[np.array(constant) for constant in traced.consts])
        self.key = id(source), jax.tree.structure(examples), str(traced), *_constants(self.jaxpr)

    def __call__(self, *arguments: Any) -> Array:
        return jaxpr_as_fun(self.jaxpr)(*jax.tree.leaves(arguments))[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frozen) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


class FrozenMoments(Frozen):
    """g on a flat θ, applied row by row."""

    def __init__(self, g: Callable, shape: tuple[int, ...], names: list[str]) -> None:
        self.arguments, self.whole = (g, shape, names), partial(as_matrix, g, shape)
        row = {name: np.zeros(1) for name in names}
        super().__init__(g, self.whole, row, np.zeros(shape).ravel())

    def __call__(self, data: dict[str, Array], theta: Array) -> Array:
        if namespace(theta, *data.values()) is eager:
            rows = len(next(iter(data.values())))
            return self._compiled(_values, padded(data, padded_size(rows)), theta)[:rows]

        def one_row(row: dict[str, Array]) -> Array:
            return Frozen.__call__(self, row, theta).ravel()

        return jax.vmap(one_row)({name: column[:, None] for name, column in data.items()})

    def slopes(self, data: dict[str, Array], theta: Array, weights: Array) -> Array:
        if namespace(theta, weights, *data.values()) is not eager:
            return _slopes(data, theta, weights, self)
        size = padded_size(len(weights))
        return self._compiled(_slopes, padded(data, size), theta, padded(weights, size, 0))

    def across_rows(self, data: dict[str, np.ndarray], theta: np.ndarray) -> np.ndarray:
        """For each moment, whether rows affect one another."""
        rows = np.linspace(0, len(next(iter(data.values()))) - 1, _PROBED_ROWS).astype(int)
        return self._compiled(_across_rows, {name: data[name][rows] for name in data}, theta)

    def _compiled(self, function: Callable, *arguments: Any) -> Any:
        return compiled.call(function, arguments, (("moments", self),))


def _constants(part: Any) -> Iterator[bytes]:
    """The arrays that a jaxpr's text leaves out, also those within a jit, a loop or a branch."""
    yield from (np.asarray(constant).tobytes() for constant in getattr(part, "consts", ()))
    for equation in getattr(part, "eqns", ()):
        yield from (np.asarray(x.val).tobytes() for x in equation.invars if hasattr(x, "val"))
        for inner in jax.tree.leaves(list(equation.params.values())):
            yield from _constants(inner)


def _values(data: dict, theta: Array, moments: FrozenMoments) -> Array:
    return moments(data, theta)


def _slopes(data: dict, theta: Array, weights: Array, moments: FrozenMoments) -> Array:
    return jax.jacfwd(lambda theta: weights @ moments(data, theta))(theta)


def _across_rows(data: dict, theta: Array, moments: FrozenMoments) -> Array:
    whole = moments.whole(data, theta)
    same = jnp.abs(moments(data, theta) - whole).max(axis=0) <= _SAME * jnp.abs(whole).max(axis=0)
    return ~same & jnp.isfinite(whole).all(axis=0)
