"""`study.regression`: least squares, `rq` or `cqr` as an estimator of a Python study."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxqr import tomlfile
from jaxqr.auxiliary.deferred import holds_tracers
from jaxqr.core.numerics.rows import padded_size
from jaxqr.errors import JaxqrError
from jaxqr.runtime import compiled
from jaxqr.study.columns import Untraceable
from jaxqr.study.config import Estimator, Resampling
from jaxqr.study.fitting import Method
from jaxqr.study.host import fit_on_host
from jaxqr.study.labels import Labelled, numbered
from jaxqr.study.outcomes import LEFT_TO_HOST, USUAL_CONFIDENCE, Outcome
from jaxqr.study.rows import Parts, Rows, concrete_rows, fit_rows, labels_of, parts_of, traced_rows

FROM_GRID = "grid"  # as an option's value


def regression(
    method: str,
    *,
    interval: str | Sequence[str] | None = None,
    confidence: float | None = None,
    draws: int | str | None = None,
    scheme: str | None = None,
    **options: Any,
) -> "Regression":
    """The slopes of "ols", "rq" or "cqr" as an estimator for `simulate`.

    The design returns `(X, y)` or `(formula, frame)`. Row weights may follow, and so may an `aux`
    as `rq` takes it. The weights are used unless `weighted=False`, and `aux` if `aided=True`.

    `interval` is "sandwich", "percentile", "basic" or "normal", or a list of them, at the level
    `confidence`, by default 0.95. `draws` and `scheme` are the bootstrap's. The other `options` are
    `K`, `tau`, `bandwidth`, `kernel`, `tests`, `penalty`, `strength`, `folds` and `refit`, as in a
    TOML study. An option that is left out, or is "grid", takes the grid's value of that name.
    """
    if interval is not None:
        if "intervals" in options:
            raise JaxqrError("regression got both interval and intervals; give one of them")
        options["intervals"] = interval if isinstance(interval, str) else list(interval)
    options |= {"method": method, "confidence": confidence, "draws": draws, "scheme": scheme}
    return Regression({name: value for name, value in options.items() if value is not None})


class Regression:
    """A function of a key, a data set and any of the grid's values, which returns an `Outcome`."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.asks_for = [k for k, v in options.items() if isinstance(v, str) and v == FROM_GRID]
        self._options = {k: v for k, v in options.items() if k not in self.asks_for}
        self._estimator = _method(self._options).estimator
        if unknown := set(self.asks_for) - set(self.open_options):
            raise JaxqrError(
                f"{min(unknown)} cannot come from the grid; for this regression, "
                f"{', '.join(self.open_options) or 'no option'} can"
            )

    @property
    def open_options(self) -> list[str]:
        """Those that a grid can set."""
        method, bootstrapped = self._estimator.method, self._estimator.bootstrapped
        applies = {
            "tau": method == "rq",
            "K": method == "cqr",
            "bandwidth": method != "ols",
            "kernel": method != "ols",
            "strength": bool(self._estimator.penalty),
            "draws": bootstrapped,
            "scheme": bootstrapped,
        }
        return [name for name in applies if applies[name] and name not in self._options]

    def method(self, values: Mapping[str, Any]) -> Method:
        """With the `open_options` among the values of a cell."""
        for name in set(self.asks_for) - set(values):
            raise JaxqrError(f'regression has {name}="grid", but the grid has no {name!r}; add it')
        for name in set(values) - set(self.open_options):
            raise JaxqrError(f"this regression takes no value for {name!r} from a grid")
        found = _method(self._options | dict(values))
        for name in _idle(self._options, found, "bandwidth" in values):
            warnings.warn(f"regression has no use for its {name}=; leave it out", stacklevel=2)
        return found.varying(values)

    def __call__(self, key: Array, data: Any, **values: Any) -> Outcome:
        method = self.method(values)
        outcome, labels = fit(method, key, data)
        if labels is None:
            return by_name(method, outcome, lambda numbers: numbers)
        if holds_tracers(outcome):
            return by_name(method, outcome, lambda numbers: dict(zip(labels, numbers, strict=True)))
        import pandas as pd

        return by_name(method, outcome, partial(pd.Series, index=labels))


def _method(options: dict[str, Any]) -> Method:
    options = dict(options)
    confidence = options.pop("confidence", USUAL_CONFIDENCE)
    weighted = options.pop("weighted", True)
    drawing = {name: options.pop(name) for name in Resampling.model_fields if name in options}
    estimator = tomlfile.validate(options, Estimator, "regression")
    if len(estimator.K) > 1 or len(estimator.tau) > 1:
        raise JaxqrError("regression takes one K or tau; put several on the grid")
    if not (isinstance(confidence, Real) and 0 < float(confidence) < 1):
        raise JaxqrError(f"confidence is {confidence}; it must lie inside (0, 1), such as 0.95")
    if not isinstance(weighted, bool):
        raise JaxqrError(f"weighted is {weighted!r:.60}; it must be True or False")
    if estimator.oracle:
        raise JaxqrError("'oracle' is for TOML studies; write a function that picks the columns")
    if estimator.reweighted:
        raise JaxqrError("'reweighted' is for TOML studies; write a function that calls rq or cqr")
    if estimator.aided and estimator.method == "ols":
        raise JaxqrError("'aided' is for 'rq' and 'cqr'; write a function for least squares")
    resampling = tomlfile.validate(drawing, Resampling, "regression")
    return Method(estimator, resampling, float(confidence), weighted)


def _idle(given: Collection[str], method: Method, bandwidth_varies: bool) -> list[str]:
    """The options that were given and change nothing."""
    estimator = method.estimator
    used = {
        "name": False,  # the keys of `estimators` are the names
        "confidence": bool(estimator.intervals),
        "draws": estimator.bootstrapped,
        "scheme": estimator.bootstrapped,
        "kernel": estimator.smoothing != "exact" or bandwidth_varies,
    }
    return [name for name in given if not used.get(name, True)]


def parts_for(methods: Sequence[Method], data: Any) -> Parts:
    """What the design returned, less what none of the methods is to use."""
    parts = parts_of(data)
    aided, weighted = any(m.estimator.aided for m in methods), any(m.weighted for m in methods)
    if aided and parts.aux is None:
        raise JaxqrError("an aided regression needs a design that returns (X, y, aux)")
    return Parts(*parts[:2], parts.weights if weighted else None, parts.aux if aided else None)


def fit(method: Method, key: Array, data: Any) -> tuple[Outcome, list[str] | None]:
    """On one data set, traced or not. With the slopes' labels, if they have any."""
    parts, estimator = parts_for([method], data), method.estimator
    method = method.varying(["tau", "bandwidth"])
    if holds_tracers((key, data)):
        if estimator.penalty:
            raise Untraceable("a penalised regression")
        rows, labels = traced_rows(parts)
        return _traced_once(rows, key, method.numbers(), method=method), labels
    parts = Parts(*(np.asarray(part) if isinstance(part, Array) else part for part in parts))
    named = isinstance(parts.X, str) or labels_of(parts.X) is not None
    if not (estimator.aided or estimator.penalty) and (read := concrete_rows(parts)):
        rows, terms = read
        padded = rows.padded(padded_size(len(rows.y)))
        outcome = compiled.call(_fit_one, (padded, key, method.numbers()), (("method", method),))
        if outcome.status != LEFT_TO_HOST:
            return outcome, terms if named else None
    if estimator.method == "ols":
        raise JaxqrError("'ols' needs an intercept and takes no bar; write a function for this")
    outcome, terms = fit_on_host(method, key, *parts)
    return outcome, terms if named else None


def _fit_one(rows: Rows, key: Array, numbers: dict[str, Any], method: Method) -> Outcome:
    return fit_rows([method], rows, key, numbers)[0]


_traced_once = jax.jit(_fit_one, static_argnames="method")


def by_name(method: Method, outcome: Outcome, label: Callable[[Any], Any]) -> Outcome:
    """With `label` applied to the numbers by term, and several intervals as dicts by kind."""
    kinds, changes = method.estimator.intervals, {"estimate": label(outcome.estimate)}
    if method.estimator.tests:
        changes |= {"std_error": label(outcome.std_error), "pvalue": label(outcome.pvalue)}
    for side in ("low", "high") if kinds else ():
        bounds = dict(zip(kinds, map(label, getattr(outcome, side)), strict=True))
        changes[side] = bounds if len(kinds) > 1 else bounds[kinds[0]]
    return outcome._replace(**changes)


def for_study(
    method: Method, outcome: Outcome, labels: list[str] | None, terms: list[str]
) -> Outcome:
    """Columns without labels answer to x1, x2 and so on, or else follow the order of the terms."""
    if labels is None and set(terms) <= set(numbers := numbered(len(outcome.estimate))):
        labels = numbers
    return by_name(method, outcome, partial(Labelled, labels=labels))
