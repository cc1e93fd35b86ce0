"""Array plumbing that the solvers share."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

P = ParamSpec("P")
T = TypeVar("T")


def as_floats(*values: Any) -> list[Array]:
    """The values as arrays of one floating type. Python numbers follow the arrays' type."""
    arrays = [jnp.asarray(value) for value in values]
    floats = [array for array in arrays if jnp.issubdtype(array.dtype, jnp.floating)]
    dtype = jnp.result_type(float, *floats)
    return [array.astype(dtype) for array in arrays]


def full_precision(function: Callable[P, T]) -> Callable[P, T]:
    """Trace with true float32 products: a GPU's default keeps only ten bits."""

    @wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return wrapped


def choose(condition: Array, if_true: T, if_false: T) -> T:
    """`jnp.where` over two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def effective_size(weights: Array) -> Array:
    """Kish's effective number of rows, for weights that sum to 1."""
    return 1 / (weights @ weights)


def weighted_quantiles(values: Array, weights: Array, taus: Array) -> Array:
    """For each τ, the smallest value at which the weights, which sum to 1, add up to τ.

    It uses only the arrays' methods, so NumPy arrays stay on the host.
    """
    order = values.argsort()
    reached = weights[order].cumsum()
    # The slack decides alike, whatever the rounding, where a sum lands on τ itself.
    wanted = taus * (1 - 64 * jnp.finfo(weights.dtype).eps)
    ranks = (reached[None, :] < wanted[:, None]).sum(axis=1, dtype=jnp.int32)
    return values[order][ranks]
