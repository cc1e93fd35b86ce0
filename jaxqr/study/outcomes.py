"""What a study keeps of each replicate."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxqr.errors import JaxqrError

USUAL_CONFIDENCE = 0.95
COUNTS = ("status", "infeasible_resamples", "unsolved_resamples")  # the whole numbers
# The fields of an outcome that an estimator may leave out, and that hold numbers with names.
EXTRAS = ("std_error", "pvalue", "statistics")
Extras = dict[str, list[str]]  # the names of an estimator's numbers in each of those fields
# A traced fit's status for a sample that `rq` or `cqr` must fit. It is never stored.
LEFT_TO_HOST = -100


class Outcome(NamedTuple):
    """What one estimator makes of one data set.

    Numbers by term are an array in the order of `truth`, or a dict or Series with its labels.
    """

    estimate: Any  # by term
    low: Any = None  # by term; for several intervals, a dict of those by name
    high: Any = None
    status: Any = 0  # a `jaxqr.core.Status`; anything but 0 is a failure
    infeasible_resamples: Any = 0
    unsolved_resamples: Any = 0
    std_error: Any = None  # by term
    pvalue: Any = None  # by term, or a dict of numbers by test
    statistics: Any = None  # a dict of numbers by name


class StudyLayout(NamedTuple):
    """What the axes of a study's arrays mean. Stored as JSON, so it holds only plain values."""

    cells: list[dict[str, Any]]
    estimators: list[str]
    terms: list[str]
    intervals: list[list[str]]  # the names of each estimator's intervals
    truth: list[list[list[float]]]  # by cell, estimator and term
    confidence: float | None = None
    baseline: str | None = None
    precision: list[list[float | None]] | None = None  # in theory, by cell and estimator
    extras: list[Extras] | None = None  # by estimator
    null: list[list[float]] | None = None  # what a term's p-value tests, by cell and term
    alpha: float | None = None  # the level of the tests

    def intervals_of(self, estimator: int) -> list[tuple[int, str]]:
        """Each interval's place among all of the study's, and its name."""
        return list(enumerate(self.intervals[estimator], sum(map(len, self.intervals[:estimator]))))

    def extras_of(self, estimator: int, field: str) -> dict[str, int]:
        """By name, each number's place among all that the study's estimators have in `field`."""
        if self.extras is None:
            return {}
        first = sum(len(each[field]) for each in self.extras[:estimator])
        return {name: place for place, name in enumerate(self.extras[estimator][field], first)}

    def empty(self, *lead: int) -> Outcome:
        """Arrays for the outcomes of all estimators, in `lead` replicates."""
        each = (*lead, len(self.estimators))
        bounds = (*lead, sum(map(len, self.intervals)), len(self.terms))
        counts = (np.zeros(each, np.int32) for _ in range(3))
        widths = (sum(len(names[field]) for names in self.extras or []) for field in EXTRAS)
        return Outcome(
            np.zeros((*each, len(self.terms))), np.zeros(bounds), np.zeros(bounds), *counts,
            *(np.zeros((*lead, width)) for width in widths),
        )  # fmt: skip

    def check_ranges(self, outcomes: Outcome) -> None:
        """Of replicates along the first axis. NaN stands for a value that is missing."""
        for estimator, name in enumerate(self.estimators):
            for field, most in ("std_error", np.inf), ("pvalue", 1):
                places = list(self.extras_of(estimator, field).values())
                values = getattr(outcomes, field)[outcomes.status[:, estimator] == 0][:, places]
                for value in values[(values < 0) | (values > most)][:1]:
                    raise JaxqrError(
                        f"'{name}' returned a {field} of {value:g}, which is outside 0 to "
                        f"{most:g}; check what it computes"
                    )


@dataclass(frozen=True, repr=False, eq=False)
class Replicates:
    """The base of `Results`, from which its tables and its figure are made."""

    layout: StudyLayout
    outcomes: Outcome  # arrays by cell, replicate, estimator or interval, and term
    record: dict[str, Any]  # the settings, and the versions and devices that did the work
