"""The built-in moment functions, each with its slopes in θ so that it needs no autodiff.

They are values: equal ones share a compiled program.
"""

import math
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from jaxqr.core.numerics import Array, namespace
from jaxqr.core.profile import MomentFunction, slopes

_FARTHEST_PROBIT = 30  # not far beyond it, the normal density underflows


@dataclass(frozen=True)
class MeanMoments:
    """values − θ, within each column's members where the data `(values, members)` have any."""

    def __call__(self, data: tuple[Array, Array | None], theta: Array) -> Array:
        values, members = data
        centred = values - theta[None, :]
        if members is not None:
            centred *= members  # in place on NumPy, which spares an array of n × r
        return centred

    def slopes(self, data: tuple[Array, Array | None], theta: Array, weights: Array) -> Array:
        members = data[1]
        shares = weights.sum() + 0 * theta if members is None else weights @ members
        return -namespace(shares).diag(shares)


@dataclass(frozen=True)
class RegressionMoments:
    """The likelihood equations of a regression, on the data `(instruments, design, y)`.

    The instruments span the design's columns.
    """

    family: str = "linear"  # or "logit", "probit" or "poisson"

    def scores(self, y: Array, index: Array) -> tuple[Array, Array]:
        """The log-likelihood's slope in each row's linear predictor, and minus its curvature."""
        xp = namespace(y, index)
        if self.family == "linear":
            return y - index, 1
        if self.family == "poisson":
            mean = xp.exp(index)
            return y - mean, mean
        if self.family == "logit":
            one, zero = xp.sigmoid(index), xp.sigmoid(-index)
            return y * zero - (1 - y) * one, one * zero
        index = xp.clip(index, -_FARTHEST_PROBIT, _FARTHEST_PROBIT)
        density = xp.exp(-(index**2) / 2) / math.sqrt(2 * math.pi)
        up, down = density / xp.normal_cdf(index), density / xp.normal_cdf(-index)
        return y * up - (1 - y) * down, y * up * (up + index) + (1 - y) * down * (down - index)

    def __call__(self, data: tuple[Array, Array, Array], theta: Array) -> Array:
        instruments, design, y = data
        return instruments * self.scores(y, design @ theta)[0][:, None]

    def slopes(self, data: tuple[Array, Array, Array], theta: Array, weights: Array) -> Array:
        instruments, design, y = data
        if self.family != "linear":
            weights = weights * self.scores(y, design @ theta)[1]
        return -(instruments * weights[:, None]).T @ design


@dataclass(frozen=True)
class StackedMoments:
    """Several moment functions side by side, each with its own data and its own slice of θ."""

    parts: tuple[MomentFunction, ...]
    sizes: tuple[int, ...]
    kept: tuple[int, ...] | None = None  # the moments that count, where some repeat others

    def __call__(self, data: tuple, theta: Array) -> Array:
        values = [g(rows, theta[own]) for g, rows, own in self._each(data)]
        g = values[0] if len(values) == 1 else namespace(*values).concatenate(values, axis=1)
        return g if self.kept is None else g[:, np.array(self.kept)]

    def slopes(self, data: tuple, theta: Array, weights: Array) -> Array:
        xp = namespace(theta, weights)
        places = xp.eye(theta.shape[0], dtype=theta.dtype)
        blocks = [
            slopes(g, rows, theta[own], weights) @ places[own] for g, rows, own in self._each(data)
        ]
        whole = xp.concatenate(blocks)
        return whole if self.kept is None else whole[np.array(self.kept)]

    def _each(self, data: tuple) -> list[tuple[MomentFunction, Any, slice]]:
        spans = [slice(*ends) for ends in pairwise([0, *accumulate(self.sizes)])]
        return list(zip(self.parts, data, spans, strict=True))


@dataclass(frozen=True)
class AdjustedMoments:
    """With Chen, Variyath and Abraham's extra row, which puts 0 inside the convex hull.

    The data are those of `plain`, and the rows' counts.
    """

    plain: MomentFunction

    def __call__(self, data: tuple[Any, Array], theta: Array) -> Array:
        g = self.plain(data[0], theta)
        return namespace(g).concatenate([g, (_extra_row(data[1]) @ g)[None, :]])

    def slopes(self, data: tuple[Any, Array], theta: Array, weights: Array) -> Array:
        return slopes(self.plain, data[0], theta, weights[:-1] + weights[-1] * _extra_row(data[1]))


def _extra_row(counts: Array) -> Array:
    """As a combination of the others."""
    xp, rows = namespace(counts), counts.sum()
    return -xp.maximum(1, xp.log(rows) / 2) * counts / rows
