"""Outcomes with so many equal values that their errors have no density."""

from jaxqr.core.numerics import Array, namespace

_FEW_TIES = 3
# A fit inside a tie this many standard errors wide stays there or jumps: it is far from normal.
_WIDEST_TIE = 3


def pinned_by_ties(tied: Array, taus: Array, rows: Array) -> Array:
    """Whether the `tied` rows on a fit, beyond those that fix it, rule out a normal law for it."""
    deviation = namespace(taus).sqrt(rows * taus * (1 - taus))
    return (tied > _FEW_TIES) & (tied > _WIDEST_TIE * deviation)
