"""A penalised problem in standard units, in which every tolerance of its solvers is stated.

Columns are centred and scaled but never rotated, which would change the penalty. The solvers
minimise the loss summed over levels, plus Σ cost_j |θ_j| over θ = (intercepts, slopes).
"""

from typing import NamedTuple

from jaxqr.core.data import Data
from jaxqr.core.dependence import is_constant, lengths
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.weighted import robust_scale, weighted_median


class Scaling(NamedTuple):
    """The solvers see (X − centre) / units and (y − level) / scale."""

    centre: Array
    units: Array  # infinite for a column that does not vary, whose slope stays 0
    level: Array
    scale: Array

    def apply(self, data: Data) -> Data:
        X = data.X - self.centre[None, :]
        X /= self.units[None, :]
        return data._replace(X=X, y=(data.y - self.level) / self.scale)

    def to_user(self, coefficients: Array) -> tuple[Array, Array]:
        """Intercepts (…, K) and slopes (…, p) of standard coefficients (…, K + p)."""
        levels = coefficients.shape[-1] - self.units.shape[0]
        slopes = coefficients[..., levels:] * (self.scale / self.units)
        shift = self.level - slopes @ self.centre
        return coefficients[..., :levels] * self.scale + shift[..., None], slopes


def scaling_of(data: Data, intercept: bool) -> Scaling:
    fixed = namespace(data.y).stop_gradient(data)
    centre, units = column_units(fixed.X, fixed.weights, intercept)
    return Scaling(centre, units, *outcome_units(fixed.y, fixed.weights, intercept))


def column_units(X: Array, weights: Array, intercept: bool) -> tuple[Array, Array]:
    xp = namespace(X)
    # Measured from one of its rows, a constant column is exactly 0.
    origin = X[weights.argmax()] * int(intercept)
    shifted = X - origin[None, :]
    mean = xp.over_rows(weights, shifted) * int(intercept)
    shifted -= mean[None, :]
    units, centre = lengths(shifted, weights), origin + mean
    return centre, xp.where(is_constant(units, centre), xp.inf, units)


def outcome_units(y: Array, weights: Array, intercept: bool) -> tuple[Array, Array]:
    level = weighted_median(y, weights) * int(intercept)
    return level, robust_scale(y - level, weights)


def costs_of(strengths: Array, levels: int, intercept: bool) -> Array:
    """The cost of each coefficient, from the slopes' penalties in standard units.

    No gradient exceeds K, so a cost of 2K holds a coefficient at 0 as an infinite one would.
    """
    xp = namespace(strengths)
    intercepts = xp.full(levels, 0 if intercept else 2, strengths.dtype)
    return levels * xp.concatenate([intercepts, xp.minimum(strengths, 2)])
