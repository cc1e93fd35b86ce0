"""From replicates to rows of Monte Carlo estimates, each with its standard error."""

import re
from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.study.outcomes import EXTRAS, Replicates, StudyLayout
from jaxqr.study.tables import Row

INFEASIBLE = 1  # as in `core.Status`, which would import JAX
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


class Measured(NamedTuple):
    value: float = np.nan
    se: float = np.nan

    def columns(self, name: str) -> Row:
        return {name: self.value, f"{name}_se": self.se}


def mean(values: np.ndarray) -> Measured:
    if values.size == 0:
        return Measured()
    # A mean over infinitely wide intervals is infinite, and has no standard error.
    with np.errstate(invalid="ignore", over="ignore"):
        se = values.std(ddof=1) / np.sqrt(values.size) if values.size > 1 else np.nan
        return Measured(float(values.mean()), float(se))


def standard_deviation(values: np.ndarray) -> Measured:
    """By the delta method from the variance, so that heavy tails show in the standard error."""
    if values.size < 2:
        return Measured()
    variance = mean((values - values.mean()) ** 2 * values.size / (values.size - 1))
    sd = variance.value**0.5
    return Measured(sd, variance.se / (2 * sd) if sd > 0 else 0.0)


def ratio(top: np.ndarray, bottom: np.ndarray) -> Measured:
    """The ratio of two means over the same replicates."""
    if not bottom.any():
        return Measured()
    value = float(top.mean() / bottom.mean())
    return Measured(value, mean((top - value * bottom) / bottom.mean()).se)


def known_mean(values: np.ndarray) -> Measured:
    return mean(values[~np.isnan(values)])


def error_ratio(std_errors: np.ndarray, estimates: np.ndarray) -> Measured:
    """The mean standard error over the estimates' deviation, averaged over terms (the columns)."""
    known = ~np.isnan(std_errors).any(axis=1)
    std_errors, estimates = std_errors[known], estimates[known]
    if len(estimates) < 2:
        return Measured()
    # A term that an estimator holds fixed has no deviation to compare with.
    varies = np.ptp(estimates, axis=0) > 0
    if not varies.any():
        return Measured()
    std_errors, estimates = std_errors[:, varies], estimates[:, varies]
    with np.errstate(invalid="ignore", over="ignore"):
        deviations = estimates.std(axis=0, ddof=1)
        ratios = std_errors.mean(axis=0) / deviations
        squares = ((estimates - estimates.mean(axis=0)) / deviations) ** 2
        influences = std_errors / deviations - ratios * squares / 2
    return Measured(float(ratios.mean()), mean(influences.mean(axis=1)).se)


class Fits:
    """One estimator's replicates in one cell. Failed fits are counted, and otherwise left out."""

    def __init__(self, results: Replicates, cell: int, estimator: int) -> None:
        self.outcomes, self.cell, self.estimator = results.outcomes, cell, estimator
        self.layout = results.layout
        self.truth = np.array(results.layout.truth[cell][estimator])
        self.status = self.outcomes.status[cell, :, estimator]
        self.ok = self.status == 0
        self.error = self.outcomes.estimate[cell, :, estimator] - self.truth

    def squared_error(self) -> np.ndarray:
        """By replicate, averaged over terms."""
        return (self.error**2).mean(axis=1)

    def mse(self) -> Measured:
        return mean(self.squared_error()[self.ok])

    def intervals(self, place: int) -> tuple[np.ndarray, np.ndarray]:
        """Whether each interval covers, and its width, in the replicates that have them."""
        low, high = self.outcomes.low[self.cell, :, place], self.outcomes.high[self.cell, :, place]
        made = self.ok & ~(np.isnan(low) | np.isnan(high)).any(axis=1)
        return ((low <= self.truth) & (self.truth <= high))[made], high[made] - low[made]

    def coverage(self, place: int) -> Measured:
        # Terms are averaged within a replicate first, since their intervals miss together.
        return mean(self.intervals(place)[0].mean(axis=1))

    def extras(self, field: str) -> dict[str, np.ndarray]:
        """By name, the values in every replicate; NaN after a failure."""
        values = getattr(self.outcomes, field)[self.cell]
        places = self.layout.extras_of(self.estimator, field)
        return {name: np.where(self.ok, values[:, at], np.nan) for name, at in places.items()}

    def rejections(self, tests: list[str]) -> Measured:
        """The share of these tests that reject, in the replicates that have all their p-values."""
        pvalues = self.extras("pvalue")
        if not (columns := [pvalues[test] for test in tests if test in pvalues]):
            return Measured()
        return known_mean(np.heaviside(self.layout.alpha - np.array(columns), 1).mean(axis=0))

    def about_terms(self, terms: list[int]) -> dict[str, Measured]:
        """What its standard errors and p-values show, averaged over some terms."""
        names, found = self.layout.terms, {}
        if std_errors := self.extras("std_error"):
            columns = np.column_stack([std_errors[names[term]] for term in terms])
            found["se_ratio"] = error_ratio(columns, self.error[:, terms])
        if self.layout.null and not self.extras("pvalue").keys().isdisjoint(names):
            holds = self.truth == self.layout.null[self.cell]
            found["size"] = self.rejections([names[term] for term in terms if holds[term]])
            found["power"] = self.rejections([names[term] for term in terms if not holds[term]])
        return found

    def named_tests(self) -> list[str]:
        """Those of no single term, so that only the estimator's author knows their null."""
        tests = self.layout.extras_of(self.estimator, "pvalue")
        return [test for test in tests if test not in self.layout.terms]

    def about_the_whole(self) -> dict[str, Measured]:
        found = {f"{test}_reject": self.rejections([test]) for test in self.named_tests()}
        return found | {name: known_mean(each) for name, each in self.extras("statistics").items()}

    def measures(self) -> dict[str, Measured]:
        """All that its extras show, averaged over terms."""
        return self.about_terms(list(range(len(self.truth)))) | self.about_the_whole()

    def missing_intervals(self) -> int:
        places = self.layout.intervals_of(self.estimator)
        return sum(int(self.ok.sum()) - len(self.intervals(place)[0]) for place, _ in places)

    def missing_extras(self) -> dict[str, int]:
        """How many fits lack one or more of their extras."""
        if not self.layout.extras:
            return {}
        columns = [np.isnan(each) for field in EXTRAS for each in self.extras(field).values()]
        return {"missing_extras": int((np.any(columns, axis=0) & self.ok).sum())}

    def failures(self) -> dict[str, int]:
        where = (self.cell, self.ok, self.estimator)
        infeasible_fits = int((self.status == INFEASIBLE).sum())
        return {
            "infeasible_resamples": int(self.outcomes.infeasible_resamples[where].sum()),
            "unsolved_resamples": int(self.outcomes.unsolved_resamples[where].sum()),
            "infeasible_fits": infeasible_fits,
            "unsolved_fits": int((~self.ok).sum()) - infeasible_fits,
        }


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
