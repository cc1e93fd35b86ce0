"""The inputs and the result of a linear quantile regression, as every solver sees them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxqr.core.numerics.arrays import as_floats
from jaxqr.core.numerics.rows import spread_rows
from jaxqr.errors import JaxqrError


class Fit(NamedTuple):
    intercepts: Array  # (K,)
    slopes: Array  # (p,)
    status: Array
    steps: Array


class Data(NamedTuple):
    X: Array  # (n, p), without an intercept column
    y: Array
    taus: Array
    weights: Array  # summing to 1
    pull: Array | None = None  # (K + p,) a constant added to the gradient, for rows left out

    def subsample(self, size: int) -> "Data":
        if self.y.shape[0] <= size:
            return self
        rows = spread_rows(self.y.shape[0], size)
        weights = self.weights[rows]
        return self._replace(X=self.X[rows], y=self.y[rows], weights=weights / weights.sum())


class Start(NamedTuple):
    """Where a solver begins: a pilot's slopes, or for a bootstrap draw those of the fit itself."""

    slopes: Array
    scale: Array  # of the residuals; always positive
    centre: Array | None  # a point amid the rows of X; None where the origin is, or must be, one

    def centred(self, X: Array) -> Array:
        return X if self.centre is None else X - self.centre[None, :]

    def uncentred(self, intercepts: Array, slopes: Array) -> Array:
        return intercepts if self.centre is None else intercepts - self.centre @ slopes


def as_data(X: ArrayLike, y: ArrayLike, taus: ArrayLike, weights: ArrayLike | None) -> Data:
    """Check the shapes, and bring everything to the floating type of X and y."""
    X, y = as_floats(X, y)
    X = X[:, None] if X.ndim == 1 else X
    taus = jnp.atleast_1d(jnp.asarray(taus, y.dtype))
    weights = jnp.ones_like(y) if weights is None else jnp.asarray(weights, y.dtype)
    if X.ndim != 2 or taus.ndim != 1 or not y.shape == weights.shape == X.shape[:1]:
        raise JaxqrError(
            "X must be (n, p), y and the weights (n,), and taus (K,); got "
            f"{X.shape}, {y.shape}, {weights.shape} and {taus.shape}"
        )
    if y.size == 0 or taus.size == 0:
        raise JaxqrError("a fit needs at least one row and one level")
    return Data(X, y, taus, weights / jnp.abs(weights).sum())
