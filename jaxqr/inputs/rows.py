"""Which rows a fit uses: those that are complete in every column and carry weight."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.estimation.sampling import Sampling
from jaxqr.inputs import frames
from jaxqr.inputs.sampling import SamplingColumns
from jaxqr.runtime.triangular import row_blocks

# A weight below this share of the large ones cannot move a fit. Left in, its row would still
# count in the n of a standard error.
NEGLIGIBLE_WEIGHT = 1e-7
_NO_ROWS = np.zeros(0, np.intp)


class Rows(NamedTuple):
    """The `weights` and the `sampling` are of the kept rows, and then of the `incomplete` ones."""

    kept: np.ndarray | slice  # a slice where all are kept, so that indexing copies nothing
    weights: np.ndarray | None  # with mean 1
    sampling: Sampling
    missing: int
    weightless: int
    excluded: int = 0  # by `subset`
    incomplete: np.ndarray = _NO_ROWS  # the positions of those that stay to inform the weights
    observed: np.ndarray | None = None  # of the kept rows, where some are censored

    @property
    def in_order(self) -> np.ndarray | slice:
        return _in_order(self.kept, self.incomplete)


def _in_order(kept: Any, incomplete: np.ndarray) -> np.ndarray | slice:
    return np.append(np.flatnonzero(kept), incomplete) if incomplete.size else kept


def choose_rows(
    labels: pd.Index,
    incomplete: np.ndarray,
    sampling: SamplingColumns,
    keep_incomplete: bool = False,
) -> Rows:
    if not len(labels):
        raise JaxqrError("the data have no rows; check the filter or the file that they came from")
    wanted = np.ones(len(labels), bool) if sampling.subset is None else flags(sampling.subset)
    if sampling.event is not None:
        incomplete = incomplete | frames.missing(sampling.event)
    usable, count = wanted & ~missing_in(sampling.required, labels), int(wanted.sum())
    if not (usable & ~incomplete).any():
        raise JaxqrError(
            f"each of the {count:,} rows has a missing value in a column that the fit uses; "
            f"leave out the columns that are mostly empty"
        )
    usable = usable if keep_incomplete else usable & ~incomplete
    missing, values = count - int(usable.sum()), None
    if (weights := sampling.weights) is not None:
        values = np.where(usable, frames.numbers(weights), 0)
        usable &= _carrying_weight(values, weights)
    complete, others = usable & ~incomplete, np.flatnonzero(usable & incomplete)
    kept = slice(None) if complete.all() else complete
    if values is not None:
        values = values[_in_order(kept, others)] / values.max()
        values /= values.mean()
    weightless, excluded = count - missing - int(usable.sum()), len(labels) - count
    observed = None if sampling.event is None else _observed(sampling.event.iloc[kept])
    drawn = sampling.coded(_in_order(kept, others))
    return Rows(kept, values, drawn, missing, weightless, excluded, others, observed)


def _observed(event: pd.Series) -> np.ndarray | None:
    values = frames.numbers(event)
    if (bad := np.flatnonzero(~np.isin(values, (0, 1)))).size or not values.any():
        found = f"{values[bad[0]]:g} in row {event.index[bad[0]]}" if bad.size else "0 in every row"
        raise JaxqrError(
            f"event must be 1 where y was observed and 0 where it is censored, but {event.name!r} "
            f"is {found}; recode it, as with status == 2"
        )
    return None if values.all() else values == 1


def flags(column: pd.Series) -> np.ndarray:
    """A missing value leaves its row out, as in R."""
    values = frames.numbers(column)
    if (bad := np.flatnonzero(~(np.isin(values, (0, 1)) | np.isnan(values)))).size:
        raise JaxqrError(
            f"subset must be true or false in each row, but {column.name!r} is "
            f"{values[bad[0]]:g} in row {column.index[bad[0]]}; give a condition"
        )
    if not (values == 1).any():
        raise JaxqrError(f"{column.name!r} is true in no row, so the subset is empty")
    return values == 1


def missing_in(columns: Iterable[pd.Series], labels: pd.Index) -> np.ndarray:
    missing = np.zeros(len(labels), dtype=bool)
    for column in columns:
        missing |= column.isna().to_numpy()
    return missing


def missing_in_matrix(X: np.ndarray) -> np.ndarray:
    return np.concatenate([np.isnan(X[rows]).any(axis=1) for rows in row_blocks(X)])


def total(X: np.ndarray) -> float:
    """The sum of all cells: one pass, and finite only if every cell is."""
    with np.errstate(all="ignore"):
        return float(np.einsum(X, range(X.ndim), []))  # twice as fast as X.sum()


def refuse_infinite(X: np.ndarray, names: Sequence[str], labels: pd.Index) -> None:
    for rows in row_blocks(X):
        if not (finite := np.isfinite(X[rows])).all():
            row, column = np.argwhere(~finite)[0]
            raise JaxqrError(
                f"column {names[column]!r} is {X[rows][row, column]} in row {labels[rows][row]}; "
                f"correct the value, or set it to NaN to drop the row"
            )


def _carrying_weight(values: np.ndarray, column: pd.Series) -> np.ndarray:
    if (bad := np.flatnonzero((values < 0) | np.isinf(values))).size:
        raise JaxqrError(
            f"the weights must be finite and not negative, but column {column.name!r} is "
            f"{values[bad[0]]:g} in row {column.index[bad[0]]}; correct it"
        )
    positive = values[values > 0]
    if not positive.size:
        raise JaxqrError(f"the weights in column {column.name!r} are all zero; give rows weight")
    # Not the very largest: a few huge weights pin the fit to their rows, and the rest still count.
    rank = min(10, len(positive) // 2 + 1)
    return values > NEGLIGIBLE_WEIGHT * np.partition(positive, -rank)[-rank]
