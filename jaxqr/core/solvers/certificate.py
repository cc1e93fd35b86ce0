"""The proof that an exact fit is optimal. Every exact solver ends here.

Give each pair of a row and a level a score s between w(τ − 1) and wτ. If the scores balance on
every column, Σ s z = 0, then Σ s r is the same at all coefficients, and no loss lies below it. So a
fit is within its duality gap, Σ (wψ_τ(r) − s) r, of the optimum. A penalty c|θ| counts as one more
pair, whose score lies between −c and c. The solvers keep the scores within their bounds.
"""

from jaxqr.core.numerics import Array, namespace
from jaxqr.core.tolerances import tolerances

_ROUNDINGS = 16


def loss_and_gap(residuals: Array, scores: Array, taus: Array, weights: Array) -> Array:
    """Both are sums over the pairs. A pair whose score follows its sign adds exactly 0 to the gap,
    however large its residual."""
    xp = namespace(residuals)
    by_sign = weights * xp.where(residuals < 0, taus - 1, taus)
    return xp.asarray([(by_sign * residuals).sum(), ((by_sign - scores) * residuals).sum()])


def resolution(scale: Array, size: Array) -> Array:
    """How well a residual is known, where the residuals have this scale and the fit this size."""
    return _ROUNDINGS * tolerances(size.dtype).rounding * (scale + size)


def is_optimal(sums: Array, imbalance: Array, total: Array, scale: Array, size: Array) -> Array:
    """Whether the scores balance, and the gap is nothing beside the loss or is only rounding.

    `sums` come from `loss_and_gap`, and `total` is the weight of the pairs. `imbalance` is Σ s z,
    with each column in units of its root mean square.
    """
    xp, (loss, gap), small = namespace(sums), sums / total, tolerances(sums.dtype).certificate
    # One huge y would swell the loss until any gap passed.
    closed = gap <= small * xp.minimum(loss, scale) + resolution(scale, size)
    return closed & (abs(imbalance) <= small * total).all()
