"""One compiled program for the cells whose traces differ only in their constants.

Each cell is traced with its own Python values, so a value may set a shape, steer a branch or pass
through NumPy. Traces with the same operations are then run as one, which looks the constants up.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jax.extend.core import Literal

from jaxqr.runtime.traces import Trace, apply, as_bytes, comparable, is_key, outline_of


class TracedOnce:
    """Calls of one function, which is traced again only for data of another kind.

    It is `jit`, but whatever is not traced in the data stays as it is, and dicts keep their order.
    """

    def __init__(self) -> None:
        self._known: dict[Hashable, Callable] = {}

    def __call__(self, identity: Hashable, function: Callable, *arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(_converted(arguments, dict, OrderedDict))
        tracers = {at: leaf for at, leaf in enumerate(leaves) if isinstance(leaf, Tracer)}
        fixed = [None if at in tracers else leaf for at, leaf in enumerate(leaves)]

        def call(tracers: dict[int, Any]) -> Any:
            filled = [tracers.get(place, leaf) for place, leaf in enumerate(fixed)]
            return function(*_converted(jax.tree.unflatten(structure, filled), OrderedDict, dict))

        values = tuple(repr(leaf) if np.isscalar(leaf) else id(leaf) for leaf in fixed)
        return self._known.setdefault((identity, structure, values), jax.jit(call))(tracers)


def _converted(tree: Any, old: type[dict], new: type[dict]) -> Any:
    """With one kind of dict in place of another. JAX sorts the keys of plain ones only."""

    def convert(node: Any) -> Any:
        if type(node) is not old:
            return node
        return new((key, _converted(part, old, new)) for key, part in node.items())

    return jax.tree.map(convert, tree, is_leaf=lambda node: type(node) is old)


def run_as_one(traces: Sequence[Trace], member: Array, *arguments: Any) -> Any:
    """The result of `traces[member]`. All must have the same outline."""
    results = _run([trace.jaxpr for trace in traces], member, *jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(traces[0].results), results)


def _run(programs: Sequence[Any], member: Array, *arguments: Any) -> list[Any]:
    jaxprs = [program.jaxpr for program in programs]
    constants = zip(*(program.consts for program in programs), strict=True)
    inputs = [*(_looked_up(each, member) for each in constants), *arguments]
    values = dict(zip([*jaxprs[0].constvars, *jaxprs[0].invars], inputs, strict=True))

    def read(atoms: Sequence[Any]) -> Any:
        if isinstance(atoms[0], Literal):
            return _looked_up([each.val for each in atoms], member)
        return values[atoms[0]]

    for steps in zip(*(jaxpr.eqns for jaxpr in jaxprs), strict=True):
        operands = map(read, zip(*(step.invars for step in steps), strict=True))
        values.update(zip(steps[0].outvars, _one_of(steps, member, *operands), strict=True))
    return list(map(read, zip(*(jaxpr.outvars for jaxpr in jaxprs), strict=True)))


def _looked_up(constants: Sequence[Any], member: Array) -> Any:
    first = constants[0]
    if all(each is first or as_bytes(each) == as_bytes(first) for each in constants):
        return first
    table = jnp.stack(constants) if is_key(first) else jnp.asarray(np.stack(constants))
    return table[member].astype(jax.typeof(first).dtype)


def _one_of(steps: Sequence[Any], member: Array, *operands: Any) -> list[Any]:
    if all(step.params == steps[0].params for step in steps):
        return apply(steps[0], *operands)
    if steps[0].primitive.name == "jit":
        called = [step.params["jaxpr"] for step in steps]
        if len(set(map(outline_of, called))) == 1:
            return _run(called, member, *operands)
    # A constant inside a loop's body is out of reach, so that one loop is compiled for each.
    settings = [comparable(step.params) for step in steps]
    distinct = dict(zip(settings, steps, strict=True))
    places = jnp.array([list(distinct).index(each) for each in settings])
    return lax.switch(places[member], [partial(apply, s) for s in distinct.values()], *operands)
