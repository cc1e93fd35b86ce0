"""Loops that stay cheap under `vmap`, where a plain one waits for its slowest lane."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap, sequential_vmap

from jaxqr.core.numerics.meshes import varying_like, while_loop

T = TypeVar("T")

# Array elements in one pooled step: enough to hide the cost of a step, few enough to stay in cache.
_POOL_ELEMENTS = 64_000
_MOST_POOLS = 16


def choose(condition: Array, if_true: T, if_false: T) -> T:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def iterate(step: Callable[[T, Any], T], state: T, data: Any, work: int) -> T:
    """Repeat `state = step(state, data)` until `state.done`.

    Under `vmap`, each pass gathers a pool of unfinished lanes and steps those alone. `work` is the
    number of array elements that one lane's step touches. `step` may not close over traced values.
    """

    def alone(state: Any, data: Any) -> T:
        return while_loop(lambda s: ~s.done, lambda s: step(s, data), state)

    def advance(state: Any, data: Any) -> T:
        return choose(state.done, state, step(state, data))

    loop = custom_vmap(alone)

    @loop.def_vmap
    def pooled(size: int, batched: Any, state: Any, data: Any) -> tuple[T, Any]:
        state = jax.tree.map(
            lambda leaf, mapped: (
                leaf if mapped else jnp.broadcast_to(leaf, (size, *jnp.shape(leaf)))
            ),
            state,
            batched[0],
        )
        axes = jax.tree.map(lambda mapped: 0 if mapped else None, batched[1])
        lanes = max(_POOL_ELEMENTS // work, -(-size // _MOST_POOLS))
        # Gathering large lanes would cost more than waiting does.
        if size > lanes and work <= _POOL_ELEMENTS:
            state = _in_pools(advance, state, data, axes, lanes)
        else:
            advance_all = jax.vmap(advance, (0, axes))
            state = while_loop(lambda s: ~s.done.all(), lambda s: advance_all(s, data), state)
        return state, jax.tree.map(lambda _: True, state)

    return loop(varying_like(state, data), data)


def _in_pools(advance: Callable[[T, Any], Any], state: Any, data: Any, axes: Any, lanes: int) -> T:
    """The lanes form a stack, unfinished ones first. A pass steps the top of the unfinished."""

    def take(leaf: Array, rows: Array, axis: int | None = 0) -> Array:
        return leaf if axis is None else leaf.at[rows].get(mode="promise_in_bounds")

    def advance_pool(carry: tuple[Any, Array]) -> tuple[Any, Array]:
        stack, unfinished = carry
        first = jnp.maximum(unfinished - lanes, 0)
        pool, names = jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, first, lanes), stack)
        own_data = jax.tree.map(lambda leaf, axis: take(leaf, names, axis), data, axes)
        pool = jax.vmap(advance, (0, axes))(pool, own_data)
        order = jnp.argsort(pool.done)

        def put(leaf: Array, new: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(leaf, take(new, order), first, axis=0)

        return jax.tree.map(put, stack, (pool, names)), first + (~pool.done).sum(dtype=jnp.int32)

    names = jnp.argsort(state.done).astype(jnp.int32)
    stack = jax.tree.map(lambda leaf: take(leaf, names), state), names
    first = stack, (~state.done).sum(dtype=jnp.int32)
    (state, names), _ = while_loop(lambda carry: carry[1] > 0, advance_pool, first)
    places = jnp.argsort(names)
    return jax.tree.map(lambda leaf: take(leaf, places), state)


def redo_unless(ok: Array, result: T, redo: Callable[[T, Any], T], data: Any) -> T:
    """`result` if ok, else `redo(result, data)`. Under `vmap`, only the lanes that need it pay."""

    @sequential_vmap
    def branch(ok: Array, result: T, data: Any) -> T:
        return lax.cond(ok, lambda: result, lambda: varying_like(redo(result, data), result))

    return branch(*varying_like((ok, result), data), data)
