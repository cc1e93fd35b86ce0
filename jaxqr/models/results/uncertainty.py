"""A fit's covariance by the chosen method, or the reason why no honest one exists."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from jaxqr.errors import JaxqrError
from jaxqr.inference.classical import classical_covariance
from jaxqr.inference.intervals import bootstrap_covariance, bootstrap_interval, default_se
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.inference.residuals import EPS, lines, on_the_line, resolution
from jaxqr.models import arguments
from jaxqr.runtime.limits import MAX_JOINT_COEFFICIENTS, SANDWICH_COPIES, max_cells
from jaxqr.models.results.resampling import Bootstrap

METHODS = {
    "nid": "Hendricks-Koenker sandwich",
    "ker": "Powell kernel sandwich",
    "iid": "errors independent of the regressors",
    "sandwich": "robust to heteroscedasticity",
    "boot": "bootstrap",
}
_CLASSICAL = ("nid", "ker", "iid")
_LEAST_SPARE_ROWS = 5


class Settings(NamedTuple):
    method: str | None
    draws: int
    seed: int


class Uncertainty(NamedTuple):
    coefficients: np.ndarray
    covariance: np.ndarray | None  # NaN in the rows and columns that have a reason
    reasons: list[str]  # for each coefficient, why it has no standard error; else ""
    df: int
    zero_residuals: np.ndarray  # by level
    bootstrap: Bootstrap | None = None

    @property
    def errors(self) -> np.ndarray:
        if self.covariance is None:
            return np.full(len(self.coefficients), np.nan)
        return np.sqrt(np.diag(self.covariance))

    @property
    def pvalues(self) -> np.ndarray:
        return 2 * stdtr(self.df, -np.abs(self.coefficients / self.errors))

    def critical_value(self, alpha: float) -> float:
        return float(-stdtrit(self.df, arguments.significance(alpha) / 2))

    def interval(self, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        reach = self.critical_value(alpha) * self.errors
        if self.bootstrap is None:
            return self.coefficients - reach, self.coefficients + reach
        ends = bootstrap_interval(self.bootstrap.raw.coefficients, self.coefficients, alpha)
        low, high = np.where(np.isnan(reach), np.nan, ends)
        return low, high

    def require(self, which: slice | np.ndarray) -> np.ndarray:
        """The covariance, provided that the coefficients `which` have one."""
        for position in np.arange(len(self.reasons))[which]:
            if reason := self.reasons[position]:
                rest = "" if all(self.reasons) else ". tidy() has the other standard errors"
                raise JaxqrError(f"no standard errors: {reason}{rest}")
        size = len(self.reasons)
        return np.full((size, size), np.nan) if self.covariance is None else self.covariance


def choose_method(settings: Settings, problem: Problem) -> Settings:
    method = default_se(problem) if settings.method is None else settings.method
    if arguments.one_of(method, "se", METHODS) in _CLASSICAL:
        obstacles = {
            "is not defined for cqr": problem.composite,
            "would ignore the auxiliary information": problem.information is not None,
            "would ignore the clusters": problem.clusters is not None,
        }
        for obstacle, applies in obstacles.items():
            if applies:
                raise JaxqrError(f"se={method!r} {obstacle}; use 'sandwich' or 'boot'")
    draws = arguments.whole_number(settings.draws, "draws", least=2)
    return Settings(method, draws, arguments.whole_number(settings.seed, "seed", least=0))


def assess(
    problem: Problem, estimate: Estimate, method: str, resample: Callable[[], Bootstrap]
) -> Uncertainty:
    coefficients, rows = estimate.coefficients, len(problem.y)
    size, parameters = len(coefficients), problem.X.shape[1] + problem.intercept
    df = rows - parameters if problem.clusters is None else int(problem.clusters.max())
    zeros = np.array([on_the_line(problem, *line).sum() for line in lines(problem, coefficients)])
    reasons = _reasons_from_ties(problem, zeros - parameters, rows - parameters)
    if rows - parameters < _LEAST_SPARE_ROWS:
        reasons = size * [
            f"{rows} rows are too few to estimate the errors' density beside {parameters} "
            f"parameters; that takes at least {parameters + _LEAST_SPARE_ROWS}"
        ]
    elif size > MAX_JOINT_COEFFICIENTS:
        reasons = size * [
            f"a joint covariance of {size:,} coefficients is past the limit of "
            f"{MAX_JOINT_COEFFICIENTS:,}; fit fewer levels at a time"
        ]
    elif method == "sandwich" and rows * size * SANDWICH_COPIES > max_cells():
        reasons = size * [
            f"the sandwich of {size:,} coefficients on {rows:,} rows is past the limit on "
            f"memory; fit fewer levels at a time, or use se='boot'"
        ]
    if all(reasons):
        return Uncertainty(coefficients, None, reasons, max(df, 1), zeros)

    bootstrap = resample() if method == "boot" else None
    if bootstrap is not None:
        try:
            covariance = bootstrap_covariance(bootstrap.usable())
        except JaxqrError as error:
            return Uncertainty(coefficients, None, [str(error)] * size, df, zeros, bootstrap)
    elif method == "sandwich":
        from jaxqr.inference.sandwich import sandwich

        covariance = np.array(sandwich(problem, estimate))
    else:
        covariance = classical_covariance(problem, coefficients, method)

    variances = np.diag(covariance)
    estimated = np.isfinite(variances) & (variances > _rounding_variance(problem, coefficients))
    for position in np.flatnonzero(~estimated):
        reasons[position] = reasons[position] or _no_density(problem, method, int(position))
    lacking = np.array([bool(reason) for reason in reasons])
    covariance[lacking] = covariance[:, lacking] = np.nan
    return Uncertainty(coefficients, covariance, reasons, df, zeros, bootstrap)


def _reasons_from_ties(problem: Problem, ties: np.ndarray, spare_rows: int) -> list[str]:
    """Every exact fit passes through as many rows as it has parameters; `ties` are the others."""

    def reason(tau: float, tied: int) -> str:
        if tied >= spare_rows:
            return "the fit is perfect, so there is no error to measure"
        if 2 * tied > spare_rows:
            return (
                f"at tau = {tau:g} over half the residuals are zero, so the errors have no "
                f"density there; add uniform noise to a count outcome, or choose another level"
            )
        return ""

    by_level = [reason(tau, tied) for tau, tied in zip(problem.taus, ties, strict=True)]
    if problem.composite:
        return by_level + [max(by_level)] * problem.X.shape[1]
    return [text for text in by_level for _ in range(problem.X.shape[1] + problem.intercept)]


def _rounding_variance(problem: Problem, coefficients: np.ndarray) -> np.ndarray:
    """Variances this small are rounding noise: the draws or the scores did not really vary."""
    noise = resolution(problem.y) + 4 * EPS * np.median(np.abs(problem.y))
    reach = np.maximum(problem.X.max(axis=0), -problem.X.min(axis=0))
    levels = np.ones(len(problem.taus))
    floor = problem.join(noise * levels, np.outer(levels, noise / reach))
    return (floor + 4 * EPS * np.abs(coefficients)) ** 2


def _no_density(problem: Problem, method: str, position: int) -> str:
    level = position if problem.composite else position // (problem.X.shape[1] + problem.intercept)
    where = f"at tau = {problem.taus[level]:g} " if level < len(problem.taus) else ""
    if method == "boot":
        return (
            f"{where}every bootstrap draw gave the same value, as happens with tied outcomes; "
            f"add uniform noise to a count outcome"
        )
    return (
        f"{where}se={method!r} cannot estimate the errors' density, because of ties, very uneven "
        f"weights or too few rows near that quantile; try se='boot'"
    )
