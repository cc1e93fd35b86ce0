"""Intervals and covariances from bootstrap draws."""

from typing import Any

from jaxqr.core.numerics import namespace
from jaxqr.errors import JaxqrError

KINDS = ("percentile", "basic", "normal")


def bootstrap_covariance(draws: Any) -> Any:
    """The covariance of the rows of `draws` that are not NaN; NaN with fewer than two."""
    xp = namespace(draws)
    solved = xp.all(xp.isfinite(draws), axis=1, keepdims=True)
    count = xp.sum(solved).astype(draws.dtype)
    mean = xp.sum(xp.where(solved, draws, 0), axis=0, keepdims=True) / xp.maximum(count, 1)
    centred = xp.where(solved, draws - mean, 0)
    return centred.T @ centred / xp.where(count > 1, count - 1, xp.nan)


def bootstrap_interval(
    draws: Any, estimate: Any, alpha: Any, kind: str = "percentile"
) -> tuple[Any, Any]:
    """The ends of a 1 − alpha interval for each column of `draws`, whose NaN rows are left out."""
    xp = namespace(draws)
    if kind not in KINDS:
        raise JaxqrError(f"unknown kind of interval {kind!r}; use one of {', '.join(KINDS)}")
    if kind == "normal":
        from statistics import NormalDist

        reach = NormalDist().inv_cdf(1 - alpha / 2) * xp.sqrt(xp.diag(bootstrap_covariance(draws)))
        return estimate - reach, estimate + reach
    low, high = _tails(draws, alpha / 2)
    return (low, high) if kind == "percentile" else (2 * estimate - high, 2 * estimate - low)


def _tails(draws: Any, tail: Any) -> tuple[Any, Any]:
    """The order statistics at (M + 1)·tail from each end, interpolated.

    On average they cut off exactly `tail` of the draws' law. The usual sample quantile cuts off
    more: its 95% interval from 200 draws is a 94% one.
    """
    xp = namespace(draws)
    ordered = xp.sort(draws, axis=0)  # NaN sorts last
    count = xp.sum(xp.isfinite(draws), axis=0, keepdims=True)
    last = xp.maximum(count - 1, 0)

    def at(probability: Any) -> Any:
        position = xp.clip((count + 1).astype(draws.dtype) * probability - 1, 0, last)
        below = xp.floor(position).astype(last.dtype)
        low = xp.take_along_axis(ordered, below, axis=0)
        high = xp.take_along_axis(ordered, xp.minimum(below + 1, last), axis=0)
        return xp.where(count > 1, low + (position - xp.floor(position)) * (high - low), xp.nan)[0]

    return at(tail), at(1 - tail)
