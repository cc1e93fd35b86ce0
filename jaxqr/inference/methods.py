"""The methods behind `se=`, in one table."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxqr.estimation.problem import Problem
from jaxqr.inference.classical import classical_covariance
from jaxqr.inference.sandwich.assembly import Sandwich, sandwich
from jaxqr.runtime import programs
from jaxqr.runtime.driver import Solution


class Method(NamedTuple):
    description: str
    # One of R's, for plain `rq` alone. The other two methods have steps of their own.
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
}


def residual_df(problem: Problem) -> int:
    """Rows less parameters, or clusters less one."""
    if problem.clusters is None:
        return len(problem.y) - problem.X.shape[1] - problem.intercept
    return int(problem.clusters.max())


def solution_sandwich(solution: Solution, combinations: np.ndarray | None = None) -> Sandwich:
    """In the user's coordinates, with no more degrees of freedom than `residual_df`.

    `combinations` has a row for each wanted sum of the coefficients that share a set of slopes.
    """
    staged, count = solution.staged, len(solution.problem.taus)
    size = len(solution.estimate.coefficients) // (1 if staged.composite else count)
    basis = solution.coordinates.jacobian(staged, size)
    basis = basis if combinations is None else combinations @ basis
    found = programs.run(sandwich, staged, solution.staged_estimate, basis)
    most = max(residual_df(solution.problem), 1)
    return found._replace(df=np.fmin(found.df, most))
