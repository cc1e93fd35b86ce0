"""The pairs near a fit with effects, for `core.solvers.reduction`.

At given intercepts and slopes, each effect passes through one pair of its group, its anchor. Only
the pairs next to an anchor can trade places with it, so distances are measured from the anchors.
A group with no near pair keeps its anchor, and is left out whole.

Pairs are numbered i K + k here, so that a group's pairs are one run.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxqr.core.solvers import reduction
from jaxqr.core.tolerances import tolerances
from jaxqr.estimation.effects.columns import EffectColumns
from jaxqr.estimation.effects.groups import Groups
from jaxqr.estimation.effects.panel import Line, Task


class Part(NamedTuple):
    """Some pairs as the rows of one level, in which the other intercepts are dummy columns."""

    columns: EffectColumns
    start: np.ndarray
    residuals: np.ndarray  # (1, m) at the start
    taus: np.ndarray  # (1, m)
    weights: np.ndarray  # (1, m)
    pairs: np.ndarray
    active: np.ndarray  # a mask of the groups that have any of them


class _Anchors(NamedTuple):
    pairs: np.ndarray  # (G,)
    next_up: np.ndarray  # (G,) the pair above each
    scores: np.ndarray  # of all pairs: by their side of the anchor, whose own balances the group


@dataclass
class Anchored:
    """A task's pairs at the intercepts and slopes of a line, which may be that of other rows."""

    task: Task
    line: Line

    @cached_property
    def groups(self) -> Groups:
        return Groups.of(self.task.panel.groups.sizes * len(self.task.taus))

    @cached_property
    def taus(self) -> np.ndarray:
        return self._by_pair(self.task.taus[:, None])

    @cached_property
    def weights(self) -> np.ndarray:
        return self._by_pair(self.task.pair_weights)

    @cached_property
    def residuals(self) -> np.ndarray:
        """Without the effects."""
        return self._residuals_at(self.line.intercepts, self.line.slopes)

    def _residuals_at(self, intercepts: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        panel = self.task.panel
        return ((panel.y - slopes @ panel.X)[:, None] - intercepts).ravel()

    def _by_pair(self, by_level_and_row: np.ndarray) -> np.ndarray:
        shape = len(self.task.taus), len(self.task.panel.y)
        return np.broadcast_to(by_level_and_row, shape).T.reshape(-1)

    def _by_level_and_row(self, by_pair: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(by_pair.reshape(-1, len(self.task.taus)).T)

    @cached_property
    def anchors(self) -> _Anchors:
        groups, weights, taus = self.groups, self.weights, self.taus
        order, lasts = groups.sorting(self.residuals), groups.starts + groups.sizes - 1
        shares = (weights / groups.by_row(groups.sums(weights)))[order].cumsum()
        wanted = np.append(0, shares[lasts[:-1]]) + self.task.mean_level
        places = shares.searchsorted(wanted - tolerances(np.float64).gradient)
        places = np.clip(places, groups.starts, lasts)
        pairs, below = order[places], np.empty(len(order), bool)
        below[order] = np.arange(len(order)) < groups.by_row(places)
        scores = taus - below
        scores[pairs] -= np.clip(groups.sums(weights * scores) / weights[pairs], 0, 1)
        return _Anchors(pairs, order[np.minimum(places + 1, lasts)], scores)

    @cached_property
    def distances(self) -> np.ndarray:
        X, anchors, by_row = self.task.panel.X, self.anchors.pairs, self.groups.by_row
        leverage = self._by_pair(1 + np.einsum("ji,ji->i", X, X))
        distances = reduction.distances_of(
            self.residuals - by_row(self.residuals[anchors]),
            leverage + by_row(leverage[anchors]),
            self.line.scale,
        )
        distances[anchors] = np.inf
        return distances[None]

    def part(self, near: reduction.Near) -> Part:
        (anchors, next_up, scores), levels = self.anchors, len(self.task.taus)
        kept = near.mask(scores.shape)
        active = np.logical_or.reduceat(kept, self.groups.starts)
        # The pair above bounds an effect that could otherwise rise for ever at no cost.
        kept[anchors[active]] = kept[next_up[active]] = True
        pairs, groups = np.flatnonzero(kept), self.groups.keeping(kept)
        dummies = pairs % levels == np.arange(1, levels)[:, None]
        X = np.vstack([dummies, self.task.panel.X.take(pairs // levels, axis=1)])
        outside = self._by_level_and_row(self.weights * scores * ~kept)
        by_group, others = self.task.columns.sums(outside)
        effects = self.residuals[anchors[active]]
        return Part(
            EffectColumns(X, groups, 1, (by_group[active], others)),
            np.concatenate([effects, self.line.intercepts[1:], self.line.slopes]),
            (self.residuals[pairs] - groups.by_row(effects))[None],
            self.taus[None, pairs],
            self.weights[None, pairs],
            pairs,
            active,
        )

    def completed(
        self, part: Part, found: np.ndarray, scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients and scores of the whole task, from those of a part."""
        own, shared = np.split(found, [part.active.sum()])
        intercepts, slopes = np.split(shared, [len(self.task.taus) - 1])
        residuals = self._residuals_at(np.append(0, intercepts), slopes)
        # A little above its anchor, an effect shows whether it has leeway.
        low, high = residuals[self.anchors.pairs], residuals[self.anchors.next_up]
        effects, every = low + (high - low) / 4, self.anchors.scores.copy()
        effects[part.active], every[part.pairs] = own, scores[0]
        return np.append(effects, shared), self._by_level_and_row(every)
