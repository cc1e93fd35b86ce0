"""Known quantiles. Each says what share of the rows lies below a value."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.auxiliary.known import Figure, KnownTable, check_errors, check_table_size
from jaxqr.auxiliary.source import Conditions, finite_number
from jaxqr.auxiliary.tables import Cell, CellRows, as_tuple, cells, entries, shown, where
from jaxqr.core.weighted import effective_size, weighted_quantiles
from jaxqr.errors import JaxqrError
from jaxqr.inference.steps import hall_sheather
from jaxqr.inputs.frames import finite_column

# A quantile that more than this share of the rows equal says too little to be used.
_MOST_TIED = 0.1
_CHANCE_TIES = 3  # so few rows may equal it even where the column is continuous


class KnownQuantiles(KnownTable):
    """Population quantiles of one column, as a dict from probability to value.

    >>> median = KnownQuantiles("score", {0.5: 667.0}, se={0.5: 2.1})
    >>> by_type = KnownQuantiles("score", {"high": {0.5: 636.0}, "middle": {0.5: 654.0}}, by="type")

    θ is the probability at each value. `se` is shaped like `quantiles`, in the column's units. The
    other arguments are as for `KnownMeans`.
    """

    se: Mapping[Cell, float] = {}

    def __init__(
        self,
        column: str,
        quantiles: Mapping[Any, Any],
        *,
        by: str | Sequence[str] | None = None,
        se: Mapping[Any, Any] | None = None,
        nobs: Any = None,
        includes_sample: bool = False,
        survey: str | None = None,
    ) -> None:
        super().__init__(by, None, nobs, includes_sample, survey)
        self.column = column
        entries(quantiles, "KnownQuantiles", "{0.5: 667.0}")
        table = self._by_probability(quantiles, f"the quantile of {column!r}")
        groups: dict[Cell, list[tuple[float, float]]] = {}
        for cell, value in table.items():
            groups.setdefault(cell[:-1], []).append((cell[-1], value))
        checked = {group: self._checked(group, sorted(pairs)) for group, pairs in groups.items()}
        self.quantiles: dict[Any, Any] = checked.get((), checked)
        if se is not None:
            entries(se, "se", "{0.5: 2.1}")
            self.se = self._by_probability(se, f"se of {column!r}")
            check_errors(self.se, table, column)

    def _by_probability(self, table: Any, what: str) -> dict[Cell, float]:
        """With the probability last in each cell. It may also have come first."""
        by, found = as_tuple(self.by), {}
        for cell, value in cells(table, what, (*by, None)).items():
            if len(cell) != len(by) + 1:
                raise JaxqrError(
                    f"{what} is at {shown(cell)}; each needs a level of every column in by=, and "
                    f"then a probability"
                )
            first = _is_probability(cell[0]) and not _is_probability(cell[-1])
            *group, level = (*cell[1:], cell[0]) if first else cell
            found[*group, finite_number(level, "a probability")] = value
        return found

    def _checked(self, group: Cell, pairs: list[tuple[float, float]]) -> dict[float, float]:
        levels, values = np.array(pairs).T
        what = f"{self.column!r}{self._where(group)}"
        if levels[0] <= 0 or levels[-1] >= 1:
            raise JaxqrError(
                f"the probabilities of {what} are {levels.tolist()}; each key must lie "
                f"strictly between 0 and 1, as in {{0.5: 667.0}}"
            )
        if (np.diff(values) <= 0).any():
            raise JaxqrError(
                f"the quantiles of {what}, {values.tolist()}, must rise with their "
                f"probabilities; correct them, or keep one of those that are equal"
            )
        return dict(pairs)

    def __repr__(self) -> str:
        by = f", by={self.by!r}" if self.by else ""
        return f"KnownQuantiles({self.column!r}, {self.quantiles}{by}, nobs={self.nobs})"

    def columns(self, available: Sequence[str]) -> list[str]:
        return [self.column, *as_tuple(self.by)]

    def conditions(self, frame: pd.DataFrame, shares: np.ndarray) -> Conditions:
        return self._conditions(list(self._shares_below(frame, shares)), shares)

    def _shares_below(self, frame: pd.DataFrame, shares: np.ndarray) -> Iterator[Figure]:
        values, rows, by = finite_column(frame, self.column), CellRows(frame), as_tuple(self.by)
        table = cells(self.quantiles, "a quantile")
        check_table_size(len(frame), len(table))
        for cell, quantile in table.items():
            group, level = cell[:-1], cell[-1]
            members = rows(by, group, "leave its quantiles out")
            own, tied = shares * members / (shares @ members), (values == quantile) * members
            # Rows at the quantile count half, which may be wrong by half their share. Where that
            # share exceeds the probability's standard error, it becomes an error of the target.
            error = math.sqrt(level * (1 - level) / effective_size(own))
            span = own @ tied if tied.sum() > _CHANCE_TIES and own @ tied > error else 0
            if span > _MOST_TIED:
                raise JaxqrError(
                    f"{tied.sum():.0f} rows of {self.column!r}{self._where(group)} equal its "
                    f"{level:g} quantile, {quantile:g}, so the quantile does not say what share "
                    f"lies below it; add a column for {self.column} <= {quantile:g} and give its "
                    f"share to KnownMeans"
                )
            given = f" | {where(by, group, '=')}" if by else ""
            yield Figure(
                f"P({self.column} <= {quantile:.12g}{given})",
                f"the {level:g} quantile of {self.column}{self._where(group)}",
                level,
                (values < quantile) + tied / 2,
                group,
                members if by else None,
                _error_of_share(values, own, level, self.se[cell]) if cell in self.se else math.nan,
                span,
            )


def _is_probability(key: Any) -> bool:
    return isinstance(key, float | np.floating) and bool(0 < key < 1)


def _error_of_share(values: np.ndarray, shares: np.ndarray, level: float, error: float) -> float:
    """A quantile's standard error times the sample's density there (Woodruff 1952)."""
    values, shares = values[shares > 0], shares[shares > 0]
    step = hall_sheather(np.float64(level), effective_size(shares))
    ends = np.clip([level - step, level + step], 0, 1)
    low, high = weighted_quantiles(values, shares, ends)
    return float(np.ptp(ends) * error / max(high - low, error)) if error else 0.0
