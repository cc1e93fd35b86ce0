"""Functions of one problem, compiled with as much care as the problem's size repays."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax

from jaxqr.estimation.problem import Problem
from jaxqr.runtime.batching import compiler_options

_LIGHT_WORK = 8192


def run_compiled(function: Callable, problem: Problem, *arrays: Any, **static: Any) -> Any:
    """`function(problem, *arrays, **static)` in float64, as NumPy. It cannot be traced itself."""
    program = _program(function, _is_light(problem), tuple(static))
    with jax.enable_x64(True):
        return jax.device_get(program(problem, *arrays, **static))


def _is_light(problem: Problem) -> bool:
    """Whether one fit is so quick that only the time to compile it matters."""
    n, p = problem.X.shape
    return n * len(problem.taus) * (1 if problem.composite else p + 1) <= _LIGHT_WORK


@cache
def _program(function: Callable, light: bool, static: tuple[str, ...]) -> Any:
    return jax.jit(function, static_argnames=static, compiler_options=compiler_options(light))
