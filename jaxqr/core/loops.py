"""Loops that stay cheap under `vmap`, where a plain one waits for its slowest lane."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap, sequential_vmap

from jaxqr.core.arrays import choose

T = TypeVar("T")

# Array elements in one pooled step: enough to hide the cost of a step, few enough to stay in cache.
_POOL_ELEMENTS = 64_000
_MOST_POOLS = 8


def iterate(step: Callable[[T, Any], T], state: T, data: Any, work: int) -> T:
    """Repeat `state = step(state, data)` until `state.done`. `state.steps` counts the steps.

    Under `vmap`, each pass gathers a pool of unfinished lanes and steps those alone. `work` is the
    number of array elements that one lane's step touches. `step` may not close over traced values.
    """

    def alone(state: Any, data: Any) -> T:
        return lax.while_loop(lambda s: ~s.done, lambda s: step(s, data), state)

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
        advance_all = jax.vmap(advance, (0, jax.tree.map(lambda m: 0 if m else None, batched[1])))
        lanes = max(_POOL_ELEMENTS // work, -(-size // _MOST_POOLS))

        def advance_pool(state: Any) -> T:
            # Lanes that have had the fewest steps go first, so that the slow ones end together.
            priority = jnp.where(state.done, -jnp.inf, -state.steps.astype(jnp.float32))
            pool = lax.top_k(priority, lanes)[1]

            def take(leaf: Array, mapped: bool = True) -> Array:
                return leaf.at[pool].get(mode="promise_in_bounds") if mapped else leaf

            def put(leaf: Array, new: Array) -> Array:
                return leaf.at[pool].set(new, mode="promise_in_bounds", unique_indices=True)

            stepped = advance_all(jax.tree.map(take, state), jax.tree.map(take, data, batched[1]))
            return jax.tree.map(put, state, stepped)

        # Gathering large lanes would cost more than waiting does.
        gather = size > lanes and work <= _POOL_ELEMENTS
        body = advance_pool if gather else lambda state: advance_all(state, data)
        state = lax.while_loop(lambda s: ~s.done.all(), body, state)
        return state, jax.tree.map(lambda _: True, state)

    return loop(state, data)


def redo_unless(ok: Array, result: T, redo: Callable[[T, Any], T], data: Any) -> T:
    """`result` if ok, else `redo(result, data)`. Under `vmap`, only the lanes that need it pay."""

    @sequential_vmap
    def branch(ok: Array, result: T, data: Any) -> T:
        return lax.cond(ok, lambda result, _: result, redo, result, data)

    return branch(ok, result, data)
