"""Statistics of weighted rows."""

import numpy as np

from jaxqr.core.kernels import get_kernel
from jaxqr.core.numerics import Array, namespace

# So many roundings decide alike where a running sum of weights lands on τ itself.
_ROUNDINGS = 64
_NORMAL_MEDIAN_DISTANCE = 0.6745
LOGISTIC_DENSITY = 1.6  # at a quantile, over τ(1 − τ), where the robust scale is 1
_KERNEL_REACH, _MOST_STEPS = 40, 200


def effective_size(weights: Array) -> Array:
    """Kish's effective number of rows, (Σw)² / Σw²."""
    shares = weights / weights.sum()
    return 1 / namespace(shares).over_rows(shares, shares)


def weighted_quantiles(values: Array, weights: Array, taus: Array) -> Array:
    """For each τ, the smallest value at which the weights, which sum to 1, add up to τ."""
    xp, count = namespace(values, weights), values.shape[0]
    ordered, shares = xp.sorted_with(values, weights)
    # NumPy's running sum gathers an error that grows with its length.
    slack = np.finfo(weights.dtype).eps * (_ROUNDINGS + count * (weights.dtype == np.float64))
    return ordered[xp.ranks(shares.cumsum(), taus * (1 - slack))]


def smoothed_quantiles(
    values: Array, weights: Array, taus: Array, h: Array, kernel: str, start: Array
) -> Array:
    """Solve Σ w G((b − value) / h) = τ at each level, by Newton steps kept inside a bracket."""
    xp, law, eps = namespace(values, weights), get_kernel(kernel), np.finfo(values.dtype).eps

    def step(carry: tuple) -> tuple:
        b, low, high, _, steps = carry
        u = (b[:, None] - values[None, :]) / h
        excess = xp.over_rows(law.cdf(u), weights) - taus
        low, high = xp.where(excess < 0, b, low), xp.where(excess < 0, high, b)
        newton = b - h * excess / xp.over_rows(law.density(u), weights)
        inside = (low <= newton) & (newton <= high)
        moved = xp.where(inside, newton, xp.where(abs(excess) < eps, b, (low + high) / 2))
        # After a Newton step this short, what is left is rounding.
        short = xp.where(inside, eps**0.5 * h, 0) + 2 * eps * (abs(b) + h)
        return moved, low, high, (abs(moved - b) > short).any(), steps + 1

    low = xp.full_like(start, values.min() - _KERNEL_REACH * h)
    high = xp.full_like(start, values.max() + _KERNEL_REACH * h)
    carry = xp.clip(start, low, high), low, high, xp.bool_(True), 0
    return xp.while_loop(lambda carry: carry[3] & (carry[4] < _MOST_STEPS), step, carry)[0]


def weighted_median(values: Array, weights: Array) -> Array:
    return weighted_quantiles(values, weights, namespace(values).full(1, 0.5, values.dtype))[0]


def robust_scale(residuals: Array, weights: Array) -> Array:
    """From the median distance of the residuals that are not 0; or 1, if all are."""
    xp = namespace(residuals)
    off = xp.where(residuals != 0, weights, 0)
    typical = weighted_median(abs(residuals), off / off.sum()) / _NORMAL_MEDIAN_DISTANCE
    return xp.where(off.sum() > 0, typical, 1)


def level_covariance(taus: Array, level_weights: Array | None = None) -> Array:
    """The covariance of a row's scores at each two levels: min(τ_k, τ_l) − τ_k τ_l."""
    plain = namespace(taus).minimum(taus[:, None], taus[None, :]) - taus[:, None] * taus[None, :]
    if level_weights is None:
        return plain
    return plain * level_weights[:, None] * level_weights[None, :]
