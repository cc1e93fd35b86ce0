"""Our objects that a pickle names by their classes: all those of 0.1.0, and reports since."""

from typing import Any

import numpy as np

from jaxqr.core.kernels import get_kernel
from jaxqr.storage.old import format1
from jaxqr.storage.old.calls import Call, Read, label
from jaxqr.storage.old.first_formulas import formula_design

Record = dict[str, Any]

_MAIN = "Fit", "Bootstrap", "ExternalRegression", "KnownMeans", "KnownQuantiles", "Moments"
_TUPLES = {
    "Rows": "kept weights clusters missing weightless",
    "Settings": "method draws seed",
    "Estimate": "coefficients weights bandwidth scale unique status calibration",
    "Calibration": "weights theta multiplier shift statistic rows status out_of_reach",
    "Draws": "coefficients status out_of_reach",
    "AuxTest": "statistic df pvalue",
    "WaldTest": "statistic df df_denom pvalue",
    "ProcessTest": "statistic pvalue term tau",
    "Grid": "header rows title footer alignment",
}
_FUNCTIONS = {
    "jaxqr._mean_moments": ("", "MeanMoments", {}),
    "jaxqr.regression_moments": ("", "RegressionMoments", {"family": "linear"}),
}
_TESTS = {"AuxTest": "information test", "WaldTest": "Wald test", "ProcessTest": "process test"}
_TAIL = 40  # bandwidths, beyond which no kernel has any mass left
_MOST_STEPS = 1000


def record_of(call: Call, read: Read) -> Record | None:
    """None for any other call."""
    if not label(call).startswith("jaxqr.") or call.module.startswith("jaxqr.study"):
        return None
    if call.name in _MAIN:
        return format1.record_of(_in_format_1(call, read))
    if call.name in _TESTS:
        return {"kind": _TESTS[call.name], "test": _in_format_1(call, read)[2]}
    if call.name == "Summary":
        return {"kind": "summary", "text": read(call.args[0]), "html": read(call.fields["html"])}
    if call.name == "Comparison":
        return {"kind": "table", "cells": _in_format_1(call.fields["_grid"], read)[2]}
    if call.name == "Diagnostics":
        found = _in_format_1(call, read)[2]
        renamed = {"kind": "diagnostics", "test": found["test"][2], "rows": found["nobs"]}
        return {"exact": []} | found | renamed
    if call.name == "ReplicateWeights":
        return {"kind": "replicate weights", "arguments": _replicates(read(call.fields))}
    if call.name in ("QuantileRegressor", "CompositeQuantileRegressor"):
        composite = call.name != "QuantileRegressor"
        return {"kind": "regressor", "composite": composite, "attributes": read(call.fields)}
    return None


def _in_format_1(part: Any, read: Read) -> Any:
    if isinstance(part, type) and label(part) in _FUNCTIONS:
        return _FUNCTIONS[label(part)]
    if not (isinstance(part, Call) and label(part).startswith("jaxqr.")):
        return read(part)
    if part.name == "FormulaDesign":
        return "", part.name, formula_design(part.fields, read)
    if part.name == "_Frozen":
        return "", "FrozenMoments", {"arguments": read(part.args)}
    if part.name == "_Stacked":
        parts = [_in_format_1(each, read) for each in part.fields["parts"]]
        return "", "StackedMoments", {"parts": parts, "sizes": read(part.fields["sizes"])}
    fields = part.fields
    if part.name in _TUPLES:
        fields = dict(zip(_TUPLES[part.name].split(), part.args, strict=True))
    if part.name == "Fit" and (inference := fields.pop("uncertainty", None)):
        # Only its draws are kept, since that release's sandwich could be wrong.
        fields["_own_draws"] = inference.args[-1]
    fields = {name: _in_format_1(each, read) for name, each in fields.items()}
    if part.name == "Fit":
        estimate = fields["estimate"][2]
        estimate["smoothing_shifts"] = _smoothing_shifts(fields["problem"][2], estimate)
    return "", part.name, fields


def _smoothing_shifts(problem: Record, estimate: Record) -> Any:
    """The smoothed loss's intercepts b, at which Σ w K((b − r) / h) = τ, less the exact ones."""
    if not problem["composite"] or problem["smoothing"] == "exact":
        return 0.0
    from scipy.optimize import brentq

    intercepts, slopes = np.split(estimate["coefficients"], [len(problem["taus"])])
    residuals, width = problem["y"] - problem["X"] @ slopes, float(estimate["bandwidth"])
    cdf, weights = get_kernel(problem["kernel"]).cdf, estimate["weights"]

    def shift(intercept: float, tau: float) -> float:
        scaled = (residuals - intercept) / width
        ends = scaled.min() - _TAIL, scaled.max() + _TAIL
        return width * brentq(lambda u: weights @ cdf(u - scaled) - tau, *ends, maxiter=_MOST_STEPS)

    with np.errstate(over="ignore"):
        return np.array(list(map(shift, intercepts, problem["taus"])))


def _replicates(given: Record) -> Record:
    """Arguments that were left out had been filled in."""
    kind = "Fay" if given["rho"] else given["type"]
    plain = kind != "JKn" and (given["rscales"] == 1).all()
    return given | {
        "type": kind,
        "rho": given["rho"] if kind == "Fay" else None,
        "rscales": None if plain else given["rscales"],
    }
