"""Loops that stay cheap under `vmap`, where a plain one waits for its slowest lane.

A lane is one element of a batch: one draw, level or replicate.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxqr.core.numerics.implicit import full_precision
from jaxqr.core.numerics.meshes import varying_like, while_loop

T = TypeVar("T")

# Array elements in one pooled step: enough to hide the cost of a step, few enough to stay in cache.
_POOL_ELEMENTS = 64_000
_MOST_POOLS = 16


def choose(condition: Array, if_true: T, if_false: T) -> T:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


class _Lanes(NamedTuple):
    """The data of all the lanes that nested `vmap`s make, numbered as one flat row."""

    shape: tuple[int, ...]
    mapped: list[tuple[bool, ...]]  # for each leaf, which of those axes it has
    data: Any

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def axes(self) -> Any:
        """Of `take`'s result, for `vmap`."""
        axes = [0 if any(own) else None for own in self.mapped]
        return jax.tree.unflatten(jax.tree.structure(self.data), axes)

    def take(self, numbers: Array) -> Any:
        places = [numbers] if len(self.shape) == 1 else jnp.unravel_index(numbers, self.shape)
        leaves, tree = jax.tree.flatten(self.data)
        indices = [
            tuple(p for p, has in zip(places, own, strict=True) if has) for own in self.mapped
        ]
        return jax.tree.unflatten(tree, map(_take, leaves, indices))

    def everywhere(self, function: Callable[[T, Any], T], state: T) -> T:
        """`function(state, data)` in all lanes, with no copy of the data."""
        tree = jax.tree.structure(self.data)
        for axis in reversed(range(len(self.shape))):
            axes = jax.tree.unflatten(tree, [0 if own[axis] else None for own in self.mapped])
            function = jax.vmap(function, (0, axes))
        nested = _reshaped(state, 1, self.shape)
        return _reshaped(function(nested, self.data), len(self.shape), (self.size,))


def _take(leaf: Array, index: tuple) -> Array:
    return leaf.at[index].get(mode="promise_in_bounds") if index else leaf


def _reshaped(tree: T, axes: int, shape: tuple[int, ...]) -> T:
    return jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[axes:]), tree)


def _in_lanes(
    alone: Callable[[T, Any], T], together: Callable[[T, _Lanes], T], state: T, data: Any
) -> T:
    """`alone(state, data)`. Under any number of `vmap`s, `together` gets all their lanes."""

    def at_depth(shape: tuple[int, ...], mapped: list[tuple[bool, ...]]) -> Callable:
        # A user's `vmap` traces this after the call, when the caller's precision no longer holds.
        @custom_vmap
        @full_precision()
        def run(state: T, data: Any) -> T:
            if not shape:
                return alone(state, data)
            lanes = _Lanes(shape, mapped, data)
            return _reshaped(together(_reshaped(state, len(shape), (lanes.size,)), lanes), 1, shape)

        @run.def_vmap
        def deeper(size: int, batched: Any, state: T, data: Any) -> tuple[T, Any]:
            def spread(leaf: Array, has: bool) -> Array:
                return leaf if has else jnp.broadcast_to(leaf, (size, *jnp.shape(leaf)))

            pairs = zip(jax.tree.leaves(batched[1]), mapped, strict=True)
            outer = at_depth((size, *shape), [(has, *own) for has, own in pairs])
            state = outer(jax.tree.map(spread, state, batched[0]), data)
            return state, jax.tree.map(lambda _: True, state)

        return run

    return at_depth((), [()] * len(jax.tree.leaves(data)))(varying_like(state, data), data)


def by_last_argument(
    alone: Callable[[Any, Array], T], together: Callable[[Any, Array], T]
) -> Callable[[Any, Array], T]:
    """`alone(shared, own)`. A `vmap` over `own` only calls `together`, with all its lanes."""
    run = custom_vmap(full_precision()(alone))

    @run.def_vmap
    @full_precision()
    def mapped(size: int, batched: Any, shared: Any, own: Array) -> tuple[T, Any]:
        axes = jax.tree.map(lambda has: 0 if has else None, tuple(batched))
        if not batched[1]:  # an outer `vmap` may still be over `own` alone
            function = by_last_argument(jax.vmap(alone, axes), jax.vmap(together, axes, 1))
        else:
            function = jax.vmap(alone, axes) if any(jax.tree.leaves(batched[0])) else together
        found = function(shared, own)
        return found, jax.tree.map(lambda _: True, found)

    return run


def iterate(step: Callable[[T, Any], T], state: T, data: Any, work: int) -> T:
    """Repeat `state = step(state, data)` until `state.done`.

    Under `vmap`, each pass gathers a pool of unfinished lanes and steps those alone. `work` is the
    number of array elements that one lane's step touches. `step` may not close over traced values.
    """

    def alone(state: Any, data: Any) -> T:
        return while_loop(lambda s: ~s.done, lambda s: step(s, data), state)

    def advance(state: Any, data: Any) -> T:
        return choose(state.done, state, step(state, data))

    def together(state: Any, lanes: _Lanes) -> T:
        pool = max(_POOL_ELEMENTS // work, -(-lanes.size // _MOST_POOLS))
        # Gathering large lanes would cost more than waiting does.
        if lanes.size > pool and work <= _POOL_ELEMENTS:
            return _in_pools(advance, state, lanes, pool)
        return while_loop(lambda s: ~s.done.all(), partial(lanes.everywhere, advance), state)

    return _in_lanes(alone, together, state, data)


def _in_pools(advance: Callable[[T, Any], Any], state: Any, lanes: _Lanes, size: int) -> T:
    """The lanes form a stack, unfinished ones first. A pass steps the top of the unfinished."""

    def ordered(tree: Any, order: Array) -> Any:
        return jax.tree.map(lambda leaf: _take(leaf, (order,)), tree)

    def advance_pool(carry: tuple[Any, Array]) -> tuple[Any, Array]:
        stack, unfinished = carry
        first = jnp.maximum(unfinished - size, 0)
        pool, names = jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, first, size), stack)
        pool = jax.vmap(advance, (0, lanes.axes))(pool, lanes.take(names))
        put = partial(lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
        stack = jax.tree.map(put, stack, ordered((pool, names), jnp.argsort(pool.done)))
        return stack, first + (~pool.done).sum(dtype=jnp.int32)

    names = jnp.argsort(state.done).astype(jnp.int32)
    first = (ordered(state, names), names), (~state.done).sum(dtype=jnp.int32)
    (state, names), _ = while_loop(lambda carry: carry[1] > 0, advance_pool, first)
    return ordered(state, jnp.argsort(names))


def redo_unless(ok: Array, result: T, redo: Callable[[T, Any], T], data: Any) -> T:
    """`result` if ok, else `redo(result, data)`. Under `vmap`, it loops over the failures alone."""

    def mended(state: tuple[Array, T], data: Any) -> tuple[Array, T]:
        return varying_like((state[0] | True, redo(state[1], data)), state)

    def alone(state: tuple[Array, T], data: Any) -> tuple[Array, T]:
        return lax.cond(state[0], lambda: (state[0] | True, state[1]), lambda: mended(state, data))

    def together(state: tuple[Array, T], lanes: _Lanes) -> tuple[Array, T]:
        def mend_first(state: tuple[Array, T]) -> tuple[Array, T]:
            lane = state[0].argmin()
            new = mended(jax.tree.map(lambda leaf: leaf[lane], state), lanes.take(lane))
            return jax.tree.map(lambda leaf, own: leaf.at[lane].set(own), state, new)

        # Without the branch, XLA would hoist the shared work out of a loop that seldom runs.
        mend_all = partial(while_loop, lambda state: ~state[0].all(), mend_first)
        return lax.cond(state[0].all(), lambda state: state, mend_all, state)

    return _in_lanes(alone, together, (ok, result), data)[1]
