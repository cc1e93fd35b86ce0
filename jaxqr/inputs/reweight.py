"""What users pass as `reweight=`, and the weighting steps that it makes on a sample's rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.core.weighted import effective_size
from jaxqr.errors import JaxqrError
from jaxqr.inputs import arguments, frames
from jaxqr.inputs.formula.plan import FormulaPlan
from jaxqr.runtime.blas import quietly
from jaxqr.runtime.records import padded
from jaxqr.runtime.triangular import first_dependence, triangular_factor
from jaxqr.weighting.chances import InverseChance, Target
from jaxqr.weighting.steps import Step

_NO_CHANCE = 1e-6
COMPLETE = "(complete)"  # the name of the response in the logit of `Missing`


@dataclass(frozen=True)
class Missing:
    """Weight each complete row by the inverse of its chance of being complete.

    >>> Missing("y + x1")
    Missing(terms='y + x1')

    The chance comes from a logit on the `terms`, whose columns must be there in every row. That
    removes the bias of dropping rows if, given those terms, being complete depends on nothing else.
    """

    terms: str

    def __post_init__(self) -> None:
        if not isinstance(self.terms, str) or "~" in self.terms.strip()[1:]:
            raise JaxqrError(f"Missing takes the terms of a logit, as 'y + x1', not {self.terms!r}")

    @property
    def formula(self) -> str:
        return f"`{COMPLETE}` ~ {self.terms.strip().removeprefix('~')}"

    def __str__(self) -> str:
        return f"for missing values, by a logit on {self.terms}"


@dataclass(frozen=True)
class Propensity:
    """Weight the treated and the untreated by a logit's propensities, so that they are alike.

    >>> Propensity("treated ~ age + educ", target="treated")
    Propensity(formula='treated ~ age + educ', target='treated')

    The slope of "y ~ treated" is then the quantile treatment effect, on "all" or on the "treated",
    if the formula holds all that drives both the treatment and the outcome.
    """

    formula: str
    target: str = "all"

    def __post_init__(self) -> None:
        arguments.one_of(self.target, "target", ("all", "treated"))
        if not isinstance(self.formula, str) or "~" not in self.formula.strip()[1:]:
            raise JaxqrError(
                f"Propensity takes a formula, as 'treated ~ age', not {self.formula!r}"
            )

    def __str__(self) -> str:
        whom = "all" if self.target == "all" else "the treated"
        return f"for the effect on {whom}, by the logit {self.formula}"


@dataclass(frozen=True)
class Weighting:
    """A step of your own: `function(columns, weights)` returns new weights, and is written in JAX.

    `columns` is a dict of float arrays, and the weights have mean 1. Draws and errors work by
    changing them, so use them in every mean that you take, and as a factor of the result. The
    argument `columns` lists what the function reads; by default that is found by calling it.
    """

    function: Callable[[dict[str, Any], Any], Any]
    columns: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise JaxqrError(f"Weighting needs a function(columns, weights), not {self.function!r}")

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "function").replace("<lambda>", "function")

    def __str__(self) -> str:
        return f"by your {self.name}"


class Reweighting:
    """The argument `reweight` of one fit."""

    def __init__(self, given: Any, scope: Mapping[str, Any]) -> None:
        self.parts = (
            [] if given is None else list(given) if type(given) in (list, tuple) else [given]
        )
        if not all(isinstance(each, Missing | Propensity | Weighting) for each in self.parts):
            raise JaxqrError(
                f"reweight must be a Missing, a Propensity or a Weighting, or a list of them, but "
                f"is {given!r:.80}; known weights go in weights="
            )
        if sum(isinstance(each, Missing) for each in self.parts) > 1:
            raise JaxqrError("reweight has two Missing steps; give all their terms to one")
        self._scope = scope
        self._plans: list[Any] = []  # a formula's plan, or the names that a function reads

    @property
    def keeps_incomplete(self) -> bool:
        return any(isinstance(each, Missing) for each in self.parts)

    def columns(self, available: Sequence[str]) -> list[str]:
        """Of the `available` ones, those that the steps need."""
        self._plans = [
            _columns_read(each)
            if isinstance(each, Weighting)
            else FormulaPlan(each.formula, [*available, COMPLETE], self._scope)
            for each in self.parts
        ]
        return [name for plan in self._plans for name in _names(plan)]

    def apply(
        self, frame: pd.DataFrame, weights: np.ndarray, complete: int, outcome: list[str]
    ) -> tuple[tuple[Step, ...], np.ndarray]:
        """The steps, and the weights that they give. The `complete` rows come first.

        `outcome` names the columns of the fit's response.
        """
        steps, size = [], len(weights)
        for part, plan in zip(self.parts, self._plans, strict=True):
            _require_present(part, frame, _names(plan))
            if isinstance(part, Propensity) and set(outcome) & set(plan.columns[1:]):
                raise JaxqrError(
                    f"the propensity {part.formula!r} uses the outcome {outcome[0]!r}, which would "
                    f"weight the effect away; name only what comes before the treatment"
                )
            if isinstance(part, Weighting):
                step, found = _custom(part, plan, frame, weights[: len(frame)])
            else:
                is_complete = np.arange(len(frame)) < complete
                rows = frame.assign(**{COMPLETE: is_complete})
                step, found = _inverse_chance(part, plan, rows, weights[: len(frame)])
            steps.append(padded(step, size))
            weights = padded(found, size, 0)
            frame = frame.iloc[:complete] if isinstance(part, Missing) else frame
        return tuple(steps), weights


def _names(plan: Any) -> list[str]:
    return [name for name in getattr(plan, "columns", plan) if name != COMPLETE]


def _require_present(part: Any, frame: pd.DataFrame, names: list[str]) -> None:
    for name in names:
        if (gaps := frames.missing(frame[name])).any():
            remedy = "name only columns that every row has"
            raise JaxqrError(
                f"{type(part).__name__} needs {name!r}, which is missing in {gaps.sum():,} rows, "
                f"such as row {frame.index[gaps.argmax()]}; "
                + (remedy if isinstance(part, Missing) else "put Missing first in reweight")
            )


def _inverse_chance(
    part: Missing | Propensity, plan: FormulaPlan, frame: pd.DataFrame, weights: np.ndarray
) -> tuple[Step, np.ndarray]:
    columns, name = {name: frame[name] for name in plan.columns}, repr(part)
    plan.missing(columns, len(frame))
    if plan.parsed.absorbed is not None or not all(each["row_wise"] for each in plan.recipes):
        raise JaxqrError(
            f"{name} can have no bar, and no term that reads other rows; write a factor as a term, "
            f"and add a lag to the data as a column"
        )
    X, outcome, design = plan.build(columns, slice(None), frame.index)
    if isinstance(part, Propensity) and set(np.unique(outcome[weights > 0])) != {0, 1}:
        raise JaxqrError(
            f"the treatment {design.response!r} must be 1 in some rows and 0 in the others, but "
            f"has the values {np.unique(outcome)[:5].tolist()}; write it as a condition"
        )
    terms = ["Intercept"] * design.intercept + design.terms
    if len(X) <= len(terms) or not terms:
        raise JaxqrError(f"{name} has {len(terms)} terms for {len(X)} rows; change its terms")
    if found := first_dependence(X, design.intercept):
        raise JaxqrError(f"in {name}, {terms[found[0]]!r} is a combination of other terms; drop it")

    with quietly(X):
        if design.intercept:
            X = np.column_stack([np.ones(len(X)), X - X.mean(axis=0)])
        rotation = np.linalg.inv(triangular_factor(X, False)) * np.sqrt(len(X))
        target: Target = "complete" if isinstance(part, Missing) else part.target  # type: ignore[assignment]
        step = InverseChance(X @ rotation, outcome, target)
        fitted = step.fit(weights)
        needed = step.needed_chances(step.design @ fitted.coefficients)
    if (rare := _too_rare(needed, weights, fitted.weights)).any() or fitted.status:
        row = np.where(weights > 0, needed, 1).argmin()
        term = terms[abs(X[row] * (rotation @ fitted.coefficients)).argmax()]
        of = {"complete": "being complete", "all": "one of the two treatments"}
        raise JaxqrError(
            f"{name} gives {rare.sum():,} of the rows a chance near 0 of "
            f"{of.get(target, 'going untreated')} (row {frame.index[row]}: {needed[row]:.1g}), "
            f"chiefly through {term!r}. The terms separate those rows from the others, so no "
            f"weights can stand for them; merge rare levels, or leave them out with subset="
        )
    return step, fitted.weights


def _too_rare(chances: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """A chance under 1 / n would not show once in the whole sample. Such rows do harm when they
    hold more of the weight, before the step or after it, than a standard error's worth: 1 / √n."""
    rows, counted = effective_size(before), before > 0
    rare = counted & (chances < 1 / rows)
    shares = before[rare].sum() / before.sum(), after[rare].sum()
    return rare if max(shares) > rows**-0.5 else counted & (chances < _NO_CHANCE)


def _columns_read(part: Weighting) -> list[str]:
    if part.columns is not None:
        return [str(name) for name in np.ravel(part.columns)]
    from jaxqr.weighting.frozen import calling, columns_read

    with calling(f"{part.name}(columns, weights)"):
        return columns_read(part.function, lambda column: column)


def _custom(
    part: Weighting, names: list[str], frame: pd.DataFrame, weights: np.ndarray
) -> tuple[Step, np.ndarray]:
    from jaxqr.weighting.custom import freeze
    from jaxqr.weighting.frozen import calling

    columns = {name: frames.finite_column(frame, name) for name in names}
    with calling(call := f"{part.name}(columns, weights)"):
        step = freeze(part.function, columns, len(frame))
    if step.function.shape != weights.shape:
        raise JaxqrError(f"{call} returns shape {step.function.shape}; it must give a weight a row")
    found = step.fit(weights)
    if found.status:
        raise JaxqrError(f"{call} gives weights that are negative, not finite or all zero")
    # As in a draw, which leaves out a third of the rows.
    absent = np.random.default_rng(0).random(len(weights)) < 1 / 3
    if (step.fit(weights * ~absent).weights[absent] > 0).any():
        raise JaxqrError(
            f"{call} gives weight to rows that came with none, so draws and errors could not "
            f"change it; multiply its result by `weights`"
        )
    return step, found.weights
