"""Users' functions as JAX traces them, compared by what they compute.

A function's identity says nothing: a lambda is new in each call, and a closure's variables change.
"""

import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax.extend.core import Literal

from jaxqr.core.numerics.traced import full_precision
from jaxqr.runtime import compiled, forks

# Each trace has its own objects for these. Derivatives are taken before traces are compared.
_RULES = ("jvp_jaxpr_fun", "rule")

# `jit` hands back the same jaxpr each time, and a solver's has thousands of operations.
_compared: WeakKeyDictionary[Any, Hashable] = WeakKeyDictionary()
_largest: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


class Trace(NamedTuple):
    jaxpr: Any
    results: Any  # a pytree of their shapes

    @classmethod
    def of(cls, function: Callable, *arguments: Any) -> "Trace":
        # JAX would remember an earlier trace of the function itself.
        with full_precision():
            return cls(*jax.make_jaxpr(partial(function), return_shape=True)(*arguments))

    def outline(self) -> Hashable:
        return outline_of(self.jaxpr), jax.tree.structure(self.results)

    def fingerprint(self) -> str:
        """The same for the same computation, in any process."""
        digest = hashlib.sha256(str(self.jaxpr).encode())
        for constant in _constants(self.jaxpr):
            digest.update(constant)
        return digest.hexdigest()

    def largest_array(self) -> int:
        """Its number of elements, also within loops and calls."""
        return _largest_array(self.jaxpr)

    def split(self) -> tuple["Operations", list[Any]]:
        """The operations, and apart from them the constants, which become an argument."""
        jaxpr = self.jaxpr.jaxpr
        atoms = [*(each for step in jaxpr.eqns for each in step.invars), *jaxpr.outvars]
        literals = [np.asarray(x.val, x.aval.dtype) for x in atoms if hasattr(x, "val")]
        key = frozenset([(self.outline(), comparable([step.params for step in jaxpr.eqns]))])
        found = Operations(key, jaxpr, jax.tree.structure(self.results))
        return found, [*self.jaxpr.consts, *literals]


@dataclass(frozen=True)
class Operations:
    """Equal for functions that differ only in their constants, so they share compiled programs."""

    key: Hashable
    jaxpr: Any = field(compare=False)
    results: Any = field(compare=False)

    def __call__(self, constants: list[Any], *arguments: Any) -> Any:
        remaining = iter(constants)
        values = {variable: next(remaining) for variable in self.jaxpr.constvars}
        values.update(zip(self.jaxpr.invars, jax.tree.leaves(arguments), strict=True))

        def read(atoms: Sequence[Any]) -> list[Any]:
            return [next(remaining) if isinstance(x, Literal) else values[x] for x in atoms]

        for step in self.jaxpr.eqns:
            values.update(zip(step.outvars, apply(step, *read(step.invars)), strict=True))
        return jax.tree.unflatten(self.results, read(self.jaxpr.outvars))


def run_once(function: Callable, *arguments: Any) -> Any:
    """`function(*arguments)` as it is now, compiled, in float64 and as NumPy."""
    forks.start_jax()
    with jax.enable_x64(True):
        operations, constants = Trace.of(function, *arguments).split()
    return compiled.call(operations, (constants, *arguments))


def apply(step: Any, *operands: Any) -> list[Any]:
    with step.ctx.manager:
        found = step.primitive.bind(*operands, **step.primitive.get_bind_params(step.params))
    return found if step.primitive.multiple_results else [found]


def outline_of(program: Any) -> Hashable:
    """The operations, their shapes and how they connect, without constants and parameters."""
    jaxpr = getattr(program, "jaxpr", program)
    made = [*jaxpr.constvars, *jaxpr.invars, *(v for step in jaxpr.eqns for v in step.outvars)]
    places = {variable: place for place, variable in enumerate(made)}

    def sources(atoms: Sequence[Any]) -> tuple:
        return tuple(each.aval if isinstance(each, Literal) else places[each] for each in atoms)

    steps = tuple((step.primitive, sources(step.invars)) for step in jaxpr.eqns)
    return steps, tuple(variable.aval for variable in made), sources(jaxpr.outvars)


def comparable(value: Any) -> Hashable:
    """An operation's parameters, with the jaxprs among them compared by what they compute."""
    if isinstance(value, dict):
        return tuple((k, comparable(v)) for k, v in value.items() if k not in _RULES)
    if isinstance(value, tuple | list):
        return tuple(map(comparable, value))
    if not hasattr(value, "eqns"):
        return value
    if value not in _compared:
        inner = comparable([step.params for step in value.eqns])
        # Unlike a tuple, a frozenset remembers its hash.
        _compared[value] = frozenset([(outline_of(value), tuple(_constants(value)), inner)])
    return _compared[value]


def _constants(program: Any) -> Iterator[bytes]:
    """The numbers that a jaxpr's text rounds or leaves out, also within its loops and calls."""
    yield from map(as_bytes, getattr(program, "consts", ()))
    steps = program.eqns
    atoms = [*(each for step in steps for each in step.invars), *program.outvars]
    yield from (as_bytes(each.val) for each in atoms if isinstance(each, Literal))
    for inner in _called(program):
        yield from _constants(inner)


def _called(program: Any) -> list[Any]:
    parameters = jax.tree.leaves([step.params for step in program.eqns])
    return [each for each in parameters if hasattr(each, "eqns")]


def _largest_array(program: Any) -> int:
    if program not in _largest:
        own = (getattr(each.aval, "size", 1) for step in program.eqns for each in step.outvars)
        _largest[program] = max([1, *own, *map(_largest_array, _called(program))])
    return _largest[program]


def is_key(constant: Any) -> bool:
    return jax.dtypes.issubdtype(jax.typeof(constant).dtype, jax.dtypes.prng_key)


def as_bytes(constant: Any) -> bytes:
    if is_key(constant):
        with jax.ensure_compile_time_eval():
            constant = jax.random.key_data(constant)
    return np.asarray(constant).tobytes()
