"""Why a coefficient has no standard error, in sentences."""

import numpy as np

from jaxqr.core.numerics.rows import ALL_ROWS_COUNT, spread_rows
from jaxqr.estimation.driver import Solution
from jaxqr.estimation.problem import Problem
from jaxqr.inference.methods import METHODS, is_grouped
from jaxqr.inference.residuals import EPS, resolution, zero_counts
from jaxqr.inference.ties import pinned_by_ties
from jaxqr.runtime.limits import MAX_JOINT_COEFFICIENTS, max_cells

ONE_CLUSTER = (
    "it rests on a single cluster, or on clusters that each have an effect of their own, so the "
    "clusters cannot show how it varies"
)
_LEAST_SPARE_ROWS = 5
_ROUNDINGS = 4
# The sandwich holds so many numbers for each row and level; with clusters, for each coefficient.
_VECTORS_PER_LEVEL, _CLUSTERED_COPIES = 12, 3


def sandwich_vectors(solution: Solution) -> int:
    problem, size = solution.problem, len(solution.estimate.coefficients)
    held = _VECTORS_PER_LEVEL * (1 if problem.composite else len(problem.taus))
    return held + _CLUSTERED_COPIES * size * is_grouped(problem)


def before_estimating(solution: Solution, method: str) -> tuple[np.ndarray, list[str]]:
    """Each level's ties, and each coefficient's reason or ""."""
    problem, size = solution.problem, len(solution.estimate.coefficients)
    rows, parameters = len(problem.y), problem.X.shape[1] + problem.intercept
    ties = zero_counts(problem, solution.estimate.coefficients) - parameters
    held = sandwich_vectors(solution)
    if rows - parameters < _LEAST_SPARE_ROWS:
        reason = (
            f"{rows} rows are too few to estimate the errors' density beside {parameters} "
            f"parameters; that takes at least {parameters + _LEAST_SPARE_ROWS}"
        )
    elif (factors := problem.design.replicates) is not None and np.allclose(factors, factors[0]):
        reason = ONE_CLUSTER
    elif size > MAX_JOINT_COEFFICIENTS:
        reason = (
            f"a joint covariance of {size:,} coefficients is past the limit of "
            f"{MAX_JOINT_COEFFICIENTS:,}; fit fewer levels at a time"
        )
    elif (method == "sandwich" or is_grouped(problem)) and rows * held > max_cells():
        reason = (
            f"the sandwich of {size:,} coefficients on {rows:,} rows is past the limit on "
            f"memory; fit fewer levels at a time"
        )
    else:
        return ties, _by_level(problem, ties, rows - parameters, METHODS[method].classical is None)
    return ties, size * [reason]


def beside_effects(problem: Problem, ties: np.ndarray, spare_rows: int) -> list[str]:
    """Each coefficient's reason or "", where a large factor's effects leave `spare_rows`."""
    lines, p = 1 if problem.composite else len(problem.taus), problem.X.shape[1]
    size = lines * p + problem.composite * len(problem.taus)
    if spare_rows < _LEAST_SPARE_ROWS:
        return size * ["the effects and slopes leave too few rows to estimate the errors' density"]
    if size > MAX_JOINT_COEFFICIENTS or len(problem.y) * size * _CLUSTERED_COPIES > max_cells():
        return size * ["their sandwich is past the limit on size; fit fewer levels at a time"]
    return _by_level(problem, ties, spare_rows, strict=True)


def _by_level(problem: Problem, ties: np.ndarray, spare_rows: int, strict: bool) -> list[str]:
    """R's methods are not `strict`: they give R's numbers wherever those have a meaning at all."""
    rows = len(problem.y)
    pinned = pinned_by_ties(ties, problem.taus, rows) & strict

    def reason(tau: float, tied: int, inside: bool) -> str:
        if tied >= spare_rows:
            return "the fit is perfect, so there is no error to measure"
        if inside or 2 * tied > spare_rows:
            how_many = "over half" if 2 * tied > spare_rows else f"{tied / rows:.1%} of"
            return (
                f"at tau = {tau:g} {how_many} the residuals are zero, so the errors have no "
                f"density there; add uniform noise to a count outcome, or choose another level"
            )
        if strict and not problem.composite and rows * min(tau, 1 - tau) < 1 - 1e-9:
            return f"at tau = {tau:g} there are too few rows for even one to lie beyond the fit"
        return ""

    by_level = [reason(*level) for level in zip(problem.taus, ties, pinned, strict=True)]
    if problem.composite:
        # The tied levels hold the shared slopes fast, and the other intercepts hang on those.
        worst = by_level[int(np.argmax(np.where(list(map(bool, by_level)), ties, -np.inf)))]
        return by_level + [worst] * problem.X.shape[1]
    return [text for text in by_level for _ in range(problem.X.shape[1] + problem.intercept)]


def no_variance(solution: Solution, variances: np.ndarray) -> np.ndarray:
    """Which are missing, or only rounding noise: the draws or the scores did not really vary."""
    problem, coefficients = solution.problem, solution.estimate.coefficients
    some = spread_rows(len(problem.y), ALL_ROWS_COUNT)
    noise = resolution(problem.y) + _ROUNDINGS * EPS * np.median(np.abs(problem.y[some]))
    sizes, levels = np.abs(problem.X[some]).max(axis=0), np.ones(len(problem.taus))
    slopes = np.divide(noise, sizes, out=np.zeros_like(sizes), where=sizes > 0)
    floor = problem.join(noise * levels, np.outer(levels, slopes))
    return ~(
        np.isfinite(variances)
        & (variances > (floor + _ROUNDINGS * EPS * np.abs(coefficients)) ** 2)
    )


def no_density(problem: Problem, method: str, position: int) -> str:
    level = position if problem.composite else position // (problem.X.shape[1] + problem.intercept)
    where = f"at tau = {problem.taus[level]:g} " if level < len(problem.taus) else ""
    if method == "replicate":
        return f"{where}every replicate gave the same value; try se='sandwich'"
    if method == "boot":
        return (
            f"{where}every bootstrap draw gave the same value, as happens with tied outcomes; "
            f"add uniform noise to a count outcome"
        )
    return (
        f"{where}se={method!r} cannot estimate the errors' density, because of ties, very uneven "
        f"weights or too few rows near that quantile; try se='boot'"
    )
