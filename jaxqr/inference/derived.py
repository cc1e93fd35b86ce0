"""The uncertainty of a function of some estimates: by the delta method, or on each draw."""

from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np
from jax import Array

from jaxqr.inference.intervals import bootstrap_covariance
from jaxqr.inference.uncertainty import Uncertainty
from jaxqr.runtime.traces import run_once

_NO_SLOPE = (
    "its derivative in the coefficients is 0 or not finite, so the delta method cannot show how "
    "it varies; derive it from a fit with se='boot'"
)


def derived(found: Uncertainty, function: Callable[[Array], Array]) -> Uncertainty:
    """`function` maps all the coefficients to a vector, in JAX."""
    if all(found.reasons):
        values = run_once(function, found.coefficients)
        return Uncertainty.lacking(values, found.reasons[-1:] * len(values))

    def everything(coefficients: Array, draws: Array | None) -> tuple:
        on_draws = None if draws is None else jax.vmap(function)(draws)
        return function(coefficients), jax.jacfwd(function)(coefficients), on_draws

    values, jacobian, draws = run_once(everything, found.coefficients, found.draws)
    smooth = np.isfinite(jacobian).all(axis=1) & jacobian.any(axis=1)
    jacobian = np.where(smooth[:, None], jacobian, 0)
    linear = found.combined(jacobian, values)
    if draws is None:
        pairs = zip(linear.reasons, smooth, strict=True)
        return replace(linear, reasons=[reason if ok else _NO_SLOPE for reason, ok in pairs])

    # Without a derivative, nothing shows which of the coefficients a function uses.
    using = found.combined(np.where(smooth[:, None], jacobian, 1))
    lost = (~np.isfinite(draws)).sum(axis=0)
    reasons = [
        reason or _not_finite(count, len(draws)) * bool(count)
        for reason, count in zip(using.reasons, lost, strict=True)
    ]
    draws = np.where(lost > 0, 0, draws)
    return replace(
        linear,
        reasons=reasons,
        unknown_bias=using.unknown_bias,
        loadings=np.eye(len(values)),
        inner_covariance=bootstrap_covariance(draws - draws[:1]),
        unit_df=linear.marginals.df,
        density_df=np.full(len(values), np.inf),
        draws=draws,
    )


def _not_finite(count: int, draws: int) -> str:
    return (
        f"it is not finite in {count:,} of the {draws:,} draws, and leaving those out would cut "
        f"off one side of its interval; derive it on a scale on which it always exists"
    )
