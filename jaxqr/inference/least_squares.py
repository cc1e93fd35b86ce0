"""The least squares that plots compare a fit with: at its weights, and beside any effects."""

import numpy as np

from jaxqr.core.numerics import eager
from jaxqr.estimation.sampling import covariance_of_sum
from jaxqr.estimation.solution import Solution
from jaxqr.runtime.triangular import least_squares, triangular_factor


def coefficients_and_errors(solution: Solution) -> tuple[np.ndarray, np.ndarray]:
    """The errors are robust (HC1), and follow the sampling design."""
    problem, weights, (X, y) = solution.problem, solution.estimate.weights, _rows(solution)
    coefficients = least_squares(X, y, weights, problem.intercept)
    rows, size = len(y), len(coefficients)
    if rows <= size:
        return coefficients, np.full(size, np.nan)
    Z = np.column_stack([np.ones(rows), X]) if problem.intercept else X
    inverse = np.linalg.inv(triangular_factor(X, problem.intercept, np.sqrt(weights)))
    influences = (weights * (y - Z @ coefficients))[:, None] * (Z @ inverse) @ inverse.T
    correction = (rows - (not problem.sampling.is_simple)) / (rows - size)
    return coefficients, np.sqrt(
        correction * covariance_of_sum(influences, problem.sampling).diagonal()
    )


def _rows(solution: Solution) -> tuple[np.ndarray, np.ndarray]:
    problem, weights = solution.problem, solution.estimate.weights
    if (codes := problem.factor) is None:
        return problem.X, problem.y
    both, count = np.column_stack([problem.y, problem.X]), codes.max() + 1
    means = eager.group_sums(both * weights[:, None], codes, count)
    means /= eager.group_sums(weights, codes, count)[:, None]
    both += problem.composite * (weights @ both) - means[codes]
    return both[:, 1:], both[:, 0]
