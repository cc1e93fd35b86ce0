"""Least-squares coefficients that were estimated on other rows."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.estimation.moments import RegressionMoments
from jaxqr.models.auxiliary import overlap
from jaxqr.models.auxiliary.source import Conditions, Source, finite_numbers
from jaxqr.models.inputs import frames
from jaxqr.models.inputs.formula.design import FormulaDesign
from jaxqr.models.inputs.formula.plan import FormulaPlan, build
from jaxqr.runtime.blas import one_blas_thread
from jaxqr.runtime.triangular import first_dependence


class ExternalRegression(Source):
    """The coefficients of a least-squares regression, known from outside the sample.

    >>> published = ExternalRegression("y ~ x", {"Intercept": 0.2, "x": 1.1}, nobs=5000)

    `coef` is a dict or Series by term, or a list in the formula's order with the intercept first.
    Give its covariance `cov` (a DataFrame by term, or an array in the order of `coef`), or the
    number of rows `nobs` behind it; `nobs=math.inf` takes it as exact. `includes_sample` says that
    our rows are among those. The formula need not be the model's, nor a true one.
    """

    _rows: np.ndarray | None = None  # fingerprints, where `includes_sample` was left open

    def __init__(
        self,
        formula: str,
        coef: Any,
        cov: Any = None,
        nobs: float | None = None,
        *,
        includes_sample: bool = False,
    ) -> None:
        if cov is None and nobs is None:
            raise JaxqrError(
                "ExternalRegression needs the precision of its coefficients: give cov=, or nobs= "
                "for the rows behind them (nobs=math.inf if they are exact)"
            )
        super().__init__(cov, nobs, includes_sample)
        self.formula = formula
        self._named = hasattr(coef, "items")
        names, values = None, coef
        if self._named:
            names, values = [str(k) for k, _ in coef.items()], [v for _, v in coef.items()]
        self.coef = pd.Series(np.ravel(finite_numbers(values, "coef")), index=names)
        self._design: FormulaDesign | None = None
        self._root: np.ndarray | None = None
        self._columns: list[str] = []

    @classmethod
    def fit(
        cls, formula: str, data: Any, *, includes_sample: bool | None = None
    ) -> "ExternalRegression":
        """Least squares on the complete rows of `data`, with its sandwich (HC1) covariance.

        Unless `includes_sample` says so, each fit looks for its own rows among those of `data`.
        """
        X, y, design = build(formula, data)
        Z, terms = _with_intercept(X, design)
        if len(y) <= len(terms):
            raise JaxqrError(
                f"the outside regression has {len(y)} complete rows for {len(terms)} "
                f"coefficients; give it more rows or fewer terms"
            )
        if found := first_dependence(X, design.intercept):
            raise JaxqrError(
                f"in the outside regression, {terms[found[0]]} is a combination of the "
                f"terms before it; drop it from {formula!r}"
            )
        # Centred first, so that a column such as a timestamp keeps its digits.
        centre = np.append(0, X.mean(axis=0)) if design.intercept else 0
        basis, triangle = np.linalg.qr(Z - centre)
        triangle[0] += triangle[0, 0] * centre
        projection = basis.T @ y
        scores = basis * (y - basis @ projection)[:, None]
        root = np.linalg.solve(triangle, np.transpose(np.linalg.qr(scores, mode="r")))
        root *= math.sqrt(len(y) / (len(y) - len(terms)))
        fitted = cls(
            formula,
            pd.Series(np.linalg.solve(triangle, projection), index=terms),
            pd.DataFrame(root @ root.T, index=terms, columns=terms),
            len(y),
            includes_sample=bool(includes_sample),
        )
        # The design carries the outside data's levels, knots and centres over to the sample.
        fitted._design, fitted._root = design, root
        fitted._columns = FormulaPlan(formula, frames.column_names(data)).columns
        fitted._rows = overlap.fingerprints(y, X) if includes_sample is None else None
        return fitted

    def applied_to(self, frame: pd.DataFrame) -> "ExternalRegression":
        if self._rows is None or self._design is None:
            return self
        ours = overlap.fingerprints(self._design.outcome(frame), self._design.new_rows(frame)[0])
        settled = copy.copy(self)
        settled.includes_sample = overlap.includes(self._rows, ours)
        return settled

    def __repr__(self) -> str:
        return f"ExternalRegression({self.formula!r}, {self.coef.to_dict()}, nobs={self.nobs})"

    def columns(self, available: Sequence[str]) -> list[str]:
        return self._columns or FormulaPlan(self.formula, available).columns

    def conditions(self, frame: pd.DataFrame, shares: np.ndarray) -> Conditions:
        if (design := self._design) is not None:
            X, y = design.new_rows(frame)[0], design.outcome(frame)
            _refuse_undefined(X, y, design, frame.index)
        else:
            X, y, design = build(self.formula, frame)
            if design.learned:
                raise JaxqrError(
                    f"{design.learned[0]} would take its centre, scale or knots from this sample, "
                    f"not from the rows behind the coefficients; write the transform out with "
                    f"its numbers, as in I(x - 40), or use ExternalRegression.fit"
                )
        Z, terms = _with_intercept(X, design)
        coef = self._matched(terms)
        # Centred instruments give the same weights, and survive columns such as timestamps.
        with one_blas_thread(X):
            instruments = Z - np.append(0, shares @ X) if design.intercept else Z
        return Conditions(
            RegressionMoments(),
            (instruments, Z, y),
            coef[terms].to_numpy(),
            [f"the outside regression's equation for {term}" for term in terms],
            terms,
            self.given_root(list(coef.index), terms) if self._root is None else self._root,
        )

    def _matched(self, terms: list[str]) -> pd.Series:
        if not self._named:
            if len(self.coef) != len(terms):
                raise JaxqrError(
                    f"coef has {len(self.coef)} values, but {self.formula!r} has the "
                    f"{len(terms)} terms {', '.join(terms)}; give one for each"
                )
            return self.coef.set_axis(terms)
        if sorted(self.coef.index) != sorted(terms):
            raise JaxqrError(
                f"coef names {', '.join(self.coef.index)}, but on this sample {self.formula!r} has "
                f"the terms {', '.join(terms)}; give exactly those, in any order"
            )
        return self.coef


def _refuse_undefined(
    X: np.ndarray, y: np.ndarray, design: FormulaDesign, labels: pd.Index
) -> None:
    for name, column in zip([design.response, *design.terms], [y, *X.T], strict=True):
        if not (finite := np.isfinite(column)).all():
            raise JaxqrError(
                f"the outside regression {design.formula!r} is not finite in row "
                f"{labels[finite.argmin()]}, at {name}; correct the value, or drop a row that "
                f"lies beyond the knots of a spline"
            )


def _with_intercept(X: np.ndarray, design: FormulaDesign) -> tuple[np.ndarray, list[str]]:
    if design.from_other_rows:
        raise JaxqrError(
            f"the term {design.from_other_rows[0]!r} depends on other rows, so it would mean one "
            f"thing in the outside data and another in the sample; add it to both as a column"
        )
    if design.intercept:
        return np.column_stack([np.ones(len(X)), X]), ["Intercept", *design.terms]
    if not design.terms:
        raise JaxqrError(f"the outside regression {design.formula!r} has no terms; add one")
    return X, list(design.terms)
