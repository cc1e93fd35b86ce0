"""From what a Python design returns to the samples that its regressions are fitted on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxqr.auxiliary.deferred import Deferred
from jaxqr.errors import JaxqrError
from jaxqr.estimation.ties import too_tied_to_smooth
from jaxqr.study.columns import Untraceable, column, matrices
from jaxqr.study.fitting import Method, Sample, fit_all
from jaxqr.study.labels import numbered
from jaxqr.study.outcomes import LEFT_TO_HOST, Outcome

_FORMS = (
    "regression needs a design that returns (X, y), of n × p and n values, or (formula, frame); "
    "n weights and an aux may follow"
)


class Parts(NamedTuple):
    """As the design gave them."""

    X: Any  # or a formula
    y: Any  # or a frame
    weights: Any = None
    aux: Any = None


class Rows(NamedTuple):
    """As arrays. A row whose y is NaN is missing, which also serves for padding."""

    X: Any
    y: Any
    weights: Any
    tied: tuple  # whether `cqr` might not smooth this y: without the weights, and with them
    sources: tuple = ()  # of `information.Outside`

    def by_row(self, change: Any) -> "Rows":
        """With a function applied to every array that has a value for each row."""
        each = partial(jax.tree.map, change)
        sources = tuple(replace(source, rows=each(source.rows)) for source in self.sources)
        return Rows(each(self.X), each(self.y), each(self.weights), self.tied, sources)

    def padded(self, size: int) -> "Rows":
        def pad(array: Any) -> Any:
            widths = [(0, size - len(array))] + [(0, 0)] * (array.ndim - 1)
            return array.__array_namespace__().pad(array, widths, constant_values=np.nan)

        return self.by_row(pad)


def parts_of(data: Any) -> Parts:
    if not (isinstance(data, tuple | list) and len(data) >= 2):
        raise JaxqrError(_FORMS)
    X, y, *others = data
    if not isinstance(X, str):
        first = next(iter(X.values()), ()) if isinstance(X, Mapping) else X
        if np.ndim(y) != 1 or np.shape(first)[:1] != np.shape(y):
            raise JaxqrError(_FORMS)
    found: dict[str, Any] = {}
    for place, part in enumerate(others, 3):
        if part is None or (isinstance(part, list | tuple) and not part):
            continue
        is_weights = _could_be_weights(part, None if isinstance(X, str) else len(y))
        kind = "weights" if is_weights else "aux"
        if kind in found or not (is_weights or _is_aux(part)):
            raise JaxqrError(
                f"{_FORMS}, but it cannot use part {place}, which is {part!r:.60}. To keep a part "
                "from it, call it with data[:2] in a function of your own"
            )
        found[kind] = part
    return Parts(X, y, **found)


def _could_be_weights(part: Any, rows: int | None) -> bool:
    if isinstance(part, str):
        return rows is None
    if isinstance(part, list | tuple):
        return np.isscalar(part[0]) and rows in (None, len(part))
    return len(getattr(part, "shape", ())) == 1 and rows in (None, len(part))


def _is_aux(part: Any) -> bool:
    from jaxqr.auxiliary.source import Source

    sources = part if isinstance(part, list | tuple) else [part]
    return all(isinstance(source, Source | Deferred) for source in sources)


def traced_rows(
    parts: Parts, overlaps: Callable[[], list[bool]] | None = None
) -> tuple[Rows, list[str] | None]:
    """And the slopes' labels, if they have any. `overlaps` is as in `read_sources`."""
    X, y, weights, aux = parts
    if isinstance(X, str):
        columns, named = columns_of(parts), isinstance(weights, str)
        X, y, design = matrices(X, columns, reserved=(weights,) if named else ())
        if not design.intercept:
            raise Untraceable("a model without an intercept")
        labels, weights = design.terms, column(columns, weights) if named else weights
    else:
        labels, X, y = labels_of(X), _matrix(X, len(y)), jnp.asarray(y, float)
    if weights is not None and (weights := jnp.asarray(weights, float)).shape != y.shape:
        raise JaxqrError(f"the design returned {len(weights)} weights for {len(y)} rows")
    tied = _may_be_tied(X, y, None)
    rows = Rows(X, y, weights, (tied, tied if weights is None else _may_be_tied(X, y, weights)))
    if aux is None:
        return rows, labels
    from jaxqr.study.information import read_sources

    return rows._replace(sources=read_sources(aux, columns_of(parts), overlaps)), labels


def _kept(X: Array, y: Array, weights: Array | None) -> Array:
    complete = ~(jnp.isnan(y) | jnp.isnan(X).any(axis=1))
    return complete if weights is None else complete & ~jnp.isnan(weights) & (weights != 0)


def _may_be_tied(X: Array, y: Array, weights: Array | None) -> Array:
    """The rule needs the number of rows before tracing, so with rows left out any tie counts."""
    kept = _kept(X, y, weights)
    y = jnp.where(kept, y, jnp.nan)
    any_tie = (jnp.diff(jnp.sort(y)) == 0).any()
    return jnp.where(kept.all(), too_tied_to_smooth(y, X.shape[1]), any_tie)


def columns_of(parts: Parts) -> Mapping[str, Any]:
    """By the names that a source knows them by."""
    if not isinstance(parts.X, str):
        X = _matrix(parts.X, len(parts.y))
        return dict(zip(labels_of(parts.X) or numbered(X.shape[1]), X.T, strict=True), y=parts.y)
    if not isinstance(parts.y, Mapping):
        raise Untraceable("a frame", "return a dict of columns")
    return parts.y


def _matrix(X: Any, rows: int) -> Array:
    X = jnp.stack(list(X.values()), axis=1) if isinstance(X, Mapping) else X
    return jnp.asarray(X, float).reshape(rows, -1)


def labels_of(X: Any) -> list[str] | None:
    """Of a frame's columns, unless they are merely numbered."""
    names = list(X) if isinstance(X, Mapping) else list(getattr(X, "columns", []))
    return None if names == list(range(len(names))) else list(map(str, names))


def concrete_rows(parts: Parts) -> tuple[Rows, list[str]] | None:
    """As `rq` reads them, with the slopes' names. None for a model that only `rq` can fit."""
    from jaxqr.inputs.sample import from_arrays, from_formula
    from jaxqr.inputs.sampling import SamplingArguments

    sampling = SamplingArguments(parts.weights, None)
    if isinstance(parts.X, str):
        sample = from_formula(parts.X, parts.y, sampling, None, {})[0]
    else:
        sample = from_arrays(parts.X, parts.y, sampling, None, True)[0]
    if sample.absorption is not None or not sample.design.intercept:
        return None
    tied = too_tied_to_smooth(sample.y, sample.X.shape[1])
    return Rows(sample.X, sample.y, sample.rows.weights, (tied, tied)), list(sample.design.terms)


def fit_rows(
    methods: Sequence[Method], rows: Rows, key: Array, numbers: Mapping[str, Any] | None = None
) -> list[Outcome]:
    """As `fit_all`, with the status `LEFT_TO_HOST` where `rq` or `cqr` would go another way."""
    groups: dict[bool, list[int]] = {}
    for place, method in enumerate(methods):
        groups.setdefault(method.weighted and rows.weights is not None, []).append(place)
    outcomes: dict[int, Outcome] = {}
    for weighted, places in groups.items():
        alike = [methods[place] for place in places]
        found = _fit_alike(alike, rows if weighted else rows._replace(weights=None), key, numbers)
        outcomes.update(zip(places, found, strict=True))
    return [outcomes[place] for place in range(len(methods))]


def _fit_alike(methods: list[Method], rows: Rows, key: Array, numbers: Any) -> list[Outcome]:
    equal, estimators = rows.weights is None, [method.estimator for method in methods]
    rows = _complete(rows, any(each.bootstrapped for each in estimators))
    sample, unsettled = Sample(*rows[:3]), False
    if any(each.aided for each in estimators):
        from jaxqr.study.information import information

        known, unsettled = information(rows.sources, rows.weights, equal)
        sample = sample._replace(information=known)
    # `rq` says what is wrong with such weights.
    invalid = ~(jnp.isfinite(rows.weights) & (rows.weights >= 0)).all()
    # Here `cqr` would fit exactly, which a traced program could only by compiling both solvers.
    tied = rows.tied[not equal]

    def marked(outcome: Outcome, method: Method) -> Outcome:
        estimator = method.estimator
        left = invalid | (unsettled & estimator.aided) | (tied & (estimator.smoothing == "auto"))
        return outcome._replace(
            estimate=jnp.where(left, jnp.nan, outcome.estimate),
            status=jnp.where(left, LEFT_TO_HOST, outcome.status),
        )

    return list(map(marked, fit_all(methods, sample, key, numbers), methods))


def _complete(rows: Rows, in_front: bool) -> Rows:
    """A row that is missing or has no weight becomes a weightless copy of one that counts."""
    rows = rows.by_row(jnp.asarray)
    weights = jnp.ones_like(rows.y) if rows.weights is None else rows.weights
    out = ~_kept(rows.X, rows.y, rows.weights)
    order = jnp.argsort(out, stable=True) if in_front else jnp.arange(len(out))
    chosen = jnp.where(out[order], jnp.argmin(out), order)
    return rows.by_row(lambda array: array[chosen])._replace(
        weights=jnp.where(out, 0, weights)[order]
    )
