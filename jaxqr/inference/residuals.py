"""What a fit leaves over: residuals, the rows that it passes through, and its pseudo-R²."""

import numpy as np

from jaxqr.estimation.problem import Problem
from jaxqr.runtime.triangular import row_blocks

EPS = float(np.finfo(np.float64).eps)


def lines(problem: Problem, coefficients: np.ndarray) -> list[tuple[float, np.ndarray]]:
    """Each level's intercept and slopes."""
    return list(zip(*problem.split(coefficients), strict=True))


def residuals(problem: Problem, intercept: float, slopes: np.ndarray) -> np.ndarray:
    return problem.y - intercept - problem.X @ slopes


def rounding(X: np.ndarray, intercept: float, slopes: np.ndarray) -> np.ndarray:
    """A bound on the rounding error in each row's fitted value."""
    terms = np.concatenate([np.abs(X[rows]) @ np.abs(slopes) for rows in row_blocks(X)])
    return 16 * EPS * (abs(intercept) + terms + np.median(terms))


def resolution(y: np.ndarray) -> float:
    """A difference in y that is below the solvers' accuracy. Ties and outliers do not move it."""
    centre = np.median(y)
    deviations = np.abs(y[y != centre] - centre)
    return 1e-11 * float(np.median(deviations) if deviations.size else abs(centre) or 1)


def on_the_line(problem: Problem, intercept: float, slopes: np.ndarray) -> np.ndarray:
    """Which residuals are zero, whatever the units and the origin of y."""
    size = np.abs(residuals(problem, intercept, slopes))
    solver_error = max(np.sqrt(EPS) * np.median(size), resolution(problem.y))
    return size <= solver_error + rounding(problem.X, intercept, slopes)


def pseudo_r_squared(problem: Problem, coefficients: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Koenker and Machado's (1999) share of the check loss that the regressors remove.

    One value a level, or one in all for a composite fit; NaN where y is constant.
    """

    def loss(u: np.ndarray, tau: float) -> float:
        return weights @ (u * (tau - (u < 0)))

    quantiles = np.quantile(problem.y, problem.taus, weights=weights, method="inverted_cdf")
    levels = zip(problem.taus, lines(problem, coefficients), quantiles, strict=True)
    losses = np.array(
        [
            (loss(residuals(problem, *line), tau), loss(problem.y - quantile, tau))
            for tau, line, quantile in levels
        ]
    )
    left, total = (losses.sum(axis=0, keepdims=True) if problem.composite else losses).T
    return 1 - left / np.where(total > 0, total, np.nan)
