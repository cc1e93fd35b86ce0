"""From replicates to rows of Monte Carlo estimates, each with its standard error."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxqr.study.outcomes import Replicates
from jaxqr.study.tables import Row

INFEASIBLE = 1  # as in `core.Status`, which would import JAX
BLOCK = 4096  # replicates turned into rows at a time
# The names of the columns made here, which a cell's own columns may not take.
RESERVED = re.compile(
    r"estimator|interval|term|truth|bias|sd|mse|coverage|width|failure_rate|cp|replicates?|estimate"
    r"|low|high|status|missing_intervals|.*_(se|mse|cp|eff|eff_theory|resamples|fits)"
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


class Fits:
    """One estimator's replicates in one cell. Failed fits are counted, and otherwise left out."""

    def __init__(self, results: Replicates, cell: int, estimator: int) -> None:
        self.outcomes, self.cell, self.estimator = results.outcomes, cell, estimator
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

    def failures(self) -> dict[str, int]:
        where = (self.cell, self.ok, self.estimator)
        infeasible_fits = int((self.status == INFEASIBLE).sum())
        return {
            "infeasible_resamples": int(self.outcomes.infeasible_resamples[where].sum()),
            "unsolved_resamples": int(self.outcomes.unsolved_resamples[where].sum()),
            "infeasible_fits": infeasible_fits,
            "unsolved_fits": int((~self.ok).sum()) - infeasible_fits,
        }


def cell_rows(results: Replicates) -> list[Row]:
    layout, rows = results.layout, []
    for cell, settings in enumerate(layout.cells):
        fits = [Fits(results, cell, estimator) for estimator in range(len(layout.estimators))]
        row = dict(settings)
        for name, fit in zip(layout.estimators, fits, strict=True):
            row |= fit.mse().columns(f"{name}_mse")
        if layout.baseline is not None:
            row |= _efficiencies(results, fits, layout.estimators.index(layout.baseline))
        missing = 0
        for name, fit in zip(layout.estimators, fits, strict=True):
            for place, kind in layout.intervals_of(fit.estimator):
                alone = results.outcomes.low.shape[2] == 1
                row |= fit.coverage(place).columns("cp" if alone else f"{name}_{kind}_cp")
                missing += int(fit.ok.sum()) - len(fit.intervals(place)[0])
        each = [fit.failures() for fit in fits]
        counts = {key: sum(failures[key] for failures in each) for key in each[0]}
        row["failed_resamples"] = counts["infeasible_resamples"] + counts["unsolved_resamples"]
        rows.append(row | counts | {"missing_intervals": missing, "replicates": len(fits[0].ok)})
    return rows


def _efficiencies(results: Replicates, fits: list[Fits], baseline: int) -> Row:
    """The baseline's MSE over each other estimator's, and the limit that theory gives for it."""
    layout, base = results.layout, fits[baseline]
    row: Row = {}
    for name, fit in zip(layout.estimators, fits, strict=True):
        if fit is base:
            continue
        both = fit.ok & base.ok
        row |= ratio(base.squared_error()[both], fit.squared_error()[both]).columns(f"{name}_eff")
        if layout.precision is not None:
            theory = np.array(layout.precision[fit.cell], dtype=float)
            with np.errstate(divide="ignore", invalid="ignore"):
                row[f"{name}_eff_theory"] = float(theory[fit.estimator] / theory[baseline])
    return row


def tidy_rows(results: Replicates) -> list[Row]:
    rows = []
    for labels, fit, place in _series(results):
        none = np.empty((0, len(fit.truth)))
        covered, width = (none, none) if place is None else fit.intervals(place)
        counts = fit.failures() | {
            "missing_intervals": 0 if place is None else int(fit.ok.sum()) - len(covered),
            "replicates": len(fit.ok),
        }
        for term, name in enumerate(results.layout.terms):
            error = fit.error[fit.ok, term]
            row = labels | {"term": name, "truth": float(fit.truth[term])}
            row |= mean(error).columns("bias") | standard_deviation(error).columns("sd")
            row |= mean(error**2).columns("mse") | mean(covered[:, term]).columns("coverage")
            row |= mean(width[:, term]).columns("width") | mean(~fit.ok).columns("failure_rate")
            rows.append(row | counts)
    return rows


def replicate_columns(results: Replicates) -> Iterator[dict[str, Any]]:
    """Every replicate, a block of rows at a time. A column is an array, or one value for all."""
    outcomes, count = results.outcomes, results.outcomes.status.shape[1]
    for labels, fit, place in _series(results):
        for term, name in enumerate(results.layout.terms):
            for start in range(0, count, BLOCK):
                block = np.arange(start, min(start + BLOCK, count))
                where, bounds = (fit.cell, block, fit.estimator), (fit.cell, block, place, term)
                yield labels | {
                    "term": name,
                    "truth": float(fit.truth[term]),
                    "replicate": block,
                    "estimate": outcomes.estimate[(*where, term)],
                    "low": np.nan if place is None else outcomes.low[bounds],
                    "high": np.nan if place is None else outcomes.high[bounds],
                    "status": outcomes.status[where],
                    "infeasible_resamples": outcomes.infeasible_resamples[where],
                    "unsolved_resamples": outcomes.unsolved_resamples[where],
                }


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
