"""From a sample with an absorbed factor to its fit: what is refused, and what is checked."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxqr.core.status import Status
from jaxqr.errors import JaxqrError
from jaxqr.estimation.effects import driver
from jaxqr.estimation.options import Smoothing
from jaxqr.estimation.problem import Problem
from jaxqr.inference.methods import METHODS
from jaxqr.inputs.sample import Sample, require_enough_rows, require_full_rank
from jaxqr.inputs.terms import few_of
from jaxqr.results.effects.dummies import DummyFit, with_dummies
from jaxqr.results.effects.fit import EffectsFit
from jaxqr.results.effects.naming import factor_name
from jaxqr.results.fit import Fit
from jaxqr.results.uncertainty import Settings
from jaxqr.runtime.limits import MAX_COLUMNS, check_size
from jaxqr.runtime.triangular import Dependence

_ARRAYS_PER_PAIR = 8  # of the solver, beside the three copies that the limit allows for
# Below so many rows of a level beyond the fit, the bias is worth a note.
_FEW_TAIL_ROWS = 10
_FEW_LEVELS = 20


def prepare(
    sample: Sample, smoothing: Smoothing, others: dict[str, Any], se: str | None, composite: bool
) -> tuple[Sample, Smoothing]:
    """The sample with dummies, where only those can serve; or else ready for `fit_with_effects`.

    `others` are the arguments, by name, that effects cannot have unless they are None.
    """
    given = {f"{name}=": value is not None for name, value in others.items()}
    absorption, rows = sample.absorption, sample.rows
    assert absorption is not None
    if absorption.with_dummies is not None:
        lacks_intercepts = composite and not absorption.with_dummies.intercept
        if smoothing != "exact" or any(given.values()) or lacks_intercepts:
            require_full_rank(sample := with_dummies(sample))
        return sample, smoothing

    design: Any = sample.design
    survey, name = rows.survey, factor_name(design)
    obstacles = given | {
        "a bandwidth; they are fitted exactly": smoothing == "given",
        "strata=": survey is not None and survey.strata is not None,
        "replicate_weights=": survey is not None and survey.replicates is not None,
        f"se={se!r}": se in METHODS and METHODS[str(se)].classical is not None,
    }
    for obstacle, applies in obstacles.items():
        if applies:
            raise JaxqrError(
                f"the effects of {name!r} cannot be combined with {obstacle}. Leave that out; or, "
                f"if the factor has under {MAX_COLUMNS:,} levels, write it as a term"
            )
    notes = list(sample.design.notes)
    if rows.clusters is None:
        rows = rows._replace(clusters=absorption.codes)
        if absorption.codes.max() + 1 < _FEW_LEVELS:
            notes.append(
                f"The errors are clustered by {name}. If the rows are "
                f"independent, write that factor as a term."
            )
    design = replace(design, intercept=composite, notes=notes)
    return replace(sample, rows=rows, design=design), "exact"


def fit_with_effects(sample: Sample, problem: Problem, settings: Settings, several: bool) -> Fit:
    absorption, (n, p) = sample.absorption, sample.X.shape
    assert absorption is not None
    require_enough_rows(sample, p + int(absorption.codes.max()) + 1)
    levels = len(problem.taus)
    check_size(
        n, levels * (_ARRAYS_PER_PAIR if problem.composite else 1), "the fit", "use fewer levels"
    )
    problem, as_dummies = replace(problem, intercept=problem.composite), absorption.with_dummies
    arranged = driver.arrange(problem, absorption.codes, as_dummies is not None)
    if arranged.dependence:
        raise _dependent_columns(sample, arranged.dependence)
    found = driver.fit_effects(problem, arranged)
    if found.estimate.status != Status.OK:
        raise JaxqrError(f"the fit failed: {Status(int(found.estimate.status)).remedy}")
    if as_dummies is not None:
        return DummyFit(sample, problem, *found[:3], settings, several)
    sample.design.notes.extend(_short_panel_notes(problem, arranged.groups.sizes))
    return EffectsFit(sample, problem, arranged, found, settings, several)


def _dependent_columns(sample: Sample, found: Dependence) -> JaxqrError:
    terms, name = sample.design.terms, factor_name(sample.design)
    cause = "is constant within each level"
    if others := [terms[j] for j in found.causes]:
        cause = f"is a combination of {few_of(others)} and the effects"
    return JaxqrError(
        f"the columns are linearly dependent: {terms[found.column]!r} {cause} of {name!r}; drop it"
    )


def _short_panel_notes(problem: Problem, sizes: np.ndarray) -> list[str]:
    if problem.composite or not len(sizes):
        return []
    typical = np.sort(sizes)[np.searchsorted(np.sort(sizes).cumsum(), sizes.sum() / 2)]
    tails = np.minimum(problem.taus, 1 - problem.taus)
    if not ((tails < 0.5) & (typical * tails < _FEW_TAIL_ROWS)).any():
        return []
    return [
        f"An effect typically rests on {typical} rows. Where the errors' spread depends on the "
        f"regressors, so few draw the slopes towards those at the median, and the intervals do not "
        f"allow for that."
    ]
