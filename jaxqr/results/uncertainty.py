"""A fit's covariance by the chosen method, or the reason why no sound one exists."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.estimation.driver import Solution
from jaxqr.estimation.problem import Problem
from jaxqr.inference import wald
from jaxqr.inference.intervals import bootstrap_interval
from jaxqr.inference.methods import (
    DEFAULT_METHOD,
    METHODS,
    independent_units,
    is_grouped,
    residual_df,
)
from jaxqr.inference.replication import replicate_covariance
from jaxqr.inference.sandwich.assembly import Sandwich
from jaxqr.inference.student import critical_value
from jaxqr.inputs import arguments
from jaxqr.results import refusals
from jaxqr.results.resampling import Bootstrap


class Settings(NamedTuple):
    method: str | None
    draws: int
    seed: int


class Uncertainty(NamedTuple):
    coefficients: np.ndarray
    covariance: np.ndarray | None  # NaN in the rows and columns that have a reason
    reasons: list[str]  # for each coefficient, why it has no standard error; else ""
    df: np.ndarray  # by coefficient
    ties: np.ndarray  # by level: the zero residuals beyond those that every exact fit has
    units: tuple[int, str]  # how many are independent, and what they are
    sandwich: Sandwich | None = None  # also behind a bootstrap of clusters, for their number
    bootstrap: Bootstrap | None = None
    design_df: float = np.inf  # what strata or replicates leave

    @property
    def errors(self) -> np.ndarray:
        if self.covariance is None:
            return np.full(len(self.coefficients), np.nan)
        return np.sqrt(self.covariance.diagonal())

    @property
    def pvalues(self) -> np.ndarray:
        from scipy.special import stdtr

        return 2 * stdtr(self.df, -np.abs(self.coefficients / self.errors))

    def interval(self, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        reach = critical_value(self.df, arguments.significance(alpha)) * self.errors
        if self.bootstrap is None:
            return self.coefficients - reach, self.coefficients + reach
        if self.sandwich is not None:
            from scipy.special import ndtr

            # Few clusters call for Student's tails, which the draws lack (Hesterberg 2015).
            alpha = 2 * ndtr(-critical_value(self.df, alpha))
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

    def test(
        self, matrix: np.ndarray, values: np.ndarray | float, df: float | None = None
    ) -> wald.WaldTest:
        """Of `matrix @ coefficients == values`. R's methods take `df` for their own, if given."""
        used, count = np.flatnonzero(matrix.any(axis=0)), len(matrix)
        covariance, part = self.require(used)[np.ix_(used, used)], matrix[:, used]
        reference = wald.Reference(1, int(self.df[0]) if df is None else df)
        if self.sandwich is not None and matrix.any(axis=1).all():
            reference = self._reference(self.sandwich, matrix)
        elif self.units[1] == "replicates":
            reference = wald.hotelling(count, self.design_df, f"{self.units[0]} replicates")
        if self.bootstrap is not None and count > 1:
            solved = self.bootstrap.draws - self.bootstrap.failed
            drawn = wald.hotelling(count, solved - 1, f"{solved} bootstrap draws")
            reference = wald.Reference(reference.factor * drawn.factor, min(reference.df, drawn.df))
        distance = part @ self.coefficients[used] - values
        return wald.wald_test(distance, part @ covariance @ part.T, reference)

    def _reference(self, sandwich: Sandwich, matrix: np.ndarray) -> wald.Reference:
        count, source = self.units
        if source == "clusters":
            wald.require_enough_clusters(sandwich, matrix, f"{count:,} {source}")
        df = 0.0
        if len(matrix) < count:
            used = matrix.any(axis=0)
            # A bootstrap may stand where the sandwich has no density.
            known = np.isfinite(sandwich.covariance.diagonal()[used]).all()
            df = (
                wald.sandwich_df(sandwich._replace(df=self.df), matrix, count)
                if known
                else count - 1
            )
        return wald.hotelling(len(matrix), min(df, self.design_df), f"{count:,} {source}")


def choose_method(settings: Settings, problem: Problem) -> Settings:
    method = DEFAULT_METHOD if settings.method is None else settings.method
    survey = problem.design
    if survey.replicates is not None and settings.method in (None, "boot"):
        unsuited = survey.deletes_few_rows or survey.has_negative_weights
        method = DEFAULT_METHOD if unsuited and settings.method is None else "replicate"
    if method == "replicate" and survey.replicates is None:
        raise JaxqrError("se='replicate' needs replicate_weights=; give them, or leave se out")
    if method == "replicate" and survey.has_negative_weights:
        raise JaxqrError(
            "some replicate weights are negative, and a quantile cannot be fitted with those; "
            "leave se out, for the sandwich on the same weights"
        )
    if METHODS[arguments.one_of(method, "se", METHODS)].classical:
        obstacles = {
            "is not defined for cqr": problem.composite,
            "would ignore the auxiliary information": problem.information is not None,
            "would ignore the clusters": problem.clusters is not None,
            "would ignore the survey's design": problem.survey is not None,
        }
        for obstacle, applies in obstacles.items():
            if applies:
                raise JaxqrError(f"se={method!r} {obstacle}; use 'sandwich' or 'boot'")
    draws = arguments.whole_number(settings.draws, "draws", least=2)
    return Settings(method, draws, arguments.whole_number(settings.seed, "seed", least=0))


def assess(
    solution: Solution,
    method: str,
    linearise: Callable[[], Sandwich],
    resample: Callable[[], Bootstrap],
    refused: tuple[np.ndarray, list[str]] | None = None,
) -> Uncertainty:
    """`refused` stands in for `refusals.before_estimating`."""
    problem, coefficients = solution.problem, solution.estimate.coefficients
    ties, reasons = refused or refusals.before_estimating(solution, method)
    df = np.full(len(coefficients), max(residual_df(problem), 1.0))
    units = independent_units(problem)
    if all(reasons):
        return Uncertainty(coefficients, None, reasons, df, ties, units)

    sandwich = bootstrap = None
    if method == "sandwich" or (method == "boot" and is_grouped(problem)):
        sandwich = linearise()
        df = sandwich.df if method == "sandwich" else np.fmin(sandwich.score_df, df)
        for position in np.flatnonzero(sandwich.unsupported):
            reasons[position] = reasons[position] or refusals.ONE_CLUSTER
    if method == "replicate":
        # Refits see each density afresh, so that noise adds to the noise of having few units.
        df = np.fmin(np.maximum(1 / (1 / df + 1 / linearise().df), 1), df)
    if classical := METHODS[method].classical:
        covariance = classical(solution)
    elif sandwich is not None and method == "sandwich":
        covariance = np.array(sandwich.covariance)
    else:
        bootstrap = resample() if method == "boot" else None
        try:
            covariance = bootstrap.covariance() if bootstrap else _replicated(solution, linearise)
        except JaxqrError as error:
            return Uncertainty(
                coefficients, None, [str(error)] * len(df), df, ties, units, None, bootstrap
            )

    for position in np.flatnonzero(refusals.no_variance(solution, covariance.diagonal())):
        reasons[position] = reasons[position] or refusals.no_density(problem, method, int(position))
    if any(reasons):
        lacking = np.array([bool(reason) for reason in reasons])
        covariance[lacking] = covariance[:, lacking] = np.nan
    design_df = np.inf if problem.survey is None else residual_df(problem)
    return Uncertainty(
        coefficients, covariance, reasons, df, ties, units, sandwich, bootstrap, design_df
    )


def _replicated(solution: Solution, linearise: Callable[[], Sandwich]) -> np.ndarray:
    """The replicates vary the sample alone, so the noise of outside estimates is added."""
    information, covariance = solution.problem.information, replicate_covariance(solution)
    if information is None or information.outside_root() is None:
        return covariance
    return covariance + linearise().outside
