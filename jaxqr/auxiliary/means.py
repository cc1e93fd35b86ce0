"""Known means and shares, also as percentages, counts and totals."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.auxiliary.known import Figure, KnownTable, check_errors, check_table_size
from jaxqr.auxiliary.source import Conditions, finite_number
from jaxqr.auxiliary.tables import Cell, CellRows, as_tuple, cells, entries, shown, where
from jaxqr.errors import JaxqrError
from jaxqr.inputs.frames import finite_column

# How far a share that is published as a whole percentage may be from the truth.
_ROUNDING = 0.005


class KnownMeans(KnownTable):
    """Population means of columns or shares of factors' levels, overall or within subgroups.

    >>> means = KnownMeans({"meals": 48.0, "type": {"high": 0.12, "middle": 0.16}})
    >>> by_type = KnownMeans({"score": {"high": 621.0, "middle": 634.5}}, by="type")
    >>> cells = {("f", "north"): 310, ("f", "south"): 205, ("m", "north"): 290, ("m", "south"): 195}
    >>> census = KnownMeans({("sex", "region"): cells}, population=1000)

    With `population` the figures are counts and totals, and with `percent` percentages. `by` is a
    column or several, whose levels come first in a figure's key. The targets are exact unless
    `se` (shaped like `means`), `cov`, or `nobs` is given. That is the size of the whole outside
    sample, or a table of its subgroups' sizes. `cov` follows the order of the targets, or is a
    DataFrame labelled like `fit.theta`. `includes_sample` says that our rows are among the `nobs`.
    Sources with the same `survey`, which is any name, are estimates from the same rows.
    """

    se: Mapping[Any, dict[Cell, float]] = {}
    population: float | None = None
    percent = False

    def __init__(
        self,
        means: Mapping[Any, Any],
        *,
        by: str | Sequence[str] | None = None,
        se: Mapping[Any, Any] | None = None,
        cov: Any = None,
        nobs: Any = None,
        population: float | None = None,
        percent: bool = False,
        includes_sample: bool = False,
        survey: str | None = None,
    ) -> None:
        super().__init__(by, cov, nobs, includes_sample, survey)
        self.percent = bool(percent)
        if population is not None:
            self.population = finite_number(population, "population")
            if percent or self.population <= 0:
                raise JaxqrError(
                    "population is the positive number of units behind counts and totals; "
                    "percentages need none"
                )
            if self.subgroup_rows is not None:
                raise JaxqrError("counts and totals take one nobs, for the whole outside sample")
        self.means: dict[Any, Any] = {}
        for key, target in entries(means, "KnownMeans", '{"age": 41.5}'):
            name = _column_names(key)
            what = "target" if by or hasattr(target, "items") else "mean"
            table = self._cells(name, target, f"the {what} of {name!r}")
            self._check_table(name, table)
            self.means[name] = table.get(
                (), {c if c[1:] else c[0]: v for c, v in table.items() if c}
            )
        if se is not None:
            if cov is not None:
                raise JaxqrError("give se or cov, and not both")
            given = entries(se, "se", '{"age": 0.2}')
            self.se = {_column_names(k): self._cells(k, part, f"se of {k!r}") for k, part in given}
            for key, errors in self.se.items():
                known = cells(self.means[key], "a target") if key in self.means else {}
                check_errors(errors, known, key)

    def _cells(self, key: Any, table: Any, what: str) -> dict[Cell, float]:
        return cells(table, what, as_tuple(self.by) + as_tuple(key))

    def __repr__(self) -> str:
        return f"KnownMeans({self.means}, by={self.by!r}, nobs={self.nobs})"

    @property
    def _unit(self) -> float:
        """What the figures are divided by to give means and shares."""
        return 100 if self.percent else self.population or 1

    def columns(self, available: Sequence[str]) -> list[str]:
        return [*(name for key in self.means for name in as_tuple(key)), *as_tuple(self.by)]

    def conditions(self, frame: pd.DataFrame, shares: np.ndarray) -> Conditions:
        tables = {key: cells(target, "a target") for key, target in self.means.items()}
        check_table_size(len(frame), sum(map(len, tables.values())))
        rows, means, listed = CellRows(frame), [], []
        for key, table in tables.items():
            if not self._holds_shares(table):
                found = [self._mean(rows, key, cell, value) for cell, value in table.items()]
                means += found
                listed += [mean.name for mean in found]
                continue
            figures = {cell: self._share(rows, key, cell, value) for cell, value in table.items()}
            listed += [share.name for share in figures.values()]
            for group, part in self._sets_of_shares(table).items():
                found = [figures[cell] for cell in part]
                means += self._independent_shares(found, self._set_name(key, group))
        root = self.given_root(listed, [mean.name for mean in means])
        return self._conditions(means, shares, None if root is None else root / self._unit)

    def _holds_shares(self, table: dict[Cell, float]) -> bool:
        return len(next(iter(table))) > len(as_tuple(self.by))

    def _sets_of_shares(self, table: dict[Cell, float]) -> dict[Cell, dict[Cell, float]]:
        """Shares add up within each subgroup, and counts over the whole population."""
        depth = 0 if self.population else len(as_tuple(self.by))
        sets: dict[Cell, dict[Cell, float]] = {}
        for cell, value in table.items():
            sets.setdefault(cell[:depth], {})[cell] = value
        return sets

    def _set_name(self, key: Any, group: Cell) -> str:
        return f"the {'counts' if self.population else 'shares'} of {key!r}{self._where(group)}"

    def _sum_tolerance(self, count: int) -> float:
        """How far rounding can take the sum of so many shares from 1."""
        return _ROUNDING * (1 if self.population else min(count, 2 * math.sqrt(count)))

    def _check_table(self, key: Any, table: dict[Cell, float]) -> None:
        by, own = as_tuple(self.by), as_tuple(key)
        shares = self._holds_shares(table) or len(own) > 1
        wanted = by + own if shares else by
        for cell in table:
            if len(cell) != len(wanted):
                raise JaxqrError(
                    f"the target of {key!r} needs a dict or Series with a level of "
                    f"{' and '.join(wanted)} for each figure, but one has {shown(cell) or 'none'}"
                )
        for group, part in self._sets_of_shares(table).items() if shares else ():
            values = list(part.values())
            if min(values) < 0 or sum(values) / self._unit > 1 + self._sum_tolerance(len(values)):
                remedy = "leave out any row of totals, and check for a slip"
                if self._unit == 1:
                    remedy = (
                        "give proportions, or pass percent=True, population= for counts, or by= "
                        "for means within subgroups"
                    )
                raise JaxqrError(
                    f"{self._set_name(key, group)} must not be negative nor sum to more than "
                    f"{self._unit:.12g}, but are {values!s:.200}; {remedy}"
                )

    def _mean(self, rows: CellRows, name: str, cell: Cell, target: float) -> Figure:
        values = finite_column(rows.frame, name)
        if self.percent and not ((values >= 0) & (values <= 1)).all():
            raise JaxqrError(
                f"percent=True is for shares, but {name!r} is not a column of zeros and ones; "
                f"give its mean in another KnownMeans"
            )
        kind = "total" if self.population else "mean"
        return self._within(rows, name, cell, Figure(name, f"the {kind} of {name}", target, values))

    def _share(self, rows: CellRows, key: Any, cell: Cell, target: float) -> Figure:
        by, own = as_tuple(self.by), as_tuple(key)
        levels = cell[len(by) :]
        rows(by + own, cell, "merge it with another level" if target > 0 else None)
        name = f"{':'.join(own)}[{', '.join(map(str, levels))}]"
        share = Figure(name, f"the share of {where(own, levels)}", target, rows(own, levels, None))
        return self._within(rows, key, cell, share)

    def _within(self, rows: CellRows, key: Any, cell: Cell, mean: Figure) -> Figure:
        """The figure in its subgroup, and as a mean."""
        by, error = as_tuple(self.by), self.se.get(key, {}).get(cell, math.nan)
        mean = mean._replace(target=mean.target / self._unit, error=error / self._unit)
        if not by:
            return mean
        group, may_be_empty = cell[: len(by)], self.population and not mean.target
        members = rows(by, group, None if may_be_empty else "leave its mean out")
        mean = mean._replace(
            name=f"{mean.name}[{where(by, group, '=')}]",
            description=mean.description + self._where(group),
        )
        if self.population:
            return mean._replace(values=mean.values * members)
        return mean._replace(group=group, members=members)

    def _independent_shares(self, shares: list[Figure], what: str) -> list[Figure]:
        """A full set is made to sum to 1. One then follows from the others."""
        covered, members = np.sum([each.values for each in shares], axis=0), shares[0].members
        if not (covered if members is None else covered[members > 0]).all():
            return shares
        total = sum(share.target for share in shares)
        if total < 1 - self._sum_tolerance(len(shares)):
            raise JaxqrError(
                f"{what} cover every row of the sample but sum to {total * self._unit:.6g}; make "
                f"them sum to {self._unit:.12g}, merging any level that the sample lacks with "
                f"another"
            )
        implied = shares[-1]
        if self.se or self.cov is not None:  # one error goes unused, whatever the table's order
            implied = max(
                shares, key=lambda s: (math.isnan(s.error), s.target, s.values.sum(), s.name)
            )
        others = [share for share in shares if share is not implied]
        return [share._replace(target=share.target / total) for share in others or shares]


def _column_names(key: Any) -> str | tuple[str, ...]:
    names = tuple(map(str, as_tuple(key)))
    return names if len(names) > 1 else names[0]
