"""The nine sample quantiles of Hyndman and Fan (1996), numbered as in R."""

from typing import Any

from jaxqr.errors import JaxqrError

# Types 4 to 9 join the points ((k − α) / (n + 1 − α − β), x_(k)) by lines. These are (α, β).
_PLOTTING_POSITIONS = {
    4: (0.0, 1.0),
    5: (1 / 2, 1 / 2),
    6: (0.0, 0.0),
    7: (1.0, 1.0),
    8: (1 / 3, 1 / 3),
    9: (3 / 8, 3 / 8),
}


def quantile_of_sorted(ordered: Any, probs: Any, type: int, skip_missing: bool) -> Any:
    """`quantile` of NumPy or JAX arrays that are sorted along their last axis, NaN last."""
    if isinstance(type, bool) or type not in range(1, 10):
        raise JaxqrError(f"type is {type!r}; give a whole number from 1 to 9")
    if ordered.shape[-1] == 0:
        raise JaxqrError("the sample is empty; a quantile needs at least one value")
    xp = ordered.__array_namespace__()
    count = xp.sum(~xp.isnan(ordered), axis=-1, keepdims=True)
    p = probs.reshape((1,) * (ordered.ndim - 1) + (-1,))
    in_range = (p >= 0) & (p <= 1)
    rank, share = _locate(count.astype(p.dtype), xp.where(in_range, p, 0), type)

    def order_statistic(k: Any) -> Any:
        index = xp.clip(k.astype(count.dtype), 1, xp.maximum(count, 1)) - 1
        return xp.take_along_axis(ordered, index, axis=-1)

    low, high = order_statistic(rank), order_statistic(rank + 1)
    # An infinite neighbour with no share must not turn the result into 0 · ∞.
    low = xp.where((share == 1) & xp.isinf(low), high, low)
    high = xp.where((share == 0) & xp.isinf(high), low, high)
    value = xp.where(low == high, low, (1 - share) * low + share * high)
    valid = in_range & (count >= (1 if skip_missing else ordered.shape[-1]))
    value = xp.moveaxis(xp.where(valid, value, xp.nan), -1, 0)
    return value.reshape(probs.shape + ordered.shape[:-1])


def _locate(n: Any, p: Any, type: int) -> tuple[Any, Any]:
    """The rank j and share γ for which the quantile is (1 − γ) x_(j) + γ x_(j+1)."""
    xp = p.__array_namespace__()
    alpha, beta = _PLOTTING_POSITIONS.get(type, (-0.5 if type == 3 else 0.0, 0.0))
    span = n if type <= 3 else n + 1 - alpha - beta
    # Types 1 to 3 jump where this is whole, so its last bit counts. The maximum stops a compiler
    # from fusing the product with the sum, which would round differently.
    position = alpha + xp.maximum(span * p, -1)
    # As in R, a position that rounding left just under a whole number reaches it.
    slack = 0.0 if type == 7 else 4 * float(xp.finfo(p.dtype).eps)
    rank = xp.floor(position * (1 + slack))
    past = position - rank
    if type == 1:
        return rank, (past > 0).astype(p.dtype)
    if type == 2:
        return rank, ((past > 0).astype(p.dtype) + 1) / 2
    if type == 3:
        return rank, ((past != 0) | (rank % 2 == 1)).astype(p.dtype)
    return rank, xp.where((past != 0) & (past < slack), 0, past)
