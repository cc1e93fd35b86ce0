"""What a fit leaves over: residuals, the rows that it passes through, and its pseudo-R²."""

from collections.abc import Iterator

import numpy as np

from jaxqr.core.data import weigh_levels
from jaxqr.core.numerics import eager
from jaxqr.core.numerics.rows import ALL_ROWS_COUNT, spread_rows
from jaxqr.core.weighted import weighted_quantiles
from jaxqr.estimation.problem import Problem

EPS = float(np.finfo(np.float64).eps)
_ROUNDINGS = 16
_SOLVER_ACCURACY = 1e-11


def lines(problem: Problem, coefficients: np.ndarray) -> list[tuple[float, np.ndarray]]:
    """Each level's intercept and slopes."""
    return list(zip(*problem.split(coefficients), strict=True))


def residuals(problem: Problem, intercept: float, slopes: np.ndarray) -> np.ndarray:
    return problem.y - intercept - problem.X @ slopes


def _typical(values: np.ndarray) -> float:
    """About the median. Only tolerances hang on it."""
    some = values[spread_rows(len(values), ALL_ROWS_COUNT)]
    return np.partition(some, len(some) // 2)[len(some) // 2]


def rounding(X: np.ndarray, intercept: float, slopes: np.ndarray) -> np.ndarray:
    """A bound on the rounding error in each row's fitted value."""
    (terms,) = eager.in_blocks(lambda rows: ((), (abs(X[rows]) @ abs(slopes),)), *X.shape)[1]
    return _ROUNDINGS * EPS * (abs(intercept) + _typical(terms) + terms)


def resolution(y: np.ndarray) -> float:
    """A difference in y that is below the solvers' accuracy. Ties and outliers do not move it."""
    centre = _typical(y)
    deviations = np.abs(y[y != centre] - centre)
    return _SOLVER_ACCURACY * float(_typical(deviations) if deviations.size else abs(centre) or 1)


def zero_tolerance(
    problem: Problem, left: np.ndarray, intercept: float, slopes: np.ndarray
) -> np.ndarray:
    """Within what the residuals `left` are zero, whatever the units and the origin of y."""
    solver_error = max(np.sqrt(EPS) * _typical(np.abs(left)), resolution(problem.y))
    return solver_error + rounding(problem.X, intercept, slopes)


def on_the_line(problem: Problem, intercept: float, slopes: np.ndarray) -> np.ndarray:
    left = residuals(problem, intercept, slopes)
    return np.abs(left) <= zero_tolerance(problem, left, intercept, slopes)


def _groups(problem: Problem, coefficients: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """The levels that share slopes: their τ, intercepts and slopes, and y − x'β."""
    intercepts, slopes = problem.split(coefficients)
    count = len(problem.taus)
    for group in [slice(None)] if problem.composite else [slice(k, k + 1) for k in range(count)]:
        shared = slopes[group][0]
        yield problem.taus[group], intercepts[group], shared, problem.y - problem.X @ shared


def zero_counts(problem: Problem, coefficients: np.ndarray) -> np.ndarray:
    """How many residuals are zero at each level."""
    counts = []
    for _, intercepts, slopes, left in _groups(problem, coefficients):
        middle = intercepts[len(intercepts) // 2]
        tolerance = zero_tolerance(problem, left - middle, middle, slopes)
        counts += [np.count_nonzero(np.abs(left - each) <= tolerance) for each in intercepts]
    return np.array(counts)


def pseudo_r_squared(problem: Problem, coefficients: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Koenker and Machado's (1999) share of the check loss that the regressors remove.

    One value a level, or one in all for a composite fit; NaN where y is constant.
    """

    def losses(values: np.ndarray, origins: np.ndarray, taus: np.ndarray) -> np.ndarray:
        def in_block(rows: slice) -> tuple[tuple, tuple]:
            u = values[rows] - origins[:, None]
            return (taus * (u @ weights[rows]) - np.minimum(u, 0) @ weights[rows],), ()

        return eager.in_blocks(in_block, len(values), 2 * len(taus))[0][0]

    groups = _groups(problem, coefficients)
    left = np.concatenate([losses(values, origins, taus) for taus, origins, _, values in groups])
    total = losses(problem.y, weighted_quantiles(problem.y, weights, problem.taus), problem.taus)
    if problem.composite:
        left, total = (
            weigh_levels(problem.level_weights, each).sum(keepdims=True) for each in (left, total)
        )
    return 1 - left / np.where(total > 0, total, np.nan)
