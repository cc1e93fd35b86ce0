"""Published tables: their cells as flat dicts, and the sample's rows that lie in each cell."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.auxiliary.source import finite_number
from jaxqr.errors import JaxqrError
from jaxqr.inputs import frames

Cell = tuple[Any, ...]  # a level of each of some columns


def entries(mapping: Any, what: str, example: str) -> list[tuple[Any, Any]]:
    if not hasattr(mapping, "items") or not (items := list(mapping.items())):
        raise JaxqrError(f"{what} needs a dict or Series with an entry, such as {example}")
    return items


def cells(table: Any, what: str, columns: Sequence[Any] = ()) -> dict[Cell, float]:
    """From a number, nested dicts, keys that are tuples, a Series, or a frame's rows by columns.

    An axis that pandas names after one of `columns` takes that column's place in the cells.
    """
    found: dict[Cell, float] = {}
    for cell, axes, value in _flattened(table, what, (), ()):
        wanted = columns[: len(cell)]
        named = {axis: j for j, axis in enumerate(axes) if axis is not None and axis in wanted}
        if named and len(wanted) == len(cell):
            others = (j for j in range(len(cell)) if j not in named.values())
            cell = tuple(cell[named[name] if name in named else next(others)] for name in wanted)
        if cell in found:
            raise JaxqrError(f"{what} is given twice at {shown(cell)}; keep one")
        found[cell] = value
    return found


def _flattened(
    table: Any, what: str, cell: Cell, axes: tuple
) -> Iterator[tuple[Cell, tuple, float]]:
    """Each figure, with its cell and the name, or None, of the axis behind each level."""
    if not hasattr(table, "items"):
        figure = f"{what} at {shown(cell)}" if cell else what
        if cell and pd.isna(table) is True:
            raise JaxqrError(f"{figure} is missing; leave out the cells that were not published")
        yield cell, axes, finite_number(table, figure)
        return
    names = table.index.names if isinstance(table, pd.Series | pd.DataFrame) else []
    parts = entries(table.T if isinstance(table, pd.DataFrame) else table, what, '{"north": 0.4}')
    for key, part in parts:
        levels = as_tuple(key)
        own = names if len(names) == len(levels) else [None] * len(levels)
        yield from _flattened(part, what, (*cell, *levels), (*axes, *own))


def as_tuple(value: Any) -> tuple:
    return () if value is None else tuple(value) if isinstance(value, list | tuple) else (value,)


def shown(cell: Cell) -> str:
    return ", ".join(map(repr, cell))


def where(columns: Sequence[str], cell: Cell, sign: str = " = ") -> str:
    return ", ".join(f"{name}{sign}{level}" for name, level in zip(columns, cell, strict=True))


class CellRows:
    """Which of the sample's rows lie in a cell. Each level is looked up once."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self._found: dict[tuple[str, Any], np.ndarray] = {}

    def __call__(self, columns: Sequence[str], cell: Cell, remedy: str | None) -> np.ndarray:
        """As zeros and ones. With a `remedy`, an empty cell is an error."""
        rows = np.ones(len(self.frame))
        for key in zip(columns, cell, strict=True):
            if key not in self._found:
                self._found[key] = _rows_at(self.frame[key[0]], key[1])
            if remedy and not self._found[key].any():
                seen = shown(self.frame[key[0]].drop_duplicates().tolist()[:20])
                raise JaxqrError(
                    f"no row of the sample has {key[0]} = {key[1]!r}, only {seen}; "
                    f"correct the level's name, or {remedy}"
                )
            rows = rows * self._found[key]
        if remedy and not rows.any():
            raise JaxqrError(f"no row of the sample has {where(columns, cell)}; {remedy}")
        return rows


def _rows_at(column: pd.Series, level: Any) -> np.ndarray:
    """A level may be given as text, as the keys of a TOML file are."""
    if isinstance(level, str):
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.astype(object).infer_objects()
        if pd.api.types.is_bool_dtype(column):
            level = {"true": True, "false": False}.get(level.lower(), level)
        elif frames.holds_numbers(column):
            level = pd.to_numeric(level, errors="coerce")
    return column.isin([level]).to_numpy(dtype=np.float64)
