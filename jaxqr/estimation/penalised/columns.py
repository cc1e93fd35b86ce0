"""The design as a path holds it: by columns, which makes a choice of them cheap to copy."""

import numpy as np

from jaxqr.core.data import Data
from jaxqr.core.solvers.penalised.scaling import Scaling, column_units, outcome_units

_BLOCK_CELLS, _FEWEST_BLOCK_COLUMNS = 2**16, 8


def standardised(data: Data, intercept: bool) -> tuple[Data, Scaling]:
    """In standard units. A few columns go at a time, and stay in cache until they are done."""
    (n, p), X = data.X.shape, np.empty(data.X.shape, order="F")
    centre, units, width = np.empty(p), np.empty(p), max(_BLOCK_CELLS // n, _FEWEST_BLOCK_COLUMNS)
    for block in (slice(first, first + width) for first in range(0, p, width)):
        part = X[:, block]
        part[...] = data.X[:, block]
        centre[block], units[block] = column_units(part, data.weights, intercept)
        part -= centre[block]
        part /= units[block]
    level, scale = outcome_units(data.y, data.weights, intercept)
    return data._replace(X=X, y=(data.y - level) / scale), Scaling(centre, units, level, scale)


class WorkingColumns:
    """Neighbouring strengths share most of their columns, so only those that change are copied."""

    def __init__(self, X: np.ndarray) -> None:
        self._source, self._held = X, np.zeros(0, int)
        # Memory is taken only as the columns fill it.
        self._copies = [np.empty(X.shape, dtype, order="F") for dtype in (X.dtype, np.float32)]

    def hold(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The positions of a mask's columns in some order, and those columns, also in float32."""
        count, held = int(wanted.sum()), np.full(len(wanted), -1)
        held[: len(self._held)] = np.where(wanted[self._held], self._held, -1)
        held, missing = held[:count], wanted.copy()
        missing[held[held >= 0]] = False
        slots = np.flatnonzero(held < 0)
        held[slots] = np.flatnonzero(missing)
        for slot in slots.tolist():
            self._copies[0][:, slot] = self._copies[1][:, slot] = self._source[:, held[slot]]
        self._held = held
        return held, self._copies[0][:, :count], self._copies[1][:, :count]
