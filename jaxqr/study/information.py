"""Known means and linear regressions as auxiliary information in a compiled study.

The sources' own code reads pandas frames, and checks their values. Here the same conditions are
read from traced columns, and then go the way of `rq`'s. A sample for which `rq` would drop or
refuse a condition is marked, so that `rq` itself can fit it.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from math import isclose
from operator import mul
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxqr.auxiliary import rare
from jaxqr.auxiliary.deferred import Deferred, holds_tracers
from jaxqr.auxiliary.means import KnownMeans
from jaxqr.auxiliary.regression import ExternalRegression, lists_errors
from jaxqr.auxiliary.resolution import information_of
from jaxqr.auxiliary.source import Conditions
from jaxqr.auxiliary.tables import as_tuple, cells
from jaxqr.core.numerics import Array
from jaxqr.core.numerics.traced import gram, invert_psd
from jaxqr.study import least_squares
from jaxqr.study.columns import Untraceable, column, matrices
from jaxqr.weighting.calibration import Information
from jaxqr.weighting.moments import MeanMoments, RegressionMoments


def _static(default: Any) -> Any:
    return field(default=default, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Outside:
    """One source as arrays. It stands in for the `Source` in `information_of`."""

    rows: Any  # the means' values and subgroups, or the regression's X and y
    theta: Any
    root: Any = None  # of θ's covariance
    errors: Any = None
    nobs: Any = None
    includes_sample: bool = _static(False)
    regression: bool = _static(False)
    intercept: bool = _static(False)
    unknown: tuple[bool, ...] | bool = _static(False)
    survey: None = _static(None)

    @property
    def counted(self) -> bool:
        return self.nobs is not None


def read_sources(
    aux: Any, columns: Mapping[str, Any], overlaps: Callable[[], list[bool]] | None = None
) -> tuple[Outside, ...]:
    """`overlaps` says for each source whether its rows include the sample, if it must be asked."""
    sources, found = _listed(aux), []
    for place, given in enumerate(sources):
        source, traced = _with_stand_ins(given)
        if source.survey is not None and len(sources) > 1:
            raise Untraceable("several sources of one survey=")
        if type(source) is KnownMeans:
            outside = _means(source, traced, columns)
        elif type(source) is ExternalRegression and source.family == "linear":
            outside = _regression(source, traced, columns)
        else:
            raise Untraceable(f"{source!r:.60}")
        included = bool(source.includes_sample and source.counted)
        if source.includes_sample is None or getattr(source, "looks_for_sample", False):
            if overlaps is None:
                raise Untraceable("the search for the sample's rows", "give includes_sample=")
            included = overlaps()[place]
        nobs = jnp.asarray(traced.get("nobs", source.nobs), float) if source.counted else None
        found.append(replace(outside, nobs=nobs, includes_sample=included))
    return tuple(found)


def overlaps_in(aux: Any, columns: Mapping[str, Any]) -> list[bool]:
    """For each source, whether `rq` finds that its rows include these untraced ones."""
    frame = pd.DataFrame(jax.device_get(dict(columns)))
    return [bool(source.applied_to(frame).includes_sample) for source in _listed(aux)]


def _listed(aux: Any) -> list[Any]:
    return list(aux) if isinstance(aux, list | tuple) else [aux]


def _with_stand_ins(given: Any) -> tuple[Any, dict[str, Any]]:
    """A source that has ones for its traced figures, and the arguments that hold those."""
    if not isinstance(given, Deferred):
        return given, {}
    if given.make == ExternalRegression.fit:
        return _with_stand_ins(_fitted(*given.args))
    signature = inspect.signature(given.make.__init__)
    arguments = signature.bind(None, *given.args, **given.keywords).arguments
    del arguments["self"]
    traced = {name: value for name, value in arguments.items() if holds_tracers(value)}
    if others := traced.keys() - {"means", "coef", "se", "cov", "nobs"}:
        raise Untraceable(f"a traced {min(others)}=")
    return given.make(**arguments | _ones(traced)), traced


def _fitted(formula: str, data: Any, includes_sample: Any, plain: bool) -> Any:
    X, y, design = matrices(formula, data)
    if not (plain and design.intercept):
        raise Untraceable("an outside fit other than plain least squares with an intercept")
    coef, cov = least_squares.solve(X, y, jnp.ones_like(y))
    return ExternalRegression(formula, coef, cov, len(y), includes_sample=includes_sample)


def _ones(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _ones(part) for key, part in value.items()}
    return np.ones(jnp.shape(jnp.asarray(value)))[()]


def _flat(value: Any) -> Array:
    if isinstance(value, Mapping):
        return jnp.concat([_flat(part) for part in value.values()])
    return jnp.ravel(jnp.asarray(value, float))


def _means(source: KnownMeans, traced: dict[str, Any], columns: Mapping[str, Any]) -> Outside:
    if source.percent or source.population or source.subgroup_rows:
        raise Untraceable("a table of percentages, counts or totals", "give means and shares")
    by = as_tuple(source.by)
    targets = {
        (key, cell): target
        for key, table in source.means.items()
        for cell, target in cells(table, "a target").items()
    }

    def rows_in(names: tuple[str, ...], levels: tuple) -> Array:
        pairs = zip(names, levels, strict=True)
        return reduce(mul, (column(columns, name) == float(level) for name, level in pairs), 1.0)

    def value(key: Any, cell: tuple) -> Array:
        return rows_in(as_tuple(key), cell[len(by) :]) if cell[len(by) :] else column(columns, key)

    values = {figure: value(*figure) for figure in targets}
    if not (source.se or source.cov is not None or "means" in traced):
        for figures in _full_sets(targets, len(by)):
            # The last share follows from the others, unless a row has none of the levels.
            strays = rows_in(by, figures[0][1][: len(by)]) > sum(values[f] for f in figures)
            values[figures[0]] = jnp.where(strays, jnp.nan, values[figures[0]])
            del values[figures[-1]], targets[figures[-1]]
    members = jnp.stack([rows_in(by, c[: len(by)]) for _, c in values], axis=1) if by else None

    errors = {(key, c): error for key, table in source.se.items() for c, error in table.items()}
    if "se" in traced:
        errors = dict(zip(errors, _flat(traced["se"]), strict=True))
    names = [key for key, _ in targets]
    return Outside(
        (jnp.stack(list(values.values()), axis=1), members),
        _flat(traced.get("means", targets)),
        _root(traced["cov"]) if "cov" in traced else source.given_root(names, names),
        jnp.array([errors.get(figure, np.nan) for figure in targets]) if errors else None,
    )


def _full_sets(targets: dict[tuple, float], depth: int) -> list[list[tuple]]:
    """Sets of shares that sum to 1. A cell's first `depth` levels name its subgroup."""
    sets: dict[tuple, list[tuple]] = {}
    for key, cell in (figure for figure in targets if figure[1][depth:]):
        sets.setdefault((key, cell[:depth]), []).append((key, cell))
    return [s for s in sets.values() if len(s) > 1 and isclose(sum(map(targets.__getitem__, s)), 1)]


def _regression(
    source: ExternalRegression, traced: dict[str, Any], columns: Mapping[str, Any]
) -> Outside:
    X, y, design = matrices(source.formula, columns)
    size, (places, root, errors) = X.shape[1] + design.intercept, source.figures(design)
    if "cov" in traced:
        root, errors = _root(traced["cov"]), None
        root = jnp.where(lists_errors(root), jnp.nan, root)
    if "se" in traced:
        named = isinstance(traced["se"], Mapping)
        errors = _flat(
            [traced["se"][term] for term in source.coef.index] if named else traced["se"]
        )

    def by_term(values: Any) -> Array | None:
        if values is None:
            return None
        values = jnp.asarray(values, float)
        return jnp.zeros((size, *values.shape[1:])).at[np.array(places)].set(values)

    return Outside(
        (X, y),
        by_term(_flat(traced.get("coef", source.coef))),
        by_term(root),
        by_term(errors),
        regression=True,
        intercept=design.intercept,
        unknown=tuple(place not in places for place in range(size)),
    )


def _root(cov: Any) -> Array:
    return jnp.linalg.cholesky(jnp.atleast_2d(jnp.asarray(cov, float)))


def information(sources: Sequence[Outside], weights: Array, equal: bool) -> tuple[Information, Any]:
    """And whether only `rq` can settle this sample. `equal` says that the weights are 0 or 1."""
    shares, rows = weights / weights.sum(), (weights > 0).sum()
    parts = [_conditions(source, shares) for source in sources]
    found = information_of(sources, parts, shares, rows_alike=equal)

    g = found.moments(found.data, found.theta)
    unsettled = ~invert_psd(gram(g - shares @ g, shares))[1]  # repeated, constant or missing
    for root in found.independent_root, found.shared_root:
        unsettled |= root is not None and ~jnp.isfinite(root).all()
    for source, part in zip(sources, parts, strict=True):
        if source.includes_sample:
            unsettled |= source.nobs < rows
        if source.errors is not None:
            unsettled |= (source.errors < 0).any()
        if source.regression:
            counts = ((part.data[1] != 0) & (weights[:, None] > 0)).sum(axis=0)
            unsettled |= rare.are_few(counts, rows).any()
    return found, unsettled


def _conditions(source: Outside, shares: Array) -> Conditions:
    theta, names = source.theta, [""] * len(source.theta)
    moments, data = MeanMoments(), source.rows
    if source.regression:
        X, y = source.rows
        Z = instruments = X
        if source.intercept:
            Z, instruments = map(least_squares.with_intercept, (X, X - shares @ X))
        moments, data = RegressionMoments(), (instruments, Z, y)  # type: ignore[assignment]
        if (free := np.flatnonzero(source.unknown)).size:
            inverse = invert_psd(gram(Z[:, free], shares))[0]
            theta = theta.at[free].set(inverse @ ((shares * (y - Z @ theta)) @ Z[:, free]))
    unknown = np.array(source.unknown)
    return Conditions(moments, data, theta, names, names, source.root, unknown, source.errors)
