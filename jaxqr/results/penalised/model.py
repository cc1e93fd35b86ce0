"""What a path and a penalised fit share."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxqr.estimation.penalised.penalties import Penalty
from jaxqr.estimation.problem import Problem
from jaxqr.estimation.staging import copied
from jaxqr.inference.methods import Settings
from jaxqr.inputs.sample import Sample
from jaxqr.results.penalised.design import on_columns
from jaxqr.weighting.steps import outcome

NAMES = {"lasso": "lasso", "adaptive": "adaptive lasso", "scad": "SCAD", "mcp": "MCP"}


@dataclass(frozen=True)
class PenalisedModel:
    sample: Sample
    problem: Problem
    penalty: Penalty
    steps: tuple[Any, ...]  # the result of each of the problem's
    settings: Settings  # for the errors of a refit

    @property
    def weighted(self) -> Problem:
        """The problem with its weighting steps turned into weights, which sum to 1."""
        weights = outcome(self.steps, self.problem.weights).weights
        return replace(self.problem, weights=weights / weights.sum(), steps=())

    def at_level(self, tau: float) -> "PenalisedModel":
        return replace(self, problem=replace(self.problem, taus=np.array([tau])))


def model_of(
    sample: Sample, problem: Problem, settings: Settings, penalty: Penalty, steps: tuple[Any, ...]
) -> PenalisedModel:
    """The weights that the `steps` gave serve at every strength."""
    if sample.borrowed:
        sample = replace(sample, X=copied(sample.X, len(sample.y)), borrowed=False)
    problem = replace(problem, X=sample.filled(sample.X))
    sample = on_columns(sample, np.ones_like(penalty.free))
    return PenalisedModel(sample, problem, penalty, steps, settings)
