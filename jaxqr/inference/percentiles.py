"""Percentile intervals at any level, and the p-values that go with them."""

from typing import NamedTuple

import numpy as np

from jaxqr.core.numerics import eager


class Percentiles(NamedTuple):
    """An end of an interval, as a function of its normal score z.

    Of M draws in order, number m stands at z = Φ⁻¹(m / (M + 1)). Past the last one, the end moves
    on by a standard error for each unit of z.
    """

    ordered: np.ndarray  # (M, q)
    errors: np.ndarray

    @classmethod
    def of(cls, draws: np.ndarray) -> "Percentiles":
        ordered = np.sort(draws, axis=0)
        return cls(ordered, (ordered - ordered[:1]).std(axis=0, ddof=1))

    def ends(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._lower_end(z), -self._mirrored._lower_end(z)

    def reaches(self, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least z at which the lower end falls to `lower`, and the upper rises to `upper`."""
        return self._reach(lower), self._mirrored._reach(-upper)

    @property
    def _mirrored(self) -> "Percentiles":
        return Percentiles(-self.ordered[::-1], self.errors)

    @property
    def _last_score(self) -> np.ndarray:
        return -eager.normal_quantile(np.array(1 / (len(self.ordered) + 1)))

    def _neighbours(self, rank: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The draws number `rank` and `rank` + 1, counted from 1."""
        columns = np.arange(self.ordered.shape[1])
        return self.ordered[rank - 1, columns], self.ordered[rank, columns]

    def _lower_end(self, z: np.ndarray) -> np.ndarray:
        count = len(self.ordered)
        position = np.clip((count + 1) * eager.normal_cdf(-z), 1, count)
        rank = np.minimum(position.astype(int), count - 1)
        low, high = self._neighbours(rank)
        beyond = np.maximum(z - self._last_score, 0) * self.errors
        return low + (position - rank) * (high - low) - beyond

    def _reach(self, value: np.ndarray) -> np.ndarray:
        count, under = len(self.ordered), (self.ordered <= value).sum(axis=0)
        rank = np.clip(under, 1, count - 1)
        low, high = self._neighbours(rank)
        with np.errstate(all="ignore"):
            within = -eager.normal_quantile((rank + (value - low) / (high - low)) / (count + 1))
            beyond = self._last_score + (low - value) / self.errors
        return np.select([under == 0, under == count], [beyond, -np.inf], within)
