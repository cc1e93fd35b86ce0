"""An outside regression's equations on some rows: the outside ones, or the sample's."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxqr.auxiliary import families
from jaxqr.auxiliary.families import Regression
from jaxqr.auxiliary.source import Conditions, covariance_root
from jaxqr.errors import JaxqrError
from jaxqr.inputs.formula.design import FormulaDesign
from jaxqr.inputs.sample import Extra, formula_rows
from jaxqr.inputs.sampling import SamplingArguments
from jaxqr.runtime.triangular import first_dependence
from jaxqr.weighting.moments import RegressionMoments


class OutsideFit(NamedTuple):
    coefficients: pd.Series
    root: np.ndarray  # of their covariance
    design: FormulaDesign
    columns: list[str]  # the formula's
    y: np.ndarray  # of the rows that were used
    X: np.ndarray


def fit_outside(
    formula: str,
    data: Any,
    family: str,
    tau: float,
    exposure: str | None,
    sampling: SamplingArguments,
) -> OutsideFit:
    extra = [exposure] if exposure else []
    read = formula_rows(formula, data, sampling, Extra(lambda _: extra), {}, extra)
    plan, columns, labels, drawn, frame = read
    X, y, design = plan.build(columns, drawn.kept, labels)
    terms, count = terms_of(design), len(y)
    if count <= len(terms):
        raise JaxqrError(
            f"the outside regression has {count} complete rows for {len(terms)} "
            f"coefficients; give it more rows or fewer terms"
        )
    shares = (np.ones(count) if drawn.weights is None else drawn.weights) / count
    families.check_response(family, y, design.response)
    rows = Regression(X, y, design.intercept, shares).per_unit(exposure, frame)
    refuse_dependent(rows, terms, "in the outside regression", f"drop it from {formula!r}")
    if family == "quantile":
        found = families.fit_quantile(rows, tau, drawn.sampling)
        theta, root = found.theta, rows.centring @ covariance_root(found.centred_covariance)
    else:
        solved = likelihood_equations(rows, design, terms, family, np.full(len(terms), np.nan))
        theta, root = solved.theta, solved.root_from_design(shares, drawn.sampling)
        root = root * np.sqrt(count / (count - len(terms)))
    return OutsideFit(pd.Series(theta, terms), root, design, plan.columns, y, X)


def likelihood_equations(
    rows: Regression, design: FormulaDesign, terms: list[str], family: str, given: np.ndarray
) -> Conditions:
    """The likelihood's equations, at the coefficients `given` and at estimates of the rest."""
    theta, moments = families.maximum_likelihood(rows, family, given), RegressionMoments(family)
    if theta is None:
        raise JaxqrError(
            f"the {family} regression {design.formula!r} has no finite estimate on these "
            f"{len(rows.y):,} rows: some terms predict {design.response} perfectly, or the given "
            f"coefficients are in other units; merge rare levels, or correct them"
        )
    conditions = equations_of(moments, rows.moment_data, theta, terms)
    with np.errstate(all="ignore"):
        if not np.isfinite(conditions.values() ** 2).all():
            raise JaxqrError(
                f"the coefficients of {design.formula!r} give this sample infinite means; check "
                f"their units, and pass exponentiated=True if they are ratios"
            )
    return conditions


def equations_of(
    moments: RegressionMoments, data: tuple, theta: np.ndarray, terms: list[str]
) -> Conditions:
    names = [f"the outside regression's equation for {term}" for term in terms]
    return Conditions(moments, data, theta, names, terms)


def refuse_dependent(rows: Regression, terms: list[str], place: str, remedy: str) -> None:
    if found := first_dependence(rows.X, rows.intercept):
        term = terms[found[0]]
        raise JaxqrError(f"{place}, {term} is a combination of the terms before it; {remedy}")


def refuse_undefined(X: np.ndarray, y: np.ndarray, design: FormulaDesign, labels: pd.Index) -> None:
    for name, column in zip([design.response, *design.terms], [y, *X.T], strict=True):
        if not (finite := np.isfinite(column)).all():
            raise JaxqrError(
                f"the outside regression {design.formula!r} is not finite in row "
                f"{labels[finite.argmin()]}, at {name}; correct the value, or drop a row that "
                f"lies beyond the knots of a spline"
            )


def terms_of(design: FormulaDesign) -> list[str]:
    if design.from_other_rows:
        raise JaxqrError(
            f"the term {design.from_other_rows[0]!r} depends on other rows, so it would mean one "
            f"thing in the outside data and another in the sample; add it to both as a column"
        )
    if not (design.terms or design.intercept):
        raise JaxqrError(f"the outside regression {design.formula!r} has no terms; add one")
    return ["Intercept"] * design.intercept + list(design.terms)
