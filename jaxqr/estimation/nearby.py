"""Bootstrap draws on many rows: all draws share the few rows that the fit could cross.

The other rows keep their side of the fit, so a draw's loss is linear in them: one matrix product
gives their offset for a whole batch of draws, and another checks that none was crossed.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxqr.core.data import Data, Fit, Start
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.numerics.rows import padded_size
from jaxqr.core.pilot import RATE_EXPONENT
from jaxqr.core.weighted import effective_size
from jaxqr.estimation.problem import Estimate, Problem

_FEWEST_ROWS = 8192
# In standard errors of a fitted value. A draw that moves further is solved again on all rows.
_FURTHEST_MOVE = 5.0

Solver = Callable[[Data, Array, Start], tuple[Fit, Array]]


class Nearby(NamedTuple):
    rows: Array  # (K, m)
    sides: Array  # (K, n): 1 above the fit, −1 below it, 0 for `rows` and for padding


def _margin(bandwidth: Array, n: int) -> Array:
    """Beyond this, a row's smoothed score differs from its sign's by less than 1/n."""
    return bandwidth * float(np.log(n) + 1)


def find_nearby(problem: Problem, fit: Estimate) -> Nearby | None:
    """For a staged problem, on the host. None where too many rows are near some level."""
    n, live = len(problem.y), problem.weights > 0
    if problem.composite or n < _FEWEST_ROWS:
        return None
    X, taus = problem.X, problem.taus
    sizes = np.sqrt(np.einsum("ij,ij->j", X, X))
    precision = np.linalg.pinv(X.T @ X / np.outer(sizes, sizes)) * n / np.outer(sizes, sizes)
    spread = np.sqrt(1 + np.abs(np.einsum("ij,ij->i", X @ precision, X)))
    crossable = (
        2
        * _FURTHEST_MOVE
        * np.sqrt(taus * (1 - taus) / effective_size(fit.weights))
        * (spread @ live)
    )

    intercepts, slopes = problem.split(fit.coefficients)
    residuals = problem.y - slopes @ X.T - intercepts[:, None]
    distances = np.where(live, (np.abs(residuals) - _margin(fit.bandwidth, n)) / spread, np.inf)
    # Rows on the fit count in full: with ties, they can be most of the sample.
    size = padded_size(int(np.max((distances <= 1e-9 * fit.scale).sum(axis=1) + crossable)))
    if size > n // 3:
        return None
    rows = np.sort(np.argpartition(distances, size, axis=1)[:, :size]).astype(np.int32)
    sides = (np.sign(residuals) * live).astype(np.int8)
    np.put_along_axis(sides, rows, 0, axis=1)
    return Nearby(rows, sides)


def solve_nearby(
    solve: Solver, data: Data, bandwidth: Array, start: Start, nearby: Nearby
) -> tuple[Fit, Array]:
    """`solve` at one level of a staged problem, on the nearby rows where that is enough."""
    (X, y, taus, weights, *_), (rows, sides) = data, nearby
    xp, share = namespace(weights), weights[rows].sum()
    scores = weights * xp.where(sides == 0, 0, (sides < 0) - taus[0])
    offset = xp.append(scores @ xp.ones_like(y), scores @ X) / share
    near = Data(X[rows], y[rows], taus, weights[rows] / share, offset)
    # The solvers take their first bandwidth from the number of rows that they see.
    scale = start.scale * (rows.size / y.size) ** RATE_EXPONENT
    fit, unique = solve(near, bandwidth, start._replace(scale=scale))

    clearance = sides * (y - X @ fit.slopes - fit.intercepts[0]) - _margin(bandwidth, y.size)
    enough = (fit.status == 0) & xp.all((clearance > 0) | (sides == 0))
    # Weights that are NaN belong to a draw that has already failed.
    settled = enough | xp.isnan(share)
    return xp.redo_unless(
        settled, (fit, unique), lambda _, args: solve(*args), (data, bandwidth, start)
    )
