"""Several processes joined by `jax.distributed`. With one, each function is a plain call."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxqr.errors import JaxqrError

Value = TypeVar("Value")


def on_first(action: Callable[[], Value]) -> Value | None:
    """Run `action` in process 0. If it fails there, every process raises, and none waits."""
    if jax.process_index() != 0:
        if not from_first(np.array(False)):
            raise JaxqrError("process 0 stopped the study; its message says why")
        return None
    succeeded = False
    try:
        value = action()
        succeeded = True
    finally:
        from_first(np.array(succeeded))
    return value


def from_first(arrays: Any) -> Any:
    """Process 0's arrays, in every process."""
    if jax.process_count() == 1:
        return arrays
    return jax.tree.map(np.array, multihost_utils.broadcast_one_to_all(arrays))


def shared_out(function: Callable[[np.ndarray], Any], indices: np.ndarray) -> Any:
    """`function(indices)`, with each process computing an equal part of it."""
    if jax.process_count() == 1:
        return function(indices)
    part = function(np.split(indices, jax.process_count())[jax.process_index()])
    # JAX cannot gather an array that holds nothing, such as the intervals of a study with none.
    return jax.tree.map(
        lambda array: (
            multihost_utils.process_allgather(array, tiled=True)
            if array.size
            else np.concatenate([array] * jax.process_count())
        ),
        part,
    )
