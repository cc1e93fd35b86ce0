"""`study.estimator`: the estimator that `infer` takes, with its intervals, in a Python study."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, update_wrapper
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxqr.auxiliary.deferred import holds_tracers
from jaxqr.core.resampling import bootstrap, influence
from jaxqr.core.status import Status
from jaxqr.errors import JaxqrError
from jaxqr.estimation.sampling import INDEPENDENT
from jaxqr.inference.intervals import KINDS, bootstrap_covariance, bootstrap_interval
from jaxqr.inference.sandwich import Influences, sandwich
from jaxqr.inference.student import critical_value, two_sided
from jaxqr.inputs import arguments, frames
from jaxqr.inputs.returned import UNNAMED, Flattened
from jaxqr.runtime.traces import run_once
from jaxqr.study.outcomes import USUAL_CONFIDENCE, Outcome
from jaxqr.study.rows import parts_of


def estimator(
    estimator: Callable[..., Any],
    *,
    interval: str | Sequence[str] | None = "percentile",
    draws: int = 200,
    confidence: float = USUAL_CONFIDENCE,
) -> Callable[..., Outcome]:
    """`estimator(columns, weights)` as an estimator for `simulate`, on independent rows.

    It gets what the design returns, such as a dict of columns or `(X, y)`; of `(formula, frame)`,
    the frame. It also gets the grid's values that it names as further parameters.

    `interval` is "percentile", "basic" or "normal" from `draws` resamples, or "influence" from the
    derivative in the weights; or a list of them, or None. The first also gives the standard errors
    and p-values. Failed draws are counted and left out.
    """
    if not callable(estimator):
        raise JaxqrError(f"estimator takes a function of (columns, weights), not {estimator!r:.60}")
    listed = interval if isinstance(interval, list | tuple) else [interval] * (interval is not None)
    kinds = [arguments.one_of(kind, "interval", [*KINDS, "influence"]) for kind in listed]
    if not (isinstance(confidence, Real) and 0 < confidence < 1):
        raise JaxqrError(f"confidence is {confidence}; it must lie inside (0, 1), such as 0.95")
    infer = partial(_outcome, kinds, arguments.whole_number(draws, "draws", 2), 1 - confidence)
    fixed = estimator.keywords if isinstance(estimator, partial) else {}

    def run(key: Array, data: Any, **values: Any) -> Outcome:
        flat = Flattened(partial(estimator, **values), "the estimator")
        given = key, *_columns_and_weights(data)
        if holds_tracers(given):
            return _by_term(infer(flat, *given), kinds, flat.terms)
        return _by_term(run_once(partial(infer, flat), *given), kinds, flat.terms)

    # The grid reads the estimator's own parameters from the signature.
    update_wrapper(run, estimator, updated=()).__dict__["confidence"] = float(confidence)
    return partial(run, **fixed) if fixed else run


def _columns_and_weights(data: Any) -> tuple[Any, Any]:
    weights = None
    if isinstance(data, tuple | list) and data and isinstance(data[0], str):
        _, data, weights, _ = parts_of(data)
    if frames.is_frame(data) and not isinstance(data, Mapping):
        found = frames.columns(data, frames.column_names(data))[0].items()
        data = {name: frames.numbers(each) for name, each in found if frames.holds_numbers(each)}
    counts = {np.shape(leaf)[0] for leaf in jax.tree.leaves(data) if np.ndim(leaf)}
    if len(counts) != 1:
        raise JaxqrError(
            f"study.estimator needs a design whose arrays all have the rows as their first axis; "
            f"their lengths are {sorted(counts)}"
        )
    given = data, np.ones(counts.pop()) if weights is None else weights
    return jax.tree.map(
        lambda leaf: leaf if isinstance(leaf, Array) else np.asarray(leaf, float), given
    )


def _outcome(
    kinds: list[str],
    draws: int,
    alpha: float,
    flat: Flattened,
    key: Array,
    data: Any,
    weights: Array,
) -> Outcome:
    columns, weights = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), (data, weights))
    estimates, status = flat(columns, weights)
    outcome = Outcome(estimates, status=status)

    def vector(weights: Array) -> Array:
        return flat(columns, weights)[0]

    errors, ends = {}, {}
    if "influence" in kinds:
        rows, endless = influence(vector, weights), jnp.full_like(estimates, jnp.inf)
        rows = rows - rows.mean(axis=0)
        found = sandwich(Influences(rows, rows[:0], endless), INDEPENDENT, len(rows) - 1)
        # An exact estimator has no derivative to go by, and so no interval.
        error = jnp.sqrt(found.covariance.diagonal())
        error = jnp.where(error > 0, error, jnp.nan)
        reach = critical_value(found.df, alpha) * error
        ends["influence"] = estimates - reach, estimates + reach
        errors["influence"] = error, found.df
    if resampled := [kind for kind in kinds if kind in KINDS]:
        drawn, statuses = bootstrap(partial(flat, columns), key, weights, draws)
        failed, infeasible = ~jnp.isfinite(drawn).all(axis=1), statuses == Status.INFEASIBLE
        drawn = jnp.where(failed[:, None] | (2 * failed.sum() >= draws), jnp.nan, drawn)
        outcome = outcome._replace(
            infeasible_resamples=infeasible.sum(), unsolved_resamples=(failed & ~infeasible).sum()
        )
        for kind in resampled:
            ends[kind] = bootstrap_interval(drawn, estimates, alpha, kind)
            errors[kind] = jnp.sqrt(bootstrap_covariance(drawn).diagonal()), len(weights) - 1.0
    if not kinds:
        return outcome
    (error, df), (low, high) = errors[kinds[0]], zip(*(ends[kind] for kind in kinds), strict=True)
    pvalue = two_sided(estimates / error, df)
    return outcome._replace(low=low, high=high, std_error=error, pvalue=pvalue)


def _by_term(outcome: Outcome, kinds: list[str], terms: list[str]) -> Outcome:
    """As dicts, unless the estimator gave its numbers no names."""

    def named(numbers: Any) -> Any:
        unnamed = all(term.partition("[")[0] == UNNAMED for term in terms)
        return numbers if unnamed or numbers is None else dict(zip(terms, numbers, strict=True))

    changes = {name: named(getattr(outcome, name)) for name in ("estimate", "std_error", "pvalue")}
    for side in ("low", "high") if kinds else ():
        changes[side] = dict(zip(kinds, map(named, getattr(outcome, side)), strict=True))
    return outcome._replace(**changes)
