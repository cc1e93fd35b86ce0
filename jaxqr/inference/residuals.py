"""What a fit leaves over: residuals, the rows that it passes through, and its pseudo-R²."""

import numpy as np

from jaxqr.core.data import weigh_levels
from jaxqr.core.numerics import eager
from jaxqr.core.numerics.rows import ALL_ROWS_COUNT, spread_rows
from jaxqr.core.weighted import weighted_quantiles
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.inference.induced.influences import line_arguments

EPS = float(np.finfo(np.float64).eps)
_ROUNDINGS = 16
_SOLVER_ACCURACY = 1e-11


def lines(problem: Problem, coefficients: np.ndarray) -> list[tuple[float, np.ndarray]]:
    """Each level's intercept and slopes."""
    return list(zip(*problem.split(coefficients), strict=True))


def residuals(problem: Problem, intercept: float, slopes: np.ndarray) -> np.ndarray:
    return problem.y - intercept - problem.X @ slopes


def typical(values: np.ndarray) -> float:
    """About the median. Only tolerances hang on it."""
    some = values[spread_rows(len(values), ALL_ROWS_COUNT)]
    return np.partition(some, len(some) // 2)[len(some) // 2]


def rounding(X: np.ndarray, intercept: float, slopes: np.ndarray) -> np.ndarray:
    """A bound on the rounding error in each row's fitted value."""
    (terms,) = eager.in_blocks(lambda rows: ((), (abs(X[rows]) @ abs(slopes),)), *X.shape)[1]
    return _ROUNDINGS * EPS * (abs(intercept) + typical(terms) + terms)


def resolution(y: np.ndarray) -> float:
    """A difference in y that is below the solvers' accuracy. Ties and outliers do not move it."""
    centre = typical(y)
    deviations = np.abs(y[y != centre] - centre)
    return _SOLVER_ACCURACY * float(typical(deviations) if deviations.size else abs(centre) or 1)


def zero_tolerance(
    problem: Problem, left: np.ndarray, intercept: float, slopes: np.ndarray
) -> np.ndarray:
    """Within what the residuals `left` are zero, whatever the units and the origin of y."""
    solver_error = max(np.sqrt(EPS) * typical(np.abs(left)), resolution(problem.y))
    return solver_error + rounding(problem.X, intercept, slopes)


def on_the_line(problem: Problem, intercept: float, slopes: np.ndarray) -> np.ndarray:
    left = residuals(problem, intercept, slopes)
    return np.abs(left) <= zero_tolerance(problem, left, intercept, slopes)


def pseudo_r_squared(problem: Problem, fit: Estimate) -> np.ndarray:
    """Koenker and Machado's (1999) share of the check loss that the regressors remove.

    One value a level, or one in all for a composite fit; NaN where y is constant or censored.
    """
    if problem.observed is not None:
        return np.full(len(problem.taus), np.nan)

    def losses(values: np.ndarray, origins: np.ndarray, taus: np.ndarray) -> np.ndarray:
        def in_block(rows: slice) -> tuple[tuple, tuple]:
            u = values[rows] - origins[:, None]
            return (taus * (u @ weights[rows]) - np.minimum(u, 0) @ weights[rows],), ()

        return eager.in_blocks(in_block, len(values), 2 * len(taus))[0][0]

    weights, by_line = fit.weights, []
    for line, (taus, intercepts, slopes) in enumerate(
        zip(*line_arguments(problem, fit), strict=True)
    ):
        effects = 0 if fit.effects is None else fit.effects[problem.factor, line]
        by_line.append(losses(problem.y - problem.X @ slopes - effects, intercepts, taus))
    left = np.concatenate(by_line)
    total = losses(problem.y, weighted_quantiles(problem.y, weights, problem.taus), problem.taus)
    if problem.composite:
        left, total = (
            weigh_levels(problem.level_weights, each).sum(keepdims=True) for each in (left, total)
        )
    return 1 - left / np.where(total > 0, total, np.nan)
