"""What is known of some estimates' errors, and the intervals and tests that follow from it.

Whatever the method, a p-value is the least α at which the interval leaves the null value out.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.inference import wald
from jaxqr.inference.percentiles import Percentiles
from jaxqr.inference.short_panels import Bias
from jaxqr.inference.student import critical_value


class Marginals(NamedTuple):
    """Estimates one at a time. The error is NaN where there is none."""

    estimates: np.ndarray
    errors: np.ndarray
    df: np.ndarray
    ends: np.ndarray  # (2, m): how far a bias may reach; NaN where there is no interval
    percentiles: Percentiles | None

    def interval(self, alpha: Any) -> tuple[np.ndarray, np.ndarray]:
        reach = critical_value(self.df, alpha)
        if self.percentiles is None:
            low, high = self.estimates - reach * self.errors, self.estimates + reach * self.errors
        else:
            low, high = self.percentiles.ends(reach)
        return low + self.ends[0], high + self.ends[1]

    def tails(self, null: Any = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """The one-sided p-values against a true value above `null`, and against one below it."""
        from scipy.special import stdtr

        lower, upper = null - self.ends
        if self.percentiles is None:
            above, below = (
                (self.estimates - lower) / self.errors,
                (upper - self.estimates) / self.errors,
            )
        else:
            above, below = self.percentiles.reaches(lower, upper)
        return stdtr(self.df, -above), stdtr(self.df, -below)

    def pvalues(self, null: Any = 0.0) -> np.ndarray:
        return np.minimum(2 * np.minimum(*self.tails(null)), 1)

    @property
    def statistics(self) -> np.ndarray:
        """t, which an estimate that never varies does not have."""
        return self.estimates / np.where(self.errors > 0, self.errors, np.nan)


@dataclass(frozen=True)
class Uncertainty:
    """Of q coefficients, which are `loadings` times r others.

    Those others have a covariance and degrees of freedom. A combination's 1 / df is the mean of
    theirs, each weighted by what it alone would add to the variance.
    """

    coefficients: np.ndarray
    reasons: list[str]  # why a coefficient has no standard error, or ""
    loadings: np.ndarray  # (q, r)
    inner_covariance: np.ndarray  # (r, r), finite
    unit_df: np.ndarray  # (r,) from the independent units
    density_df: np.ndarray  # (r,) from the estimate of the densities
    units: str  # those units in words, such as "40 clusters"
    hotelling: bool = True  # False refers a Wald statistic to F, as R does
    draws: np.ndarray | None = None  # (M, q) the solved ones, where intervals are their percentiles
    bias: Bias | None = None
    unknown_bias: list[str] | None = None  # why a coefficient has an error but no interval, or ""

    @classmethod
    def lacking(cls, coefficients: np.ndarray, reasons: list[str]) -> "Uncertainty":
        nothing = np.zeros(0)
        return cls(
            coefficients, reasons, np.zeros((len(reasons), 0)), np.eye(0), nothing, nothing, ""
        )

    @property
    def interval_reasons(self) -> list[str]:
        unknown = self.unknown_bias or self.reasons
        return [first or second for first, second in zip(self.reasons, unknown, strict=True)]

    @cached_property
    def marginals(self) -> Marginals:
        return self._marginals(None, slice(None))

    def marginals_of(self, matrix: np.ndarray, places: np.ndarray) -> Marginals:
        """Of `matrix @ coefficients[places]`."""
        return self._marginals(matrix, places)

    def _marginals(self, matrix: np.ndarray | None, places: np.ndarray | slice) -> Marginals:
        def combined(values: np.ndarray) -> np.ndarray:
            return values[places] if matrix is None else matrix @ values[places]

        def involves(reasons: list[str]) -> np.ndarray:
            lacking = np.array(list(map(bool, reasons)), bool)[places]
            return lacking if matrix is None else (matrix[:, lacking] != 0).any(axis=1)

        used = np.flatnonzero(self.loadings[places].any(axis=0))
        loadings, covariance = (
            combined(self.loadings[:, used]),
            self.inner_covariance[np.ix_(used, used)],
        )
        variances = np.maximum(np.einsum("ij,ij->i", loadings @ covariance, loadings), 0)
        df = self._blended(loadings**2 * covariance.diagonal(), used)
        ends = np.where(involves(self.interval_reasons), np.nan, np.zeros((2, 1)))
        if self.bias is not None:
            span = abs(combined(self.bias.spans.T)).sum(axis=1)
            ends = ends + combined(self.bias.centre) + np.array([[-1], [1]]) * span
        errors = np.where(involves(self.reasons), np.nan, np.sqrt(variances))
        percentiles = None if self.draws is None else Percentiles.of(combined(self.draws.T).T)
        return Marginals(combined(self.coefficients), errors, np.minimum(*df), ends, percentiles)

    def _blended(self, parts: np.ndarray, used: np.ndarray | slice) -> list[np.ndarray]:
        """Both kinds of degrees of freedom, for combinations whose variances have these parts."""
        parts = np.where(parts.any(axis=1, keepdims=True), parts, 1)
        with np.errstate(all="ignore"):
            return [
                np.fmax(parts.sum(axis=1) / (parts @ (1 / df[used])), 1)
                for df in (self.unit_df, self.density_df)
            ]

    def combined(self, matrix: np.ndarray, values: np.ndarray | None = None) -> "Uncertainty":
        """Of `matrix @ coefficients`, or of a function with these `values` and that Jacobian."""

        def first_reason(reasons: list[str]) -> list[str]:
            texts = np.array(reasons, object)
            return [next(filter(None, texts[row != 0]), "") for row in matrix]

        return replace(
            self,
            coefficients=matrix @ self.coefficients if values is None else values,
            reasons=first_reason(self.reasons),
            loadings=matrix @ self.loadings,
            draws=None if self.draws is None else self.draws @ matrix.T,
            bias=self.bias and self.bias.combined(matrix),
            unknown_bias=self.unknown_bias and first_reason(self.unknown_bias),
        )

    def require(self, which: Any = slice(None), intervals: bool = False) -> None:
        """That the coefficients `which` have standard errors, or intervals too."""
        reasons = self.interval_reasons if intervals else self.reasons
        for place in np.arange(len(reasons))[which]:
            if reasons[place]:
                what = "standard errors" if self.reasons[place] else "intervals"
                rest = "" if all(reasons) else f". tidy() has the other {what}"
                raise JaxqrError(f"no {what}: {reasons[place]}{rest}")

    def covariance(self, which: Any = slice(None)) -> np.ndarray:
        self.require(which)
        return self.loadings[which] @ self.inner_covariance @ self.loadings[which].T

    def test(self, matrix: np.ndarray, values: Any, df: float | None = None) -> wald.WaldTest:
        """Of `matrix @ coefficients == values`. R's methods take `df` for their own, if given."""
        self.require(matrix.any(axis=0), intervals=True)
        own = self.combined(matrix)
        reference, distance = own._reference(df), own.coefficients - values
        if len(matrix) == 1 and self.draws is not None:
            single = own.marginals._replace(estimates=distance)
            statistic, pvalue = single.statistics[0] ** 2, single.pvalues(values)[0]
            return wald.WaldTest(float(statistic), 1, reference.df, float(pvalue))
        centre, spans = own.bias or (0, np.zeros((0, len(matrix))))
        return wald.wald_test(distance + centre, spans, own.covariance(), reference)

    def _reference(self, df: float | None) -> wald.Reference:
        """For a test of all coefficients, at the harmonic means of their degrees of freedom."""
        count, parts = len(self.coefficients), self.loadings**2 * self.inner_covariance.diagonal()
        with np.errstate(divide="ignore"):
            unit_df, density_df = 1 / np.mean(
                1 / np.array(self._blended(parts, slice(None))), axis=1
            )
        if not self.hotelling:
            return wald.Reference(1, round(unit_df) if df is None else df)
        factor, df = wald.hotelling(count, unit_df, self.units)
        if self.draws is not None and count > 1:
            drawn = wald.hotelling(count, len(self.draws) - 1, f"{len(self.draws)} bootstrap draws")
            factor, df = factor * drawn.factor, min(df, drawn.df)
        return wald.Reference(factor, min(df, density_df))
