"""The part of a fit that a penalty adds: the strengths that were chosen, and what they select."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxqr.core.status import Status
from jaxqr.errors import JaxqrError
from jaxqr.estimation.penalised.path import Trace
from jaxqr.estimation.penalised.penalties import Penalty
from jaxqr.estimation.problem import Estimate
from jaxqr.estimation.solution import Solution, solve
from jaxqr.inputs.sample import Sample, require_full_rank
from jaxqr.results.layout import Layout
from jaxqr.results.penalised.design import on_columns
from jaxqr.results.penalised.model import NAMES, PenalisedModel
from jaxqr.runtime.limits import check_design_size

NO_ERRORS = (
    "a penalty shrinks the slopes and sets some to 0, so intervals round them would not cover; "
    "refit() fits the selected terms without it"
)
_RULES = {"cv": "cross-validation", "bic": "BIC"}


class Choice(NamedTuple):
    point: Trace  # of one strength
    rule: str | None
    path: Any

    @property
    def at_the_end(self) -> bool:
        """Whether a rule took the path's least strength, while more slopes could still enter."""
        waiting = (self.point.slopes == 0) & np.isfinite(self.point.l1)
        return bool(
            self.rule and self.point.strengths[0] == self.path.strengths[-1] and waiting.any()
        )


@dataclass(frozen=True)
class Selection:
    model: PenalisedModel
    choices: list[Choice]  # one for each separate level, or one in all

    def solution(self) -> Solution:
        problem, points = self.model.problem, [choice.point for choice in self.choices]
        intercepts = np.concatenate([point.intercepts[0] for point in points])
        estimate = Estimate(
            problem.join(intercepts, self._slopes),
            self.model.weighted.weights,
            np.float64(points[0].bandwidth),
            scale=np.nan,
            unique=np.zeros(len(intercepts), bool),
            status=np.int32(Status.OK),
            steps=self.model.steps,
        )
        return Solution(problem, estimate)

    @property
    def penalty(self) -> Penalty:
        return self.model.penalty

    @property
    def name(self) -> str:
        return NAMES[self.penalty.kind]

    @property
    def rule(self) -> str | None:
        return self.choices[0].rule

    @property
    def has_one_path(self) -> bool:
        return len(self.choices) == 1 and len(self.choices[0].path.strengths) > 1

    @property
    def selected(self) -> list[str]:
        terms = self.model.sample.design.terms
        return [terms[j] for j in np.flatnonzero(self._support)]

    @property
    def count(self) -> str:
        return f"{self._support.sum():,} of {len(self._support):,} slopes"

    def strength(self, layout: Layout) -> float | pd.Series:
        return pd.Series(self._strengths, layout.levels) if layout.by_levels else self._strengths[0]

    def path(self, layout: Layout) -> Any:
        paths = [choice.path for choice in self.choices]
        return dict(zip(layout.taus.tolist(), paths, strict=True)) if layout.by_levels else paths[0]

    def l1(self, layout: Layout) -> pd.Series | pd.DataFrame:
        values = np.concatenate([choice.point.l1 for choice in self.choices]).T
        terms = pd.Index(self.model.sample.design.terms, name="term")
        if layout.by_levels:
            return pd.DataFrame(values, terms, layout.levels)
        return pd.Series(values[:, 0], terms)

    def facts(self) -> list[tuple[str, str]]:
        """Labels and values for a summary."""
        strengths = ", ".join(f"{each:.4g}" for each in self._strengths)
        rule = f", chosen by {_RULES[self.rule]}" if self.rule else ""
        return [("Strength", f"{strengths}{rule}"), ("Selected", self.count)]

    @property
    def notes(self) -> list[str]:
        notes = [f"No standard errors: {NO_ERRORS}."]
        if any(choice.at_the_end for choice in self.choices):
            notes.append("The least strength on the path did best, so a weaker one may do better.")
        return notes

    def without_penalty(self) -> tuple[Sample, Solution]:
        """The fit of the selected columns."""
        problem = self.model.problem
        if not (self._support.any() or problem.intercept):
            raise JaxqrError("no term was selected, so there is nothing to refit")
        sample = replace(on_columns(self.model.sample, self._support), after_selection=True)
        check_design_size(len(sample.y), sample.X.shape[1], "choose a greater strength")
        require_full_rank(sample)
        solution = solve(replace(problem, X=sample.filled(sample.X)))
        if status := int(solution.estimate.status):
            raise JaxqrError(f"the refit failed: {Status(status).remedy}")
        return sample, solution

    @property
    def _strengths(self) -> list[float]:
        return [float(choice.point.strengths[0]) for choice in self.choices]

    @property
    def _slopes(self) -> np.ndarray:
        return np.concatenate([choice.point.slopes for choice in self.choices])

    @property
    def _support(self) -> np.ndarray:
        return self._slopes.any(axis=0) | self.penalty.free
