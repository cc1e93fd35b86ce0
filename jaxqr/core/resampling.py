"""The bootstrap and the influences of any estimator, which is a function of the row weights."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxqr.core.data import as_floats
from jaxqr.core.numerics import traced
from jaxqr.errors import JaxqrError

# True while an estimator is traced for draws. Unlike a plain variable, it is in `jit`'s cache key.
DRAWING = jax.make_user_context(default_value=False)
_WEIGHTS_AT_ONCE = 2**22


def bootstrap(
    estimator: Callable[[Array], Any],
    key: Array,
    weights: ArrayLike,
    draws: int = 200,
    *,
    cluster: ArrayLike | None = None,
) -> Any:
    """What `estimator(weights)` returns on each resample, stacked along a first axis.

    A draw multiplies the weights by the counts of the rows, or of the clusters that `cluster`
    labels with numbers. Rows and clusters without weight are not drawn, so they serve as padding.
    A failed draw stays as the estimator gave it: for the solvers, NaN. `draws` is static.

    >>> y, key = jnp.arange(10.0), jax.random.key(0)
    >>> bootstrap(lambda w: w @ y / w.sum(), key, jnp.ones(10)).shape
    (200,)
    """
    weights = _as_weights(weights)
    (n,), drawn = weights.shape, weights != 0
    if isinstance(draws, bool) or not hasattr(draws, "__index__") or draws < 1:
        raise JaxqrError(f"draws must be a whole number from 1 up, not {draws!r}")
    units = jnp.arange(n)
    if cluster is not None:
        if (cluster := jnp.asarray(cluster)).shape != (n,):
            raise JaxqrError(f"cluster needs a label for each of {n} rows; got {cluster.shape}")
        units = jnp.unique(cluster, return_inverse=True, size=n)[1]
        drawn = jnp.zeros(n, bool).at[units].max(drawn)
    count, places = drawn.sum(), (drawn.cumsum() - 1)[units]

    def one_draw(key: Array) -> Any:
        picks = jnp.where(jnp.arange(n) < count, jax.random.randint(key, (n,), 0, count), n)
        counts = jnp.zeros_like(weights).at[picks].add(1, mode="drop")
        return estimator(weights * counts[places])

    # Equal batches, since a shorter last one would be compiled again.
    batches = min(-(-draws * n // _WEIGHTS_AT_ONCE), draws)
    numbers = jnp.arange(draws + -draws % batches).reshape(batches, -1)
    with DRAWING(True):
        found = lax.map(jax.vmap(lambda number: one_draw(jax.random.fold_in(key, number))), numbers)
    return jax.tree.map(lambda leaf: leaf.reshape(numbers.size, *leaf.shape[2:])[:draws], found)


def influence(estimator: Callable[[Array], Any], weights: ArrayLike) -> Any:
    """The derivative of `estimator(weights)` in each row's log weight, with the rows first.

    For independent rows the sum of their squares is the sandwich variance, and for clusters the
    sum of their totals' squares. An exact fit or a sample quantile moves in jumps, so it gives 0.

    >>> y = jnp.array([1.0, 5.0])
    >>> influence(lambda w: w @ y / w.sum(), jnp.ones(2)).tolist()
    [-1.0, 1.0]
    """
    weights = _as_weights(weights)

    def estimates(change: Array) -> Any:
        found = estimator(weights * (1 + change))
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, weights.dtype), found)

    found, pull_back = jax.vjp(estimates, jnp.zeros_like(weights))
    flat, unflatten = ravel_pytree(found)
    # One estimate at a time, which bounds the memory.
    rows = lax.map(lambda unit: pull_back(unflatten(unit))[0], jnp.eye(flat.size, dtype=flat.dtype))
    return jax.vmap(unflatten, 1)(rows)


def _as_weights(weights: ArrayLike) -> Array:
    (found,) = as_floats(traced, weights)
    if found.ndim != 1 or not found.size:
        raise JaxqrError(
            f"weights must hold one number for each row, as jnp.ones(n) does; got {found.shape}"
        )
    return found
