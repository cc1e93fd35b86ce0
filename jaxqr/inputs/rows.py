"""Which rows a fit uses: those that are complete in every column and carry weight."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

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


class Rows(NamedTuple):
    kept: np.ndarray | slice  # a slice where all are kept, so that indexing copies nothing
    weights: np.ndarray | None  # of the kept rows, with mean 1
    sampling: Sampling  # of the kept rows
    missing: int
    weightless: int
    excluded: int = 0  # by `subset`


def choose_rows(labels: pd.Index, incomplete: np.ndarray, sampling: SamplingColumns) -> Rows:
    if not len(labels):
        raise JaxqrError("the data have no rows; check the filter or the file that they came from")
    wanted = np.ones(len(labels), bool) if sampling.subset is None else flags(sampling.subset)
    usable, count = (
        wanted & ~(incomplete | missing_in(sampling.required, labels)),
        int(wanted.sum()),
    )
    missing = count - int(usable.sum())
    if missing == count:
        raise JaxqrError(
            f"each of the {missing:,} rows has a missing value in a column that the fit uses; "
            f"leave out the columns that are mostly empty"
        )
    values = None
    if (weights := sampling.weights) is not None:
        values = np.where(usable, frames.numbers(weights), 0)
        usable &= _carrying_weight(values, weights)
        values = values[usable] / values.max()
        values /= values.mean()
    kept = slice(None) if usable.all() else usable
    weightless = count - missing - int(usable.sum())
    return Rows(kept, values, sampling.coded(kept), missing, weightless, len(labels) - count)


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
