"""What `rq` and `cqr` return under a penalty, and the unpenalised fit of the terms it selects."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from jaxqr.core.status import Status
from jaxqr.errors import JaxqrError
from jaxqr.estimation import driver
from jaxqr.estimation.penalised.path import Trace
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.inputs import arguments
from jaxqr.inputs.sample import require_full_rank
from jaxqr.inputs.terms import chosen_columns
from jaxqr.report.summary import Summary
from jaxqr.report.tables import Grid
from jaxqr.results.fit import Fit
from jaxqr.results.penalised.design import on_columns
from jaxqr.results.penalised.model import NAMES, PenalisedModel
from jaxqr.results.summary import about_the_fit
from jaxqr.results.uncertainty import Uncertainty
from jaxqr.runtime.limits import check_design_size
from jaxqr.runtime.staging import Coordinates

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NO_ERRORS = (
    "a penalty shrinks the slopes and sets some to 0, so intervals round them would not cover; "
    "refit() fits the selected terms without it"
)
AFTER_SELECTION = (
    "After selection: a penalised fit chose these terms on the same rows. The standard errors "
    "ignore that choice, so p-values are too small and intervals too narrow, above all for weak "
    "effects."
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


class PenalisedFit(Fit):
    """A penalised fit. It predicts as any other does, and has no standard errors."""

    def __init__(self, model: PenalisedModel, choices: list[Choice], several: bool) -> None:
        problem, points = model.problem, [choice.point for choice in choices]
        intercepts = np.concatenate([point.intercepts[0] for point in points])
        coefficients = problem.join(intercepts, np.concatenate([point.slopes for point in points]))
        estimate = Estimate(
            coefficients, model.weighted.weights, np.float64(points[0].bandwidth), np.nan,
            np.zeros(len(intercepts), bool), np.int32(Status.OK), model.calibration,
        )  # fmt: skip
        several = several or problem.composite
        solution = _unstaged(problem, estimate)
        super().__init__(model.sample, solution, model.settings, several, model.theta_names)
        self._model, self._choices = model, choices

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, {NAMES[self.penalty]}, {self._count}>"

    @property
    def penalty(self) -> str:
        return self._model.penalty.kind

    @property
    def strength(self) -> float | pd.Series:
        """λ, by level for a list of levels in `rq`."""
        values = [float(choice.point.strengths[0]) for choice in self._choices]
        return pd.Series(values, self.layout.levels) if self._by_level else values[0]

    @property
    def chosen_by(self) -> str | None:
        """The rule that chose the strength, "cv" or "bic"; None where it was given."""
        return self._choices[0].rule

    @property
    def path(self) -> Any:
        """The path that the fit lies on, or for a list of levels in `rq` a dict of them by τ."""
        paths = [choice.path for choice in self._choices]
        return dict(zip(self.taus.tolist(), paths, strict=True)) if self._by_level else paths[0]

    @property
    def l1(self) -> pd.Series | pd.DataFrame:
        """The weight on each |β_j| under which the fit is optimal: the `l1` of the core."""
        values = np.concatenate([choice.point.l1 for choice in self._choices]).T
        terms = pd.Index(self.sample.design.terms, name="term")
        if self._by_level:
            return pd.DataFrame(values, terms, self.layout.levels)
        return pd.Series(values[:, 0], terms)

    @property
    def selected(self) -> list[str]:
        """The columns that go free, or whose slope is not 0 at some level."""
        terms = self.sample.design.terms
        return [terms[j] for j in np.flatnonzero(self._support)]

    def refit(self) -> "Refit":
        """The unpenalised fit of the `selected` columns, marked as after selection."""
        if not (self._support.any() or self.problem.intercept):
            raise JaxqrError("no term was selected, so there is nothing to refit")
        sample = on_columns(self.sample, self._support, AFTER_SELECTION)
        check_design_size(len(sample.y), sample.X.shape[1], "choose a greater strength")
        require_full_rank(sample)
        solution = driver.solve(replace(self.problem, X=sample.X))
        if status := int(solution.estimate.status):
            raise JaxqrError(f"the refit failed: {Status(status).remedy}")
        return Refit(sample, solution, self._settings, self.layout.several, self._theta_names)

    # There is no inference

    @property
    def se(self) -> str:
        return "none"

    @cached_property
    def uncertainty(self) -> Uncertainty:
        coefficients, ties = self.estimate.coefficients, np.zeros(len(self.taus))
        reasons, df = [NO_ERRORS] * len(coefficients), np.ones(len(coefficients))
        return Uncertainty(coefficients, None, reasons, df, ties, (self.nobs, "rows"))

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise JaxqrError(f"a penalised fit has no inference: {NO_ERRORS}")

    bootstrap = influence = sensitivity = wald_test = equal_slopes_test = _refuse
    bands = process_test = _refuse
    df_resid = _sandwich = property(_refuse)

    @property
    def diagnostics(self) -> None:
        """They compare variances, which only `refit` has."""
        return None

    # Reports

    @property
    def notes(self) -> list[str]:
        notes = [*self.sample.design.notes, *self.sample.notes, f"No standard errors: {NO_ERRORS}."]
        if any(choice.at_the_end for choice in self._choices):
            notes.append("The least strength on the path did best, so a weaker one may do better.")
        return notes

    def summary(self, alpha: float = 0.05, *, terms: str | Sequence[str] | None = None) -> Summary:
        """The `selected` coefficients, or those of `terms`."""
        arguments.significance(alpha)
        composite = self.problem.composite
        strengths = ", ".join(f"{each:.4g}" for each in np.ravel(self.strength))
        rule = f", chosen by {_RULES[self.chosen_by]}" if self.chosen_by else ""
        facts = [("Strength", f"{strengths}{rule}"), ("Selected", self._count)]
        if (test := self.aux_test) is not None and test.df:
            facts.append(test.row())
        table = self._table(terms)
        levels = [f"tau = {tau:.4g}" for tau in self.taus]
        header = [f"at {len(levels)} levels"] if composite else levels
        tables = [_grid(header, table)] * (len(table) > 0)
        if composite:
            tables.append(_grid(["Intercept"], self.intercepts.set_axis(levels).to_frame()))
        title = f"Penalised {'composite ' * composite}quantile regression"
        title += f": {self.sample.design.formula}"
        return Summary.of(title, about_the_fit(self) + facts, tables, self.notes, wrap=True)

    def plot(
        self,
        kind: str | None = None,
        data: Any = None,
        alpha: float = 0.05,
        *,
        terms: str | Sequence[str] | None = None,
        uniform: bool = False,
    ) -> "Figure":
        """Draw the "path", the selected "coefficients", the "density" or the "weights".

        The default is the path, where there is just one and it has several strengths.
        """
        from jaxqr.results.penalised.plots import plot_slopes

        if uniform:
            self.bands(terms, alpha)  # raises, with the reason why there are no errors
        traced = len(self._choices) == 1 and len(self._choices[0].path.strengths) > 1
        kinds = ["path"] * traced + ["coefficients", "density", "weights"]
        kind = arguments.one_of(kinds[0] if kind is None else kind, "kind", kinds)
        if kind == "path":
            return self._choices[0].path.plot(terms, chosen=self)
        if kind == "coefficients":
            slopes = self._table(terms).drop(index="Intercept", errors="ignore")
            return plot_slopes(slopes, f"{self.sample.design.response}: {NAMES[self.penalty]}")
        return super().plot(kind, data, alpha, terms=terms)

    def _table(self, terms: str | Sequence[str] | None) -> pd.DataFrame:
        table = pd.DataFrame(self.params)
        if terms is None:
            return table.loc[self._usual_terms]
        return table.loc[chosen_columns(terms, self.layout.terms, self.sample.design.groups)]

    @property
    def _usual_terms(self) -> list[str]:
        shown = {"Intercept", *self.selected}
        return [term for term in self.layout.terms if term in shown]

    @property
    def _qualifier(self) -> str:
        return f"{super()._qualifier}, {NAMES[self.penalty]}"

    @property
    def _by_level(self) -> bool:
        return self.layout.several and not self.problem.composite

    @property
    def _support(self) -> np.ndarray:
        slopes = self.problem.split(self.estimate.coefficients)[1]
        return slopes.any(axis=0) | self._model.penalty.free

    @property
    def _count(self) -> str:
        return f"{self._support.sum():,} of {len(self._support):,} slopes"


class Refit(Fit):
    """An ordinary fit, of columns that a penalty selected on the same rows."""

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}{self._qualifier}>"

    @property
    def _qualifier(self) -> str:
        return f"{super()._qualifier}, after selection"


def _unstaged(problem: Problem, estimate: Estimate) -> driver.Solution:
    """Staging serves inference, and would factorise a design that may be very wide."""
    unchanged = Coordinates(np.zeros(problem.X.shape[1]), None, 0.0)
    return driver.Solution(problem, estimate, problem, estimate, unchanged)


def _grid(header: list[str], table: pd.DataFrame) -> Grid:
    rows = zip(table.index, table.to_numpy().tolist(), strict=True)
    return Grid(["", *header], [[name, *(f"{v:.6g}" for v in values)] for name, values in rows])
