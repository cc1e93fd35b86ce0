"""What a study returns."""

from typing import TYPE_CHECKING

from jaxqr.errors import JaxqrError
from jaxqr.study import summary, tables
from jaxqr.study.latex import Columns, latex
from jaxqr.study.outcomes import Replicates

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Results(Replicates):
    """A study's replicates, and the tables and the figure made from them."""

    def table(self, by_estimator: bool = False) -> "pd.DataFrame":
        """One row per cell, or per cell and estimator, averaged over terms.

        It has MSE, coverage and failures, and whatever tests and statistics the estimators give.
        """
        return _frame((summary.estimator_rows if by_estimator else summary.cell_rows)(self))

    def tidy(self) -> "pd.DataFrame":
        """One row per cell, estimator, interval and term; `_se` marks Monte Carlo errors."""
        return _frame(summary.tidy_rows(self))

    def replicates(self) -> "pd.DataFrame":
        """Every estimate, interval, p-value and statistic of every replicate."""
        import pandas as pd

        return pd.concat(map(pd.DataFrame, summary.replicate_columns(self)), ignore_index=True)

    def to_markdown(self, tidy: bool = False) -> str:
        return tables.markdown(self._rows(tidy))

    def to_latex(
        self,
        tidy: bool = False,
        *,
        columns: Columns = None,
        by_term: bool = False,
        digits: int | None = None,
        errors: bool = True,
    ) -> str:
        """A `tabular` for a paper, which needs no package.

        `columns` names measures of `table()`, of `table(by_estimator=True)` or of `tidy()`, and so
        chooses among those. As a dict it also gives their headings. `by_term` gives each term its
        own rows, and `tidy` does so with all the columns of `tidy()`. A column has as many decimals
        as its smallest standard error needs, or `digits`. `errors=False` leaves those errors out.
        """
        return latex(self, tidy, columns, by_term, digits, errors)

    def plot(self, confidence: float | None = None) -> "Figure":
        """MSE, coverage and rejections by cell, with two Monte Carlo errors on either side.

        A dashed line marks `confidence`: by default the study's own level, or 95% if it has none.
        """
        from jaxqr.study.figure import draw

        if confidence is not None and not 0 < confidence < 1:
            raise JaxqrError(f"confidence is {confidence}; it must lie inside (0, 1), such as 0.95")
        return draw(self, confidence)

    def __repr__(self) -> str:
        return tables.plain(self._rows(tidy=False))

    def _rows(self, tidy: bool) -> list[tables.Row]:
        return summary.tidy_rows(self) if tidy else summary.readers_rows(self)


def _frame(rows: list[tables.Row]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows)
