"""What a study keeps of each replicate."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Outcome(NamedTuple):
    """What one estimator makes of one data set."""

    estimate: Any  # (terms,)
    low: Any = None  # (terms,), or (intervals, terms)
    high: Any = None
    status: Any = 0  # a `jaxqr.core.Status`; anything but 0 is a failure
    infeasible_resamples: Any = 0
    unsolved_resamples: Any = 0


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

    def intervals_of(self, estimator: int) -> list[tuple[int, str]]:
        """Each interval's place among all of the study's, and its name."""
        return list(enumerate(self.intervals[estimator], sum(map(len, self.intervals[:estimator]))))

    def empty(self, *lead: int) -> Outcome:
        """Arrays for the outcomes of all estimators, in `lead` replicates."""
        each = (*lead, len(self.estimators))
        bounds = (*lead, sum(map(len, self.intervals)), len(self.terms))
        counts = (np.zeros(each, np.int32) for _ in range(3))
        return Outcome(
            np.zeros((*each, len(self.terms))), np.zeros(bounds), np.zeros(bounds), *counts
        )


@dataclass(frozen=True, repr=False, eq=False)
class Replicates:
    """The base of `Results`, from which its tables and its figure are made."""

    layout: StudyLayout
    outcomes: Outcome  # arrays by cell, replicate, estimator or interval, and term
    record: dict[str, Any]  # the settings, and the versions and devices that did the work
