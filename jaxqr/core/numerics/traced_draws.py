"""The primitives of `traced` for draws. `eager_draws` says what each of them does."""

import math
from collections.abc import Callable
from functools import partial, reduce
from operator import add, mul
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxqr.core.numerics import lanes, namespace, sweeps
from jaxqr.core.numerics.eager_draws import triangle
from jaxqr.core.numerics.meshes import while_loop

T = TypeVar("T")

# To so many, inserting each row's distance among the least is faster than XLA's selection.
_FEW_NEAREST, _FEW_ROWS = 64, 2**12
_FEW_TERMS = 4
_SLOWEST_PART, _FEWEST_APART = 3, 16
_REDONE_AT_ONCE = 8  # on an accelerator


def iterate_draws(step: Callable[[Any, Any], T], state: Any, data: Any, dear: bool = False) -> T:
    """All draws step together. With `dear` steps on a CPU, the slowest third finish alone."""

    def until(left: int, state: Any, data: Any) -> Any:
        def advance(state: Any) -> T:
            return lanes.choose(state.done, state, step(state, data))

        return while_loop(lambda state: (~state.done).sum() > left, advance, state)

    few = len(state.done) // _SLOWEST_PART
    if not dear or few < _FEWEST_APART or namespace(state.done).for_accelerator():
        return until(0, state, data)
    state = until(few, state, data)
    slowest = _first_failures(state.done, few)
    found = until(0, *jax.tree.map(partial(_of_draws, slowest), (state, data)))
    return jax.tree.map(partial(_with_draws, slowest), state, found)


def _first_failures(ok: Array, count: int) -> Array:
    """Distinct draws, among which are as many as possible of those that are not `ok`."""
    return lax.top_k((~ok).astype(jnp.float32), count)[1]


def _of_draws(draws: Array, array: Array) -> Array:
    return array if array.shape[-1] == 1 else array.at[..., draws].get(mode="promise_in_bounds")


def _with_draws(draws: Array, array: Array, values: Array) -> Array:
    return array.at[..., draws].set(values, mode="promise_in_bounds", unique_indices=True)


def each_draw(function: Callable[..., Any], *arrays: Any) -> Any:
    return jax.vmap(function, -1, -1)(*arrays)


def redo_draws(ok: Array, results: tuple, redo: Callable, shared: tuple, by_draw: tuple) -> tuple:
    def one(ok: Array, result: tuple, own: tuple) -> tuple:
        return lanes.redo_unless(ok, result, lambda _, given: redo(*given), (*shared, *own))

    def some(state: tuple[Array, tuple]) -> tuple[Array, tuple]:
        draws = _first_failures(state[0], min(_REDONE_AT_ONCE, len(ok)))
        (fine, old), own = jax.tree.map(partial(_of_draws, draws), (state, by_draw))
        new = fine | True, lanes.choose(fine, old, each_draw(partial(redo, *shared), *own))
        return jax.tree.map(partial(_with_draws, draws), state, new)

    if namespace(ok).for_accelerator():
        return while_loop(lambda state: ~state[0].all(), some, (ok, results))[1]
    return each_draw(one, ok, results, by_draw)


def dots(a: Array, b: Array, axis: int) -> Array:
    size = max(a.shape[axis], b.shape[axis])
    if not 0 < size <= _FEW_TERMS or a.shape[axis] != b.shape[axis]:
        return summed(a * b, axis)
    return reduce(add, map(mul, jnp.unstack(a, axis=axis), jnp.unstack(b, axis=axis)))


def summed(array: Array, axis: int) -> Array:
    """On a CPU, XLA's own sums over other axes than the last are 3 to 30 times as slow."""
    size, shape = array.shape[axis], array.shape[:axis] + array.shape[axis + 1 :]
    if size == 0 or namespace(array).for_accelerator():
        return array.sum(axis)
    if size <= _FEW_TERMS:
        return reduce(add, (lax.index_in_dim(array, i, axis, keepdims=False) for i in range(size)))
    table = array.reshape(math.prod(shape[:axis]), size, math.prod(shape[axis:]))
    return (jnp.ones((len(table), 1, size), array.dtype) @ table).reshape(shape)


def least(array: Array) -> Array:
    """By halves, which XLA computes along the draws, unlike its own minimum."""
    array = array.reshape(-1, array.shape[-1])
    if namespace(array).for_accelerator():
        return array.min(axis=0)
    part = -(-len(array) // _FEW_TERMS**2)
    starts = [min(first, len(array) - part) for first in range(0, len(array), part)]
    return reduce(jnp.minimum, (array[first : first + part] for first in starts)).min(axis=0)


def grams(X: Array, weights: Array) -> Array:
    first, second, places = triangle(X.shape[X.ndim == 2])
    if X.ndim == 2:
        return ((X.T[first] * X.T[second]) @ weights)[places]
    if not 0 < len(X) <= _FEW_TERMS:
        return jnp.einsum("imb,jmb->ijb", X * weights[None], X)
    return summed(X[:, None] * (X * weights[None])[None], 2)


def solve_draws(matrices: Array, rhs: Array) -> Array:
    return sweeps.solve_draws(namespace(matrices), matrices, rhs, skip=False)


def nearest_by_draw(distances: Array, size: int) -> Array:
    distances, count = distances.astype(jnp.float32), distances.shape[1]
    if size > _FEW_NEAREST or count > _FEW_ROWS:
        return lax.top_k(-distances.mT, size)[1].mT
    # The last bits of each distance give way to its place.
    last_bits = np.int32(2 ** count.bit_length() - 1)
    places = jnp.arange(count, dtype=jnp.int32)[None, :, None]
    keys = lax.bitcast_convert_type(distances, jnp.int32) & ~last_bits | places

    def insert(ordered: Array, key: Array) -> tuple[Array, None]:
        """The first of the `ordered` keys is below all others, and stays."""
        rest = jnp.minimum(ordered[1:], jnp.maximum(ordered[:-1], key[None]))
        return lax.pad(rest, jnp.int32(-1), [(1, 0, 0), (0, 0, 0), (0, 0, 0)]), None

    none = jnp.full((1 + size, *keys[:, 0].shape), np.iinfo(np.int32).max, jnp.int32)
    least = lax.scan(insert, none.at[0].set(-1), keys.swapaxes(0, 1))[0][1:]
    return (least & last_bits).swapaxes(0, 1)


def tally(picks: Array, size: int) -> Array:
    """As one long tally, since a batched scatter writes out a pair of indices for each pick."""
    places = picks + (size + 1) * jnp.arange(len(picks), dtype=jnp.int64)[:, None]
    slots = jnp.zeros(len(picks) * (size + 1), jnp.int32).at[places.ravel()]
    counts = slots.add(1, mode="promise_in_bounds", wrap_negative_indices=False)
    return counts.reshape(-1, size + 1)[:, :-1]


def in_pieces(function: Callable[[Array], Array], items: Array, cells: int) -> Array:
    return function(items)
