"""The coefficients of a regression that was estimated on other rows."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.auxiliary import equations, families, overlap, published, rare, spelling
from jaxqr.auxiliary.deferred import Deferred, holds_tracers
from jaxqr.auxiliary.families import Regression
from jaxqr.auxiliary.source import Conditions, Source
from jaxqr.core.numerics import namespace
from jaxqr.core.weighted import effective_size
from jaxqr.errors import JaxqrError
from jaxqr.inputs import arguments
from jaxqr.inputs.formula.design import FormulaDesign
from jaxqr.inputs.formula.plan import FormulaPlan, build
from jaxqr.inputs.sampling import SamplingArguments
from jaxqr.runtime.blas import one_blas_thread
from jaxqr.weighting.moments import RegressionMoments

_NO_CORRELATION = 1e-12


class ExternalRegression(Source):
    """Some or all of the coefficients of a regression, known from outside the sample.

    >>> paper = ExternalRegression("y ~ x + age", {"x": 1.1}, se={"x": 0.04})
    >>> odds = ExternalRegression(
    ...     "ill ~ x", {"x": 1.6}, ci={"x": (1.4, 1.83)}, family="logit", exponentiated=True
    ... )

    `formula` has all the terms of the outside model, which need not be ours, nor a true one. `coef`
    is a dict or Series of any of them, or a list of all with the intercept first. Its precision is
    `se` or 95% intervals `ci`, shaped like it; or `cov`, a DataFrame by term or an array in its
    order; or the number of rows `nobs`, with `math.inf` for exact figures. `family` is "linear",
    "logit", "probit", "poisson", or "quantile" at `tau`. A Poisson model may be of rates per unit
    of the column `exposure`. `exponentiated` says that `coef` and `ci` are odds or rate ratios.
    `includes_sample` and `survey` are as for `KnownMeans`.
    """

    family = "linear"
    tau = 0.5
    exposure: str | None = None
    se: pd.Series | None = None
    _rows: np.ndarray | None = None  # fingerprints, where `includes_sample` was left open

    def __init__(
        self,
        formula: str,
        coef: Any,
        cov: Any = None,
        nobs: float | None = None,
        *,
        se: Any = None,
        ci: Any = None,
        family: str = "linear",
        tau: float | None = None,
        exposure: str | None = None,
        exponentiated: bool = False,
        includes_sample: bool = False,
        survey: str | None = None,
    ) -> None:
        stated = sum(each is not None for each in (se, ci, cov))
        if not stated and nobs is None:
            raise JaxqrError(
                "ExternalRegression needs the precision of its coefficients: give se=, ci=, cov=, "
                "or nobs= for the rows behind them (nobs=math.inf if they are exact)"
            )
        if stated > 1:
            raise JaxqrError("give one of se, ci and cov, and not several")
        super().__init__(cov, nobs, includes_sample, survey)
        self.formula, self.exposure = formula, exposure
        self.family, self.tau = _checked_family(family, tau, exposure)
        self._named = hasattr(coef, "items")
        self.coef = published.by_term(coef, "coef")[0].rename(None)
        self.se = published.standard_errors(self.coef, se, ci, exponentiated)
        if exponentiated:
            if self.family not in ("logit", "poisson") or (self.coef <= 0).any() or cov is not None:
                raise JaxqrError(
                    "exponentiated=True is for the positive ratios of a 'logit' or 'poisson' "
                    "family, with ci= or nobs="
                )
            self.coef = np.log(self.coef)
        self._design: FormulaDesign | None = None
        self._root: np.ndarray | None = None
        self._columns: list[str] = []

    @classmethod
    def fit(
        cls,
        formula: str,
        data: Any,
        *,
        family: str = "linear",
        tau: float | None = None,
        exposure: str | None = None,
        weights: Any = None,
        cluster: Any = None,
        strata: Any = None,
        includes_sample: bool | None = None,
        survey: str | None = None,
    ) -> "ExternalRegression":
        """The regression on the complete rows of `data`, with its sandwich covariance.

        `weights`, `cluster` and `strata` say how those were drawn, as for `rq`. Unless
        `includes_sample` says so, each fit looks for its own rows among them.
        """
        family, level = _checked_family(family, tau, exposure)
        if holds_tracers(data):
            others = exposure, weights, cluster, strata, survey
            plain = family == "linear" and all(each is None for each in others)
            return Deferred(cls.fit, (formula, data, includes_sample, plain), {})  # type: ignore[return-value]
        sampling = SamplingArguments(weights, cluster, strata)
        found = equations.fit_outside(formula, data, family, level, exposure, sampling)
        terms = found.coefficients.index
        fitted = cls(
            formula,
            found.coefficients,
            pd.DataFrame(found.root @ found.root.T, index=terms, columns=terms),
            len(found.y),
            family=family,
            tau=tau,
            exposure=exposure,
            includes_sample=bool(includes_sample),
            survey=survey,
        )
        # The design carries the outside data's levels, knots and centres over to the sample.
        fitted._design, fitted._root, fitted._columns = found.design, found.root, found.columns
        fitted._rows = overlap.fingerprints(found.y, found.X) if includes_sample is None else None
        return fitted

    @property
    def looks_for_sample(self) -> bool:
        """Whether each fit finds out for itself if the outside rows include its own."""
        return self._rows is not None

    def applied_to(self, frame: pd.DataFrame) -> "ExternalRegression":
        if self._rows is None or self._design is None:
            return self
        ours = overlap.fingerprints(self._design.outcome(frame), self._design.new_rows(frame)[0])
        settled = copy.copy(self)
        settled.includes_sample = overlap.includes(self._rows, ours)
        return settled

    def __repr__(self) -> str:
        shown = f"{self.formula!r}, {self.coef.to_dict()}, nobs={self.nobs}"
        if self.se is not None:
            shown += f", se={self.se.to_dict()}"
        if self.family != "linear":
            shown += f", family={self.family!r}" + f", tau={self.tau}" * (self.family == "quantile")
        return f"ExternalRegression({shown})"

    def columns(self, available: Sequence[str]) -> list[str]:
        columns = self._columns or FormulaPlan(self.formula, available).columns
        return [*columns, *filter(None, [self.exposure])]

    def _matrices(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, FormulaDesign]:
        if (design := self._design) is not None:
            X, y = design.new_rows(frame)[0], design.outcome(frame)
            equations.refuse_undefined(X, y, design, frame.index)
            return X, y, design
        X, y, design = build(self.formula, frame)
        if design.learned:
            raise JaxqrError(
                f"{design.learned[0]} would take its centre, scale or knots from this sample, "
                f"not from the rows behind the coefficients; write the transform out with "
                f"its numbers, as in I(x - 40), or use ExternalRegression.fit"
            )
        recoded = spelling.with_published_references(frame, design, self._names or [])
        return (X, y, design) if recoded is frame else build(self.formula, recoded)

    @property
    def _names(self) -> list[str] | None:
        return list(self.coef.index) if self._named else None

    def conditions(self, frame: pd.DataFrame, shares: np.ndarray) -> Conditions:
        X, y, design = self._matrices(frame)
        families.check_response(self.family, y, design.response)
        rows = Regression(X, y, design.intercept, shares).per_unit(self.exposure, frame)
        terms = equations.terms_of(design)
        places, *precision = self.figures(design)

        def spread(values: Any, fill: float) -> np.ndarray:
            """From the order of `coef` to that of all the terms."""
            whole = np.full((len(terms), *np.shape(values)[1:]), fill)
            whole[places] = values
            return whole

        given = spread(self.coef, np.nan)
        with one_blas_thread(X):
            used, kept = rare.usable(rows, self.family, given)
            root, errors = (p if p is None else spread(p, 0.0)[kept] for p in precision)
            sizes = errors if root is None else np.linalg.norm(root, axis=1)
            names = list(compress(terms, kept))
            conditions = self._solved(rows.part(used, kept), design, names, given[kept], sizes)
        if not used.all():
            conditions = rare.on_all_rows(conditions, used, list(compress(terms, ~kept)))
        return replace(
            conditions,
            root=root,
            unknown=np.isnan(given[kept]),
            errors=errors,
            notes=conditions.notes + spelling.assumed_references(design, self._names),
        )

    def _solved(
        self,
        rows: Regression,
        design: FormulaDesign,
        terms: list[str],
        given: np.ndarray,
        errors: np.ndarray | None,
    ) -> Conditions:
        """The equations, with the sample's estimates for the coefficients that are not given."""
        if np.isnan(given).any() or self.family == "quantile":
            remedy = "give every coefficient with cov= or nobs=, or merge rare levels"
            place = "on this sample, in the outside regression"
            equations.refuse_dependent(rows, terms, place, remedy)
        if self.family == "quantile":
            noise = effective_size(rows.shares) / self.nobs
            stated = (None, 0.0) if self.includes_sample else (errors, noise)
            data, theta = families.quantile_equations(rows, self.tau, given, *stated)
            return equations.equations_of(RegressionMoments(), data, theta, terms)
        return equations.likelihood_equations(rows, design, terms, self.family, given)

    def figures(self, design: FormulaDesign) -> tuple[list[int], Any, Any]:
        """In the order of `coef`: its places among the terms, and any root or standard errors."""
        terms = equations.terms_of(design)
        return self._places(terms, design), *self._precision(terms)

    def _places(self, terms: list[str], design: FormulaDesign) -> list[int]:
        if self._names:
            names = spelling.with_our_differences(self._names, design)
            return spelling.places(names, terms, self.formula)
        if len(self.coef) != len(terms):
            raise JaxqrError(
                f"coef has {len(self.coef)} values, but {self.formula!r} has the "
                f"{len(terms)} terms {', '.join(terms)}; give one for each, or a dict of some"
            )
        return list(range(len(terms)))

    def _precision(self, terms: list[str]) -> tuple[Any, Any]:
        """In the order of `coef`: a covariance's root, or standard errors."""
        if self._root is not None:
            return self._root, None
        if self.cov is None:
            return None, self.se
        listed = self._names or terms
        root = self.given_root(listed, listed)
        assert root is not None
        return (None, np.linalg.norm(root, axis=1)) if lists_errors(root) else (root, None)


def lists_errors(root: np.ndarray) -> np.ndarray:
    """Coefficients are hardly ever uncorrelated, so a diagonal covariance lists standard errors."""
    xp = namespace(root)
    errors, products = xp.linalg.norm(root, axis=1), xp.triu(root @ root.T, 1)
    return (abs(products) <= _NO_CORRELATION * xp.outer(errors, errors)).all() & (len(root) > 1)


def _checked_family(family: str, tau: float | None, exposure: Any) -> tuple[str, float]:
    family = arguments.one_of(str(family).lower(), "family", families.FAMILIES)
    if tau is not None and family != "quantile":
        raise JaxqrError(f"tau is for family='quantile'; a {family} regression has none")
    if exposure is not None and not (family == "poisson" and isinstance(exposure, str)):
        raise JaxqrError("exposure is the name of a column, and is for family='poisson'")
    levels = arguments.quantile_levels(0.5 if tau is None else tau, "tau")
    if len(levels) > 1:
        raise JaxqrError("give one ExternalRegression for each tau, all with the same survey=")
    return family, float(levels[0])
