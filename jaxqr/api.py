"""`rq`, `cqr` and `path`."""

import sys
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxqr.core.kernels import get_kernel
from jaxqr.core.status import Status
from jaxqr.errors import JaxqrError
from jaxqr.estimation.effects.driver import arrange
from jaxqr.estimation.effects.dummies import estimate_dummies
from jaxqr.estimation.options import FOLDS
from jaxqr.estimation.problem import Problem
from jaxqr.estimation.solution import Solution, solve, solve_with_effects
from jaxqr.estimation.ties import too_tied_to_smooth
from jaxqr.inference.methods import DESCRIPTIONS, Settings, method_by_design
from jaxqr.inputs import arguments, effects
from jaxqr.inputs import level_weights as weighting
from jaxqr.inputs.sample import (
    Sample,
    from_arrays,
    from_formula,
    require_enough_rows,
    require_full_rank,
)
from jaxqr.inputs.sampling import SamplingArguments
from jaxqr.results.fit import Fit
from jaxqr.results.penalised.options import Request, request_of
from jaxqr.runtime.limits import check_size, penalised_width
from jaxqr.weighting.empirical_likelihood import aid_in, steps_of
from jaxqr.weighting.steps import weigh

if TYPE_CHECKING:
    from jaxqr.results.penalised.path import Path

_DRAWS = 200
_ARRAYS_PER_PAIR = 8  # of the solver of effects, beside the three copies that the limit allows for


def rq(
    formula: Any,
    data: Any = None,
    tau: float | Sequence[float] | np.ndarray = 0.5,
    weights: Any = None,
    aux: Any = None,
    bandwidth: float | str = 0,
    se: str | None = None,
    cluster: Any = None,
    seed: int = 0,
    *,
    strata: Any = None,
    replicate_weights: Any = None,
    subset: Any = None,
    time: Any = None,
    draws: int = _DRAWS,
    kernel: str = "logistic",
    adjusted: bool = False,
    intercept: bool = True,
    penalty: str | None = None,
    strength: float | str = "cv",
    free: Any = None,
    standardize: bool = True,
    folds: Any = FOLDS,
) -> Fit:
    """Quantile regression: minimise Σ w ρ_τ(y − b − x'β), at each level on its own.

    Args:
        formula: A formula such as "y ~ x + C(g)", or an array X with no intercept column.
            In "y ~ x | firm" each level of firm has an effect, and is a cluster by default.
        data: A pandas or polars frame, or y where `formula` is X. Incomplete rows are dropped.
        tau: A level inside (0, 1), or a list of them.
        weights: Row weights on any scale, as a column's name or an array.
        aux: Auxiliary information, such as `KnownMeans`, or a list of several kinds.
        bandwidth: 0 for the exact fit; "auto", or a number in the units of y, to smooth the loss.
            "auto" fits exactly where y is heavily tied.
        se: "sandwich" or "boot"; or R's "nid", "ker" or "iid". The default is the sandwich, or
            the bootstrap where the fit lies among tied outcomes. With `replicate_weights` it is
            "replicate", which refits on each of them.
        cluster: Labels of groups of dependent rows, as a column's name or an array; or a list of
            two, for groups that cross.
        seed: The seed of `se="boot"`.
        strata: Labels of the strata within which the rows or clusters were drawn; or a list of
            columns, whose combinations are the strata.
        replicate_weights: A survey's `ReplicateWeights`, in place of its strata and clusters.
        subset: The rows to fit, as true and false in a column or an array. Lags are taken first,
            and a stratified design keeps the other rows' units.
        time: The rows' times, as a column's name or an array. Lags follow it. Without clusters,
            the errors then allow for serial dependence, and draws take blocks of periods.
        draws: The number of draws of `se="boot"`.
        kernel: The smoothing kernel: "logistic", "gaussian", "epanechnikov" or "uniform".
        adjusted: Use adjusted empirical likelihood, which always has weights but may miss the
            targets of `aux`.
        intercept: With arrays, whether to add an intercept. In a formula, write "- 1" for none.
        penalty: "lasso", "adaptive", "scad" or "mcp". The fit then has no standard errors.
        strength: The penalty's λ, or "cv" or "bic" to choose it at each level.
        free: Terms, or positions of columns, that bear no penalty. Intercepts never do.
        standardize: Penalise each slope times its column's deviation, and not the slope itself.
        folds: For `strength="cv"`, a count, drawn by `seed`, or a label for each row.
    """
    return _fit(
        formula, data, arguments.quantile_levels(tau, "tau"),
        SamplingArguments(weights, cluster, strata, replicate_weights, subset, time), aux,
        bandwidth, Settings(se, draws, seed), kernel, adjusted, intercept, _callers_variables(),
        composite=False, several=np.ndim(tau) > 0,
        request=request_of(penalty, strength, free, standardize, folds),
    )  # fmt: skip


def cqr(
    formula: Any,
    data: Any = None,
    levels: int | Sequence[float] | np.ndarray = 19,
    weights: Any = None,
    aux: Any = None,
    bandwidth: float | str = "auto",
    se: str | None = None,
    cluster: Any = None,
    seed: int = 0,
    *,
    strata: Any = None,
    replicate_weights: Any = None,
    subset: Any = None,
    time: Any = None,
    draws: int = _DRAWS,
    kernel: str = "logistic",
    adjusted: bool = False,
    penalty: str | None = None,
    strength: float | str = "cv",
    free: Any = None,
    standardize: bool = True,
    folds: Any = FOLDS,
    level_weights: str | Sequence[float] | np.ndarray | None = None,
) -> Fit:
    """Composite quantile regression: minimise Σ_k Σ w ρ_τk(y − b_k − x'β), with shared slopes.

    `levels` is a list, or a count K for the levels k / (K + 1). By default the loss is smoothed
    for the slopes, and the intercepts are the exact weighted quantiles of the residuals;
    `bandwidth=0` gives the exact optimum. `se` is "sandwich" or "boot".

    `level_weights` multiply the levels' losses: one number for each, on any scale, or "optimal" for
    those that the residuals of a first fit show to give the most precise slopes. The other
    arguments are those of `rq`.
    """
    taus = arguments.composite_levels(levels)
    return _fit(
        formula, data, taus,
        SamplingArguments(weights, cluster, strata, replicate_weights, subset, time), aux,
        bandwidth, Settings(se, draws, seed), kernel, adjusted, True, _callers_variables(),
        composite=True, several=True, level_weights=weighting.checked(level_weights, levels, taus),
        request=request_of(penalty, strength, free, standardize, folds),
    )  # fmt: skip


def path(
    formula: Any,
    data: Any = None,
    tau: float = 0.5,
    levels: int | Sequence[float] | np.ndarray | None = None,
    penalty: str = "lasso",
    strengths: int | Sequence[float] | np.ndarray | None = None,
    bandwidth: float | str | None = None,
    *,
    weights: Any = None,
    aux: Any = None,
    cluster: Any = None,
    strata: Any = None,
    replicate_weights: Any = None,
    subset: Any = None,
    time: Any = None,
    free: Any = None,
    standardize: bool = True,
    kernel: str = "logistic",
    adjusted: bool = False,
    intercept: bool = True,
    level_weights: str | Sequence[float] | np.ndarray | None = None,
) -> "Path":
    """Penalised fits at many strengths: of the level `tau`, or with `levels` composite ones.

    `strengths` is a list, or a count to spread from where the first slope enters; 50 by default.
    One level is fitted exactly and several are smoothed, unless `bandwidth` says otherwise. The
    other arguments are those of `rq` and `cqr`.
    """
    composite, taus = levels is not None, arguments.quantile_levels(tau, "tau")
    if len(taus) > 1 or (composite and taus[0] != 0.5):
        raise JaxqrError("a path has one tau, or the levels= of a composite fit; give one of them")
    if level_weights is not None and not composite:
        raise JaxqrError("level_weights= belongs to a composite path; give levels= too")
    taus = arguments.composite_levels(levels) if composite else taus
    return _fit(
        formula, data, taus,
        SamplingArguments(weights, cluster, strata, replicate_weights, subset, time), aux,
        ("auto" if composite else 0) if bandwidth is None else bandwidth,
        Settings(None, _DRAWS, 0), kernel, adjusted, intercept, _callers_variables(),
        composite=composite, several=composite,
        level_weights=weighting.checked(level_weights, levels, taus),
        request=Request.for_path(penalty, strengths, free, standardize),
    )  # fmt: skip


def _callers_variables() -> Mapping[str, Any]:
    caller = sys._getframe(2)
    return ChainMap(caller.f_locals, caller.f_globals)


def _fit(
    formula: Any,
    data: Any,
    taus: np.ndarray,
    sampling: SamplingArguments,
    aux: Any,
    bandwidth: float | str,
    settings: Settings,
    kernel: str,
    adjusted: bool,
    intercept: bool,
    scope: Mapping[str, Any],
    *,
    composite: bool,
    several: bool,
    request: Request | None,
    level_weights: np.ndarray | str | None = None,
) -> Any:
    smoothing, width = arguments.smoothing(bandwidth)
    get_kernel(kernel)
    if isinstance(aux, list | tuple) and not aux:
        aux = None
    if adjusted and aux is None:
        raise JaxqrError("adjusted=True changes how aux= is met; give aux, or leave it out")
    with penalised_width(request is not None):
        if not isinstance(formula, str):
            sample, frame = from_arrays(formula, data, sampling, aux, bool(intercept))
        elif intercept:
            sample, frame = from_formula(formula, data, sampling, aux, scope)
        else:
            raise JaxqrError("intercept=False is for arrays; end the formula with '- 1' instead")
    absorbed, factor = sample, None
    if sample.absorption is not None and sample.absorption.with_dummies is not None:
        sample = effects.with_dummies(sample)
    elif sample.absorption is not None:
        factor = sample.absorption.codes
        if smoothing == "given":
            raise JaxqrError(
                "effects after a bar take no bandwidth: smoothing would move each effect from its "
                "unit's quantile towards its mean. Leave it out, or write the factor as a term"
            )
        sample, smoothing = effects.with_effects(sample, composite), "exact"
    if composite and not sample.design.intercept:
        raise JaxqrError(
            "cqr needs intercepts: its levels share their slopes and differ only in them; "
            "remove the '- 1' or '0 +' from the formula"
        )

    # A penalised fit's bandwidth follows the few columns that it keeps.
    if smoothing == "auto" and too_tied_to_smooth(sample.y, 1 if request else sample.X.shape[1]):
        smoothing = "exact"

    base_weights = np.ones(len(sample.y)) if sample.rows.weights is None else sample.rows.weights
    resolved = None
    if aux is not None:
        from jaxqr.auxiliary.resolution import resolve

        resolved = resolve(aux, frame, base_weights, sample.rows.sampling, adjusted)
        sample.notes, sample.theta_names = resolved.notes, tuple(resolved.theta_names)
    problem = Problem(
        sample.X,
        sample.y,
        taus,
        base_weights,
        bandwidth=width,
        sampling=sample.rows.sampling,
        steps=steps_of(resolved and resolved.information),
        level_weights=None if isinstance(level_weights, str) else level_weights,
        composite=composite,
        intercept=sample.design.intercept,
        smoothing=smoothing,
        kernel=kernel,
        factor=factor,
    )
    settings = _checked(settings, problem)
    if request is not None:
        from jaxqr.results.penalised.model import model_of
        from jaxqr.results.penalised.path import penalise, with_optimal_levels

        with np.errstate(all="ignore"):
            results = weigh(problem.steps, problem.weights)
        _require_weights(results, problem, resolved)
        model = model_of(sample, problem, settings, request.penalty(sample), results)
        model = with_optimal_levels(model) if isinstance(level_weights, str) else model
        return penalise(model, request, several)

    solution = _solved(problem, sample, absorbed, resolved)
    sample = replace(sample, X=solution.problem.X, borrowed=False, absorption=None)
    if isinstance(level_weights, str):
        optimal = weighting.optimal(solution.problem, solution.estimate)
        solution = _solved(
            replace(solution.problem, level_weights=optimal), sample, absorbed, resolved
        )
    return Fit(sample, solution, settings, several)


def _checked(settings: Settings, problem: Problem) -> Settings:
    method = (
        settings.method
        if settings.method is None
        else arguments.one_of(settings.method, "se", DESCRIPTIONS)
    )
    return Settings(
        method_by_design(method, problem),
        arguments.whole_number(settings.draws, "draws", least=2),
        arguments.whole_number(settings.seed, "seed", least=0),
    )


def _solved(problem: Problem, sample: Sample, absorbed: Sample, resolved: Any) -> Solution:
    """`absorbed` is the sample as it was read, in which a large factor has no columns."""
    absorption = absorbed.absorption
    if absorption is None:
        solution = solve(problem, sample.borrowed)
    elif problem.factor is None and (problem.smoothing != "exact" or resolved is not None):
        require_full_rank(sample)
        solution = solve(problem)
    else:
        solution = _solved_as_effects(problem, absorbed, absorption.codes)
    estimate = solution.estimate
    _require_weights(estimate.steps, problem, resolved)
    if estimate.status != Status.OK:
        raise JaxqrError(f"the fit failed: {Status(int(estimate.status)).remedy}")
    return solution


def _require_weights(results: tuple, problem: Problem, resolved: Any) -> None:
    if (aid := aid_in(problem.steps, results, problem.weights)) and aid.calibration.status:
        from jaxqr.auxiliary.infeasible import infeasible_error

        raise infeasible_error(resolved, aid.before)


def _solved_as_effects(problem: Problem, absorbed: Sample, codes: np.ndarray) -> Solution:
    n, p = absorbed.X.shape
    require_enough_rows(absorbed, p + int(codes.max()) + 1)
    arrays = len(problem.taus) * (_ARRAYS_PER_PAIR if problem.composite else 1)
    check_size(n, arrays, "the fit", "use fewer levels")
    arranged = arrange(replace(problem, X=absorbed.X), codes, as_dummies=problem.factor is None)
    if arranged.dependence:
        raise effects.dependent_columns(absorbed, arranged.dependence)
    if problem.factor is not None:
        return solve_with_effects(problem, arranged)
    return Solution(
        problem, estimate_dummies(problem, absorbed.X, arranged, effects.first_dummy(absorbed))
    )
