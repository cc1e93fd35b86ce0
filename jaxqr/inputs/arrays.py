"""Regressors given as a matrix, in place of a formula."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.inputs import frames
from jaxqr.inputs.formula.meanings import Meaning, Part
from jaxqr.runtime.limits import check_design_size


@dataclass(frozen=True)
class ArrayDesign:
    response: str
    terms: list[str]
    intercept: bool
    named: bool  # whether the terms are a frame's own column names

    @property
    def groups(self) -> dict[str, list[str]]:
        """As for a formula, but no term here has several columns."""
        return {}

    @property
    def notes(self) -> list[str]:
        return []

    @property
    def references(self) -> list[tuple[str, Any]]:
        return []

    def column_meanings(self) -> dict[str, Meaning]:
        return {term: frozenset([Part(term)]) for term in self.terms}

    @property
    def formula(self) -> str:
        terms = self.terms if len(self.terms) <= 6 else [*self.terms[:2], "...", self.terms[-1]]
        return f"{self.response} ~ {' + '.join(terms) or '1'}{'' if self.intercept else ' - 1'}"

    def new_rows(self, data: Any) -> tuple[np.ndarray, pd.Index]:
        """X for other rows, NaN where a value is missing. Named columns are matched by name."""
        if frames.is_frame(data):
            if self.named or set(self.terms) <= set(frames.column_names(data)):
                data = frames.select(data, self.terms)
        elif np.ndim(data) < 2 and len(self.terms) > 1:
            data = np.reshape(data, (1, -1))
        X, _, labels = as_matrix(data)
        if X.shape[1] != len(self.terms):
            raise JaxqrError(
                f"the new rows have {X.shape[1]} columns and the fit {len(self.terms)}; "
                f"give the columns of X, with none for the intercept"
            )
        return X, pd.RangeIndex(len(X)) if labels is None else labels


def as_matrix(X: Any) -> tuple[np.ndarray, list[str], pd.Index | None]:
    """Float64 rows by columns, with the column names and row labels that X has, if any."""
    if isinstance(X, pd.Series):
        X = X.to_frame("x1" if X.name is None else X.name)
    if frames.is_frame(X):
        columns, labels = frames.columns(X, frames.column_names(X))
        check_design_size(len(labels), len(columns))
        matrix = np.empty((len(labels), len(columns)))
        for j, (name, column) in enumerate(columns.items()):
            if isinstance(column.dtype, pd.CategoricalDtype):
                raise JaxqrError(f"column {name!r} is categorical; use a formula to expand it")
            matrix[:, j] = frames.numbers(column)
        return matrix, list(columns), X.index if isinstance(X, pd.DataFrame) else None

    try:
        array = np.atleast_1d(np.asarray(X))
    except ValueError:
        raise JaxqrError("the rows of X differ in length; give a rectangular array") from None
    if array.ndim > 2 or (array.dtype == object and np.ndim(X) != np.asarray(X).ndim):
        raise JaxqrError("X must be a dense array of rows by columns; reshape or densify it")
    array = array[:, None] if array.ndim == 1 else array
    check_design_size(*array.shape)
    if array.dtype.kind not in "biuf":
        array = as_matrix({f"x{j + 1}": column for j, column in enumerate(array.T)})[0]
    if np.ma.isMaskedArray(X):
        array = np.where(np.ma.getmaskarray(X).reshape(array.shape), np.nan, array)
    return array.astype(np.float64, copy=False), [], None
