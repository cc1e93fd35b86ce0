"""What lets traced code run on sharded arrays and under `shard_map`."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
from jax import lax
from jax.sharding import PartitionSpec, auto_axes, get_abstract_mesh, use_abstract_mesh

T = TypeVar("T")
Arguments = ParamSpec("Arguments")


def on_any_mesh(function: Callable[Arguments, T]) -> Callable[Arguments, T]:
    """Leave it to the compiler to divide the work on explicitly sharded arguments.

    JAX would otherwise ask for the layout of every sum over rows. The results are replicated.
    """

    @wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> T:
        leaves, tree = jax.tree.flatten((args, kwargs))
        arrays = {place: leaf for place, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
        meshes = [jax.typeof(array).sharding.mesh for array in arrays.values()]
        mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
        if mesh is None:
            return function(*args, **kwargs)

        def call(arrays: dict[int, Any]) -> T:
            args, kwargs = jax.tree.unflatten(
                tree, [arrays.get(*each) for each in enumerate(leaves)]
            )
            return function(*args, **kwargs)

        with use_abstract_mesh(mesh):
            return auto_axes(call, axes=mesh.explicit_axes, out_sharding=PartitionSpec())(arrays)

    return wrapped


def ready_for(step: Callable[[T], Any], state: T) -> T:
    """A loop's first state. Under `shard_map`, it must vary over the mesh as the later ones do."""
    axes = get_abstract_mesh().manual_axes
    # Nothing varies where `shard_map`'s checks are off, and a second trace would be wasted.
    if not (axes and _varying_axes(lax.axis_index(axes[0]))):
        return state
    return varying_like(state, jax.eval_shape(step, state))


def varying_like(tree: T, other: Any) -> T:
    """`tree`, with every leaf varying over all the mesh's axes that any leaf of either does."""
    axes = frozenset().union(*map(_varying_axes, jax.tree.leaves((tree, other))))
    if not axes:
        return tree
    return jax.tree.map(
        lambda leaf: lax.pcast(leaf, tuple(axes - _varying_axes(leaf)), to="varying"), tree
    )


def _varying_axes(leaf: Any) -> frozenset:
    return jax.typeof(leaf).manual_axis_type.varying


def while_loop(unfinished: Callable[[T], Any], step: Callable[[T], T], state: T) -> T:
    def alike(state: T) -> T:
        return varying_like(step(state), state)

    return lax.while_loop(unfinished, alike, ready_for(step, state))
