"""Rows without weight, which may hold NaN."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


def skip_missing(rows: Any, values: list[Array], weights: Array) -> tuple[Any, Array]:
    """`rows` and `weights`, made safe for sums and derivatives where `values` are not finite.

    0 times NaN is NaN, so such a row gives way to a complete one. If it has weight, that becomes
    NaN and the solve fails. The rows do not depend on the weights, so draws still share them.
    """
    by_row = (jnp.isfinite(each).all(axis=range(1, each.ndim)) for each in values)
    complete = jnp.stack(list(by_row)).all(axis=0)
    kept = complete | ~complete.any()

    def mended(leaf: Array) -> Array:
        if jnp.shape(leaf)[:1] != complete.shape:
            return leaf
        leaf = jnp.asarray(leaf)
        stand_in = lax.stop_gradient(leaf[complete.argmax()])
        return jnp.where(jnp.expand_dims(kept, range(1, leaf.ndim)), leaf, stand_in[None])

    incomplete = jnp.where(weights == 0, 0, jnp.nan).astype(weights.dtype)
    return jax.tree.map(mended, rows), jnp.where(complete, weights, incomplete)
