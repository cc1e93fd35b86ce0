"""What `jaxqr.path` returns."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.estimation.options import FOLDS, smoothing_of
from jaxqr.estimation.penalised import choice
from jaxqr.estimation.penalised.path import Trace, Tracer
from jaxqr.inputs.level_weights import optimal
from jaxqr.inputs.terms import chosen_columns
from jaxqr.results.fit import Fit
from jaxqr.results.penalised import options
from jaxqr.results.penalised.model import NAMES, PenalisedModel
from jaxqr.results.penalised.selection import Choice, Selection
from jaxqr.results.prediction import design_rows
from jaxqr.runtime.blas import quietly
from jaxqr.runtime.limits import check_size
from jaxqr.storage import writing
from jaxqr.storage.format import Stored

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Path(Stored):
    """Penalised fits at a sequence of strengths, from the greatest to the least."""

    def __init__(self, model: PenalisedModel, strengths: np.ndarray | int) -> None:
        self._model = model
        self._validated: tuple[np.ndarray, pd.DataFrame] | None = None
        self._trace = self._follow(strengths)

    def __repr__(self) -> str:
        counts, model = self.nonzero, self._model
        return (
            f"<{NAMES[self.penalty]} path of {model.sample.design.formula!r}, {len(counts)} "
            f"strengths, {counts.min():,} to {counts.max():,} slopes>"
        )

    @cached_property
    def _tracer(self) -> Tracer:
        return Tracer(self._model.weighted, self._model.penalty)

    def _follow(self, strengths: np.ndarray | int) -> Trace:
        problem, (n, p) = self._model.problem, self._model.problem.X.shape
        with quietly(problem.X):
            if isinstance(strengths, int):
                strengths = self._tracer.default_strengths(strengths)
            if strengths[-1] == 0 and n < p + problem.intercept:
                raise JaxqrError(
                    f"a strength of 0 leaves {n:,} rows for {p:,} slopes; give a positive one"
                )
            check_size(len(strengths), max(n, p), "the path", "use fewer strengths")
            return self._tracer.trace(strengths)

    # The fits

    @property
    def penalty(self) -> str:
        return self._model.penalty.kind

    @property
    def strengths(self) -> np.ndarray:
        """In decreasing order."""
        return self._trace.strengths.copy()

    @property
    def taus(self) -> np.ndarray:
        return np.array(self._model.problem.taus)

    @property
    def bandwidth(self) -> float:
        """The one bandwidth of the whole path, in the units of y; 0 for exact fits."""
        return self._trace.bandwidth

    @property
    def params(self) -> pd.DataFrame:
        """Terms by strengths. As in `cqr`, a composite path leaves its intercepts out."""
        model, values = self._model, self._trace.slopes
        terms = model.sample.design.terms if model.problem.composite else model.sample.terms
        if len(terms) > values.shape[1]:
            values = np.hstack([self._trace.intercepts, values])
        return pd.DataFrame(values.T, pd.Index(terms, name="term"), self._index, copy=True)

    @property
    def intercepts(self) -> pd.DataFrame:
        """Levels by strengths."""
        levels = pd.Index(self.taus, name="tau")
        return pd.DataFrame(self._trace.intercepts.T, levels, self._index, copy=True)

    @property
    def nonzero(self) -> pd.Series:
        """How many slopes are not 0, by strength."""
        return pd.Series(np.count_nonzero(self._trace.slopes, axis=1), self._index, name="nonzero")

    def predict(self, data: Any = None) -> pd.DataFrame:
        """Rows by strengths. A composite path adds the mean of its intercepts."""
        X, labels = design_rows(self._model, data)
        check_size(len(X), len(self._index), "the predictions", "pass fewer rows at a time")
        values = X @ self._trace.slopes.T + self._trace.intercepts.mean(axis=1)
        return pd.DataFrame(values, labels, self._index)

    # The choice of a strength

    def cv(self, folds: Any = FOLDS, seed: int = 0) -> pd.DataFrame:
        """By strength, the mean check `loss` on held-out rows, and a `std_error`.

        That error is of the loss's excess over the least one. `folds` is a count, or a label for
        each row. Random folds keep clusters whole.
        """
        model, width = self._model, self.bandwidth
        codes = options.fold_codes(folds, seed, model.sample, model.problem)
        if self._validated is None or not np.array_equal(self._validated[0], codes):
            problem = replace(model.weighted, bandwidth=width, smoothing=smoothing_of(width))
            with quietly(problem.X):
                losses, errors = choice.held_out_losses(
                    problem, model.penalty, self.strengths, codes
                )
            self._validated = (
                codes,
                pd.DataFrame({"loss": losses, "std_error": errors}, self._index),
            )
        return self._validated[1].copy()

    def bic(self) -> pd.Series:
        """The extended BIC by strength; infinite where the slopes outnumber half the rows."""
        with quietly(self._model.problem.X):
            values = choice.bic(self._model.weighted, self._trace, self._tracer.pilot.scale)
        return pd.Series(values, self._index, name="bic")

    def select(self, strength: float | str = "cv", *, folds: Any = FOLDS, seed: int = 0) -> Fit:
        """The fit with the least "cv" loss or "bic", or at any strength that is given."""
        return penalised_fit(self._model, [self._choose(strength, folds, seed)], several=False)

    def _choose(self, strength: float | str, folds: Any, seed: int) -> Choice:
        strength, trace = options.strength_or_rule(strength), self._trace
        if isinstance(strength, str):
            criterion = self.bic() if strength == "bic" else self.cv(folds, seed)["loss"]
            place = choice.first_least(criterion.to_numpy())
            return Choice(trace.at(place), strength, self)
        if strength not in trace.strengths:
            trace = self._follow(np.array([strength]))
        return Choice(trace.at(int(np.argmax(trace.strengths == strength))), None, self)

    # Reports

    def plot(self, terms: str | Sequence[str] | None = None, *, chosen: Any = None) -> "Figure":
        """Each slope against the strength, above the BIC or, once `cv` has run, its loss.

        `terms` picks the slopes to draw. `chosen` is a fit from this path, whose strength to mark.
        """
        from jaxqr.results.penalised.plots import plot_path

        design, rule = self._model.sample.design, getattr(chosen, "chosen_by", None)
        slopes = pd.DataFrame(self._trace.slopes, self._index, design.terms)
        validated = None if rule == "bic" else self._validated
        return plot_path(
            slopes[chosen_columns(terms, design.terms, design.groups)],
            self.bic().to_frame() if validated is None else validated[1],
            None if chosen is None else float(np.ravel(chosen.strength)[0]),
            f"{design.response}: {NAMES[self.penalty]} path",
        )

    def save(self, path: str | os.PathLike) -> None:
        """Store the path with its data, for `jaxqr.load`."""
        writing.save(self, path)

    @property
    def _index(self) -> pd.Index:
        return pd.Index(self.strengths, name="strength")


def penalised_fit(model: PenalisedModel, choices: list[Choice], several: bool) -> Fit:
    selection, several = Selection(model, choices), several or model.problem.composite
    return Fit(model.sample, selection.solution(), model.settings, several, selection)


def with_optimal_levels(model: PenalisedModel) -> PenalisedModel:
    """Weights from the residuals of the fit with equal ones that the BIC chooses."""
    path = Path(model, options.DEFAULT_COUNT)
    first = path.select("bic").estimate._replace(scale=path._tracer.pilot.scale)
    problem = replace(model.problem, level_weights=optimal(model.problem, first))
    return replace(model, problem=problem)


def penalise(model: PenalisedModel, request: options.Request, several: bool) -> Path | Fit:
    """The path, or the fit, in which levels that are not composite each have their own strength."""
    problem, settings = model.problem, model.settings
    if request.strength is None:
        return Path(model, request.strengths)
    choices = []
    for part in [model] if problem.composite else map(model.at_level, problem.taus):
        path = Path(part, request.strengths)
        choices.append(path._choose(request.strength, request.folds, settings.seed))
        del path._tracer  # it holds a copy of X
    return penalised_fit(model, choices, several)
