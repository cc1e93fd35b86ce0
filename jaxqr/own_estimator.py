"""`infer`."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxqr.core.status import Status
from jaxqr.errors import JaxqrError
from jaxqr.estimation.own import OwnEstimator
from jaxqr.estimation.resampling import check_draws
from jaxqr.estimation.sampling import Sampling
from jaxqr.inference import own
from jaxqr.inputs import arguments
from jaxqr.inputs.own_columns import own_sample
from jaxqr.inputs.returned import Flattened
from jaxqr.inputs.sampling import SamplingArguments
from jaxqr.inputs.terms import few_of
from jaxqr.results.notes import on_few_units
from jaxqr.results.quantities import OwnFit, Quantities
from jaxqr.results.summary import about_units
from jaxqr.runtime import forks

_HINT = "; to choose rows, multiply the weights by a condition"


def infer(
    estimator: Callable[[Any, Any], Any],
    data: Any,
    *,
    weights: Any = None,
    cluster: Any = None,
    strata: Any = None,
    time: Any = None,
    se: str = "boot",
    draws: int = 200,
    seed: int = 0,
    dropna: bool = True,
) -> Quantities:
    """Standard errors, intervals and tests for an estimator of your own.

    >>> def ratio(columns, weights):
    ...     return {"ratio": weights @ columns["spent"] / (weights @ columns["earned"])}
    >>> infer(ratio, {"spent": [1, 4, 4], "earned": [3, 6, 9]}, se="influence").params["ratio"]
    np.float64(0.5)

    Args:
        estimator: A JAX function of a dict of float64 columns and of the rows' weights. It returns
            a number, an array, a dict of those, or a result of `jaxqr.core`. It must weight every
            sum over rows, since the weights are all that a draw changes.
        data: A pandas or polars frame, or a dict of columns and matrices.
        weights: As in `rq`. The estimator gets them on their own scale, or else ones.
        cluster: As in `rq`, and so are `strata` and `time`.
        se: "boot" resamples. "influence" differentiates in the weights, which suits an estimator
            that is smooth in them.
        draws: The number of draws of `se="boot"`. Those that are not finite count as failed.
        seed: Their seed.
        dropna: Drop the rows that lack a value in a column that the estimator reads. Turn it off
            for an estimator that deals with NaN itself.
    """
    if not callable(estimator):
        raise JaxqrError(
            f"infer first takes a function of (columns, weights), not {type(estimator).__name__}"
        )
    arguments.one_of(se, "se", ("boot", "influence"))
    draws = arguments.whole_number(draws, "draws", least=2)
    seed = arguments.whole_number(seed, "seed", least=0)
    design = SamplingArguments(weights, cluster, strata, time=time)
    flat = Flattened(estimator, "the estimator", _HINT)

    forks.start_jax()
    with jax.enable_x64(True), np.errstate(all="ignore"):
        numbers, texts, base, rows = own_sample(flat, data, design, dropna)
        if len(base) < 2:
            raise JaxqrError("only one row is complete and has weight; standard errors need more")
        compiled = OwnEstimator(lambda columns, w: flat(columns | texts, w), numbers, base)
        estimates, status = compiled.at(base)
        _require_finite(estimates, int(status), flat.terms)
        if se == "boot":
            check_draws(draws, len(estimates))
            found, failed = own.by_draws(compiled, estimates, rows.sampling, draws, seed)
            method = _about_draws(rows.sampling, failed)
        else:
            found, failed = own.by_influence(compiled, estimates, rows.sampling), np.zeros(0)
            method = "derivatives in the weights" + about_units(rows.sampling)
    if all(found.reasons):
        found.require()

    notes = on_few_units(rows.sampling)
    if failed.any():
        notes.append(
            f"{failed.sum():,} draws failed and are left out. If those are the ones that would "
            f"have moved the estimates most, the intervals are too narrow."
        )
    name = getattr(getattr(estimator, "func", estimator), "__name__", type(estimator).__name__)
    origin = OwnFit(name, len(base), rows, se, method, int(failed.sum()), notes)
    return Quantities(flat.terms, flat.groups, found, origin, is_derived=False)


def _require_finite(estimates: np.ndarray, status: int, terms: list[str]) -> None:
    if status:
        raise JaxqrError(f"the estimator failed on the data: {Status(status).remedy}")
    if lost := np.array(terms)[~np.isfinite(estimates)].tolist():
        raise JaxqrError(
            f"the estimator is not finite on the data, for {few_of(lost)}; look for a division "
            f"by 0, a logarithm of 0 or a solver whose status is not OK"
        )


def _about_draws(sampling: Sampling, failed: np.ndarray) -> str:
    what = sampling.resampled_units
    if sampling.crossed is not None:
        what = "each set of clusters, and their intersections"
    return f"{failed.size:,} draws, resampling {what}; {failed.sum():,} failed"
