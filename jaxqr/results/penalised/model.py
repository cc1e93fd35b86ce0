"""What a path and a penalised fit share."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxqr.estimation.penalised.penalties import Penalty
from jaxqr.estimation.problem import Problem
from jaxqr.inference.methods import Settings
from jaxqr.inputs.sample import Sample
from jaxqr.results.penalised.design import on_columns
from jaxqr.runtime.staging import copied
from jaxqr.weighting.calibration import Calibration, calibrate

NAMES = {"lasso": "lasso", "adaptive": "adaptive lasso", "scad": "SCAD", "mcp": "MCP"}


@dataclass(frozen=True)
class PenalisedModel:
    sample: Sample
    problem: Problem
    penalty: Penalty
    calibration: Calibration | None
    settings: Settings  # for the errors of a refit

    @property
    def weighted(self) -> Problem:
        """The problem with its auxiliary information turned into weights, which sum to 1."""
        weights = (self.calibration or self.problem).weights
        return replace(self.problem, weights=weights / weights.sum(), information=None)

    def at_level(self, tau: float) -> "PenalisedModel":
        return replace(self, problem=replace(self.problem, taus=np.array([tau])))


def model_of(
    sample: Sample, problem: Problem, resolved: Any, settings: Settings, penalty: Penalty
) -> PenalisedModel:
    """Solves the weights of any auxiliary information, which then serve at every strength."""
    if sample.borrowed:
        sample = replace(sample, X=copied(sample.X, len(sample.y)), borrowed=False)
    sample, problem = on_columns(sample, np.ones_like(penalty.free)), replace(problem, X=sample.X)
    if resolved is None:
        return PenalisedModel(sample, problem, penalty, None, settings)
    with np.errstate(all="ignore"):
        calibration = calibrate(resolved.information, problem.weights)
    if calibration.status:
        from jaxqr.auxiliary.infeasible import infeasible_error

        raise infeasible_error(resolved, problem)
    return PenalisedModel(sample, problem, penalty, calibration, settings)
