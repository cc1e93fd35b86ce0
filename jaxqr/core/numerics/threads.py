"""Sharing the blocks of a NumPy pass among the cores."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

from jaxqr.machine import cores


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """Starting threads would cost a tenth of a pass. A forked process has to start its own."""
    return ThreadPoolExecutor(max(cores() - 1, 1), "jaxqr")


def on_all_cores(function: Callable[[Any], Any], items: Sequence) -> list:
    """`list(map(function, items))`. The caller works too, so calls may be nested."""
    waiting, results = deque(enumerate(items)), [None] * len(items)

    def work() -> None:
        while waiting:
            try:
                place, item = waiting.popleft()
            except IndexError:  # another thread took the last one
                return
            results[place] = function(item)

    started = []
    with suppress(RuntimeError):  # no thread takes new work once the interpreter is closing
        for _ in range(min(cores(), len(items)) - 1):
            started.append(_helpers(os.getpid()).submit(work))
    try:
        work()
    finally:
        waiting.clear()
    for helper in started:
        if not helper.cancel():
            helper.result()
    return results
