"""Choosing how to run: on NumPy, until the time spent on a shape shows that compiling would pay.

That is the rule for renting skis. It never takes more than about twice as long as the better way
would have, however long the caller goes on.
"""

import os
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from jaxqr.core.numerics.rows import padded_size
from jaxqr.errors import JaxqrError
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.runtime import forks
from jaxqr.runtime.blas import one_blas_thread
from jaxqr.runtime.staging import padded, padded_fit

SETTING = "JAXQR_COMPILE"
_WAYS = ("auto", "always", "never")
FIT_COMPILE_SECONDS, _LIGHT_COMPILE_SECONDS = 3.0, 1.5
# On a CPU, NumPy is as fast as XLA once a fit has this many cells, and Ctrl-C can stop it.
_LARGE_CELLS = 2**22
_MANY_COLUMNS = 64  # past these, X'X is most of the work, and BLAS computes only half of it
_SECONDS_PER_CELL = 1e-8  # on NumPy
_LIGHT_CELLS = 8192
_MOST_SHAPES = 1000

_seconds_spent: OrderedDict[Any, float] = OrderedDict()


def run(function: Callable, problem: Problem, *arrays: Any, **static: Any) -> Any:
    """`function(problem, *arrays, **static)` on a staged problem, as NumPy.

    A result by row may have gained rows of padding. So does an `Estimate` among the `arrays`.
    """
    shape, cells = shape_of(problem, function, *static.items()), cells_of(problem)
    suits_cpu = cells < _LARGE_CELLS and problem.X.shape[1] <= _MANY_COLUMNS
    expected = cells * _SECONDS_PER_CELL
    cost = _LIGHT_COMPILE_SECONDS if _is_light(problem) else FIT_COMPILE_SECONDS
    if compiling_pays(shape, expected, cost, suits_cpu):
        return run_compiled(function, problem, *arrays, **static)
    with on_numpy(problem, shape):
        return function(problem, *arrays, **static)


def run_compiled(function: Callable, problem: Problem, *arrays: Any, **static: Any) -> Any:
    from jaxqr.runtime import compiled

    problem, size = padded(problem), padded_size(len(problem.y))
    arrays = tuple(padded_fit(a, size) if isinstance(a, Estimate) else a for a in arrays)
    return compiled.call(
        function, (problem, *arrays), tuple(static.items()), light=_is_light(problem)
    )


def _is_light(problem: Problem) -> bool:
    """Whether the work is so brief that the compiler need not optimise it."""
    return cells_of(problem) * (1 if problem.composite else len(problem.taus)) <= _LIGHT_CELLS


def cells_of(problem: Problem) -> int:
    n, p = problem.X.shape
    return n * (p + (len(problem.taus) if problem.composite else 1))


def shape_of(problem: Problem, *purpose: Any) -> tuple:
    """Equal for the work that one compiled program would serve."""
    (n, p), aid = problem.X.shape, problem.information
    absent = (part is None for part in (problem.clusters, problem.survey, problem.level_weights))
    sizes = padded_size(n), p, len(problem.taus), *absent
    method = problem.composite, problem.intercept, problem.smoothing, problem.kernel
    return purpose, sizes, method, aid and (aid.moments, aid.free, aid.penalised, aid.adjusted)


def compiling_pays(shape: tuple, expected: float, cost: float, suits_cpu: bool) -> bool:
    """Whether a shape's time on NumPy, with the `expected` seconds to come, exceeds the `cost`."""
    way = os.environ.get(SETTING) or "auto"
    if way not in _WAYS:
        raise JaxqrError(f"{SETTING} is {way!r}; set it to one of {', '.join(_WAYS)}")
    if way == "never" or not forks.may_compile():
        return False
    dear = _seconds_spent.get(shape, 0) + expected > cost
    return way == "always" or (dear and (suits_cpu or _has_accelerator()))


@contextmanager
def on_numpy(problem: Problem, shape: tuple) -> Iterator[None]:
    started = time.perf_counter()
    with np.errstate(all="ignore"), one_blas_thread(problem.X):
        yield
    _seconds_spent[shape] = _seconds_spent.pop(shape, 0) + time.perf_counter() - started
    if len(_seconds_spent) > _MOST_SHAPES:
        _seconds_spent.popitem(last=False)


def _has_accelerator() -> bool:
    if not _has_plugins():
        return False
    from jaxqr.runtime import compiled

    return not compiled.on_cpu()


@cache
def _has_plugins() -> bool:
    return any(find_spec(name) for name in ("jax_plugins", "libtpu"))
