"""What `fit.bootstrap()` returns."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxqr.inference.intervals import bootstrap_covariance, bootstrap_interval
from jaxqr.inference.resamples import Resamples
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
    """Bootstrap draws of a fit's `params`."""

    resamples: Resamples
    layout: Layout

    @property
    def scheme(self) -> str:
        """The one that was used."""
        return self.resamples.scheme

    @property
    def draws(self) -> int:
        return len(self.resamples.raw.status)

    @property
    def failed(self) -> int:
        """How many draws had no solution. Their rows of `estimates` are NaN."""
        return self.resamples.failed

    @property
    def out_of_reach(self) -> int:
        """How many resamples could not meet the auxiliary information."""
        return int(np.count_nonzero(self.resamples.raw.out_of_reach))

    @property
    def estimates(self) -> pd.DataFrame:
        """A row a draw."""
        values = self.resamples.raw.coefficients[:, self.layout.reported]
        rows = pd.RangeIndex(self.draws, name="draw")
        return pd.DataFrame(values, rows, self.layout.labels, copy=True)

    @property
    def bse(self) -> pd.Series | pd.DataFrame:
        return self.layout.like_params(self.resamples.solved().std(axis=0, ddof=1) + self._gaps)

    def cov_params(self) -> pd.DataFrame:
        covariance = bootstrap_covariance(self.resamples.solved()) + np.add.outer(*2 * [self._gaps])
        return self.layout.square(covariance[self.layout.reported, self.layout.reported])

    def conf_int(self, alpha: float = 0.05, kind: str = "percentile") -> pd.DataFrame:
        """Intervals of the `kind` "percentile", "basic" or "normal"."""
        alpha, found = arguments.significance(alpha), self.resamples
        ends = bootstrap_interval(found.solved(), found.coefficients, alpha, kind)
        return self.layout.interval(*(ends + self._gaps))

    @property
    def _gaps(self) -> np.ndarray:
        """NaN for a coefficient that too few clusters inform, and otherwise 0."""
        return np.where(self.resamples.unsupported, np.nan, 0)

    def __repr__(self) -> str:
        return f"<Bootstrap: {describe(self.resamples)}>"


def describe(found: Resamples) -> str:
    how = f"{_WORDS[found.scheme]} {found.unit}"
    if found.scheme == "exponential" and found.asked_for in ("auto", "pairs"):
        how += ", since resamples lost a rare column"
    text = f"{len(found.raw.status):,} draws, {how}; {found.failed:,} failed"
    if out_of_reach := np.count_nonzero(found.raw.out_of_reach):
        text += f"; {out_of_reach:,} could not reach the auxiliary information"
    return text
