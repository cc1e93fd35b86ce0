"""The methods behind `se=`, and which of them suit a problem."""

from typing import NamedTuple

from jaxqr.errors import JaxqrError
from jaxqr.estimation.problem import Problem
from jaxqr.estimation.sampling import Sampling

DESCRIPTIONS = {
    "sandwich": "induced smoothing",
    "nid": "Hendricks-Koenker sandwich",
    "ker": "Powell kernel sandwich",
    "iid": "errors independent of the regressors",
    "boot": "bootstrap",
    "replicate": "refits on the replicate weights",
}
CLASSICAL = ("nid", "ker", "iid")  # R's, for plain `rq` alone


class Settings(NamedTuple):
    method: str | None  # None leaves it to the design and the data
    draws: int
    seed: int


def method_by_design(method: str | None, problem: Problem) -> str | None:
    """The method, checked against the design. None where ties in the outcome will decide."""
    sampling = problem.sampling
    if sampling.replicates is not None and method in (None, "boot"):
        method = "sandwich" if method is None and not _suits_refits(sampling) else "replicate"
    if method == "replicate" and sampling.replicates is None:
        raise JaxqrError("se='replicate' needs replicate_weights=; give them, or leave se out")
    if method == "replicate" and sampling.has_negative_weights:
        raise JaxqrError(
            "some replicate weights are negative, and a quantile cannot be fitted with those; "
            "leave se out, for the sandwich on the same weights"
        )
    if method in CLASSICAL:
        obstacles = {
            "is not defined for cqr": problem.composite,
            "would take the effects as known": problem.factor is not None,
            "would ignore the auxiliary information or the reweighting": bool(problem.steps),
            "would ignore the censoring": problem.observed is not None,
            "would ignore the clusters": sampling.clusters is not None,
            "would ignore the dependence in time": sampling.periods is not None,
            "would ignore the survey's design": not sampling.is_simple,
        }
        for obstacle, applies in obstacles.items():
            if applies:
                raise JaxqrError(f"se={method!r} {obstacle}; use 'sandwich' or 'boot'")
    return method


def _suits_refits(sampling: Sampling) -> bool:
    keeps_rows = sampling.replicates is not None and sampling.replicates.any(axis=0).all()
    return keeps_rows and not (sampling.deletes_few_rows or sampling.has_negative_weights)
