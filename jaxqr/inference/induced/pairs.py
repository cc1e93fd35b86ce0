"""The pairs of a row and a level, as a design that is never built."""

from collections.abc import Callable
from typing import NamedTuple

from jaxqr.core.numerics import Array, eager, namespace

# Blocks are sized as if a row had at most so many cells, since each may return a p × p sum.
_MOST_CELLS_PER_ROW = 256
_ARRAYS_PER_LEVEL = 6


class Design(NamedTuple):
    """Its coefficients are K intercepts, unless there are none, and then the slopes."""

    X: Array  # (n, p); on the host it may be one of SciPy's sparse arrays
    weights: Array  # (n,), summing to 1
    levels: int
    intercept: bool

    @property
    def indicators(self) -> Array:
        """(K, intercepts): the e_k."""
        return namespace(self.weights).eye(self.levels)[:, : self.levels * self.intercept]

    def within(self, rows: Array | slice) -> "Design":
        return self._replace(X=self.X[rows], weights=self.weights[rows])

    def in_blocks(self, function: Callable[[slice], tuple[tuple, tuple]]) -> tuple[tuple, tuple]:
        n, p = self.X.shape
        cells = min(3 * p + _ARRAYS_PER_LEVEL * self.levels, _MOST_CELLS_PER_ROW)
        return namespace(self.weights).in_blocks(function, n, cells)

    def split(self, coefficients: Array) -> tuple[Array, Array]:
        """Along the first axis: the part of each level, and the slopes' part."""
        count = self.levels * self.intercept
        return self.indicators @ coefficients[:count], coefficients[count:]

    def fitted(self, coefficients: Array) -> Array:
        """(K, n): z' coefficients."""
        by_level, slopes = self.split(coefficients)
        return by_level[:, None] + (self.X @ slopes)[None]

    def sums(self, values: Array) -> Array:
        """Σ values · z, for values of shape (K, n)."""
        parts = [values.sum(axis=1) @ self.indicators, over_levels(values) @ self.X]
        return namespace(values).concatenate(parts)

    def row_sums(self, values: Array, loadings: Array) -> Array:
        """(columns of `loadings`, n): each row's Σ_k values · z' loadings."""
        by_level, slopes = self.split(loadings)
        sums = slopes.T @ self.X.T
        if self.levels == 1:
            sums += by_level.T
            sums *= values
            return sums
        sums *= over_levels(values)[None]
        sums += by_level.T @ values
        return sums

    def quadratic(self, matrix: Array, more: Array = 0) -> Array:
        """(K, n): z' matrix z + more, for a symmetric matrix."""
        xp, (by_level, slopes) = namespace(matrix), self.split(matrix)
        corner, cross = self.split(by_level.T)
        product = self.X @ self.split(slopes.T)[1]
        if _is_sparse(self.X):
            inner = (self.X * product).sum(axis=1)
        else:
            inner = xp.einsum("ij,ij->i", product, self.X)
        found = (2 * cross.T) @ self.X.T
        found += inner[None]
        found += (corner.diagonal() + more)[:, None]
        return found

    def gram(self, values: Array) -> Array:
        """Σ values · z z', for values of shape (K, n) that are not negative."""
        corner = namespace(values).diag(values.sum(axis=1))
        return self.assembled(corner, values @ self.X, self.products(over_levels(values)))

    def row_gram(self, values: Array) -> Array:
        """Σ s s' over rows, for s = Σ_k values · z."""
        total = over_levels(values)
        return self.assembled(values @ values.T, values * total @ self.X, self.products(total**2))

    def products(self, factors: Array) -> Array:
        """Σ factors · x x'."""
        if _is_sparse(self.X):
            return ((self.X.T * factors) @ self.X).toarray()
        return namespace(factors).gram(self.X, factors)

    def assembled(self, corner: Array, cross: Array, inner: Array) -> Array:
        """A symmetric matrix, from its blocks of shapes (K, K), (K, p) and (p, p)."""
        if not self.intercept:
            return inner
        xp = namespace(inner)
        return xp.concatenate([xp.hstack([corner, cross]), xp.hstack([cross.T, inner])])


class Moments(NamedTuple):
    """Σ v, Σ v x and Σ v x x', for some values v by row."""

    total: Array
    first: Array
    second: Array

    @classmethod
    def of(cls, design: Design, values: Array) -> "Moments":
        def in_block(rows: slice) -> tuple[tuple, tuple]:
            part, own = design.within(rows), values[rows]
            return (own.sum(), own @ part.X, part.products(own)), ()

        return cls(*design.in_blocks(in_block)[0])

    def across(self, design: Design, matrix: Array) -> Array:
        """Σ_i v_i Σ_kl matrix_kl z_ik z_il'."""
        cross = matrix.sum(axis=1)[:, None] * self.first[None]
        return design.assembled(matrix * self.total, cross, matrix.sum() * self.second)


class Line(NamedTuple):
    """Some levels that share their slopes, as they were fitted."""

    taus: Array  # (K,)
    level_weights: Array  # (K,) positive
    intercepts: Array  # (K,)
    shared: Array  # (n,) y − x'β
    zero: Array  # (n,) the size up to which a residual is 0
    bandwidth: Array | None  # None for an exact fit
    kernel: str

    def within(self, rows: Array | slice) -> "Line":
        return self._replace(shared=self.shared[rows], zero=self.zero[rows])

    @property
    def residuals(self) -> Array:
        return self.shared[None] - self.intercepts[:, None]

    @property
    def zeros(self) -> Array:
        return abs(self.residuals) <= self.zero[None]

    def pair_weights(self, design: Design) -> Array:
        return self.level_weights[:, None] * design.weights[None]


def over_levels(values: Array) -> Array:
    return values[0] if values.shape[0] == 1 else values.sum(axis=0)


def rows_where(mask: Array) -> Array | slice:
    """The rows that a sum needs; or all, if they are most or the program is traced."""
    few = namespace(mask) is eager and 2 * eager.count_nonzero(mask) < len(mask)
    return eager.flatnonzero(mask) if few else slice(None)


def _is_sparse(X: Array) -> bool:
    return hasattr(X, "toarray")
