"""The one route from a call of `rq`, `cqr` or `path` to its result: read, weigh, solve, wrap."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.core.kernels import get_kernel
from jaxqr.core.status import Status
from jaxqr.errors import JaxqrError
from jaxqr.estimation.effects.driver import arrange
from jaxqr.estimation.effects.dummies import estimate_dummies
from jaxqr.estimation.problem import Problem
from jaxqr.estimation.solution import Solution, solve, solve_with_effects
from jaxqr.estimation.ties import too_tied_to_smooth
from jaxqr.inference.methods import DESCRIPTIONS, Settings, method_by_design
from jaxqr.inputs import arguments, effects
from jaxqr.inputs.level_weights import optimal
from jaxqr.inputs.reweight import Reweighting
from jaxqr.inputs.sample import (
    Extra,
    Sample,
    from_arrays,
    from_formula,
    require_enough_rows,
    require_full_rank,
)
from jaxqr.inputs.sampling import SamplingArguments
from jaxqr.results.fit import Fit
from jaxqr.results.penalised.options import Request
from jaxqr.runtime.limits import check_size, penalised_width
from jaxqr.runtime.records import padded
from jaxqr.weighting.empirical_likelihood import aid_in, steps_of
from jaxqr.weighting.steps import weigh

_ARRAYS_PER_PAIR = 8  # of the solver of effects, beside the three copies that the limit allows for


@dataclass(kw_only=True)
class Call:
    """The arguments. `rq` describes them."""

    formula: Any
    data: Any
    scope: Mapping[str, Any]  # the caller's variables
    taus: np.ndarray
    composite: bool
    several: bool  # whether results are labelled by level
    sampling: SamplingArguments
    reweight: Any
    aux: Any
    adjusted: bool
    bandwidth: float | str
    kernel: str
    settings: Settings
    penalty: Request | None
    intercept: bool = True
    censoring: str = "right"
    level_weights: np.ndarray | str | None = None


def fit(call: Call) -> Any:
    """A `Fit`, or a `Path`."""
    get_kernel(call.kernel)
    if isinstance(call.aux, list | tuple) and not call.aux:
        call.aux = None
    if call.adjusted and call.aux is None:
        raise JaxqrError("adjusted=True changes how aux= is met; give aux, or leave it out")
    reweighting = Reweighting(call.reweight, call.scope)
    as_read, frame = _read(call, reweighting)
    sample, problem = _problem(call, as_read)
    problem, resolved = _weighted(call, reweighting, sample, frame, problem)
    settings = _checked(call.settings, problem)
    if call.penalty is not None:
        return _penalised(call, call.penalty, sample, problem, resolved, settings)

    solution = _solved(problem, sample, as_read, resolved)
    X = solution.problem.X[: len(sample.y)]
    sample = replace(sample, X=X, borrowed=False, absorption=None)
    if isinstance(call.level_weights, str):
        problem = replace(solution.problem, level_weights=optimal(problem, solution.estimate))
        solution = _solved(problem, sample, as_read, resolved)
    return Fit(sample, solution, settings, call.several)


def _read(call: Call, reweighting: Reweighting) -> tuple[Sample, pd.DataFrame]:
    """The sample, in which a large factor has no columns; and the columns of the steps."""

    def columns(available: list[str]) -> list[str]:
        if call.aux is None:
            return reweighting.columns(available)
        from jaxqr.auxiliary.resolution import columns_of

        return [*reweighting.columns(available), *columns_of(call.aux, available)]

    extra = None
    if reweighting.parts or call.aux is not None:
        extra = Extra(columns, reweighting.keeps_incomplete)
    with penalised_width(call.penalty is not None):
        if not isinstance(call.formula, str):
            return from_arrays(call.formula, call.data, call.sampling, extra, bool(call.intercept))
        if not call.intercept:
            raise JaxqrError("intercept=False is for arrays; end the formula with '- 1' instead")
        return from_formula(call.formula, call.data, call.sampling, extra, call.scope)


def _problem(call: Call, sample: Sample) -> tuple[Sample, Problem]:
    """Without its steps. The sample is now that of the formula as it was written."""
    (smoothing, width), factor = arguments.smoothing(call.bandwidth), None
    if sample.absorption is not None and sample.absorption.with_dummies is not None:
        sample = effects.with_dummies(sample)
    elif sample.absorption is not None:
        factor = sample.absorption.codes
        if smoothing == "given":
            raise JaxqrError(
                "effects after a bar take no bandwidth: smoothing would move each effect from its "
                "unit's quantile towards its mean. Leave it out, or write the factor as a term"
            )
        sample, smoothing = effects.with_effects(sample, call.composite), "exact"
    if call.composite and not sample.design.intercept:
        raise JaxqrError(
            "cqr needs intercepts: its levels share their slopes and differ only in them; "
            "remove the '- 1' or '0 +' from the formula"
        )
    # A penalised fit's bandwidth follows the few columns that it keeps.
    columns = 1 if call.penalty else sample.X.shape[1]
    if smoothing == "auto" and too_tied_to_smooth(sample.y, columns):
        smoothing = "exact"
    _check_censoring(call, factor is not None)
    problem = sample.problem(
        call.taus,
        factor,
        bandwidth=width,
        level_weights=None if isinstance(call.level_weights, str) else call.level_weights,
        composite=call.composite,
        smoothing=smoothing,
        kernel=call.kernel,
        left_censored=call.censoring == "left",
    )
    return sample, problem


def _check_censoring(call: Call, has_effects: bool) -> None:
    if call.sampling.event is None:
        if call.censoring != "right":
            raise JaxqrError("censoring= needs event=, which is 1 where y was observed")
        return
    arguments.one_of(call.censoring, "censoring", ("right", "left"))
    obstacles = {
        "shared slopes would hold the upper levels in place where the data no longer identify "
        "them; use rq": call.composite,
        "an effect rests on its unit's few rows, which cannot show the level at which a censored "
        "one is passed; if the units are long, write the factor as a term": has_effects,
        "shrunken slopes would pass the censored rows at the wrong levels; leave the penalty "
        "out": call.penalty is not None,
    }
    for reason in filter(obstacles.get, obstacles):
        raise JaxqrError(f"this fit cannot take event=, since {reason}")


def _weighted(
    call: Call, reweighting: Reweighting, sample: Sample, frame: pd.DataFrame, problem: Problem
) -> tuple[Problem, Any]:
    """With its steps; and the auxiliary information as it was resolved, if there is any."""
    if not reweighting.parts and call.aux is None:
        return problem, None
    count, size = len(sample.y), len(problem.y)
    steps, weights = reweighting.apply(frame, problem.weights, count, sample.outcome_columns)
    sample.reweighting = tuple(map(str, reweighting.parts))
    if call.aux is None:
        return replace(problem, steps=steps), None
    from jaxqr.auxiliary.resolution import resolve

    sampling = problem.sampling
    resolved = resolve(call.aux, frame.iloc[:count], weights[:count], sampling, call.adjusted)
    resolved = resolved._replace(information=padded(resolved.information, size))
    sample.notes, sample.theta_names = resolved.notes, tuple(resolved.theta_names)
    return replace(problem, steps=steps + steps_of(resolved.information)), resolved


def _checked(settings: Settings, problem: Problem) -> Settings:
    if settings.method is not None:
        arguments.one_of(settings.method, "se", DESCRIPTIONS)
    return Settings(
        method_by_design(settings.method, problem),
        arguments.whole_number(settings.draws, "draws", least=2),
        arguments.whole_number(settings.seed, "seed", least=0),
    )


def _penalised(
    call: Call, request: Request, sample: Sample, problem: Problem, resolved: Any, errors: Settings
) -> Any:
    from jaxqr.results.penalised.model import model_of
    from jaxqr.results.penalised.path import penalise, with_optimal_levels

    with np.errstate(all="ignore"):
        results = weigh(problem.steps, problem.weights)
    _require_weights(results, problem, resolved)
    model = model_of(sample, problem, errors, request.penalty(sample), results)
    if isinstance(call.level_weights, str):
        model = with_optimal_levels(model)
    return penalise(model, request, call.several)


def _solved(problem: Problem, sample: Sample, as_read: Sample, resolved: Any) -> Solution:
    plain = problem.smoothing == "exact" and not problem.steps and problem.observed is None
    if as_read.absorption is None:
        solution = solve(problem, sample.borrowed)
    elif problem.factor is not None or plain:
        solution = _solved_as_effects(problem, as_read, as_read.absorption.codes)
    else:
        require_full_rank(sample)
        solution = solve(problem)
    _require_weights(solution.estimate.steps, problem, resolved)
    if status := int(solution.estimate.status):
        raise JaxqrError(f"the fit failed: {Status(status).remedy}")
    return solution


def _require_weights(results: tuple, problem: Problem, resolved: Any) -> None:
    if (aid := aid_in(problem.steps, results, problem.weights)) and aid.calibration.status:
        from jaxqr.auxiliary.infeasible import infeasible_error

        raise infeasible_error(resolved, aid.before)


def _solved_as_effects(problem: Problem, as_read: Sample, codes: np.ndarray) -> Solution:
    n, p = as_read.X.shape
    require_enough_rows(as_read, p + int(codes.max()) + 1)
    arrays = len(problem.taus) * (_ARRAYS_PER_PAIR if problem.composite else 1)
    check_size(n, arrays, "the fit", "use fewer levels")
    if problem.factor is None:
        arranged = arrange(replace(problem, X=as_read.X), codes, as_dummies=True)
    else:
        arranged = arrange(problem, problem.factor)
    if arranged.dependence:
        raise effects.dependent_columns(as_read, arranged.dependence)
    if problem.factor is not None:
        return solve_with_effects(problem, arranged)
    first = effects.first_dummy(as_read)
    return Solution(problem, estimate_dummies(problem, as_read.X, arranged, first))
