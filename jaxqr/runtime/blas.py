"""Keeping BLAS's threads asleep during the short NumPy steps around a solver.

Once woken, OpenBLAS's threads spin for a tenth of a second, on the cores that XLA needs next.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

import numpy as np
from threadpoolctl import ThreadpoolController

# Fewer cells wake no thread; more columns make factorisations long enough to gain from threads.
_FEWEST_CELLS, _MOST_COLUMNS = 2**13, 256

# The limit is the whole process's: the first caller in sets it, and the last one out lifts it.
_lock, _limit, _callers = Lock(), ExitStack(), 0


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_blas_thread(X: np.ndarray, whatever_the_width: bool = False) -> Iterator[None]:
    """For products and factorisations of the design X."""
    global _callers
    if X.size < _FEWEST_CELLS or (X.shape[1] > _MOST_COLUMNS and not whatever_the_width):
        yield
        return
    with _lock:
        if not _callers:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if not _callers:
                _limit.close()


@contextmanager
def quietly(X: np.ndarray) -> Iterator[None]:
    """For work that lets infinities flow, and whose passes over X have threads of their own."""
    with np.errstate(all="ignore"), one_blas_thread(X, whatever_the_width=True):
        yield
