"""Monte Carlo estimates from one estimator's replicates, each with its standard error."""

from typing import NamedTuple

import numpy as np

from jaxqr.core.status import Status
from jaxqr.study.outcomes import EXTRAS, Replicates
from jaxqr.study.tables import Row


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
        infeasible_fits = int((self.status == Status.INFEASIBLE).sum())
        return {
            "infeasible_resamples": int(self.outcomes.infeasible_resamples[where].sum()),
            "unsolved_resamples": int(self.outcomes.unsolved_resamples[where].sum()),
            "infeasible_fits": infeasible_fits,
            "unsolved_fits": int((~self.ok).sum()) - infeasible_fits,
        }
