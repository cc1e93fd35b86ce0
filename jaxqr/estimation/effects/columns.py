"""A design of effects, intercepts and slopes, with the effects eliminated from its equations.

No row has two effects, so their block of Z'DZ is diagonal. Eliminating it centres every other
column on its group's D-weighted mean, and leaves equations for the intercepts and slopes alone.
The effects stand in for the first level's intercept, which stays at 0.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxqr.core.numerics import eager
from jaxqr.core.solvers.interior import RIDGE
from jaxqr.core.tolerances import tolerances
from jaxqr.estimation.effects.groups import Groups

_COPIES = 4  # of a block of X, which are to stay in the cache together


class Reduced(NamedTuple):
    totals: np.ndarray  # (G,) of the curvatures
    means: np.ndarray  # (K − 1 + p, G)
    matrix: np.ndarray


class EffectColumns(NamedTuple):
    """As `interior.Columns`. The coefficients are the G effects, K − 1 intercepts and p slopes."""

    X: np.ndarray  # (p, n)
    groups: Groups
    levels: int
    outside: tuple[Any, Any] = (0, 0)  # the `sums` of any rows that are left out

    def zeros(self) -> np.ndarray:
        return np.zeros(len(self.groups.sizes) + self.levels - 1 + len(self.X))

    def split(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The effects, all K intercepts, and the slopes."""
        count, first_slope = len(self.groups.sizes), len(coefficients) - len(self.X)
        intercepts = np.concatenate([[0], coefficients[count:first_slope]])
        return coefficients[:count], intercepts, coefficients[first_slope:]

    def fitted(self, coefficients: np.ndarray) -> np.ndarray:
        effects, intercepts, slopes = self.split(coefficients)
        shared = slopes @ self.X
        shared += self.groups.by_row(effects)
        return shared[None] if self.levels == 1 else shared + intercepts[:, None]

    def sums(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Z' scores: for the effects, and for the other coefficients."""
        by_row = over_levels(scores)
        return self.groups.sums(by_row), np.concatenate([scores[1:].sum(axis=1), self.X @ by_row])

    def reduce(self, curvatures: np.ndarray) -> Reduced:
        """Centring before multiplying keeps the digits, where one row outweighs its group."""

        def in_block(which: slice) -> tuple[tuple, tuple]:
            groups, rows = self.groups.part(which)
            X, by_pair = self.X[:, rows], curvatures[:, rows]
            by_row, by_level = over_levels(by_pair), groups.sums(by_pair)
            totals = over_levels(by_level)
            means, shares = groups.sums(X * by_row) / totals, by_level / totals
            centred = groups.by_row(means)
            np.subtract(X, centred, out=centred)
            cross = by_pair[1:] @ centred.T
            centred *= np.sqrt(by_row)
            sums = by_level @ shares.T, cross, centred @ centred.T
            return sums, (totals, np.concatenate([shares[1:], means]))

        (p, n), count = self.X.shape, len(self.groups.sizes)
        cells = _COPIES * (p + self.levels) * -(-n // count) * (p <= eager.THREADED_COLUMNS)
        (shared, cross, inner), (totals, means) = eager.in_blocks(in_block, count, cells)
        if self.levels == 1:
            return Reduced(totals, means, inner)
        np.fill_diagonal(shared, 0)
        between = (np.diag(shared.sum(axis=1)) - shared)[1:, 1:]
        return Reduced(totals, means, np.block([[between, cross], [cross.T, inner]]))

    def factorise(self, curvatures: np.ndarray, gap: float = 0) -> Reduced:
        totals, means, matrix = self.reduce(curvatures)
        ridge = RIDGE * tolerances(matrix.dtype).rounding * matrix.diagonal()
        return Reduced(totals, means, eager.factorise(matrix, ridge))

    def solve(self, factors: Reduced, scores: np.ndarray) -> np.ndarray:
        (totals, means, root), (by_group, others) = factors, self.sums(scores)
        by_group, others = by_group + self.outside[0], others + self.outside[1]
        if len(others):
            others = eager.solve_factorised(root, others - means @ by_group)
        return np.concatenate([by_group / totals - others @ means, others])


def over_levels(values: np.ndarray) -> np.ndarray:
    return values[0] if len(values) == 1 else values.sum(axis=0)
