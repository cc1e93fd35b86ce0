"""When the default bandwidth gives way to an exact fit."""

from jaxqr.core.numerics import Array, namespace
from jaxqr.core.pilot import usual_rate

_FEW_TIES = 3
# The default kernel blurs a lattice whose step is under three bandwidths. In a normal law, such a
# step holds at most this share of the usual rate.
_BLURRED_SHARE = 0.25


def too_tied_to_smooth(y: Array, columns: int) -> Array:
    """Whether y is so tied that a smoothed fit would be an artefact of the default bandwidth.

    A NaN marks a row that is not in the sample.
    """
    xp = namespace(y)
    ordered, rows = xp.sort(y), (~xp.isnan(y)).sum().astype(y.dtype)
    most = xp.maximum(_BLURRED_SHARE * usual_rate(rows, columns) * rows, _FEW_TIES).astype(xp.int32)
    has_successor = xp.arange(len(y), dtype=xp.int32) < len(y) - most
    return ((xp.roll(ordered, -most) == ordered) & has_successor).any()
