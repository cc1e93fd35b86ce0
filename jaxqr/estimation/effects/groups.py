"""Rows in the order of their groups, so that a group is one run of an array's last axis."""

from typing import NamedTuple

import numpy as np


class Groups(NamedTuple):
    sizes: np.ndarray  # (G,) all positive
    starts: np.ndarray

    @classmethod
    def of(cls, sizes: np.ndarray) -> "Groups":
        return cls(sizes, sizes.cumsum() - sizes)

    def part(self, which: slice) -> tuple["Groups", slice]:
        """Some consecutive groups, and their rows."""
        sizes, starts = self.sizes[which], self.starts[which]
        return Groups(sizes, starts - starts[0]), slice(starts[0], starts[-1] + sizes[-1])

    def keeping(self, rows: np.ndarray) -> "Groups":
        """Of the rows where the mask holds."""
        sizes = self.sums(rows.astype(np.intp))
        return Groups.of(sizes[sizes > 0])

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts, axis=-1)

    def least(self, values: np.ndarray) -> np.ndarray:
        return np.minimum.reduceat(values, self.starts, axis=-1)

    def by_row(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values, self.sizes, axis=-1)

    def centred(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Less each group's weighted mean."""
        return values - self.by_row(self.sums(values * weights) / self.sums(weights))

    def sorting(self, values: np.ndarray) -> np.ndarray:
        """The order of the rows that sorts the values within each group."""
        order, count = values.argsort(), len(values)
        keys = self.by_row(np.arange(len(self.sizes), dtype=np.int64) * count)
        keys[order] += np.arange(count)
        keys.sort()
        return order[keys % count]

    def quantiles(self, values: np.ndarray, tau: float) -> np.ndarray:
        """One of each group's values, with about the share τ of them below it."""
        return values[self.sorting(values)[self.starts + (tau * self.sizes).astype(np.intp)]]
