"""The checked arrays behind a fit, from a formula and a frame or from X and y."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.estimation.problem import Problem
from jaxqr.inputs import frames
from jaxqr.inputs.arrays import ArrayDesign, as_matrix
from jaxqr.inputs.formula.absorbing import Absorption
from jaxqr.inputs.formula.design import FormulaDesign
from jaxqr.inputs.formula.factors import columns_of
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
    reweighting: tuple[str, ...] = ()  # the steps before the auxiliary information, in words
    incomplete_labels: pd.Index | None = None  # of the rows that only inform the weights

    @property
    def terms(self) -> list[str]:
        return ["Intercept"] * self.design.intercept + self.design.terms

    @property
    def outcome_columns(self) -> list[str]:
        design = self.design
        if isinstance(design, ArrayDesign):
            return [design.response]
        return [name for at, _ in design.response_block for name in columns_of(design.recipes[at])]

    def filled(self, values: Any) -> Any:
        """Extended to the incomplete rows by copies, which get no weight in the fit."""
        if values is None or not (more := self.rows.incomplete.size):
            return values
        return values[np.arange(len(values) + more) % len(values)]

    def problem(self, taus: np.ndarray, factor: np.ndarray | None, **method: Any) -> Problem:
        rows, y = self.rows, self.filled(self.y)
        return Problem(
            self.filled(self.X),
            y,
            taus,
            np.ones(len(y)) if rows.weights is None else rows.weights,
            sampling=rows.sampling,
            intercept=self.design.intercept,
            factor=self.filled(factor),
            observed=self.filled(rows.observed),
            **method,
        )


class Extra(NamedTuple):
    """What the weighting steps need. A row that lacks one of their columns is incomplete."""

    columns: Callable[[list[str]], list[str]]  # from the names that are available
    keep_incomplete: bool = False


def formula_rows(
    formula: str,
    data: Any,
    sampling: SamplingArguments,
    extra: Extra | None,
    scope: Mapping[str, Any],
    reserved: Sequence[str] = (),
) -> tuple[FormulaPlan, dict[str, pd.Series], pd.Index, Rows, pd.DataFrame]:
    """The plan; its columns and the labels of the complete rows; which rows are used; and their
    `extra` columns. A dot leaves out the `reserved`."""
    available = frames.column_names(data)
    named, others = sampling.names(available), _names(extra, available)
    plan = FormulaPlan(formula, available, scope, reserved=[*named, *reserved])
    columns, labels = frames.columns(data, [*plan.columns, *others, *named])
    drawn = sampling.columns(
        {name: columns[name] for name in named}, labels, isinstance(data, pd.DataFrame)
    )
    subset = None if drawn.subset is None else flags(drawn.subset)
    incomplete = plan.missing(columns, len(labels), subset, drawn.time, drawn.clusters)
    for name in others:
        incomplete |= frames.missing(columns[name])
    drawn = drawn.clustered_by_default([columns[name] for name in plan.absorbed_columns])
    rows = choose_rows(labels, incomplete, drawn, bool(extra and extra.keep_incomplete))
    frame = _NO_COLUMNS
    if extra is not None:
        frame = _frame({name: columns[name].array for name in others}, labels, rows)
    if not isinstance(rows.kept, slice):
        labels = labels[rows.kept]
        columns = {name: columns[name].iloc[rows.kept] for name in plan.columns}
    return plan, columns, labels, rows, frame


def _frame(columns: dict[str, Any], labels: pd.Index, rows: Rows) -> pd.DataFrame:
    """A copy, since inference comes later and must not see the caller's edits."""
    order = rows.in_order
    return pd.DataFrame(
        {k: values[order] for k, values in columns.items()}, labels[order], copy=True
    )


def from_formula(
    formula: str,
    data: Any,
    sampling: SamplingArguments,
    extra: Extra | None,
    scope: Mapping[str, Any],
) -> tuple[Sample, pd.DataFrame]:
    """The sample; and the `extra` columns of its rows, and then of the incomplete ones."""
    plan, columns, labels, rows, frame = formula_rows(formula, data, sampling, extra, scope)
    if reading_penalised():
        (X, y, design), absorption = plan.build(columns, rows.kept, labels), None
    else:
        X, y, design, absorption = plan.build_absorbing(columns, rows.kept, labels)
    inputs = design.inputs
    single = len(inputs) == 1 and not design.from_other_rows
    regressor = columns[inputs[0]].copy() if single and absorption is None else None
    sample = Sample(X, y, rows, labels, design, regressor, absorption=absorption)
    sample.incomplete_labels = frame.index[len(y) :] if rows.incomplete.size else None
    return _checked(sample), frame


def from_arrays(
    given_X: Any, given_y: Any, sampling: SamplingArguments, extra: Extra | None, intercept: bool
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
    drawn, frame = sampling.columns({}, labels, labelled), _NO_COLUMNS
    rows = choose_rows(labels, incomplete, drawn, bool(extra and extra.keep_incomplete))
    if extra is not None:
        columns = dict(zip([*terms, response], [*X.T, y], strict=True))
        others = _names(extra, list(columns))
        if absent := [name for name in others if name not in columns]:
            raise frames.no_such_column(absent[0], list(columns))
        frame = _frame({name: columns[name] for name in others}, labels, rows)
    borrowed = isinstance(rows.kept, slice)
    X, y, labels = (
        (X, y.copy(), labels) if borrowed else (X[rows.kept], y[rows.kept], labels[rows.kept])
    )
    if np.isinf(y).any():
        refuse_infinite(y[:, None], [response], labels)
    if not clean:
        refuse_infinite(X, terms, labels)
    regressor = pd.Series(X[:, 0].copy(), name=terms[0], copy=False) if len(terms) == 1 else None
    sample = Sample(X, y, rows, labels, design, regressor, borrowed)
    sample.incomplete_labels = frame.index[len(y) :] if rows.incomplete.size else None
    return _checked(sample), frame


def _response(given: Any, rows: int, labels: pd.Index | None) -> np.ndarray:
    if type(given) is np.ndarray and given.dtype == np.float64 and given.shape == (rows,):
        return given
    return frames.numbers(frames.vector(given, "y", rows, labels))


def _names(extra: Extra | None, available: list[str]) -> list[str]:
    return [] if extra is None else list(dict.fromkeys(extra.columns(available)))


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
