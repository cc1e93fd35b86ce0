"""The inputs and the result of a linear quantile regression, as every solver sees them."""

from typing import Any, NamedTuple

from jaxqr.core.numerics import Array, namespace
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
    gradient_offset: Array | None = None  # (K + p,) the gradient of any rows that are left out
    level_weights: Array | None = None  # (K,) positive, with mean 1
    idle: tuple[Array, Array] | None = None  # levels left out and their weights, for derivatives

    def weigh(self, by_level: Array) -> Array:
        return weigh_levels(self.level_weights, by_level)

    @property
    def pair_weights(self) -> Array:
        """(K, n), or (1, n) where the levels weigh alike."""
        return self.weigh(self.weights[None])

    def subsample(self, size: int) -> "Data":
        if self.y.shape[0] <= size:
            return self
        rows = spread_rows(self.y.shape[0], size)
        weights = self.weights[rows]
        return self._replace(X=self.X[rows], y=self.y[rows], weights=weights / weights.sum())

    @property
    def work(self) -> tuple[int, int]:
        """The rows of one pass, and the array elements that it touches for each."""
        return self.X.shape[0], self.X.shape[1] + 4 * self.taus.shape[0]


def weigh_levels(level_weights: Array | None, by_level: Array) -> Array:
    """Values whose first axis is the levels, times the levels' weights if there are any."""
    if level_weights is None:
        return by_level
    return by_level * level_weights.reshape(-1, *(1,) * (by_level.ndim - 1))


class Start(NamedTuple):
    """Where a solver begins: a pilot's slopes, or for a bootstrap draw those of the fit itself."""

    slopes: Array
    scale: Array  # of the residuals; always positive
    centre: Array | None  # a point amid the rows of X; None where the origin is, or must be, one

    def centred(self, X: Array) -> Array:
        return X if self.centre is None else X - self.centre[None, :]

    def uncentred(self, intercepts: Array, slopes: Array) -> Array:
        return intercepts if self.centre is None else intercepts - self.centre @ slopes


def as_floats(xp: Any, *values: Any) -> list[Array]:
    """The values as arrays of one floating type. Python numbers follow the arrays' type."""
    arrays = [xp.asarray(value) for value in values]
    floats = [array for array in arrays if xp.issubdtype(array.dtype, xp.floating)]
    dtype = xp.result_type(float, *floats)
    return [xp.asarray(array, dtype) for array in arrays]


def as_data(X: Any, y: Any, taus: Any, weights: Any) -> Data:
    """Check the shapes, and bring everything to the namespace and the floating type of X and y."""
    xp = namespace(X, y, taus, weights)
    X, y = as_floats(xp, X, y)
    X = X[:, None] if X.ndim == 1 else X
    taus = xp.atleast_1d(xp.asarray(taus, y.dtype))
    weights = xp.ones_like(y) if weights is None else xp.asarray(weights, y.dtype)
    if X.ndim != 2 or taus.ndim != 1 or not y.shape == weights.shape == X.shape[:1]:
        raise JaxqrError(
            "X must be (n, p), y and the weights (n,), and taus (K,); got "
            f"{X.shape}, {y.shape}, {weights.shape} and {taus.shape}"
        )
    if y.size == 0 or taus.size == 0:
        raise JaxqrError("a fit needs at least one row and one level")
    return Data(X, y, taus, weights / abs(weights).sum())
