"""Labelled estimates with their errors, intervals and tests: what every result has."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.inference.uncertainty import Marginals, Uncertainty
from jaxqr.inference.wald import WaldTest
from jaxqr.inputs import arguments
from jaxqr.results import hypotheses
from jaxqr.results.layout import Layout

ON_A_TIE = "the quantile sits on a tied value, so every draw agrees and there is no t"


class Estimates(ABC):
    """Where no sound standard error or interval exists, whatever needs one raises a `JaxqrError`
    with the reason, while `summary` and `tidy` show the estimates and state it."""

    layout: Layout

    @property
    @abstractmethod
    def coefficients(self) -> np.ndarray:
        """All of them, flat, in the order of `layout`."""

    @property
    @abstractmethod
    def uncertainty(self) -> Uncertainty: ...

    @property
    def term_columns(self) -> Mapping[str, list[str]]:
        """The coefficients that each of a formula's terms stands for."""
        return {}

    @property
    def params(self) -> pd.Series | pd.DataFrame:
        """Coefficients by term, or terms by τ for a list of levels. For `cqr`, the slopes."""
        return self.layout.like_params(self.coefficients)

    @property
    def bse(self) -> pd.Series | pd.DataFrame:
        """Standard errors, in the shape of `params`."""
        return self.layout.like_params(self._marginals().errors)

    @property
    def tvalues(self) -> pd.Series | pd.DataFrame:
        return self.layout.like_params(self._marginals().statistics)

    @property
    def pvalues(self) -> pd.Series | pd.DataFrame:
        """Two-sided: the least α at which `conf_int` leaves 0 out."""
        return self.layout.like_params(self._marginals(intervals=True).pvalues())

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals by Student's t, or percentile intervals where the errors come from draws."""
        alpha = arguments.significance(alpha)
        return self.layout.interval(*self._marginals(intervals=True).interval(alpha))

    def cov_params(self) -> pd.DataFrame:
        """The covariance of `params`, joint across levels."""
        return self.layout.square(self.uncertainty.covariance(self.layout.reported))

    def wald_test(self, hypothesis: Any, values: Any = None, tau: float | None = None) -> WaldTest:
        """Test linear restrictions, at every level at once unless `tau` picks one.

        `hypothesis` is text such as "a = 0, b = 2 * c", a list of terms that are all zero, or a
        matrix R for `R @ params == values`. A formula's term, such as "C(region)", stands for all
        its columns. To compare levels, put them in brackets: "a[0.9] = a[0.1]".
        """
        groups = self.term_columns
        return hypotheses.linear(self.layout, self.uncertainty, groups, hypothesis, values, tau)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row a coefficient. The slopes of `cqr` belong to all levels, so their `tau` is NaN.

        If a standard error, a t or an interval is missing, a column `note` says why.
        """
        table = self.layout.all_labels() | statistics(self.uncertainty, alpha)
        pairs = zip(self.uncertainty.interval_reasons, table["std_error"], strict=True)
        if any(notes := [reason or ON_A_TIE * bool(error == 0) for reason, error in pairs]):
            table["note"] = notes
        return pd.DataFrame(table)

    def _marginals(self, intervals: bool = False) -> Marginals:
        self.uncertainty.require(self.layout.reported, intervals)
        return self.uncertainty.marginals


def statistics(uncertainty: Uncertainty, alpha: float) -> dict[str, np.ndarray]:
    """The numeric columns of `tidy`."""
    found = uncertainty.marginals
    low, high = found.interval(arguments.significance(alpha))
    return {
        "estimate": found.estimates,
        "std_error": found.errors,
        "statistic": found.statistics,
        "p_value": found.pvalues(),
        "conf_low": low,
        "conf_high": high,
    }
