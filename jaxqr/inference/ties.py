"""Outcomes with so many equal values that their errors have no density."""

import numpy as np

from jaxqr.core.numerics import Array, namespace
from jaxqr.core.pilot import usual_rate

_FEW_TIES = 3
# A fit inside a tie this many standard errors wide stays there or jumps: it is far from normal.
_WIDEST_TIE = 3
# The default kernel blurs a lattice whose step is under three bandwidths. In a normal law, such a
# step holds at most this share of the usual rate.
_BLURRED_SHARE = 0.25


def pinned_by_ties(tied: Array, taus: Array, rows: Array) -> Array:
    """Whether the `tied` rows on a fit, beyond those that fix it, rule out a normal law for it."""
    deviation = namespace(taus).sqrt(rows * taus * (1 - taus))
    return (tied > _FEW_TIES) & (tied > _WIDEST_TIE * deviation)


def too_tied_to_smooth(y: Array, columns: int) -> Array:
    """Whether y is so tied that a smoothed fit would be an artefact of the default bandwidth."""
    xp, rows = namespace(y), y.shape[0]
    ordered = xp.sort(y)
    run = max(int(_BLURRED_SHARE * usual_rate(np.float64(rows), columns) * rows), _FEW_TIES)
    return (ordered[run:] == ordered[:-run]).any()
