"""`rq`, `cqr` and `path`."""

import sys
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.estimation.options import FOLDS
from jaxqr.fitting import Call, fit
from jaxqr.inference.methods import Settings
from jaxqr.inputs import arguments
from jaxqr.inputs.level_weights import checked
from jaxqr.inputs.sampling import SamplingArguments
from jaxqr.results.fit import Fit
from jaxqr.results.penalised.options import Request, request_of

if TYPE_CHECKING:
    from jaxqr.results.penalised.path import Path

_DRAWS = 200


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
    reweight: Any = None,
    event: Any = None,
    censoring: str = "right",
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
        reweight: A `Missing`, a `Propensity` or a `Weighting`, or a list of them. They estimate
            weights in that order, and `aux` comes after them.
        event: For a censored outcome, a column or an array that is 1 where y was observed.
        censoring: "right" where a censored row's true value is above its y, or "left".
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
    call = Call(
        formula=formula,
        data=data,
        scope=_callers_variables(),
        taus=arguments.quantile_levels(tau, "tau"),
        composite=False,
        several=np.ndim(tau) > 0,
        sampling=SamplingArguments(
            weights, cluster, strata, replicate_weights, subset, time, event
        ),
        reweight=reweight,
        aux=aux,
        adjusted=adjusted,
        bandwidth=bandwidth,
        kernel=kernel,
        settings=Settings(se, draws, seed),
        penalty=request_of(penalty, strength, free, standardize, folds),
        intercept=intercept,
        censoring=censoring,
    )
    return fit(call)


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
    reweight: Any = None,
    event: Any = None,
    censoring: str = "right",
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
    arguments are those of `rq`, but `event` is refused.
    """
    taus = arguments.composite_levels(levels)
    call = Call(
        formula=formula,
        data=data,
        scope=_callers_variables(),
        taus=taus,
        composite=True,
        several=True,
        sampling=SamplingArguments(
            weights, cluster, strata, replicate_weights, subset, time, event
        ),
        reweight=reweight,
        aux=aux,
        adjusted=adjusted,
        bandwidth=bandwidth,
        kernel=kernel,
        settings=Settings(se, draws, seed),
        penalty=request_of(penalty, strength, free, standardize, folds),
        censoring=censoring,
        level_weights=checked(level_weights, levels, taus),
    )
    return fit(call)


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
    reweight: Any = None,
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
    call = Call(
        formula=formula,
        data=data,
        scope=_callers_variables(),
        taus=taus,
        composite=composite,
        several=composite,
        sampling=SamplingArguments(weights, cluster, strata, replicate_weights, subset, time),
        reweight=reweight,
        aux=aux,
        adjusted=adjusted,
        bandwidth=("auto" if composite else 0) if bandwidth is None else bandwidth,
        kernel=kernel,
        settings=Settings(None, _DRAWS, 0),
        penalty=Request.for_path(penalty, strengths, free, standardize),
        intercept=intercept,
        level_weights=checked(level_weights, levels, taus),
    )
    return fit(call)


def _callers_variables() -> Mapping[str, Any]:
    caller = sys._getframe(2)
    return ChainMap(caller.f_locals, caller.f_globals)
