"""An exact penalised optimum by the interior point method, proved by its duality gap.

With K levels, pivots are several times as many as with one, and each has K times the pairs. The
normal equations do not grow at all, since a row's pairs share its x. A path of 200 × 400 at 9
levels is 2.7 times as fast this way (experiments/speed/second_solvers.py).
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from jaxqr.core.data import Data
from jaxqr.core.numerics import eager
from jaxqr.core.solvers import interior, reduction
from jaxqr.core.solvers.penalised.exact import Loss, loss_of
from jaxqr.core.tolerances import tolerances

_SMALL = tolerances(np.dtype(float))
# The fit is expected to move by this share of the start's mean residual, and by at least so much.
# In that mean no residual counts for more than 3. All are in the units of the standard y.
_MOVE_SHARE, _LEAST_MOVE, _LARGEST_RESIDUAL = 0.1, 0.005, 3
_ATTEMPTS = np.array([1, 10])  # times that move: a second try takes another way to the optimum
# Above this gap, float32 serves for the normal equations, if it leaves them this share of a pivot.
_ROUGH_GAP, _LEAST_ROUGH_PIVOT = 1e-3, 1e-4
_RIDGES = interior.RIDGE * _SMALL.rounding, _SMALL.negligible  # the second if the first fails
_CLEARLY_NONZERO = 0.01  # a coefficient whose line has less `interior.nearness` is certainly not 0
_CANDIDATES_PER_COEFFICIENT, _LEAST_PRIORITY = 1.5, 1e-6


class Part(NamedTuple):
    """A problem on some pairs k n + i, while the others keep their scores."""

    data: Data
    costs: np.ndarray
    pairs: np.ndarray
    outside: np.ndarray  # Σ score · z over the other pairs


class Answer(NamedTuple):
    coefficients: np.ndarray
    scores: np.ndarray  # of the part's pairs
    certified: bool
    unpinned: np.ndarray  # of a vertex there or nearby: the coefficients that it does not hold at 0
    through: np.ndarray  # and as many places among the pairs


class _Lines(NamedTuple):
    """A line for each coefficient's cost and then one for each pair, as `interior.Columns`."""

    X: np.ndarray  # the rows that have a pair
    rough_X: np.ndarray  # in float32, whose products take half the time
    level: np.ndarray
    row: np.ndarray
    outside: np.ndarray

    @property
    def levels(self) -> int:
        return len(self.outside) - self.X.shape[1]

    def zeros(self) -> np.ndarray:
        return np.zeros_like(self.outside)

    def design(self, pairs: np.ndarray) -> np.ndarray:
        return np.hstack([np.eye(self.levels)[self.level[pairs]], self.X[self.row[pairs]]])

    def fitted(self, coefficients: np.ndarray) -> np.ndarray:
        by_pair = coefficients[self.level] + (self.X @ coefficients[self.levels :])[self.row]
        return np.concatenate([coefficients, by_pair])

    def sums(self, scores: np.ndarray) -> np.ndarray:
        own, by_pair = scores[: len(self.outside)], scores[len(self.outside) :]
        by_level = np.bincount(self.level, by_pair, self.levels)
        by_slope = np.bincount(self.row, by_pair, len(self.X)) @ self.X
        return own + np.concatenate([by_level, by_slope]) + self.outside

    def solve(self, factors: np.ndarray, scores: np.ndarray) -> np.ndarray:
        sums = self.sums(scores).astype(factors.dtype)
        return eager.solve_factorised(factors, sums).astype(float)

    def factorise(self, curvatures: np.ndarray, gap: float) -> np.ndarray:
        if gap > _ROUGH_GAP:
            root, least_pivot = self._root(self.rough_X, curvatures, 0)
            if least_pivot > _LEAST_ROUGH_PIVOT:
                return root
        root, least_pivot = self._root(self.X, curvatures, _RIDGES[0])
        return root if least_pivot > 0 else self._root(self.X, curvatures, _RIDGES[1])[0]

    def _root(
        self, X: np.ndarray, curvatures: np.ndarray, ridge: float
    ) -> tuple[np.ndarray, float]:
        """The lower Cholesky factor or NaN, and the least pivot as a share of its diagonal."""
        from scipy.linalg.lapack import get_lapack_funcs

        levels, size = self.levels, len(self.outside)
        by_pair, matrix = np.zeros((levels, len(X)), X.dtype), np.empty((size, size), X.dtype)
        by_pair[self.level, self.row] = curvatures[size:]
        scaled = X * np.sqrt(by_pair.sum(axis=0))[:, None]
        matrix[levels:, levels:] = scaled.T @ scaled
        matrix[:levels] = np.hstack([np.diag(by_pair.sum(axis=1)), by_pair @ X])
        matrix[:, :levels] = matrix[:levels].T
        diagonal = (1 + ridge) * matrix.diagonal() + curvatures[:size]
        np.fill_diagonal(matrix, diagonal)
        cholesky = get_lapack_funcs("potrf", (matrix,))
        upper, failed = cholesky(matrix.T, overwrite_a=True, clean=False)
        root = upper.T * np.nan if failed else upper.T
        return root, (root.diagonal() ** 2 / diagonal).min()


def solve_by_interior_point(part: Part, start: np.ndarray) -> Answer | None:
    """None where the method does not converge, as when too many pairs are left out."""
    data, size, (level, row) = part.data, len(start), np.divmod(part.pairs, len(part.data.y))
    rows, places = np.unique(row, return_inverse=True)
    loss, X = (
        loss_of(data, part.costs, level, row),
        data.X[rows] if len(rows) < len(data.y) else data.X,
    )
    unit = loss.weights[size:].mean()
    lines = _Lines(X, X.astype(np.float32), level, places, part.outside / unit)
    whole = len(row) == len(data.taus) * len(data.y)
    steps = interior.MOST_STEPS if whole else reduction.MOST_INTERIOR_STEPS
    residuals = loss.targets - lines.fitted(start)
    typical = np.minimum(abs(residuals[size:]), _LARGEST_RESIDUAL).mean()

    def is_optimal(coefficients: np.ndarray, scores: np.ndarray) -> bool:
        left, imbalance = (
            loss.targets - lines.fitted(coefficients),
            lines.sums(scores / unit) * unit,
        )
        return bool(loss.is_least(coefficients, left, scores, imbalance, lines.levels))

    for scale in _ATTEMPTS * max(_MOVE_SHARE * typical, _LEAST_MOVE):
        point = interior.minimise(
            lines, residuals, loss.taus, loss.weights / unit, scale, steps, near=True
        )
        if not point.gap < _SMALL.quarter_digits:
            return None
        nearness = np.where(loss.weights > 0, interior.nearness(point, scale), 0)
        scores, basis = loss.weights * interior.scores(point, loss.taus), _basis(lines, nearness)
        coefficients = _vertex(lines, loss, *basis)
        if certified := is_optimal(coefficients, scores):
            break
        # The optimum may be a whole face, and that vertex lie off it.
        zero = nearness[:size] >= 1
        coefficients = np.where(zero, 0, start + point.move)
        clear = bool((nearness[:size][~zero] < _CLEARLY_NONZERO).all())
        if certified := clear and is_optimal(coefficients, scores):
            break
    return Answer(coefficients, scores[size:], certified, *basis)


def _vertex(lines: _Lines, loss: Loss, unpinned: np.ndarray, through: np.ndarray) -> np.ndarray:
    coefficients = lines.zeros()
    size = len(coefficients)
    with suppress(np.linalg.LinAlgError):
        targets = loss.targets[size + through]
        coefficients[unpinned] = np.linalg.solve(lines.design(through)[:, unpinned], targets)
    # Ties can put such a coefficient at 0.
    return np.where(
        (abs(coefficients) < _SMALL.negligible) & (loss.weights[:size] > 0), 0, coefficients
    )


def _basis(lines: _Lines, nearness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Elimination picks independent lines, the nearest first, for the coefficients off 0."""
    own, by_pair = np.split(nearness, [len(lines.outside)])
    moving = np.flatnonzero(own < 1)
    if not len(moving):
        return moving, moving
    # Ties put many pairs of some levels on the fit, so every level's own nearest is a candidate.
    order = np.argsort(-by_pair)
    firsts = order[np.unique(lines.level[order], return_index=True)[1]]
    pairs = np.union1d(order[: int(_CANDIDATES_PER_COEFFICIENT * len(moving))], firsts)
    Z = np.vstack([np.eye(len(moving)), lines.design(pairs)[:, moving]])
    priorities = np.clip(np.append(own[moving], by_pair[pairs]), _LEAST_PRIORITY, 1)
    chosen = eager.pivot_rows(Z * priorities[:, None]) - len(moving)
    return np.delete(moving, chosen[chosen < 0]), pairs[chosen[chosen >= 0]]
