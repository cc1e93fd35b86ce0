"""The rows of a fit with effects, as its solver sees them."""

from typing import NamedTuple

import numpy as np

from jaxqr.core.numerics import eager
from jaxqr.core.tolerances import tolerances
from jaxqr.estimation.effects.columns import EffectColumns
from jaxqr.estimation.effects.groups import Groups


class Panel(NamedTuple):
    """Rows in the order of their groups."""

    X: np.ndarray  # (p, n), centred within groups and about orthogonal
    y: np.ndarray
    weights: np.ndarray  # positive, with mean 1
    groups: Groups

    def reweighted(self, weights: np.ndarray) -> "Panel":
        kept = weights > 0
        X, weights = self.X.compress(kept, axis=1), weights[kept]
        return Panel(X, self.y[kept], weights / weights.mean(), self.groups.keeping(kept))

    def has_full_rank(self) -> bool:
        matrix = EffectColumns(self.X, self.groups, 1).reduce(self.weights[None]).matrix
        ridge = np.full(len(matrix), -tolerances(np.float64).long_rounding * len(self.y))
        return bool(np.isfinite(eager.factorise(matrix, ridge)).all())
