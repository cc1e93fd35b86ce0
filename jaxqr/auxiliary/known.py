"""What tables of means, shares and quantiles have in common: each figure is the mean of some
value over some of the rows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxqr.auxiliary.source import Conditions, Source, refuse_negative
from jaxqr.auxiliary.tables import Cell, as_tuple, cells, shown, where
from jaxqr.errors import JaxqrError
from jaxqr.runtime.limits import check_size
from jaxqr.weighting.moments import MeanMoments

_ARRAYS_PER_FIGURE = 2  # its values and its subgroup's members


class Figure(NamedTuple):
    name: str
    description: str
    target: float
    values: np.ndarray
    group: Cell = ()
    members: np.ndarray | None = None
    error: float = math.nan
    span: float = 0  # of the values that the target may really have


class KnownTable(Source):
    """Figures for everyone, or within the subgroups of the columns `by`."""

    by: str | Sequence[str] | None = None
    subgroup_rows: dict[Cell, float] | None = None  # where `nobs` was given for each subgroup

    def __init__(
        self,
        by: str | Sequence[str] | None,
        cov: Any,
        nobs: Any,
        includes_sample: bool,
        survey: str | None,
    ) -> None:
        self.by = by
        if by and hasattr(nobs, "items"):
            self.subgroup_rows = cells(nobs, "nobs", as_tuple(by))
            nobs = sum(self.subgroup_rows.values())
        super().__init__(cov, nobs, includes_sample, survey)

    def _where(self, group: Cell) -> str:
        return f" where {where(as_tuple(self.by), group)}" if group else ""

    def _conditions(
        self, figures: list[Figure], shares: np.ndarray, root: np.ndarray | None = None
    ) -> Conditions:
        groups = [figure.members for figure in figures if figure.members is not None]
        members = np.stack(groups, axis=1) if groups else None
        errors, oversampling = np.array([figure.error for figure in figures]), 1
        if self.subgroup_rows is not None:
            rows = np.array([self._rows_behind(figure.group) for figure in figures])
            oversampling = rows / (self.nobs * shares @ members)
        return Conditions(
            MeanMoments(),
            (np.stack([figure.values for figure in figures], axis=1), members),
            np.array([figure.target for figure in figures]),
            [figure.description for figure in figures],
            [figure.name for figure in figures],
            root,
            errors=None if np.isnan(errors).all() else errors,
            spans=np.array([figure.span for figure in figures]),
            oversampling=oversampling,
        )

    def _rows_behind(self, group: Cell) -> float:
        if (rows := (self.subgroup_rows or {}).get(group, 0)) <= 0:
            raise JaxqrError(
                f"nobs has no positive count{self._where(group)}; give one for each subgroup, or "
                f"one number for the whole outside sample"
            )
        return rows


def check_table_size(rows: int, figures: int) -> None:
    what, remedy = "the moments of the outside table", "merge its cells, or give fewer figures"
    check_size(max(rows, figures), figures * _ARRAYS_PER_FIGURE, what, remedy)


def check_errors(errors: dict[Cell, float], figures: dict[Cell, float], column: Any) -> None:
    for cell, error in errors.items():
        figure = f"{column!r} at {shown(cell)}" if cell else repr(column)
        if cell not in figures:
            raise JaxqrError(f"se has {figure}, which is no target; shape it like them")
        refuse_negative(error, figure)
