"""An interaction loses a column for each combination of levels that no row has, as in Stata."""

import math
from collections.abc import Sequence
from itertools import islice, product

import numpy as np

from jaxqr.inputs.formula.factors import Values
from jaxqr.runtime.triangular import first_dependence

_MOST_NAMED = 4
_ROUNDING = 1e-6


def empty_cells(names: Sequence[str], values: Sequence[Values]) -> str:
    """The empty cells among one term's factors, in words. A 0/1 column counts as a factor."""
    if len(values) < 2 or all(each.levels is None for each in values):
        return ""
    sides = [
        (name, each.levels or [0, 1], each.array.astype(np.intp))
        for name, each in zip(names, values, strict=True)
        if each.levels is not None or (each.fields is None and np.isin(each.array, (0, 1)).all())
    ]
    shape = [len(levels) for _, levels, _ in sides]
    cells = np.ravel_multi_index([codes for _, _, codes in sides], shape)
    empty = np.bincount(cells, minlength=math.prod(shape)) == 0
    if len(sides) < 2 or not empty.any():
        return ""
    labels = product(*([f"{name} = {level}" for level in levels] for name, levels, _ in sides))
    named = (" and ".join(cell) for cell, absent in zip(labels, empty, strict=True) if absent)
    return _first_few(list(islice(named, _MOST_NAMED)), int(empty.sum()), ", or ")


def note(cells: str, omitted: list[str]) -> str:
    verb = "is" if len(omitted) == 1 else "are"
    return f"No row has {cells}, so {_first_few(omitted, len(omitted), ', ')} {verb} left out."


def _first_few(names: list[str], count: int, separator: str) -> str:
    more = f" (and {count - _MOST_NAMED:,} more)" * (count > _MOST_NAMED)
    return separator.join(names[:_MOST_NAMED]) + more


def redundant(
    X: np.ndarray, intercept: bool, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which `candidates` the columns before them explain, and as what multiples of `[1, kept]`."""
    omitted = candidates & ~X.any(axis=0)
    centre = X.mean(axis=0) * intercept
    # The triangular factor has the dependencies of X, and far fewer rows.
    places = np.flatnonzero(~omitted)
    factor = np.zeros((min(len(X), len(places)), X.shape[1]))
    factor[:, places] = np.linalg.qr(X[:, places] - centre[places], mode="r")
    while found := first_dependence(factor[:, ~omitted], False):
        if not candidates[column := np.flatnonzero(~omitted)[found[0]]]:
            break  # a fault of the model, which the caller reports
        omitted[column] = True
    sizes = np.linalg.norm(factor[:, ~omitted], axis=0)
    sizes[sizes == 0] = 1
    slopes = np.linalg.lstsq(factor[:, ~omitted] / sizes, factor[:, omitted])[0] / sizes[:, None]
    return omitted, np.vstack([centre[omitted] - centre[~omitted] @ slopes, slopes])


def beyond_the_fit(kept: np.ndarray, omitted: np.ndarray, multiples: np.ndarray) -> np.ndarray:
    """Rows by omitted columns: where a new row breaks a relation that held in the fit's rows."""
    gap = np.abs(omitted - multiples[0] - kept @ multiples[1:])
    return gap > _ROUNDING * (1 + np.abs(multiples[0]) + np.abs(kept) @ np.abs(multiples[1:]))
