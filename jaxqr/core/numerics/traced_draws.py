"""The primitives of `traced` for draws. `eager_draws` says what each of them does."""

import math
from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxqr.core.numerics import lanes, namespace, sweeps
from jaxqr.core.numerics.eager_draws import triangle
from jaxqr.core.numerics.meshes import while_loop

T = TypeVar("T")

# To so many, one pass for each of the least distances is faster than XLA's selection.
_FEW_NEAREST = 16
_FEW_TERMS = 4


def iterate_draws(step: Callable[[Any, Any], T], state: Any, data: Any) -> T:
    def advance(state: Any) -> T:
        return lanes.choose(state.done, state, step(state, data))

    return while_loop(lambda state: ~state.done.all(), advance, state)


def each_draw(function: Callable[..., Any], *arrays: Any) -> Any:
    return jax.vmap(function, -1, -1)(*arrays)


def redo_draws(ok: Array, results: tuple, redo: Callable, shared: tuple, by_draw: tuple) -> tuple:
    def one(ok: Array, result: tuple, own: tuple) -> tuple:
        return lanes.redo_unless(ok, result, lambda _, given: redo(*given), (*shared, *own))

    return each_draw(one, ok, results, by_draw)


def dots(a: Array, b: Array, axis: int) -> Array:
    return summed(a * b, axis)


def summed(array: Array, axis: int) -> Array:
    """On a CPU, XLA's own sums over other axes than the last are 3 to 30 times as slow."""
    size, shape = array.shape[axis], array.shape[:axis] + array.shape[axis + 1 :]
    if size == 0 or namespace(array).for_accelerator():
        return array.sum(axis)
    if size <= _FEW_TERMS:
        return reduce(add, (lax.index_in_dim(array, i, axis, keepdims=False) for i in range(size)))
    table = array.reshape(math.prod(shape[:axis]), size, math.prod(shape[axis:]))
    return (jnp.ones((len(table), 1, size), array.dtype) @ table).reshape(shape)


def grams(X: Array, weights: Array) -> Array:
    first, second, places = triangle(X.shape[X.ndim == 2])
    if X.ndim == 2:
        return ((X.T[first] * X.T[second]) @ weights)[places]
    if not 0 < len(X) <= _FEW_TERMS:
        return jnp.einsum("imb,jmb->ijb", X * weights[None], X)
    return summed(
        jnp.stack([X[i] * X[j] * weights for i, j in zip(first, second, strict=True)]), 1
    )[places]


def solve_draws(matrices: Array, rhs: Array) -> Array:
    return sweeps.solve_draws(namespace(matrices), matrices, rhs, skip=False)


def nearest_by_draw(distances: Array, size: int) -> Array:
    distances, count = distances.astype(jnp.float32), distances.shape[1]
    if size > _FEW_NEAREST or count > 2**12:
        return lax.top_k(-distances.mT, size)[1].mT
    # The last bits of each distance give way to its place.
    last_bits = np.int32(2 ** count.bit_length() - 1)
    places = jnp.arange(count, dtype=jnp.int32)[None, :, None]
    keys = lax.bitcast_convert_type(distances, jnp.int32) & ~last_bits | places

    def next_least(last: Array, _: None) -> tuple[Array, Array]:
        least = jnp.where(keys > last[:, None], keys, np.iinfo(np.int32).max).min(axis=1)
        return least, least & last_bits

    return lax.scan(next_least, jnp.full_like(keys[:, 0], -1), length=size)[1].swapaxes(0, 1)


def tally(picks: Array, size: int) -> Array:
    """As one long tally, since a batched scatter writes out a pair of indices for each pick."""
    places = picks + (size + 1) * jnp.arange(len(picks), dtype=jnp.int64)[:, None]
    slots = jnp.zeros(len(picks) * (size + 1), jnp.int32).at[places.ravel()]
    counts = slots.add(1, mode="promise_in_bounds", wrap_negative_indices=False)
    return counts.reshape(-1, size + 1)[:, :-1]


def in_pieces(function: Callable[[Array], Array], items: Array, cells: int) -> Array:
    return function(items)
