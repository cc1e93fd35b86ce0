"""The fits that cannot be traced, made one at a time by `rq` and `cqr` themselves.

A penalised path and a factor's effects change their shapes as they go. So do some kinds of
auxiliary information, which also read a frame's columns by name.
"""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxqr.estimation.options import FOLDS
from jaxqr.study.fitting import Errors, Method, with_inference
from jaxqr.study.outcomes import Outcome

REPLICATE_BYTES = 2**24  # what a replicate on the host counts for: it puts 32 of them in a chunk


def fit_on_host(
    method: Method, key: Array, X: Any, y: Any, weights: Any = None, aux: Any = None
) -> tuple[Outcome, list[str]]:
    """The outcome, and the names of its slopes. X and y may be a formula and a frame."""
    from jaxqr.api import cqr, rq

    estimator, (high, low) = method.estimator, np.asarray(jax.random.key_data(key)).tolist()
    options: dict[str, Any] = {"weights": weights, "aux": aux, "kernel": estimator.kernel}
    options["bandwidth"] = "auto" if estimator.smoothing == "auto" else estimator.bandwidth or 0
    if estimator.penalty:
        options["strength"] = "cv" if estimator.strength is None else estimator.strength
        options |= {"penalty": estimator.penalty, "folds": estimator.folds or FOLDS}
    fit: Any
    if estimator.method == "cqr":
        fit = cqr(X, y, estimator.K[0], seed=low, **options)
    else:
        fit = rq(X, y, estimator.tau[0], seed=low, **options)

    slopes = fit.params.drop("Intercept", errors="ignore")
    terms = list(slopes.index)
    if estimator.refit and slopes.any():
        slopes = fit.refit().params.reindex(terms, fill_value=0.0)
    outcome, errors, drawn = Outcome(slopes.to_numpy()), None, None
    if estimator.needs_sandwich:
        table = fit.tidy(1 - method.confidence).set_index("term").loc[terms]
        std_error, *rest = table[["std_error", "conf_low", "conf_high", "p_value"]].to_numpy().T
        errors = Errors(std_error, fit.uncertainty.marginals.df[-len(terms) :], *rest)
    if estimator.bootstrapped:
        resampling = method.resampling
        draws = fit.bootstrap(resampling.draws, high << 32 | low, resampling.scheme, progress=False)
        drawn = draws.estimates[terms].to_numpy()
        outcome = outcome._replace(
            infeasible_resamples=draws.out_of_reach,
            unsolved_resamples=draws.failed - draws.out_of_reach,
        )
    return with_inference(method, outcome, errors, drawn), terms
