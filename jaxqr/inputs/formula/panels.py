"""Lags, differences, running sums and windows that stay within a unit and follow its time.

A term's columns are handed to it as a `PanelSeries`, whose methods that read neighbouring rows are
replaced. So x.diff() / x.std() takes the difference within each unit and the deviation over all
rows, and a user's own function that calls those methods stays within the unit as well.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partialmethod
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.runtime.limits import check_size

_WINDOWS = ("rolling", "expanding", "ewm")
_ALONG_ROWS = (
    *("shift", "diff", "pct_change", "cumsum", "cumprod", "cummin", "cummax"),
    *("ffill", "bfill", "interpolate", *_WINDOWS),
)
_ARRAYS_PER_PERIOD = 4  # that pandas makes, beside the three copies that the limit allows for


@dataclass(frozen=True)
class Panel:
    """Each row's unit and period, as codes with −1 for none."""

    units: np.ndarray
    periods: np.ndarray  # where no time was named, the rows' numbers in the data
    labels: pd.Index
    unit: str | None  # the columns' names, for messages
    time: str | None

    def take(self, rows: np.ndarray) -> "Panel":
        return replace(
            self, units=self.units[rows], periods=self.periods[rows], labels=self.labels[rows]
        )

    @cached_property
    def series(self) -> type["PanelSeries"]:
        """For one value in each row, or for a Series that is labelled by some rows' numbers."""
        return type("Series", (PanelSeries,), {"panel": self})

    @cached_property
    def timeline(self) -> "_Timeline":
        return _Timeline(self, pd.RangeIndex(len(self.units)))

    def another_order(self) -> np.ndarray:
        """The rows in an order that means the same. With no time, a unit's rows keep theirs."""
        shuffled = np.random.default_rng(0).permutation(len(self.units))
        if self.time is None:
            places = np.argsort(self.units[shuffled], kind="stable")
            shuffled[places] = np.argsort(self.units, kind="stable")
        return shuffled


class _Timeline:
    """Some rows laid out unit after unit, with a place for every period from its first to last."""

    def __init__(self, panel: Panel, rows: pd.Index) -> None:
        self.panel, self.rows = panel, rows
        units, periods = panel.units[rows], panel.periods[rows]
        order = np.lexsort((periods, units))
        order = order[((units >= 0) & (periods >= 0))[order]]
        same_unit = np.diff(units[order]) == 0
        steps = np.where(same_unit & (panel.time is not None), np.diff(periods[order]), 1)
        if not steps.all():
            raise _repeated_period(panel, panel.labels[rows[order[steps.argmin() :]]])
        length = 1 + int(steps.sum(dtype=float))
        if length > len(rows):
            what = f"the periods of {panel.time!r}, gaps included,"
            check_size(length, _ARRAYS_PER_PERIOD, what, "number them 1, 2, 3, … in a new column")
        # Each row's place, and each place's row, with −1 for none.
        self.places, self.owners = np.full(len(rows), -1), np.full(length, -1)
        self.places[order] = np.append(0, steps.cumsum())
        self.owners[self.places[order]] = order
        self.units = np.append(0, (~same_unit).repeat(steps).cumsum())

    def spread(self, values: pd.Series) -> pd.Series:
        array = pd.array(values, "boolean") if values.dtype == bool else values.array
        return pd.Series(array.take(self.owners, allow_fill=True), copy=False)

    def call(self, method: Callable, *arguments: Any, **options: Any) -> Any:
        """A method of the spread values, with its result back in the order of the rows."""
        if any(isinstance(each, pd.Series) for each in (*arguments, *options.values())):
            raise ValueError("a window within units can read only one column")
        found = method(*arguments, **options)
        if not isinstance(found, pd.Series):
            return _Window(self, found)
        return self.panel.series(found.array.take(self.places, allow_fill=True), self.rows)


@dataclass
class _Window:
    """What x.rolling(3) returns, until its mean or the like is asked for."""

    timeline: _Timeline
    window: Any

    def __getattr__(self, name: str) -> Callable:
        return lambda *args, **kw: self.timeline.call(getattr(self.window, name), *args, **kw)


def _along_rows(values: "PanelSeries", name: str, *arguments: Any, **options: Any) -> Any:
    panel, rows = values.panel, values.index
    whole = rows.equals(pd.RangeIndex(len(panel.units)))
    timeline = panel.timeline if whole else _Timeline(panel, rows)
    by_unit = timeline.spread(values)
    if timeline.units[-1]:
        by_unit = by_unit.groupby(timeline.units)
        if name == "interpolate":  # the only one that pandas' groups lack
            return timeline.call(by_unit.transform, pd.Series.interpolate, *arguments, **options)
    if name == "pct_change":  # pandas 2 would fill the gaps
        options.setdefault("fill_method", None)
    if name.startswith("cum"):  # np.cumsum passes axis, dtype and out
        options = {key: value for key, value in options.items() if key == "skipna"}
    return timeline.call(getattr(by_unit, name), *arguments, **options)


class PanelSeries(pd.Series):
    panel: ClassVar[Panel]

    @property
    def _constructor(self) -> type:
        return type(self)

    def groupby(self, *arguments: Any, **options: Any) -> "_Groups":
        return _Groups(self, arguments, options)

    def droplevel(self, *arguments: Any, **options: Any) -> pd.Series:
        """After x.groupby(g).rolling(3).mean(), pandas has a level of g to drop, and we do not."""
        return self if self.index.nlevels == 1 else super().droplevel(*arguments, **options)


for _name in _ALONG_ROWS:
    setattr(PanelSeries, _name, partialmethod(_along_rows, _name))


class _Groups:
    """What x.groupby(g) returns. The levels of g take the place of the panel's units."""

    def __init__(self, values: PanelSeries, arguments: tuple, options: dict[str, Any]) -> None:
        self.panel, self.rows, plain = values.panel, values.index, pd.Series(values)
        self.groups = plain.groupby(*arguments, **options)
        units = np.full(len(self.panel.units), -1)
        units[values.index] = self.groups.ngroup().fillna(-1)
        self.regrouped = replace(self.panel, units=units, unit="group").series(plain)

    def __getattr__(self, name: str) -> Callable:
        method = getattr(self.regrouped if name in _ALONG_ROWS else self.groups, name)

        def call(*arguments: Any, **options: Any) -> Any:
            if name in ("transform", "apply") and arguments:
                function, *others = arguments
                if function in _ALONG_ROWS:
                    return getattr(self, function)(*others, **options)
                if callable(function):
                    arguments = (self._on_a_group(function), *others)
            found = method(*arguments, **options)
            by_row = isinstance(found, pd.Series) and found.index.equals(self.rows)
            return self.panel.series(found) if by_row else found

        return call

    def _on_a_group(self, function: Callable) -> Callable:
        return lambda group, *args, **kw: function(type(self.regrouped)(group), *args, **kw)


def _repeated_period(panel: Panel, rows: pd.Index) -> JaxqrError:
    remedy = "name the unit after a bar or as cluster, or write x.groupby(unit).shift()"
    if panel.unit is not None:
        remedy = "drop or merge such rows, or name a finer unit as in x.groupby(person).shift()"
    return JaxqrError(
        f"rows {rows[0]} and {rows[1]} have the same {panel.time}"
        f"{f' and {panel.unit}' * (panel.unit is not None)}, so a lag or a running sum is "
        f"ambiguous; {remedy}"
    )
