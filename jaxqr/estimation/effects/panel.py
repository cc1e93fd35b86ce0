"""The rows and the levels of a fit with effects as its solver sees them, and its answer."""

from typing import NamedTuple

import numpy as np

from jaxqr.core.data import weigh_levels
from jaxqr.core.numerics import eager
from jaxqr.core.status import Status
from jaxqr.core.tolerances import tolerances
from jaxqr.estimation.effects.columns import EffectColumns
from jaxqr.estimation.effects.groups import Groups


class Panel(NamedTuple):
    """Rows in the order of their groups."""

    X: np.ndarray  # (p, n), centred within groups and about orthogonal
    y: np.ndarray
    weights: np.ndarray  # positive, with mean 1
    groups: Groups

    def keeping(self, rows: np.ndarray) -> "Panel":
        """The rows where the mask holds."""
        weights = self.weights[rows]
        weights = weights / (weights.sum() / len(weights))
        if rows.all():
            return self._replace(weights=weights)
        return Panel(
            self.X.compress(rows, axis=1), self.y[rows], weights, self.groups.keeping(rows)
        )

    def has_full_rank(self) -> bool:
        matrix = EffectColumns(self.X, self.groups, 1).reduce(self.weights[None]).matrix
        ridge = np.full(len(matrix), -tolerances(np.float64).long_rounding * len(self.y))
        return bool(np.isfinite(eager.factorise(matrix, ridge)).all())


class Task(NamedTuple):
    """A panel, and the levels that share its slopes and effects."""

    panel: Panel
    taus: np.ndarray  # (K,)
    level_weights: np.ndarray | None  # (K,) positive, with mean 1

    @property
    def columns(self) -> EffectColumns:
        return EffectColumns(self.panel.X, self.panel.groups, len(self.taus))

    @property
    def pair_weights(self) -> np.ndarray:
        """(K, n), or (1, n) where the levels weigh alike."""
        return weigh_levels(self.level_weights, self.panel.weights[None])

    @property
    def mean_level(self) -> float:
        """The share of a group's pairs, by weight, that lies below its effect."""
        return float(weigh_levels(self.level_weights, self.taus).mean())


class Line(NamedTuple):
    """The fit of a task."""

    effects: np.ndarray
    intercepts: np.ndarray  # (K,), the first of them 0
    slopes: np.ndarray
    scores: np.ndarray  # (K, n) between τ − 1 and τ, and balanced on every column
    scale: float  # of the residuals
    unique: bool  # whether the slopes are
    leeway: np.ndarray  # (G,) how far each effect can move either way, and fit as well
    status: Status

    def residuals(self, panel: Panel) -> np.ndarray:
        shared = panel.y - self.slopes @ panel.X - panel.groups.by_row(self.effects)
        return shared - self.intercepts[:, None]
