"""Known means, shares and quantiles. Each is the mean of some value over some of the rows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxqr.core.weighted import effective_size
from jaxqr.errors import JaxqrError
from jaxqr.estimation.moments import MeanMoments
from jaxqr.models.auxiliary.source import (
    Conditions,
    Source,
    finite_column,
    finite_number,
    refuse_negative,
)
from jaxqr.models.auxiliary.tables import Cell, CellRows, as_tuple, cells, entries, shown, where

# How far a share that is published as a whole percentage may be from the truth.
_ROUNDING = 0.005
# A quantile that more than this share of the rows equal says too little to be used.
_MOST_TIED = 0.1


class _Mean(NamedTuple):
    name: str
    description: str
    target: float
    values: np.ndarray
    members: np.ndarray | None = None
    error: float = math.nan
    span: float = 0  # of the values that the target may really have


class KnownMeans(Source):
    """Population means of columns or shares of factors' levels, overall or within subgroups.

    >>> means = KnownMeans({"meals": 48.0, "type": {"high": 0.12, "middle": 0.16}})
    >>> by_type = KnownMeans({"score": {"high": 621.0, "middle": 634.5}}, by="type")
    >>> cells = {("f", "north"): 310, ("f", "south"): 205, ("m", "north"): 290, ("m", "south"): 195}
    >>> census = KnownMeans({("sex", "region"): cells}, population=1000)

    With `population` the figures are counts and totals, and with `percent` percentages. `by` is a
    column or several, whose levels come first in a figure's key. The targets are exact unless
    `se` (shaped like `means`), `cov`, or `nobs`, the size of the whole outside sample, is given.
    `cov` follows the order of the targets, or is a DataFrame labelled like `fit.theta`.
    `includes_sample` says that our rows are among the `nobs`. Sources with the same `survey`, which
    is any name, are estimates from the same rows.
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
        nobs: float | None = None,
        population: float | None = None,
        percent: bool = False,
        includes_sample: bool = False,
        survey: str | None = None,
    ) -> None:
        super().__init__(cov, nobs, includes_sample, survey)
        self.by, self.percent = by, bool(percent)
        if population is not None:
            self.population = finite_number(population, "population")
            if percent or self.population <= 0:
                raise JaxqrError(
                    "population is the positive number of units behind counts and totals; "
                    "percentages need none"
                )
        self.means: dict[Any, Any] = {}
        for key, target in entries(means, "KnownMeans", '{"age": 41.5}'):
            name = _column_names(key)
            what = "target" if by or hasattr(target, "items") else "mean"
            table = cells(target, f"the {what} of {name!r}")
            self._check_table(name, table)
            self.means[name] = table.get(
                (), {c if c[1:] else c[0]: v for c, v in table.items() if c}
            )
        if se is not None:
            if cov is not None:
                raise JaxqrError("give se or cov, and not both")
            given = entries(se, "se", '{"age": 0.2}')
            self.se = {_column_names(key): cells(part, f"se of {key!r}") for key, part in given}
            self._check_errors()

    def __repr__(self) -> str:
        return f"KnownMeans({self.means}, by={self.by!r}, nobs={self.nobs})"

    @property
    def _unit(self) -> float:
        """What the figures are divided by to give means and shares."""
        return 100 if self.percent else self.population or 1

    def columns(self, available: Sequence[str]) -> list[str]:
        return [*(name for key in self.means for name in as_tuple(key)), *as_tuple(self.by)]

    def conditions(self, frame: pd.DataFrame, shares: np.ndarray) -> Conditions:
        rows, means, listed = CellRows(frame), [], []
        for key, target in self.means.items():
            table = cells(target, "a target")
            if not self._holds_shares(table):
                found = [self._mean(rows, key, cell, value) for cell, value in table.items()]
                means += found
                listed += [mean.name for mean in found]
                continue
            for group, part in self._sets_of_shares(table).items():
                found = [self._share(rows, key, cell, value) for cell, value in part.items()]
                means += self._independent_shares(found, self._set_name(key, group))
                listed += [mean.name for mean in found]
        root = self.given_root(listed, [mean.name for mean in means])
        conditions = _conditions(means, None if root is None else root / self._unit)
        errors = np.array([mean.error for mean in means])
        return replace(conditions, errors=errors) if self.se else conditions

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
        within = f" where {where(as_tuple(self.by), group)}" if group else ""
        return f"the {'counts' if self.population else 'shares'} of {key!r}{within}"

    def _slack(self, count: int) -> float:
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
            if min(values) < 0 or sum(values) / self._unit > 1 + self._slack(len(values)):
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

    def _check_errors(self) -> None:
        for key, errors in self.se.items():
            known = cells(self.means[key], "a target") if key in self.means else {}
            for cell, error in errors.items():
                figure = f"{key!r} at {shown(cell)}" if cell else repr(key)
                if cell not in known:
                    raise JaxqrError(f"se has {figure}, which is no target; shape it like them")
                refuse_negative(error, figure)

    def _mean(self, rows: CellRows, name: str, cell: Cell, target: float) -> _Mean:
        values = finite_column(rows.frame, name)
        if self.percent and not ((values >= 0) & (values <= 1)).all():
            raise JaxqrError(
                f"percent=True is for shares, but {name!r} is not a column of zeros and ones; "
                f"give its mean in another KnownMeans"
            )
        kind = "total" if self.population else "mean"
        return self._within(rows, name, cell, _Mean(name, f"the {kind} of {name}", target, values))

    def _share(self, rows: CellRows, key: Any, cell: Cell, target: float) -> _Mean:
        by, own = as_tuple(self.by), as_tuple(key)
        levels = cell[len(by) :]
        rows(by + own, cell, "merge it with another level" if target > 0 else None)
        name = f"{':'.join(own)}[{', '.join(map(str, levels))}]"
        share = _Mean(name, f"the share of {where(own, levels)}", target, rows(own, levels, None))
        return self._within(rows, key, cell, share)

    def _within(self, rows: CellRows, key: Any, cell: Cell, mean: _Mean) -> _Mean:
        """The figure in its subgroup, and as a mean."""
        by, error = as_tuple(self.by), self.se.get(key, {}).get(cell, math.nan)
        mean = mean._replace(target=mean.target / self._unit, error=error / self._unit)
        if not by:
            return mean
        group, may_be_empty = cell[: len(by)], self.population and not mean.target
        members = rows(by, group, None if may_be_empty else "leave its mean out")
        mean = mean._replace(
            name=f"{mean.name}[{where(by, group, '=')}]",
            description=f"{mean.description} where {where(by, group)}",
        )
        if self.population:
            return mean._replace(values=mean.values * members)
        return mean._replace(members=members)

    def _independent_shares(self, shares: list[_Mean], what: str) -> list[_Mean]:
        """A full set is made to sum to 1. One then follows from the others."""
        covered, members = np.sum([each.values for each in shares], axis=0), shares[0].members
        if not (covered if members is None else covered[members > 0]).all():
            return shares
        total = sum(share.target for share in shares)
        if total < 1 - self._slack(len(shares)):
            raise JaxqrError(
                f"{what} cover every row of the sample but sum to {total * self._unit:.6g}; make "
                f"them sum to {self._unit:.12g}, merging any level that the sample lacks with "
                f"another"
            )
        implied = max(range(len(shares)), key=lambda j: (math.isnan(shares[j].error), j))
        others = [share for j, share in enumerate(shares) if j != implied]
        return [share._replace(target=share.target / total) for share in others or shares]


class KnownQuantiles(Source):
    """Population quantiles of one column, as a dict from probability to value.

    >>> median = KnownQuantiles("score", {0.5: 667.0})
    >>> by_type = KnownQuantiles("score", {"high": {0.5: 636.0}, "middle": {0.5: 654.0}}, by="type")

    θ is the probability at each value. The other arguments are as for `KnownMeans`.
    """

    by: str | Sequence[str] | None = None

    def __init__(
        self,
        column: str,
        quantiles: Mapping[Any, Any],
        *,
        by: str | Sequence[str] | None = None,
        nobs: float | None = None,
        includes_sample: bool = False,
        survey: str | None = None,
    ) -> None:
        super().__init__(None, nobs, includes_sample, survey)
        self.column, self.by = column, by
        entries(quantiles, "KnownQuantiles", "{0.5: 667.0}")
        groups: dict[Cell, list[tuple[float, float]]] = {}
        for cell, value in cells(quantiles, f"the quantile of {column!r}").items():
            if len(cell) != len(as_tuple(by)) + 1:
                raise JaxqrError(
                    f"a quantile of {column!r} is at {shown(cell)}; each needs a level of every "
                    f"column in by=, and then a probability"
                )
            level = finite_number(cell[-1], "a probability")
            groups.setdefault(cell[:-1], []).append((level, value))
        checked = {group: self._checked(group, sorted(pairs)) for group, pairs in groups.items()}
        self.quantiles: dict[Any, Any] = checked.get((), checked)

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

    def _where(self, group: Cell) -> str:
        return f" where {where(as_tuple(self.by), group)}" if group else ""

    def __repr__(self) -> str:
        by = f", by={self.by!r}" if self.by else ""
        return f"KnownQuantiles({self.column!r}, {self.quantiles}{by}, nobs={self.nobs})"

    def columns(self, available: Sequence[str]) -> list[str]:
        return [self.column, *as_tuple(self.by)]

    def conditions(self, frame: pd.DataFrame, shares: np.ndarray) -> Conditions:
        return _conditions(list(self._shares_below(frame, shares)), None)

    def _shares_below(self, frame: pd.DataFrame, shares: np.ndarray) -> Iterator[_Mean]:
        values, rows, by = finite_column(frame, self.column), CellRows(frame), as_tuple(self.by)
        for cell, quantile in cells(self.quantiles, "a quantile").items():
            group, level = cell[:-1], cell[-1]
            members = rows(by, group, "leave its quantiles out")
            own, tied = shares * members / (shares @ members), (values == quantile) * members
            # Rows at the quantile count half. That is off by up to half their share, which is an
            # error of the target's once it passes half a standard error.
            error = math.sqrt(level * (1 - level) / effective_size(own))
            span = own @ tied if tied.sum() > 3 and own @ tied > error else 0
            if span > _MOST_TIED:
                raise JaxqrError(
                    f"{tied.sum():.0f} rows of {self.column!r}{self._where(group)} equal its "
                    f"{level:g} quantile, {quantile:g}, so the quantile does not say what share "
                    f"lies below it; add a column for {self.column} <= {quantile:g} and give its "
                    f"share to KnownMeans"
                )
            given = f" | {where(by, group, '=')}" if by else ""
            yield _Mean(
                f"P({self.column} <= {quantile:.12g}{given})",
                f"the {level:g} quantile of {self.column}{self._where(group)}",
                level,
                (values < quantile) + tied / 2,
                members if by else None,
                span=span,
            )


def _column_names(key: Any) -> str | tuple[str, ...]:
    names = tuple(map(str, as_tuple(key)))
    return names if len(names) > 1 else names[0]


def _conditions(means: list[_Mean], root: np.ndarray | None) -> Conditions:
    values = np.stack([mean.values for mean in means], axis=1)
    groups = [mean.members for mean in means if mean.members is not None]
    members = np.stack(groups, axis=1) if groups else None
    return Conditions(
        MeanMoments(),
        (values, members),
        np.array([mean.target for mean in means]),
        [mean.description for mean in means],
        [mean.name for mean in means],
        root,
        spans=np.array([mean.span for mean in means]),
    )
