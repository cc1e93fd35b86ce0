"""The pairs of a level and a row that draws work on, and the products that a pass takes of them.

A pair's design is z = (e_k, x_i). A point is (K + p, draws), intercepts first, and values by pair
are (K, m, draws).
"""

from typing import Any, NamedTuple

from jaxqr.core.numerics import Array, namespace
from jaxqr.core.numerics.eager_draws import triangle
from jaxqr.core.tolerances import tolerances

_RIDGE_ROUNDINGS = 16
# The variance that whitened columns must keep in every direction, for their rank to be certain.
_LEAST_VARIANCE = 1e-4
_SAMPLED_PER_COLUMN = 30
_FEW_COLUMNS = 3  # of Z, for which one product gives all of the curvature


class Curvature(NamedTuple):
    """Σ values · z z'."""

    intercepts: Array  # (K, draws), the diagonal; 0 for one that is held at 0
    cross: Array  # (K, p, draws)
    slopes: Array  # (p, p, draws)

    def eliminated(self) -> "Eliminated":
        xp, dtype = namespace(self.slopes), self.slopes.dtype
        inverse = xp.where(self.intercepts > 0, 1 / self.intercepts, 0)
        means = self.cross * inverse[:, None]
        ridge = _RIDGE_ROUNDINGS * tolerances(dtype).rounding * identity(self.slopes)
        explained = xp.dots(means[:, :, None], self.cross[:, None], 0)
        return Eliminated(inverse, means, self.slopes * (1 + ridge) - explained)


class Eliminated(NamedTuple):
    """A curvature with its intercepts eliminated."""

    inverse: Array  # of the diagonal
    means: Array  # (K, p, draws) of X at each level
    slopes: Array  # the Schur complement

    def solve(self, rhs: Array) -> Array:
        xp, by_level = namespace(rhs), rhs[: len(self.inverse)]
        by_slope = rhs[len(by_level) :] - xp.dots(self.means, by_level[:, None], 0)
        slopes = xp.solve_draws(self.slopes, by_slope[:, None])[:, 0]
        intercepts = by_level * self.inverse - xp.dots(self.means, slopes[None], 1)
        return xp.concatenate([intercepts, slopes])


def identity(matrices: Array) -> Array:
    return namespace(matrices).eye(len(matrices), dtype=matrices.dtype)[:, :, None]


class SharedPairs(NamedTuple):
    """All draws have the same pairs. Each level has m rows of its own, or all have the same."""

    Z: Array  # (K or 1, m, 1 + p): ones, or zeros without an intercept, and then the columns of X
    y: Array  # (K or 1, m)

    def rows(self, block: slice) -> "SharedPairs":
        return SharedPairs(self.Z[:, block], self.y[:, block])

    def astype(self, dtype: Any) -> "SharedPairs":
        return SharedPairs(*(part.astype(dtype, copy=False) for part in self))

    def split(self, point: Array) -> tuple[Array, Array]:
        levels = len(point) - self.Z.shape[2] + 1
        return point[:levels], point[levels:]

    def by_level(self, point: Array) -> Array:
        """(K, 1 + p, draws): each level's intercept and the slopes."""
        xp, (intercepts, slopes) = namespace(point), self.split(point)
        return xp.concatenate(
            [intercepts[:, None], slopes[None].repeat(len(intercepts), 0)], axis=1
        )

    def sides(self, point: Array) -> tuple[Array, Array]:
        """Two arrays whose difference is the fitted values less y. They broadcast to all pairs."""
        intercepts, slopes = self.split(point)
        if len(self.Z) < len(intercepts):
            return intercepts[:, None], self.y[:, :, None] - (self.Z[0, :, 1:] @ slopes)[None]
        return self.Z @ self.by_level(point), self.y[:, :, None]

    def residuals(self, point: Array) -> Array:
        fitted, y = self.sides(point)
        return y - fitted

    def fitted(self, point: Array) -> Array:
        return self._replace(y=0 * self.y[:1]).residuals(-point)

    def sums(self, values: Array) -> Array:
        """Σ values · z."""
        xp, by_level = namespace(values), self.Z.mT @ values
        return xp.concatenate([by_level[:, 0], xp.summed(by_level[:, 1:], 0)])

    def curvature(self, values: Array) -> Curvature:
        xp, (lines, m, width) = namespace(values), self.Z.shape
        if width <= _FEW_COLUMNS:
            first, second, places = triangle(width)
            by_level = ((self.Z[:, :, first] * self.Z[:, :, second]).mT @ values)[:, places]
            return Curvature(
                by_level[:, 0, 0], by_level[:, 0, 1:], xp.summed(by_level[:, 1:, 1:], 0)
            )
        by_level = self.Z.mT @ values
        by_row = xp.summed(values, 0) if lines < len(values) else values.reshape(lines * m, -1)
        inner = xp.grams(self.Z[:, :, 1:].reshape(lines * m, width - 1), by_row)
        return Curvature(by_level[:, 0], by_level[:, 1:], inner)

    def own(self, places: Array) -> "OwnPairs":
        """For places (K, m, draws) among each level's rows."""
        xp, (lines, m, width) = namespace(places), self.Z.shape
        flat = places + m * xp.arange(lines, dtype=places.dtype)[:, None, None]
        Z = xp.take(self.Z.reshape(-1, width).T, flat, axis=1)
        return OwnPairs(Z[0], Z[1:])


class OwnPairs(NamedTuple):
    """Each draw has m rows of its own at each level."""

    ones: Array  # (K, m, draws)
    X: Array  # (p, K, m, draws)

    def fitted(self, point: Array) -> Array:
        xp, levels = namespace(point), len(self.ones)
        return self.ones * point[:levels, None] + xp.dots(self.X, point[levels:, None, None], 0)

    def sums(self, values: Array) -> Array:
        xp = namespace(values)
        by_slope = xp.summed(xp.dots(self.X, values[None], 2), 1)
        return xp.concatenate([xp.dots(self.ones, values, 1), by_slope])

    def curvature(self, values: Array) -> Curvature:
        xp, (p, levels, m, draws) = namespace(values), self.X.shape
        inner = xp.grams(self.X.reshape(p, levels * m, draws), values.reshape(levels * m, draws))
        values = self.ones * values
        cross = xp.dots(self.X, values[None], 2).swapaxes(0, 1)
        return Curvature(xp.summed(values, 1), cross, inner)


def has_full_rank(pairs: SharedPairs, weights: Array) -> Array:
    """Whether each draw's rows at the middle level clearly fix all slopes. Some may show it."""
    xp, middle = namespace(weights), len(pairs.Z) // 2
    given = SharedPairs(*(part[middle][None] for part in pairs)), weights[len(weights) // 2][None]
    stride = pairs.y.shape[1] // (_SAMPLED_PER_COLUMN * pairs.Z.shape[2])
    if stride < 2:
        return _spans(*given)
    found = _spans(given[0].rows(slice(None, None, stride)), given[1][:, ::stride])
    return xp.redo_unless(found.all(), found, lambda _, given: _spans(*given), given)


def _spans(pairs: SharedPairs, weights: Array) -> Array:
    xp = namespace(weights)
    total, inner = xp.summed(weights[0], 0), pairs.curvature(weights).eliminated().slopes
    variances = inner / total[None, None] + identity(inner) * _LEAST_VARIANCE / 10
    inverse = xp.solve_draws(variances, identity(inner) + 0 * inner)
    return (total > 0) & (abs(inverse) < 1 / _LEAST_VARIANCE).all(axis=(0, 1))
