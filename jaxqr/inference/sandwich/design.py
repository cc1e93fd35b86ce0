"""The rows z = (1, x) of the design, and their leverages. The column of ones is never built."""

from typing import NamedTuple

from jaxqr.core.numerics import Array, namespace

MOST_LEVERAGE = 0.9


class Regressors(NamedTuple):
    X: Array  # about centred, if there is an intercept
    intercept: bool

    def within(self, rows: Array) -> "Regressors":
        return Regressors(self.X[rows], self.intercept)

    def times(self, matrix: Array) -> Array:
        """Z @ matrix."""
        return self.X @ matrix[1:] + matrix[:1] if self.intercept else self.X @ matrix

    def scaled(self, factors: Array) -> Array:
        """Z, each row times its factor."""
        rows = self.X * factors[:, None]
        return namespace(rows).concatenate([factors[:, None], rows], 1) if self.intercept else rows

    def sums(self, values: Array) -> Array:
        """values @ Z, for values of shape (…, n)."""
        xp, sums = namespace(values), namespace(values).over_rows(values, self.X)
        return (
            xp.concatenate([values.sum(axis=-1)[..., None], sums], -1) if self.intercept else sums
        )

    def gram(self, weights: Array) -> Array:
        """Σ w z z'."""
        xp = namespace(weights)

        def in_block(rows: slice) -> tuple[tuple, tuple]:
            return (xp.gram(self.X[rows], weights[rows]), self.within(rows).sums(weights[rows])), ()

        inner, edge = xp.in_blocks(in_block, *self.X.shape)[0]
        if not self.intercept:
            return inner
        return xp.concatenate([edge[None, :], xp.concatenate([edge[1:, None], inner], axis=1)])

    def leverages(self, weights: Array) -> tuple[Array, Array]:
        """Each row's w z' (Σ w z z')⁻¹ z, kept below 1; and that inverse."""
        xp = namespace(weights)
        inverse = xp.invert_psd(self.gram(weights))[0]

        def in_block(rows: slice) -> tuple[tuple, tuple]:
            forms = self.within(rows).dots(self.within(rows).times(inverse))
            return (), (xp.clip(weights[rows] * forms, 0, MOST_LEVERAGE),)

        return xp.in_blocks(in_block, *self.X.shape)[1][0], inverse

    def dots(self, others: Array) -> Array:
        """Each z_i times row i of `others`."""
        products = namespace(others).einsum("ij,ij->i", self.X, others[:, int(self.intercept) :])
        return products + others[:, 0] if self.intercept else products


class Design(NamedTuple):
    """What all levels share."""

    Z: Regressors
    centre: Array  # what was taken off X
    weights: Array  # summing to 1
    leverage: Array
    pool: Array  # weights for what is pooled over rows, which no few rows may dominate
    crowding: Array  # the mean leverage: about the parameters over the rows


# In the pool, a row's weight stops growing at about this leverage.
_POOLED_LEVERAGE = 0.01
_MOST_CROWDING = 0.5


def prepare_design(X: Array, weights: Array, intercept: bool, centred: bool) -> Design:
    xp, moves = namespace(weights), intercept and not centred
    centre = weights @ X if moves else xp.zeros(X.shape[1], X.dtype)
    Z = Regressors(X - centre[None, :] if moves else X, intercept)
    leverage = Z.leverages(weights)[0]
    pool = weights / (1 + leverage / _POOLED_LEVERAGE)
    crowding = xp.minimum(weights @ leverage, _MOST_CROWDING)
    return Design(Z, centre, weights, leverage, pool / pool.sum(), crowding)
