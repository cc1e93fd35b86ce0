"""What a study keeps of each replicate, and the object that holds it all."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxqr.study import summary, tables

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Outcome(NamedTuple):
    """What one estimator makes of one data set."""

    estimate: Any  # (terms,)
    low: Any = None  # (terms,), or (intervals, terms)
    high: Any = None
    status: Any = 0  # a `jaxqr.core.Status`; anything but 0 is a failure
    infeasible_resamples: Any = 0
    unsolved_resamples: Any = 0


class Layout(NamedTuple):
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
class Results:
    """A study's replicates, and the tables and the figure made from them."""

    layout: Layout
    outcomes: Outcome  # arrays by cell, replicate, estimator or interval, and term
    record: dict[str, Any]  # the settings, and the versions and devices that did the work

    def table(self) -> "pd.DataFrame":
        """One row a cell, averaged over terms: MSE, coverage and failures."""
        return _frame(summary.cell_rows(self))

    def tidy(self) -> "pd.DataFrame":
        """One row a cell, estimator, interval and term; `_se` marks Monte Carlo standard errors."""
        return _frame(summary.tidy_rows(self))

    def replicates(self) -> "pd.DataFrame":
        """Every estimate and interval of every replicate."""
        import pandas as pd

        return pd.concat(map(pd.DataFrame, summary.replicate_columns(self)), ignore_index=True)

    def to_markdown(self, tidy: bool = False) -> str:
        return tables.markdown(self._rows(tidy))

    def to_latex(self, tidy: bool = False) -> str:
        return tables.latex(self._rows(tidy))

    def plot(self) -> "Figure":
        """MSE and coverage by cell, with two Monte Carlo standard errors on either side."""
        from jaxqr.study.figure import draw

        return draw(self)

    def __repr__(self) -> str:
        return tables.plain(self._rows(tidy=False))

    def _rows(self, tidy: bool) -> list[tables.Row]:
        return summary.tidy_rows(self) if tidy else summary.cell_rows(self)


def _frame(rows: list[tables.Row]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows)
