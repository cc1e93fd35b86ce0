"""Why a coefficient has no standard error, in sentences."""

import numpy as np

from jaxqr.core.numerics.rows import ALL_ROWS_COUNT, spread_rows
from jaxqr.estimation.problem import Problem
from jaxqr.estimation.solution import Solution
from jaxqr.inference.methods import CLASSICAL
from jaxqr.inference.residuals import EPS, resolution, typical
from jaxqr.inference.ties import Ties
from jaxqr.runtime.limits import MAX_JOINT_COEFFICIENTS, max_cells

ONE_CLUSTER = (
    "it rests on a single cluster, or on clusters that each have an effect of their own, so the "
    "clusters cannot show how it varies"
)
_INTERCEPTS_BESIDE_EFFECTS = (
    "the intercepts are quantiles of residuals from estimated effects, which shrinks them by more "
    "than a standard error would show"
)
_LEAST_SPARE_ROWS = 5
_ROUNDINGS = 4
# A fit inside a tie this many standard errors wide stays there or jumps.
_FEW_TIES, _WIDEST_TIE = 3, 3


def beforehand(solution: Solution, method: str, ties: Ties) -> list[str]:
    """Each coefficient's reason, or "", as far as it is known before any covariance."""
    problem, size = solution.problem, len(solution.estimate.coefficients)
    rows, parameters, beside = solution.rows, problem.X.shape[1] + problem.intercept, ""
    if problem.observed is not None:
        observed = np.count_nonzero(solution.estimate.weights * problem.observed)
        if observed - parameters < _LEAST_SPARE_ROWS:
            return size * [f"{observed} uncensored rows are too few beside {parameters} parameters"]
    if problem.factor is not None:
        parameters, beside = problem.X.shape[1] + int(problem.factor.max()) + 1, " and effects"
    if rows - parameters < _LEAST_SPARE_ROWS:
        return size * [
            f"{rows} rows are too few to estimate the errors' density beside {parameters} "
            f"parameters{beside}; that takes at least {parameters + _LEAST_SPARE_ROWS}"
        ]
    if size > MAX_JOINT_COEFFICIENTS:
        return size * [
            f"a joint covariance of {size:,} coefficients is past the limit of "
            f"{MAX_JOINT_COEFFICIENTS:,}; fit fewer levels at a time"
        ]
    if (method == "sandwich" or not problem.sampling.is_simple) and rows * size > max_cells():
        return size * [
            f"the sandwich of {size:,} coefficients on {rows:,} rows is past the limit on "
            f"memory; fit fewer levels at a time"
        ]
    levels = zip(problem.taus, ties.on_fit, strict=True)
    by_level = [_at_level(solution, method, tau, tied, rows - parameters) for tau, tied in levels]
    if not problem.composite:
        return [text for text in by_level for _ in range(problem.X.shape[1] + problem.intercept)]
    # The tied levels hold the shared slopes fast, and the other intercepts hang on those.
    worst = by_level[int(np.argmax(np.where(list(map(bool, by_level)), ties.on_fit, -1)))]
    if problem.factor is not None:
        by_level = [reason or _INTERCEPTS_BESIDE_EFFECTS for reason in by_level]
    return by_level + [worst] * problem.X.shape[1]


def _at_level(solution: Solution, method: str, tau: float, tied: int, spare_rows: int) -> str:
    """R's methods give R's numbers wherever those have a meaning at all."""
    problem, rows = solution.problem, solution.rows
    if tied >= spare_rows:
        return "the fit is perfect, so there is no error to measure"
    pinned = tied > max(_FEW_TIES, _WIDEST_TIE * np.sqrt(rows * tau * (1 - tau)))
    if (method == "sandwich" and pinned) or (
        method in ("sandwich", *CLASSICAL) and 2 * tied > spare_rows
    ):
        how_many = "over half" if 2 * tied > spare_rows else f"{tied / rows:.1%} of"
        return (
            f"at tau = {tau:g} {how_many} the residuals are zero, so the errors have no "
            f"density there; leave se out, for the bootstrap"
        )
    if method not in CLASSICAL and not problem.composite and rows * min(tau, 1 - tau) < 1 - 1e-9:
        return f"at tau = {tau:g} there are too few rows for even one to lie beyond the fit"
    return ""


def rounding_in(solution: Solution) -> np.ndarray:
    """By coefficient: a difference below this is the solvers' own noise."""
    problem, coefficients = solution.problem, solution.estimate.coefficients
    noise = resolution(problem.y) + _ROUNDINGS * EPS * typical(np.abs(problem.y))
    sizes = np.abs(problem.X[spread_rows(len(problem.y), ALL_ROWS_COUNT)]).max(axis=0)
    slopes, levels = noise / np.where(sizes > 0, sizes, 1), np.ones(len(problem.taus))
    return problem.join(noise * levels, np.outer(levels, slopes)) + _ROUNDINGS * EPS * np.abs(
        coefficients
    )


def no_variance(problem: Problem, method: str, position: int) -> str:
    level = position if problem.composite else position // (problem.X.shape[1] + problem.intercept)
    where = f"at tau = {problem.taus[level]:g} " if level < len(problem.taus) else ""
    if method == "replicate":
        return f"{where}every replicate gave the same value; try se='sandwich'"
    return (
        f"{where}se={method!r} cannot estimate the errors' density, because of ties, very uneven "
        f"weights or too few rows near that quantile; try se='boot'"
    )
