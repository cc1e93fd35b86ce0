"""The checked arrays behind a fit, from a formula and a frame or from X and y."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.inputs import frames
from jaxqr.inputs.arrays import ArrayDesign, as_matrix
from jaxqr.inputs.formula.absorbing import Absorption
from jaxqr.inputs.formula.design import FormulaDesign
from jaxqr.inputs.formula.plan import FormulaPlan
from jaxqr.inputs.rows import (
    Rows,
    choose_rows,
    flags,
    missing_in_matrix,
    refuse_infinite,
    total,
)
from jaxqr.inputs.sampling import SamplingArguments
from jaxqr.runtime.limits import reading_penalised
from jaxqr.runtime.triangular import first_dependence

_NO_COLUMNS = pd.DataFrame()


@dataclass
class Sample:
    X: np.ndarray
    y: np.ndarray
    rows: Rows
    labels: pd.Index
    design: FormulaDesign | ArrayDesign
    regressor: pd.Series | None  # the data's one column behind X, where there is just one
    borrowed: bool = False  # whether X is still the user's own array
    notes: tuple[str, ...] = ()  # on how the auxiliary information was applied to these rows
    absorption: Absorption | None = None  # a factor that has no columns in X
    theta_names: tuple[str, ...] = ()  # of the auxiliary information's parameters
    after_selection: bool = False  # whether a penalty chose these columns on the same rows

    @property
    def terms(self) -> list[str]:
        return ["Intercept"] * self.design.intercept + self.design.terms


def formula_rows(
    formula: str,
    data: Any,
    sampling: SamplingArguments,
    extra: list[str],
    scope: Mapping[str, Any],
    reserved: Sequence[str] = (),
) -> tuple[FormulaPlan, dict[str, pd.Series], pd.Index, Rows]:
    """The plan; the columns and labels of the rows that are used; and which rows those are.

    `extra` names further columns that must be complete. A dot leaves out the `reserved`.
    """
    available = frames.column_names(data)
    named = sampling.names(available)
    plan = FormulaPlan(formula, available, scope, reserved=[*named, *reserved])
    columns, labels = frames.columns(data, [*plan.columns, *extra, *named])
    drawn = sampling.columns(
        {name: columns[name] for name in named}, labels, isinstance(data, pd.DataFrame)
    )
    subset = None if drawn.subset is None else flags(drawn.subset)
    incomplete = plan.missing(columns, len(labels), subset, drawn.time, drawn.clusters)
    for name in extra:
        incomplete |= frames.missing(columns[name])
    drawn = drawn.clustered_by_default([columns[name] for name in plan.absorbed_columns])
    rows = choose_rows(labels, incomplete, drawn)
    if not isinstance(rows.kept, slice):
        labels = labels[rows.kept]
        columns = {name: columns[name].iloc[rows.kept] for name in [*plan.columns, *extra]}
    return plan, columns, labels, rows


def from_formula(
    formula: str, data: Any, sampling: SamplingArguments, aux: Any, scope: Mapping[str, Any]
) -> tuple[Sample, pd.DataFrame]:
    """The sample, and its rows of the columns that `aux` needs."""
    extra = _auxiliary_columns(aux, frames.column_names(data))
    plan, columns, labels, rows = formula_rows(formula, data, sampling, extra, scope)
    if reading_penalised():
        (X, y, design), absorption = plan.build(columns, rows.kept, labels), None
    else:
        X, y, design, absorption = plan.build_absorbing(columns, rows.kept, labels)
    inputs = design.inputs
    single = len(inputs) == 1 and not design.from_other_rows
    regressor = columns[inputs[0]].copy() if single and absorption is None else None
    sample = _checked(Sample(X, y, rows, labels, design, regressor, absorption=absorption))
    if aux is None:
        return sample, _NO_COLUMNS
    # A copy, since inference comes later and must not see the caller's edits.
    return sample, pd.DataFrame({name: columns[name].array for name in extra}, labels, copy=True)


def from_arrays(
    given_X: Any, given_y: Any, sampling: SamplingArguments, aux: Any, intercept: bool
) -> tuple[Sample, pd.DataFrame]:
    """As `from_formula`. A large float64 X without missing values is read once and not copied."""
    framed = not isinstance(given_y, np.ndarray) and frames.is_frame(given_y)
    several_columns = framed and len(frames.column_names(given_y)) > 1
    if given_y is None or isinstance(given_y, str) or several_columns:
        raise JaxqrError("give a formula and a frame, as in ('y ~ x', data), or arrays X and y")
    X, names, labels = as_matrix(given_X)
    if labels is None and isinstance(given_y, pd.Series) and len(given_y) == len(X):
        labels = given_y.index
    y = _response(given_y, len(X), labels)
    terms = names or [f"x{j + 1}" for j in range(X.shape[1])]
    response = getattr(given_y, "name", None) if names else None
    response = response if isinstance(response, str) and response else "y"
    design = ArrayDesign(response, terms, intercept, named=bool(names))

    labelled, labels = labels is not None, pd.RangeIndex(len(X)) if labels is None else labels
    clean = bool(np.isfinite(total(X)))
    incomplete = np.isnan(y) if clean else np.isnan(y) | missing_in_matrix(X)
    rows = choose_rows(labels, incomplete, sampling.columns({}, labels, labelled))
    borrowed = isinstance(rows.kept, slice)
    X, y, labels = (
        (X, y.copy(), labels) if borrowed else (X[rows.kept], y[rows.kept], labels[rows.kept])
    )
    if np.isinf(y).any():
        refuse_infinite(y[:, None], [response], labels)
    if not clean:
        refuse_infinite(X, terms, labels)
    regressor = pd.Series(X[:, 0].copy(), name=terms[0], copy=False) if len(terms) == 1 else None
    sample = _checked(Sample(X, y, rows, labels, design, regressor, borrowed))
    if aux is None:
        return sample, _NO_COLUMNS

    columns = dict(zip([*terms, response], [*X.T, y], strict=True))
    extra = _auxiliary_columns(aux, list(columns))
    if absent := [name for name in extra if name not in columns]:
        raise frames.no_such_column(absent[0], list(columns))
    return sample, pd.DataFrame({name: columns[name] for name in extra}, index=labels)


def _response(given: Any, rows: int, labels: pd.Index | None) -> np.ndarray:
    if type(given) is np.ndarray and given.dtype == np.float64 and given.shape == (rows,):
        return given
    return frames.numbers(frames.vector(given, "y", rows, labels))


def _auxiliary_columns(aux: Any, available: list[str]) -> list[str]:
    if aux is None:
        return []
    from jaxqr.auxiliary.resolution import columns_of

    return list(dict.fromkeys(columns_of(aux, available)))


def _checked(sample: Sample) -> Sample:
    terms = sample.terms
    if not reading_penalised() and sample.absorption is None:
        require_full_rank(sample)
    if len(set(terms)) < len(terms):
        twice = next(term for term, count in Counter(terms).items() if count > 1)
        raise JaxqrError(f"a column is named {twice!r}, like one that the model makes; rename it")
    return sample


def require_full_rank(sample: Sample) -> None:
    terms = sample.terms
    if not terms:
        raise JaxqrError("the model has neither an intercept nor a regressor; add one")
    require_enough_rows(sample, len(terms))
    if found := first_dependence(sample.X, sample.design.intercept):
        raise _dependent_columns(terms[found[0]], [terms[j] for j in found[1]])


def require_enough_rows(sample: Sample, parameters: int) -> None:
    if len(sample.y) < parameters:
        rows = sample.rows
        dropped = rows.missing + rows.weightless
        after = f", after dropping {dropped:,} with missing values or no weight" * bool(dropped)
        raise JaxqrError(
            f"too few rows: {len(sample.y):,} for {parameters:,} parameters{after}; "
            f"add rows, drop terms or use a penalty"
        )


def _dependent_columns(column: str, others: list[str]) -> JaxqrError:
    if not others:
        cause = "is zero in every row"
    elif others == ["Intercept"]:
        cause = "is constant, like the Intercept that the model adds"
    else:
        cause = f"is a combination of {', '.join(map(repr, others))}"
    return JaxqrError(f"the columns are linearly dependent: {column!r} {cause}; drop it")
