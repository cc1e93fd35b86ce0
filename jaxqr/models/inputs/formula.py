"""From a formula and a frame to matrices, and the same columns again for new rows."""

import ast
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning
from formulaic.materializers import PandasMaterializer
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_eval

from jaxqr.errors import JaxqrError
from jaxqr.models.inputs import frames
from jaxqr.models.inputs.formula_columns import (
    Use,
    factor_uses,
    is_column,
    parse,
    syntax_tree,
    uses,
)
from jaxqr.runtime.limits import check_design_size

# Transforms whose integer argument says how many columns they make.
_BASES = {"bs", "cc", "cr", "cs", "poly", "hashed"}


@dataclass(frozen=True)
class FormulaDesign:
    """A formula with the state that it learned: factor levels, knots, centres."""

    formula: str
    response: str
    terms: list[str]  # the columns of X, which leaves the intercept out
    intercept: bool
    inputs: list[str]  # the data's columns behind X
    _outputs: list[str]
    _specs: Any
    _kinds: dict[str, str]
    _scope: dict[str, Any]

    @property
    def groups(self) -> dict[str, list[str]]:
        spec = self._specs.rhs
        return {
            str(term): [spec.column_names[j] for j in positions]
            for term, positions in spec.term_indices.items()
            if term.degree
        }

    @property
    def notes(self) -> list[str]:
        return []

    @property
    def learned(self) -> list[str]:
        """The transforms, such as center(x), that took their state from the fit's rows."""
        specs = (self._specs.lhs, self._specs.rhs)
        return sorted(
            {name for spec in specs for name, kept in spec.transform_state.items() if kept}
        )

    def matrix(self, frame: pd.DataFrame) -> np.ndarray:
        """X for other complete rows."""
        check_design_size(len(frame), len(self.terms), "pass fewer rows at a time")
        return self._evaluate(self._specs.rhs, frame, self.inputs, self.intercept)

    def new_rows(self, data: Any) -> tuple[np.ndarray, pd.Index]:
        """X for other rows, NaN where a value is missing."""
        frame = frames.select(data, self.inputs)
        complete = frame.notna().all(axis=1).to_numpy()
        if complete.all() and len(frame):
            return self.matrix(frame), frame.index
        X = np.full((len(frame), len(self.terms)), np.nan)
        if complete.any():
            X[complete] = self.matrix(frame.iloc[complete])
        return X, frame.index

    def outcome(self, frame: pd.DataFrame) -> np.ndarray:
        """y for other complete rows."""
        return self._evaluate(self._specs.lhs, frame, self._outputs, False)[:, 0]

    def _evaluate(self, spec: Any, frame: pd.DataFrame, names: list[str], skip: bool) -> np.ndarray:
        prepared = _prepare(frames.select(frame, names), self._kinds)
        for factor, contrasts in spec.factor_contrasts.items():
            for name, role in factor_uses(factor):
                if role in ("alone", "factor") and name in prepared:
                    _refuse_unseen(prepared[name], contrasts.levels)
        with _evaluating(self.formula):
            return _floats(spec.get_model_matrix(prepared, context=_opened(self._scope)), skip)


class FormulaPlan:
    """A parsed formula that knows which columns it needs, before any row is read.

    `scope` supplies functions and constants that are not columns, such as the caller's variables.
    A dot in the formula leaves out the `reserved` columns, such as the weights.
    """

    def __init__(
        self,
        formula: str,
        available: Sequence[str],
        scope: Mapping[str, Any],
        reserved: Sequence[str] = (),
    ) -> None:
        self.formula = formula
        self.parsed = parse(formula, [name for name in available if name not in reserved])
        self.scope: dict[str, Any] = {}
        self.uses: list[Use] = []
        for use in uses(self.parsed.lhs, self.parsed.rhs):
            in_data = use.role == "alone" or (use.role != "called" and use.name in available)
            if not in_data and use.name not in TRANSFORMS and use.name in scope:
                value = scope[use.name]
                self.scope[use.name] = _Module(value) if isinstance(value, ModuleType) else value
            elif is_column(use, available):
                self.uses.append(use)
        self.columns = list(dict.fromkeys(use.name for use in self.uses))

    def build(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, FormulaDesign]:
        """X, y and the design, from rows with no missing value."""
        frame = frames.select(frame, self.columns)
        kinds = {name: self._kind(frame[name]) for name in self.columns}
        materializer = PandasMaterializer(_prepare(frame, kinds), context=_opened(self.scope))
        with _evaluating(self.formula):
            self._check_size(materializer)
            both: Any = materializer.get_model_matrix(
                self.parsed, output="numpy", na_action="raise"
            )
        for term, positions in both.rhs.model_spec.term_indices.items():
            if not positions:  # Formulaic would leave the term out without a word
                raise JaxqrError(
                    f"the term {str(term)!r} is constant: its factor has one level in the rows "
                    f"that are used; drop it"
                )
        names = list(both.rhs.model_spec.column_names)
        intercept = any(term.degree == 0 for term in self.parsed.rhs)
        inputs, outputs = (
            [name for name in self.columns if name in {use.name for use in uses(side)}]
            for side in (self.parsed.rhs, self.parsed.lhs)
        )
        response = both.lhs.model_spec.column_names[0]
        design = FormulaDesign(
            self.formula, response, names[intercept:], intercept, inputs, outputs,
            both.model_spec, kinds, self.scope,
        )  # fmt: skip
        return _floats(both.rhs, intercept), _floats(both.lhs, False)[:, 0], design

    def _kind(self, column: pd.Series) -> str:
        roles = {use.role for use in self.uses if use.name == column.name}
        if Use(str(column.name), "alone") in uses(self.parsed.lhs):
            return "number"
        if roles == {"factor"} or isinstance(column.dtype, pd.CategoricalDtype):
            return "levels"
        if frames.holds_times(column):
            return "time" if "owner" in roles else "number"
        if frames.holds_numbers(column):
            return "number"  # also integers, whose powers would overflow
        if "alone" in roles and frames.looks_numeric(column):
            raise frames.not_numbers(column, f"correct it, or write C({column.name}) for a factor")
        return "levels"

    def _check_size(self, materializer: Any) -> None:
        def widths(side: Any) -> dict[str, int]:
            return {
                str(term): math.prod(_width(factor, materializer) for factor in term.factors)
                for term in side
                if term.degree
            }

        if list(widths(self.parsed.lhs).values()) != [1]:
            raise JaxqrError(f"the response of {self.formula!r} must be one column of numbers")
        if terms := widths(self.parsed.rhs):
            widest = max(terms, key=terms.__getitem__)
            remedy = f"the term {widest} makes {terms[widest]:,}: drop it or merge its levels"
            check_design_size(
                materializer.nrows,
                sum(terms.values()),
                remedy if terms[widest] > 1 else "use fewer rows or terms",
            )


def _width(factor: Any, materializer: Any) -> int:
    """About how many columns a factor makes, found without making them."""
    if factor.eval_method.value == "literal":
        return 1
    if factor.eval_method.value == "lookup":
        values = materializer.data[factor.expr]
    else:
        match syntax_tree(factor)[0]:
            case ast.Call(ast.Name(name), arguments, keywords) if name in _BASES:
                given = [*arguments, *(keyword.value for keyword in keywords)]
                constants = [node.value for node in given if isinstance(node, ast.Constant)]
                return max([1, *(value for value in constants if isinstance(value, int))])
        values = stateful_eval(factor.expr, materializer.layered_context, None, {}, None)
    if hasattr(values, "__formulaic_metadata__"):
        if values.__formulaic_metadata__.kind.value == "categorical":
            return pd.Series(values.__wrapped__).nunique()
        values = values.__wrapped__
    if np.ndim(values) == 1 and not frames.holds_numbers(pd.Series(values, copy=False)):
        return pd.Series(values).nunique()
    return math.prod(np.shape(values)[1:])


def _prepare(frame: pd.DataFrame, kinds: Mapping[str, str]) -> pd.DataFrame:
    convert: dict[str, Any] = {
        "number": frames.numbers,
        "levels": lambda column: frames.levels_kept(column).reset_index(drop=True),
        "time": lambda column: pd.to_datetime(column).array,
    }
    columns = {name: convert[kinds[name]](frame[name]) for name in frame}
    # Formulaic matches rows by label, so the labels must be distinct.
    return pd.DataFrame(columns, index=pd.RangeIndex(len(frame)), copy=False)


def _refuse_unseen(column: pd.Series, levels: Sequence[Any]) -> None:
    if unseen := column[~column.isin(levels)].tolist():
        raise JaxqrError(
            f"column {column.name!r} has the level {unseen[0]!r}, which the fit never saw; "
            f"use one of {', '.join(map(repr, levels[:20]))}"
        )


@contextmanager
def _evaluating(formula: str) -> Iterator[None]:
    """A formula is the user's Python, so any exception in it is bad input."""
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            # Formulaic would only warn, and code an unseen level as the reference level.
            warnings.simplefilter("error", DataMismatchWarning)
            yield
    except JaxqrError:
        raise
    except Exception as error:
        raise JaxqrError(
            f"cannot evaluate {formula!r}: {error} Correct the formula, or drop the rows "
            f"on which it is undefined."
        ) from error


def _floats(matrix: Any, skip_first: bool) -> np.ndarray:
    return np.ascontiguousarray(np.asarray(matrix)[:, int(skip_first) :], dtype=np.float64)


class _Module:
    """A module that a formula uses, kept by name so that the fit can be pickled."""

    def __init__(self, module: ModuleType) -> None:
        self.name = module.__name__


def _opened(scope: Mapping[str, Any]) -> dict[str, Any]:
    return {k: import_module(v.name) if isinstance(v, _Module) else v for k, v in scope.items()}


def build(formula: str, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, FormulaDesign]:
    """X (without the intercept's column), y and the design, from rows with no missing value."""
    return FormulaPlan(formula, frames.column_names(frame), {}).build(frame)
