"""`jax.jit` for the tests' largest programs, which would otherwise spend their time compiling."""

import jax

from jaxqr.core.numerics.traced import full_precision
from jaxqr.runtime.compiled import compiler_options


def jit_as_front(function):
    """With the options that `rq`, `cqr` and studies compile with."""
    return jax.jit(full_precision()(function), compiler_options=compiler_options())


def jit_light(function):
    """Unoptimised: for programs that run a few times on a few rows."""
    options = compiler_options() | {"xla_backend_optimization_level": 0}
    return jax.jit(full_precision()(function), compiler_options=options)
