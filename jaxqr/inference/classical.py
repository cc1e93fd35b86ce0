"""The `nid`, `ker` and `iid` covariances of quantile regression, as R's quantreg defines them.

With z a row of the design times its weight and f the errors' density there, levels k and l have

    Cov = (min(τ_k, τ_l) − τ_k τ_l) H_k⁻¹ J H_l⁻¹,   J = Σ z z',   H_k = Σ f_k z z'

The methods differ in how they estimate f. Where quantreg compares with an absolute epsilon, the
tolerance here follows the data's units.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from jaxqr.core.weighted import level_covariance
from jaxqr.estimation.problem import Problem
from jaxqr.estimation.solution import Solution, solve_staged
from jaxqr.inference.residuals import (
    EPS,
    lines,
    on_the_line,
    residuals,
    resolution,
    rounding,
    zero_tolerance,
)
from jaxqr.inference.steps import hall_sheather, normal_density
from jaxqr.runtime.triangular import triangular_factor

_FAR = 40  # deviations, past which the normal density underflows


def classical_covariance(solution: Solution, method: str) -> np.ndarray:
    """The joint covariance. A level's rows and columns are NaN if its density has no estimate."""
    problem = solution.problem
    taus, fitted = problem.taus, lines(problem, solution.estimate.coefficients)
    if method == "nid":
        steps = np.array([_step_inside(tau, len(problem.y)) for tau in taus])
        below, above = _refit(solution, taus - steps), _refit(solution, taus + steps)
        densities = (
            _from_spacing(problem, *level) for level in zip(steps, below, above, strict=True)
        )
    else:
        estimator = _from_kernel if method == "ker" else _from_order_statistics
        densities = (estimator(problem, *level) for level in zip(taus, fitted, strict=True))

    meat = triangular_factor(problem.X, problem.intercept, problem.weights)
    blocks = []
    for density, line in zip(densities, fitted, strict=True):
        root = _root(problem, meat, density)
        if np.isnan(root).any() and _only_rare_rows_lack(problem, density, line):
            typical = np.median((density * problem.weights)[density > 0]) / problem.weights
            root = _root(problem, meat, np.where(density > 0, density, typical))
        blocks.append(root)
    roots = np.hstack(blocks)
    return (roots.T @ roots) * np.kron(level_covariance(taus), np.ones_like(meat))


def _step_inside(tau: float, rows: int) -> float:
    step = hall_sheather(tau, rows)
    while step >= min(tau, 1 - tau):
        step /= 2
    return step


def _refit(solution: Solution, taus: np.ndarray) -> list[tuple[float, np.ndarray]]:
    staged, coordinates = replace(solution.staged.problem, taus=taus), solution.staged.coordinates
    return lines(staged, coordinates.to_user(staged, solve_staged(staged).coefficients))


def _from_spacing(problem: Problem, step: float, below: tuple, above: tuple) -> np.ndarray:
    """Hendricks and Koenker (1992): 2h over the gap between the fits at τ ± h; 0 if they cross."""
    gap = above[0] - below[0] + problem.X @ (above[1] - below[1])
    noise = rounding(problem.X, *below) + rounding(problem.X, *above)
    apart = gap > noise + max(np.sqrt(EPS) * np.median(np.abs(gap)), resolution(problem.y))
    return np.divide(2 * step, gap * problem.weights, out=np.zeros_like(gap), where=apart)


def _from_kernel(problem: Problem, tau: float, line: tuple) -> np.ndarray:
    """Powell (1991): a Gaussian kernel on the residuals."""
    u = np.where(on_the_line(problem, *line), 0, problem.weights * residuals(problem, *line))
    step, (lower, upper) = _step_inside(tau, len(u)), np.quantile(u, [0.25, 0.75])
    width = (ndtri(tau + step) - ndtri(tau - step)) * min(u.std(ddof=1), (upper - lower) / 1.34)
    return (
        normal_density(np.clip(u / width, -_FAR, _FAR)) / width if width > 0 else np.zeros_like(u)
    )


def _from_order_statistics(problem: Problem, tau: float, line: tuple) -> np.ndarray:
    """One density for all rows: the inverse slope of a median line through the least residuals."""
    u, parameters = problem.weights * residuals(problem, *line), len(line[1]) + problem.intercept
    rows, zeros = len(u), int(on_the_line(problem, *line).sum())
    count = 1 + max(parameters + 1, int(np.ceil(rows * hall_sheather(tau, rows))))
    if zeros + count > rows:
        return np.zeros_like(u)
    # Of two residuals whose sizes differ only by rounding, the negative one counts as the nearer.
    handicap = (u > 0) * zero_tolerance(problem, u, *line) * problem.weights
    nearest = np.sort(u[np.argsort(np.abs(u) + handicap, kind="stable")[zeros : zeros + count]])
    slope = median_line_slope(nearest)
    flat = slope * count <= 1e-6 * np.abs(nearest).max()
    return np.full(rows, 0 if flat else 1 / (slope * (rows - parameters)))


def median_line_slope(ordered: np.ndarray) -> float:
    """The least slope of a median regression of increasing values on 0, 1, 2, ….

    Evenly spaced points often have many optima, among which a general solver would choose by
    rounding, so by the units of y. The least is also quantreg's usual choice. The loss falls with
    the slope while the points above the line lie further right than those below it.
    """
    ranks, half = np.arange(len(ordered)), len(ordered) // 2
    low, high = 0.0, float(np.diff(ordered).max())
    while low < (slope := (low + high) / 2) < high:
        order = np.argsort(ordered - slope * ranks, kind="stable")
        low, high = (slope, high) if order[-half:].sum() > order[:half].sum() else (low, slope)
    return slope


def _only_rare_rows_lack(problem: Problem, density: np.ndarray, line: tuple) -> bool:
    """Whether the rows without a density may borrow the others'.

    The fits at τ ± h often pass through the same row of a rare factor level. That says nothing
    against the other coefficients, though quantreg stops there. Ties are another matter.
    """
    tied = on_the_line(problem, *line).sum() > len(line[1]) + problem.intercept + 2
    return bool(np.mean(density == 0) <= 0.1 and not tied)


def _root(problem: Problem, meat: np.ndarray, density: np.ndarray) -> np.ndarray:
    """The A with A'A = H⁻¹ J H⁻¹, from the triangular factors of J and H."""
    bread = triangular_factor(problem.X, problem.intercept, problem.weights * np.sqrt(density))
    inverse = np.linalg.inv(meat)
    relative = bread @ inverse  # H in the coordinates that make J the identity, free of units
    singular_values = np.linalg.svd(relative, compute_uv=False)
    if not singular_values[-1] > 1e-7 * singular_values[0]:
        return np.full_like(meat, np.nan)
    half = np.linalg.inv(relative)
    return half @ half.T @ inverse.T
