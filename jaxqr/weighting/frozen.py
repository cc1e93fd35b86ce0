"""A user's moment function, frozen as it is now, which NumPy code can call like any other."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from jaxqr.core.numerics import Array, eager, namespace
from jaxqr.core.numerics.rows import padded_size
from jaxqr.runtime import compiled
from jaxqr.runtime.records import padded

_PROBED_ROWS = 1024
_SAME = 1e-6


def as_matrix(g: Callable, shape: tuple[int, ...], data: dict, theta: Any) -> Array:
    values = jnp.asarray(g(dict(data), theta.reshape(shape)), theta.dtype)
    return values[:, None] if values.ndim == 1 else values


class FrozenMoments:
    """g as it is now, on a flat θ, applied row by row.

    g may read variables that change, such as a loop's. Were it called again later, lazy standard
    errors would see new values, and were it compared by identity, jit would reuse old ones.
    """

    def __init__(self, g: Callable, shape: tuple[int, ...], names: list[str]) -> None:
        self.arguments, self.whole = (g, shape, names), partial(as_matrix, g, shape)
        with jax.enable_x64(True):
            row = {name: np.zeros(1) for name in names}
            traced = jax.make_jaxpr(self.whole)(row, np.zeros(shape).ravel())
        self.jaxpr = traced.replace(consts=[np.array(constant) for constant in traced.consts])
        self.key = (id(g), *names, str(self.jaxpr), *_constants(self.jaxpr))

    def __call__(self, data: dict[str, Array], theta: Array) -> Array:
        if namespace(theta, *data.values()) is eager:
            rows = len(next(iter(data.values())))
            return self._compiled(_values, padded(data, padded_size(rows)), theta)[:rows]

        def one_row(row: dict[str, Array]) -> Array:
            return jaxpr_as_fun(self.jaxpr)(*jax.tree.leaves(row), theta)[0].ravel()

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

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FrozenMoments) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __getstate__(self) -> dict[str, Any]:
        return {"arguments": self.arguments}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(FrozenMoments(*state["arguments"])))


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
