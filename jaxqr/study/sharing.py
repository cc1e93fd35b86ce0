"""One compiled program for the cells whose traces differ only in their constants.

Each cell is traced with its own Python values, so a value may set a shape, steer a branch or pass
through NumPy. Traces with the same operations are then run as one, which looks the constants up.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jax.extend.core import Literal


class Trace(NamedTuple):
    jaxpr: Any
    results: Any  # a pytree of their shapes

    @classmethod
    def of(cls, function: Callable, *arguments: Any) -> "Trace":
        return cls(*jax.make_jaxpr(function, return_shape=True)(*arguments))

    def outline(self) -> Hashable:
        return _outline(self.jaxpr), jax.tree.structure(self.results)

    def fingerprint(self) -> str:
        """The same for the same computation, in any process."""
        digest = hashlib.sha256(str(self.jaxpr).encode())
        for constant in _constants(self.jaxpr):
            digest.update(constant)
        return digest.hexdigest()

    def largest_array(self) -> int:
        """Its number of elements."""
        steps = self.jaxpr.eqns
        return max((each.aval.size for step in steps for each in step.outvars), default=1)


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
    if all(each is first or _bytes(each) == _bytes(first) for each in constants):
        return first
    table = jnp.stack(constants) if _is_key(first) else jnp.asarray(np.stack(constants))
    return table[member].astype(jax.typeof(first).dtype)


def _one_of(steps: Sequence[Any], member: Array, *operands: Any) -> list[Any]:
    if all(step.params == steps[0].params for step in steps):
        return _apply(steps[0], *operands)
    if steps[0].primitive.name == "jit":
        called = [step.params["jaxpr"] for step in steps]
        if len(set(map(_outline, called))) == 1:
            return _run(called, member, *operands)
    # A constant inside a loop's body is out of reach, so that one loop is compiled for each.
    settings = [_comparable(step.params) for step in steps]
    distinct = dict(zip(settings, steps, strict=True))
    places = jnp.array([list(distinct).index(each) for each in settings])
    return lax.switch(places[member], [partial(_apply, s) for s in distinct.values()], *operands)


def _apply(step: Any, *operands: Any) -> list[Any]:
    with step.ctx.manager:
        found = step.primitive.bind(*operands, **step.primitive.get_bind_params(step.params))
    return found if step.primitive.multiple_results else [found]


def _outline(program: Any) -> Hashable:
    """The operations, their shapes and how they connect, without constants and parameters."""
    jaxpr = getattr(program, "jaxpr", program)
    made = [*jaxpr.constvars, *jaxpr.invars, *(v for step in jaxpr.eqns for v in step.outvars)]
    places = {variable: place for place, variable in enumerate(made)}

    def sources(atoms: Sequence[Any]) -> tuple:
        return tuple(each.aval if isinstance(each, Literal) else places[each] for each in atoms)

    steps = tuple((step.primitive, sources(step.invars)) for step in jaxpr.eqns)
    return steps, tuple(variable.aval for variable in made), sources(jaxpr.outvars)


def _comparable(value: Any) -> Hashable:
    """An operation's parameters, with the jaxprs among them compared by what they compute."""
    if isinstance(value, dict):
        # Each trace has its own rule for derivatives, and none is taken from here on.
        return tuple((k, _comparable(v)) for k, v in value.items() if k != "jvp_jaxpr_fun")
    if isinstance(value, tuple | list):
        return tuple(map(_comparable, value))
    if hasattr(value, "eqns"):
        inner = _comparable([step.params for step in value.eqns])
        return _outline(value), tuple(_constants(value)), inner
    return value


def _constants(program: Any) -> Iterator[bytes]:
    """The numbers that a jaxpr's text rounds or leaves out, also within its loops and calls."""
    yield from map(_bytes, getattr(program, "consts", ()))
    steps = program.eqns
    atoms = [*(each for step in steps for each in step.invars), *program.outvars]
    yield from (_bytes(each.val) for each in atoms if isinstance(each, Literal))
    for parameter in jax.tree.leaves([step.params for step in steps]):
        if hasattr(parameter, "eqns"):
            yield from _constants(parameter)


def _is_key(constant: Any) -> bool:
    return jax.dtypes.issubdtype(jax.typeof(constant).dtype, jax.dtypes.prng_key)


def _bytes(constant: Any) -> bytes:
    if _is_key(constant):
        with jax.ensure_compile_time_eval():
            constant = jax.random.key_data(constant)
    return np.asarray(constant).tobytes()
