"""Choosing how to run: on NumPy, until the time spent on a shape shows that compiling would pay.

That is the rule for renting skis. It never takes more than about twice as long as the better way
would have, however long the caller goes on.
"""

import os
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from jaxqr.core.numerics.rows import padded_size
from jaxqr.errors import JaxqrError
from jaxqr.runtime import forks
from jaxqr.runtime.blas import one_blas_thread
from jaxqr.runtime.records import padded, structure

SETTING = "JAXQR_COMPILE"
_WAYS = ("auto", "always", "never")
# Compiling takes as long for a small fit, but saves far more of its time.
FIT_COMPILE_SECONDS, _SMALL_FIT_COMPILE_SECONDS, _SMALL_CELLS = 3.0, 1.5, 8192
# On a CPU, NumPy is as fast as XLA once a fit has this many cells, and Ctrl-C can stop it.
_LARGE_CELLS = 2**22
_MANY_COLUMNS = 64  # past these, X'X is most of the work, and BLAS computes only half of it
_SECONDS_PER_CELL = 1e-8  # on NumPy
_MOST_SHAPES = 1000
_MOST_COMPILED_SHAPES = 12  # the other places in the store of programs are for studies and moments


@dataclass
class _Account:
    seconds: float = 0  # spent on NumPy
    opened: float = field(default_factory=time.perf_counter)


_accounts: OrderedDict[Any, _Account] = OrderedDict()
_last_run_compiled: OrderedDict[Any, float] = OrderedDict()


def run(
    function: Callable,
    problem: Any,
    *,
    on_host: Callable | None = None,
    **static: Any,
) -> Any:
    """`function(problem, **static)` on a staged problem, as NumPy.

    A result by row may have gained rows of padding.
    `on_host` is a form of the function for NumPy alone, which no compiling for a CPU would beat.
    """
    shape, cells = (function, structure(problem), *static.items()), cells_of(problem)
    suits_cpu = cells < _LARGE_CELLS and problem.X.shape[1] <= _MANY_COLUMNS and not on_host
    expected = cells * _SECONDS_PER_CELL
    cost = _SMALL_FIT_COMPILE_SECONDS if cells <= _SMALL_CELLS else FIT_COMPILE_SECONDS
    if compiling_pays(shape, expected, cost, suits_cpu):
        return run_compiled(function, problem, **static)
    with on_numpy(problem, shape):
        return (on_host or function)(problem, **static)


def run_compiled(function: Callable, problem: Any, *arrays: Any, **static: Any) -> Any:
    from jaxqr.runtime import compiled

    problem = padded(problem, padded_size(len(problem.y)))
    return compiled.call(function, (problem, *arrays), tuple(static.items()))


def cells_of(problem: Any) -> int:
    n, p = problem.X.shape
    return n * (p + (len(problem.taus) if problem.composite else 1))


def compiling_pays(shape: tuple, expected: float, cost: float, suits_cpu: bool) -> bool:
    """Whether a shape's time on NumPy, with the `expected` seconds to come, exceeds the `cost`."""
    way = os.environ.get(SETTING) or "auto"
    if way not in _WAYS:
        raise JaxqrError(f"{SETTING} is {way!r}; set it to one of {', '.join(_WAYS)}")
    if way == "never" or not forks.may_compile():
        return False
    if way == "always":
        return True
    account = _accounts.get(shape) or _Account()
    dear = account.seconds + expected > cost and (suits_cpu or _has_accelerator())
    return (shape in _last_run_compiled or dear) and _takes_a_place(shape, account)


def _takes_a_place(shape: tuple, account: _Account) -> bool:
    """Only from a program that lay idle all the while, or a loop over many shapes would compile
    in every round."""
    if _last_run_compiled.pop(shape, None) is None:
        _accounts.pop(shape, None)
        if len(_last_run_compiled) >= _MOST_COMPILED_SHAPES:
            if min(_last_run_compiled.values()) > account.opened:
                return False
            _last_run_compiled.popitem(last=False)
    _last_run_compiled[shape] = time.perf_counter()
    return True


@contextmanager
def on_numpy(problem: Any, shape: tuple) -> Iterator[None]:
    account = _accounts[shape] = _accounts.pop(shape, _Account())
    if len(_accounts) > _MOST_SHAPES:
        _accounts.popitem(last=False)
    started = time.perf_counter()
    with np.errstate(all="ignore"), one_blas_thread(problem.X):
        yield
    account.seconds += time.perf_counter() - started


def _has_accelerator() -> bool:
    if not _has_plugins():
        return False
    from jaxqr.runtime import compiled

    return not compiled.on_cpu()


@cache
def _has_plugins() -> bool:
    return any(find_spec(name) for name in ("jax_plugins", "libtpu"))
