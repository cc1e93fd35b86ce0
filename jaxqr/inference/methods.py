"""The methods behind `se=`, in one table."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxqr.estimation.driver import Solution
from jaxqr.estimation.problem import Problem
from jaxqr.estimation.survey import two_way
from jaxqr.inference.classical import classical_covariance
from jaxqr.inference.sandwich.assembly import Sandwich, sandwich
from jaxqr.runtime import programs


class Method(NamedTuple):
    description: str
    # One of R's, for plain `rq` alone. The other methods have steps of their own.
    classical: Callable[[Solution], np.ndarray] | None = None


DEFAULT_METHOD = "sandwich"
METHODS = {
    "sandwich": Method("robust to heteroscedasticity"),
    "nid": Method("Hendricks-Koenker sandwich", partial(classical_covariance, method="nid")),
    "ker": Method("Powell kernel sandwich", partial(classical_covariance, method="ker")),
    "iid": Method(
        "errors independent of the regressors", partial(classical_covariance, method="iid")
    ),
    "boot": Method("bootstrap"),
    "replicate": Method("refits on the replicate weights"),
}


def residual_df(problem: Problem) -> int:
    """Rows less parameters, clusters less one, or what a survey's design leaves."""
    if problem.design.df is not None:
        spare = len(problem.y) - problem.X.shape[1] - problem.intercept
        return min(int(problem.design.df), spare)
    if problem.clusters is None:
        return len(problem.y) - problem.X.shape[1] - problem.intercept
    return int(problem.clusters.max())


def is_grouped(problem: Problem) -> bool:
    """Whether the rows are anything but independent draws."""
    return problem.clusters is not None or problem.survey is not None


def independent_units(problem: Problem) -> tuple[int, str]:
    """How many units the errors rest on, and what they are."""
    survey = problem.design
    if survey.scales is not None:
        return len(survey.scales), "replicates"
    if problem.clusters is None:
        return len(problem.y), "rows"
    sets = [codes for codes in (problem.clusters, survey.crossed) if codes is not None]
    return min(int(codes.max()) for codes in sets) + 1, "clusters"


def solution_sandwich(solution: Solution, combinations: np.ndarray | None = None) -> Sandwich:
    """In the user's coordinates, with no more degrees of freedom than `residual_df`.

    `combinations` has a row for each wanted sum of the coefficients that share a set of slopes.
    """
    basis = _basis(solution)
    parts = _sandwiches(solution, basis if combinations is None else combinations @ basis)
    found = parts[0] if len(parts) == 1 else two_way_sandwich(*parts)
    return found._replace(df=np.fmin(found.df, max(residual_df(solution.problem), 1)))


def _sandwiches(solution: Solution, basis: np.ndarray) -> list[Sandwich]:
    """One; or with two sets of clusters, one for each set and one for their intersections."""
    staged, survey = solution.staged, solution.staged.design
    problems = [staged]
    if survey.crossed is not None:
        sets = staged.clusters, survey.crossed, survey.cells
        problems = [replace(staged, clusters=codes, survey=None) for codes in sets]
    return [programs.run(sandwich, each, solution.staged_estimate, basis) for each in problems]


def two_way_sandwich(first: Sandwich, second: Sandwich, cells: Sandwich) -> Sandwich:
    parts = [each.covariance for each in (first, second, cells)]
    known = np.isfinite(np.sum(parts, axis=0).diagonal())
    covariance, block = np.full_like(parts[0], np.nan), np.ix_(known, known)
    covariance[block] = two_way(*(part[block] for part in parts))
    coarser = min(first, second, key=lambda each: each.effects.any(axis=1).sum())
    return coarser._replace(
        covariance=covariance,
        df=np.fmin(first.df, second.df),
        score_df=np.fmin(first.score_df, second.score_df),
        unsupported=first.unsupported | second.unsupported,
    )


def draws_scale(solution: Solution, scheme: str, found: Sandwich) -> np.ndarray:
    """What to multiply the draws' deviations by, where resampling cannot mimic the design.

    Drawing two sets of clusters counts each row's own noise three times, and exponential weights
    do not keep to strata. The sandwich measures the excess, and its densities cancel.
    """
    staged, survey = solution.staged, solution.staged.design
    if survey.crossed is None and (survey.strata is None or scheme != "exponential"):
        return np.ones(len(found.df))
    plain = solution._replace(staged=replace(staged, survey=None))
    parts = _sandwiches(plain if survey.crossed is None else solution, _basis(solution))
    drawn = sum(each.covariance - each.outside for each in parts) + found.outside
    return np.sqrt(np.nan_to_num(found.covariance.diagonal() / drawn.diagonal(), nan=1))


def _basis(solution: Solution) -> np.ndarray:
    staged, count = solution.staged, len(solution.problem.taus)
    size = len(solution.estimate.coefficients) // (1 if staged.composite else count)
    return solution.coordinates.jacobian(staged, size)
