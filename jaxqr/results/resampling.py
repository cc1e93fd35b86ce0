"""What `fit.bootstrap()` returns."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.estimation.problem import Draws
from jaxqr.inference.intervals import bootstrap_covariance, bootstrap_interval
from jaxqr.inputs import arguments
from jaxqr.results.layout import Layout
from jaxqr.storage.format import Stored

_WORDS = {
    "pairs": "resampling",
    "exponential": "exponential weights on",
    "multiplier": "multipliers on",
}


@dataclass(frozen=True, repr=False, eq=False)
class Bootstrap(Stored):
    """Bootstrap draws of a fit's `params`. `scheme` is the one that was used."""

    raw: Draws
    scheme: str
    _asked_for: str
    _clustered: bool
    _layout: Layout
    _coefficients: np.ndarray
    _unsupported: np.ndarray  # True for a coefficient that too few clusters inform

    @property
    def draws(self) -> int:
        return len(self.raw.status)

    @property
    def failed(self) -> int:
        """How many draws had no solution. Their rows of `estimates` are NaN."""
        return int(np.count_nonzero(self.raw.status))

    @property
    def out_of_reach(self) -> int:
        """How many resamples could not meet the auxiliary information."""
        return int(np.count_nonzero(self.raw.out_of_reach))

    @property
    def estimates(self) -> pd.DataFrame:
        """A row a draw."""
        values = self.raw.coefficients[:, self._layout.reported]
        rows = pd.RangeIndex(self.draws, name="draw")
        return pd.DataFrame(values, rows, self._layout.labels, copy=True)

    @property
    def bse(self) -> pd.Series | pd.DataFrame:
        errors = np.nanstd(self.usable(), axis=0, ddof=1)
        return self._layout.like_params(np.where(self._unsupported, np.nan, errors))

    def cov_params(self) -> pd.DataFrame:
        return self._layout.square(self.covariance())

    def conf_int(self, alpha: float = 0.05, kind: str = "percentile") -> pd.DataFrame:
        """Intervals of the `kind` "percentile", "basic" or "normal"."""
        alpha = arguments.significance(alpha)
        ends = bootstrap_interval(self.usable(), self._coefficients, alpha, kind)
        return self._layout.interval(*np.where(self._unsupported, np.nan, ends))

    def covariance(self) -> np.ndarray:
        """Of all coefficients, with NaN for those that too few clusters inform."""
        lacking = self._unsupported[:, None] | self._unsupported[None, :]
        return np.where(lacking, np.nan, bootstrap_covariance(self.usable()))

    def usable(self) -> np.ndarray:
        """All coefficients by draw, unless too few draws have a solution to stand for the rest."""
        if 2 * self.failed >= self.draws:
            raise JaxqrError(
                f"{self.failed} of {self.draws} bootstrap draws had no solution; "
                f"use fewer terms or less auxiliary information"
            )
        return self.raw.coefficients

    def describe(self) -> str:
        unit = "clusters" if self._clustered else "rows"
        how = f"{_WORDS[self.scheme]} {unit}"
        if self.scheme == "exponential" and self._asked_for in ("auto", "pairs"):
            how += ", since resamples lost a rare column"
        text = f"{self.draws:,} draws, {how}; {self.failed:,} failed"
        if self.out_of_reach:
            text += f"; {self.out_of_reach:,} could not reach the auxiliary information"
        return text

    def __repr__(self) -> str:
        return f"<Bootstrap: {self.describe()}>"
