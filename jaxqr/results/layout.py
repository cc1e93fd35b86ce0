"""Labels for a flat vector of coefficients."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd


@lru_cache(maxsize=32)
def _index(terms: tuple[str, ...]) -> pd.Index:
    """Making one takes a tenth of a small fit's time."""
    return pd.Index(terms, name="term", tupleize_cols=False)


@dataclass(frozen=True)
class Layout:
    terms: list[str]  # those of `params`: a composite fit leaves its intercepts out
    taus: np.ndarray
    composite: bool
    several: bool  # whether the levels came as a list

    @property
    def reported(self) -> slice:
        """Where `params` lies in the flat vector."""
        return slice(len(self.taus) if self.composite else 0, None)

    @property
    def by_levels(self) -> bool:
        """Whether `params` has a column for each level."""
        return self.several and not self.composite

    @property
    def levels(self) -> pd.Index:
        return pd.Index(self.taus, name="tau")

    @property
    def labels(self) -> pd.Index:
        """One label for each reported coefficient."""
        if not self.by_levels:
            return _index(tuple(self.terms)).copy()
        return pd.MultiIndex.from_product([self.taus, self.terms], names=["tau", "term"])

    def positions(self, terms: list[str]) -> np.ndarray:
        """Where some of `terms` lie in the flat vector: a row for each level that has its own."""
        places = {term: place for place, term in enumerate(self.terms)}
        starts = [len(self.taus)] if self.composite else np.arange(len(self.taus)) * len(places)
        return np.add.outer(starts, np.array([places[term] for term in terms], dtype=int))

    def like_params(self, flat: np.ndarray) -> pd.Series | pd.DataFrame:
        values = np.array(flat[self.reported])
        if not self.by_levels:
            return pd.Series(values, self.labels)
        table = values.reshape(len(self.taus), len(self.terms)).T
        return pd.DataFrame(table, pd.Index(self.terms, name="term"), self.levels)

    def interval(self, low: np.ndarray, high: np.ndarray) -> pd.DataFrame:
        ends = {"conf_low": low[self.reported], "conf_high": high[self.reported]}
        return pd.DataFrame(ends, self.labels)

    def square(self, matrix: np.ndarray) -> pd.DataFrame:
        """Of the reported coefficients."""
        return pd.DataFrame(matrix, self.labels, self.labels, copy=True)

    def by_level(self, values: np.ndarray, rows: pd.Index) -> pd.Series | pd.DataFrame:
        """Values of shape (rows, levels), as a Series if the fit has a single level."""
        if self.several:
            return pd.DataFrame(values, rows, self.levels)
        return pd.Series(values[:, 0], rows)

    def all_labels(self) -> dict[str, Any]:
        """The term and level of every coefficient. Slopes that the levels share have no level."""
        if self.composite:
            terms = ["Intercept"] * len(self.taus) + self.terms
            taus = np.append(self.taus, np.full(len(self.terms), np.nan))
        else:
            terms, taus = self.terms * len(self.taus), np.repeat(self.taus, len(self.terms))
        return {"term": terms, "tau": taus}
