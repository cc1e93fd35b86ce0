"""When a column counts as a combination of others. Every kind of fit goes by this one rule.

Take the column's best combination of the others, and let `left` be the length of what remains.
The column is dependent if `left` is under 10⁻⁷ of its spread, as in R's `lm`, plus the rounding of
the terms of that combination. The second part catches a column that is constant but for rounding.
"""

from jaxqr.core.numerics import Array, namespace
from jaxqr.core.tolerances import tolerances

_SHARE_OF_SPREAD, _ROUNDINGS = 1e-7, 16


def allowance(spread: Array, size: Array) -> Array:
    """The most that may be left of a dependent column.

    `size` is the sum of the lengths of the column and of each term of its combination.
    """
    return _SHARE_OF_SPREAD * spread + _ROUNDINGS * tolerances(spread.dtype).rounding * size


def is_constant(spread: Array, mean: Array) -> Array:
    """The rule for columns beside an intercept alone, from their deviations and means."""
    return spread <= allowance(spread, 2 * abs(mean))


def lengths(X: Array, weights: Array | None = None) -> Array:
    """√Σ w x² of each column, also where its squares would overflow or underflow."""
    xp, largest = namespace(X), abs(X).max(axis=0, initial=0)
    squares = X / xp.where(largest > 0, largest, 1)[None, :]
    squares *= squares
    sums = squares.sum(axis=0) if weights is None else xp.over_rows(weights, squares)
    return largest * xp.sqrt(sums)
