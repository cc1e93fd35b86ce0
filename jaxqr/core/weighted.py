"""Statistics of weighted rows."""

import numpy as np

from jaxqr.core.numerics import Array, namespace

# So many roundings decide alike where a running sum of weights lands on τ itself.
_ROUNDINGS = 64
_NORMAL_MEDIAN_DISTANCE = 0.6745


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
