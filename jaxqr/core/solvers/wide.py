"""The way to a vertex on many columns, where pivots would be too many and each too dear.

An interior point method comes within rounding of the optimum. Gaussian elimination then picks a
basis among the pairs nearest to that point. At 3,000 × 300 that is 4 times as fast as pivots
(experiments/speed/second_solvers.py).
"""

from typing import NamedTuple

from jaxqr.core.data import Fit
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.numerics.rows import padded_size, scramble
from jaxqr.core.solvers import interior
from jaxqr.core.solvers.simplex import PINNED, Pairs, Vertex, sensitivities
from jaxqr.core.tolerances import tolerances

# Pivots among the few rows near the fit win on fewer columns, or on more rows for each of them.
_FEWEST_COLUMNS, _ROWS_PER_COLUMN = 32, 128
# Above this gap, float32 serves for the normal equations, if it leaves them this share of a pivot.
_ROUGH_GAP, _LEAST_ROUGH_PIVOT = 1e-5, 1e-3
_CANDIDATES_PER_COEFFICIENT = 20
# Equally near pairs are told apart by this much fixed noise, and not by rounding.
_TIE_BREAK = 0.01


def is_wide(n: int, p: int) -> bool:
    """Whether the interior point method is faster than pivots."""
    return p >= _FEWEST_COLUMNS and padded_size(n) <= p * max(_ROWS_PER_COLUMN, p)


class DenseColumns(NamedTuple):
    """Intercepts and X, as `interior.Columns`."""

    X: Array
    rough_X: Array  # in float32, whose products take half the time
    offset: Array  # (K + p,)
    held: Array  # added to the intercepts' curvature: infinite where they stay at 0

    @classmethod
    def of(cls, X: Array, offset: Array, intercept: bool) -> "DenseColumns":
        xp = namespace(X)
        return cls(X, X.astype(xp.float32), offset, xp.asarray(0 if intercept else xp.inf, X.dtype))

    def zeros(self) -> Array:
        return namespace(self.offset).zeros_like(self.offset)

    def fitted(self, coefficients: Array) -> Array:
        levels = self.offset.shape[0] - self.X.shape[1]
        return coefficients[:levels, None] + (self.X @ coefficients[levels:])[None, :]

    def factorise(self, curvatures: Array, gap: Array) -> tuple[Array, Array, Array]:
        xp, by_row = namespace(curvatures), curvatures.sum(axis=0)
        diagonal, cross = curvatures.sum(axis=1) + self.held, xp.over_rows(curvatures, self.X)
        means = cross / diagonal[:, None]
        explained = means.T @ cross
        unknown = xp.zeros_like(explained), xp.bool_(False)
        rough = xp.redo_unless(gap < _ROUGH_GAP, unknown, _root, (self.rough_X, by_row, explained))
        root, _ = xp.redo_unless(rough[1], rough, _root, (self.X, by_row, explained))
        return diagonal, means, root

    def solve(self, factors: tuple[Array, Array, Array], scores: Array) -> Array:
        xp, (diagonal, means, root), levels = namespace(scores), factors, scores.shape[0]
        by_level = scores.sum(axis=1) - self.offset[:levels]
        by_slope = xp.over_rows(scores.sum(axis=0), self.X) - self.offset[levels:]
        slopes = xp.solve_factorised(root, by_slope - by_level @ means)
        return xp.concatenate([by_level / diagonal - means @ slopes, slopes])


def _root(_: tuple, given: tuple[Array, Array, Array]) -> tuple[Array, Array]:
    """The Cholesky factor of the slopes' equations, and whether float32 is enough to find it."""
    (X, by_row, explained), xp = given, namespace(given[1])
    inner = xp.gram(X, by_row.astype(X.dtype)).astype(by_row.dtype)
    ridge = interior.RIDGE * tolerances(inner.dtype).rounding * inner.diagonal()
    root = xp.factorise(inner - explained, ridge)
    return root, (root.diagonal() ** 2 > _LEAST_ROUGH_PIVOT * inner.diagonal()).all()


def approach(
    pairs: Pairs, y: Array, origin: Fit, scale: Array, intercept: bool
) -> tuple[Fit, Array]:
    """A point within rounding of the optimum, and the pairs' scores there."""
    xp, levels, mean = namespace(y), pairs.taus.shape[0], pairs.weights.mean()
    columns, taus = DenseColumns.of(pairs.X, pairs.offset / mean, intercept), pairs.taus[:, None]
    residuals = y[None, :] - columns.fitted(xp.concatenate(origin[:2]))
    scale = xp.void_unless(origin.status == 0, scale)
    point = interior.minimise(columns, residuals, taus, pairs.weights / mean, scale)
    intercepts, slopes = (
        origin.intercepts + point.move[:levels],
        origin.slopes + point.move[levels:],
    )
    found = Fit(intercepts, slopes, origin.status, point.steps)
    return found, pairs.weights * interior.settled_scores(point, taus, scale)


def nearest_vertex(pairs: Pairs, y: Array, scale: Array, intercept: bool) -> tuple[Vertex, Array]:
    """Through independent pairs with the least residuals `y`; and whether there were enough."""
    xp, (levels, n), size = namespace(y), y.shape, pairs.units.shape[0]
    held = 0 if intercept else levels
    distances = xp.minimum(abs(y) / scale, 1) + tolerances(y.dtype).certificate
    distances *= 1 + _TIE_BREAK * scramble(xp.arange(y.size), y.dtype).reshape(n, levels).T
    distances = xp.where(pairs.weights > 0, distances, xp.inf).ravel()
    nearest = xp.argsort(distances)[: max(n, _CANDIDATES_PER_COEFFICIENT * size)].astype(xp.int32)

    def eliminate(_: tuple, given: tuple) -> tuple[Vertex, Array]:
        pairs, y, nearest, distances = given
        Z = pairs.design(*divmod(nearest, n))[:, held:]
        return _vertex(pairs, y, nearest[xp.pivot_rows(Z / distances[:, None])], held)

    first = _vertex(pairs, y, nearest[: size - held], held)
    return xp.redo_unless(first[1], first, eliminate, (pairs, y, nearest, distances[nearest]))


def _vertex(pairs: Pairs, y: Array, places: Array, held: int) -> tuple[Vertex, Array]:
    """Through the pairs at these flat places, with `held` intercepts at 0."""
    xp, (level, row) = namespace(y), divmod(places, y.shape[1])
    weights, taus = xp.broadcast_to(pairs.weights, y.shape)[level, row], pairs.taus[level]
    level = xp.concatenate([xp.arange(held, dtype=xp.int32), level])
    row = xp.concatenate([xp.full(held, PINNED, xp.int32), row])
    unbounded = xp.full(held, xp.inf, y.dtype)
    low, high = xp.append(-unbounded, weights * (taus - 1)), xp.append(unbounded, weights * taus)
    inverse = xp.invert(pairs.design(level, row))
    coefficients = inverse @ xp.where(row == PINNED, 0, y[level, row])
    vertex = Vertex(coefficients, inverse, xp.asarray([level, row]), xp.asarray([low, high]))
    regular = sensitivities(vertex, pairs).max() < 1 / tolerances(y.dtype).long_rounding
    return vertex, regular & (weights > 0).all()
