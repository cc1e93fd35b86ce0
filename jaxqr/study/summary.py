"""The rows of a study's tables."""

import re
from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.study.measures import Fits, Measured, known_mean, mean, ratio, standard_deviation
from jaxqr.study.outcomes import Replicates, StudyLayout
from jaxqr.study.tables import Row

BLOCK = 4096  # replicates turned into rows at a time
# The names of the columns made here, which a cell's own columns may not take.
RESERVED = re.compile(
    r"estimator|interval|term|truth|bias|sd|mse|coverage|width|failure_rate|cp|replicates?|estimate"
    r"|low|high|status|missing_intervals|.*_(se|mse|cp|eff|eff_theory|resamples|fits)"
)
# And those of a study whose estimators return standard errors, p-values or statistics.
_RESERVED_WITH_EXTRAS = re.compile(
    r"eff|eff_theory|std_error|missing_extras|(.*_)?(size|power|se_ratio|reject|pvalue)"
)


def check_names(layout: StudyLayout) -> None:
    """Refuse a statistic or a key of the grid that would take another column's name."""
    if not layout.extras:
        return
    keys = list(layout.cells[0])
    for key in filter(_RESERVED_WITH_EXTRAS.fullmatch, keys):
        raise JaxqrError(f"the tables have a column '{key}' of their own; rename it in grid")
    taken = set(keys)
    for estimator, extras in zip(layout.estimators, layout.extras, strict=True):
        for name in extras["statistics"]:
            column = f"{estimator}_{name}"
            reserved = RESERVED.fullmatch(name) or _RESERVED_WITH_EXTRAS.fullmatch(name)
            if reserved or RESERVED.fullmatch(column) or name in keys or column in taken:
                raise JaxqrError(
                    f"'{estimator}' returns a statistic '{name}', whose column the tables have "
                    "already; rename it"
                )
            taken.add(column)


def readers_rows(results: Replicates) -> list[Row]:
    """With extras, a row for each cell would be too wide for a page."""
    return (estimator_rows if results.layout.extras else cell_rows)(results)


def cell_rows(results: Replicates) -> list[Row]:
    layout, rows = results.layout, []
    for cell, settings in enumerate(layout.cells):
        fits = {name: Fits(results, cell, place) for place, name in enumerate(layout.estimators)}
        row = dict(settings)
        for name, fit in fits.items():
            row |= fit.mse().columns(f"{name}_mse")
        for name, fit in fits.items():
            row |= _efficiency(results, fit, f"{name}_eff")
        for name, fit in fits.items():
            for place, kind in layout.intervals_of(fit.estimator):
                alone = results.outcomes.low.shape[2] == 1
                row |= fit.coverage(place).columns("cp" if alone else f"{name}_{kind}_cp")
        for name, fit in fits.items():
            row |= _columns(fit.measures(), f"{name}_")
        each = [_counts(fit) for fit in fits.values()]
        counts = {key: sum(found[key] for found in each) for key in each[0]}
        row["failed_resamples"] = counts["infeasible_resamples"] + counts["unsolved_resamples"]
        rows.append(row | counts | {"replicates": results.outcomes.status.shape[1]})
    return rows


def estimator_rows(results: Replicates) -> list[Row]:
    layout, parts = results.layout, []
    for cell, settings in enumerate(layout.cells):
        for estimator, name in enumerate(layout.estimators):
            fit = Fits(results, cell, estimator)
            covered = {
                f"{kind}_cp": fit.coverage(at) for at, kind in layout.intervals_of(estimator)
            }
            if max(map(len, layout.intervals)) == 1:
                covered = dict(zip(["cp"], covered.values(), strict=False))
            parts.append([
                settings | {"estimator": name} | fit.mse().columns("mse"),
                _efficiency(results, fit, "eff"),
                _columns(covered),
                _columns(fit.measures()),
                _counts(fit) | {"replicates": len(fit.ok)},
            ])  # fmt: skip
    return _aligned(parts)


def _columns(measures: dict[str, Measured], prefix: str = "") -> Row:
    row: Row = {}
    for name, measured in measures.items():
        row |= measured.columns(prefix + name)
    return row


def _counts(fit: Fits) -> dict[str, int]:
    return fit.failures() | {"missing_intervals": fit.missing_intervals()} | fit.missing_extras()


def _aligned(rows: list[list[Row]]) -> list[Row]:
    """Rows given in parts, with NaN in the columns of a part that only other rows have."""
    names = [name for parts in zip(*rows, strict=True) for part in parts for name in part]
    empty = dict.fromkeys(names, np.nan)
    return [reduce(or_, parts, empty) for parts in rows]


def _efficiency(results: Replicates, fit: Fits, name: str) -> Row:
    """The baseline's MSE over another estimator's, and the limit that theory gives for it."""
    layout = results.layout
    if layout.baseline is None or layout.baseline == layout.estimators[fit.estimator]:
        return {}
    base = Fits(results, fit.cell, layout.estimators.index(layout.baseline))
    both = fit.ok & base.ok
    row = ratio(base.squared_error()[both], fit.squared_error()[both]).columns(name)
    if layout.precision is not None:
        theory = np.array(layout.precision[fit.cell], dtype=float)
        with np.errstate(divide="ignore", invalid="ignore"):
            row[f"{name}_theory"] = float(theory[fit.estimator] / theory[base.estimator])
    return row


def tidy_rows(results: Replicates) -> list[Row]:
    rows = []
    for labels, fit, place in _series(results):
        none = np.empty((0, len(fit.truth)))
        covered, width = (none, none) if place is None else fit.intervals(place)
        missing = {"missing_intervals": 0 if place is None else int(fit.ok.sum()) - len(covered)}
        counts = fit.failures() | missing | fit.missing_extras() | {"replicates": len(fit.ok)}
        std_errors, whole = fit.extras("std_error"), _columns(fit.about_the_whole())
        for term, name in enumerate(results.layout.terms):
            error = fit.error[fit.ok, term]
            row = labels | {"term": name, "truth": float(fit.truth[term])}
            row |= mean(error).columns("bias") | standard_deviation(error).columns("sd")
            row |= mean(error**2).columns("mse") | mean(covered[:, term]).columns("coverage")
            row |= mean(width[:, term]).columns("width") | mean(~fit.ok).columns("failure_rate")
            own = known_mean(std_errors[name]).columns("std_error") if std_errors else {}
            rows.append([row, own | _columns(fit.about_terms([term])), whole, counts])
    return _aligned(rows)


def replicate_columns(results: Replicates) -> Iterator[dict[str, Any]]:
    """Every replicate, a block of rows at a time. A column is an array, or one value for all."""
    outcomes, layout, count = results.outcomes, results.layout, results.outcomes.status.shape[1]
    estimators = range(len(layout.estimators))
    absent = {
        name: np.nan for each in estimators for name in _extras_by_term(Fits(results, 0, each))[0]
    }
    for labels, fit, place in _series(results):
        for term, extras in enumerate(_extras_by_term(fit)):
            for start in range(0, count, BLOCK):
                block = np.arange(start, min(start + BLOCK, count))
                where, bounds = (fit.cell, block, fit.estimator), (fit.cell, block, place, term)
                columns = {
                    "term": layout.terms[term],
                    "truth": float(fit.truth[term]),
                    "replicate": block,
                    "estimate": outcomes.estimate[(*where, term)],
                    "low": np.nan if place is None else outcomes.low[bounds],
                    "high": np.nan if place is None else outcomes.high[bounds],
                    "status": outcomes.status[where],
                    "infeasible_resamples": outcomes.infeasible_resamples[where],
                    "unsolved_resamples": outcomes.unsolved_resamples[where],
                }
                yield labels | columns | absent | {name: extras[name][block] for name in extras}


def _extras_by_term(fit: Fits) -> list[dict[str, np.ndarray]]:
    """Each term's columns. A named test's p-value, and a statistic, stand beside every term."""
    pvalues, terms = fit.extras("pvalue"), fit.layout.terms
    own = {"std_error": fit.extras("std_error"), "pvalue": pvalues}
    own = {field: values for field, values in own.items() if not values.keys().isdisjoint(terms)}
    shared = {f"{test}_pvalue": pvalues[test] for test in fit.named_tests()}
    shared |= fit.extras("statistics")
    unknown = np.full(len(fit.ok), np.nan)
    return [{field: own[field].get(term, unknown) for field in own} | shared for term in terms]


def _series(results: Replicates) -> Iterator[tuple[Row, Fits, int | None]]:
    """Each cell, estimator and interval; an estimator without intervals comes once, with None."""
    layout = results.layout
    for cell, settings in enumerate(layout.cells):
        for estimator, name in enumerate(layout.estimators):
            fit = Fits(results, cell, estimator)
            if not layout.intervals[estimator]:
                yield settings | {"estimator": name, "interval": ""}, fit, None
            for place, kind in layout.intervals_of(estimator):
                yield settings | {"estimator": name, "interval": kind}, fit, place
