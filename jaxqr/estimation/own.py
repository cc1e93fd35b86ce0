"""A user's estimator, compiled: its value, its draws and its influences.

It is traced afresh in each call of `infer`, so it always sees its closure as it is now. Its
programs are found again by what they compute.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxqr.core.resampling import DRAWING, influence
from jaxqr.errors import JaxqrError
from jaxqr.estimation.resamples import draw_weights
from jaxqr.estimation.sampling import Sampling
from jaxqr.runtime import compiled, devices
from jaxqr.runtime.traces import Operations, Trace, run_once

# Blocks of draws depend on the problem alone, so no result depends on the machine.
_CELLS_PER_BLOCK, _LARGEST_BLOCK = 2**25, 100


class OwnEstimator:
    """`function(columns, weights)` gives a vector and a status. Use it in 64-bit mode."""

    def __init__(self, function: Callable, columns: Any, weights: np.ndarray) -> None:
        self.weights, self._function = weights, function
        self._columns = jax.device_put(columns)
        self._value, self._constants = Trace.of(function, self._columns, weights).split()

    def at(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return compiled.call(self._value, (self._constants, self._columns, weights))

    def influences(self) -> np.ndarray:
        """Rows by estimates."""

        def rows(columns: Any, weights: Array) -> Array:
            return influence(lambda weights: self._function(columns, weights)[0], weights)

        try:
            return run_once(rows, self._columns, self.weights)
        except (ValueError, TypeError, NotImplementedError) as error:
            raise JaxqrError(
                f"JAX cannot differentiate the estimator ({str(error).partition(chr(10))[0]}); "
                f"use se='boot'"
            ) from error

    def draws(self, sampling: Sampling, count: int, seed: int) -> np.ndarray:
        """Draws by estimates, on the resamples that `rq` takes with this seed."""
        with DRAWING(True):
            trace = Trace.of(self._function, self._columns, self.weights)
        most = int(np.clip(_CELLS_PER_BLOCK // trace.largest_array(), 1, _LARGEST_BLOCK))
        size, (function, constants) = -(-count // -(-count // most)), trace.split()
        shared = constants, self._columns, self.weights, sampling, np.uint64(seed)
        run = devices.ShardedMap(_Block(function, size), shared, 1)
        firsts = np.arange(0, count, size)
        chunks = np.split(firsts, range(run.width, len(firsts), run.width))
        return np.vstack([block for part in run.on_idle_cores(chunks) for block in part])[:count]


@dataclass(frozen=True)
class _Block:
    function: Operations
    size: int

    def __call__(self, shared: tuple, first: Array) -> Array:
        constants, columns, weights, sampling, seed = shared
        drawn = draw_weights(weights, sampling, seed, first + np.arange(self.size), "pairs")
        return jax.vmap(partial(self.function, constants, columns), 1)(drawn)[0]
