"""The natural cubic spline basis of R's `ns`, so that its coefficients are R's too."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxqr.inputs.arguments import whole_number

_DEGREE = 3
# As in R, a knot that ties put on the boundary moves inwards by this share of the next interval.
_INWARDS = 1 / 8


def ns(
    x: np.ndarray,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    intercept: bool = False,
    boundary_knots: Sequence[float] | None = None,
    *,
    _state: dict[str, Any],
) -> dict[int, np.ndarray]:
    """Cubic between the knots and linear beyond the boundary. The columns are numbered from 1."""
    if "knots" in _state:
        every = np.array(_state["knots"])
    else:
        every = _all_knots(x, df, knots, intercept, boundary_knots)
        if knots is None or boundary_knots is None:
            _state["knots"] = every.tolist()
    return dict(enumerate(_basis(x, every, intercept).T, 1))


ns.__is_stateful_transform__ = True  # type: ignore[attr-defined]


def _all_knots(
    x: np.ndarray, df: int | None, knots: Any, intercept: bool, boundary: Any
) -> np.ndarray:
    low, high = (x.min(), x.max()) if boundary is None else sorted(boundary)
    if knots is None:
        count = 0 if df is None else whole_number(df, "df", 1 + intercept) - 1 - intercept
        levels = np.linspace(0, 1, count + 2)[1:-1]
        knots = np.quantile(x[(low <= x) & (x <= high)], levels)
        for end in (low, high):
            if (tied := knots == end).any() and not tied.all():
                nearest = knots[~tied][np.abs(knots[~tied] - end).argmin()]
                knots[tied] += _INWARDS * (nearest - end)
    knots = np.sort(np.ravel(knots))
    if low == high or (knots <= low).any() or (knots >= high).any():
        raise ValueError(f"its knots must lie strictly between {low:g} and {high:g}, so set knots=")
    return np.concatenate([[low], knots, [high]], dtype=np.float64)


def _basis(x: np.ndarray, knots: np.ndarray, intercept: bool) -> np.ndarray:
    from scipy.interpolate import BSpline

    padded = np.pad(knots, _DEGREE, mode="edge")
    identity = np.eye(len(padded) - _DEGREE - 1)[:, not intercept :]
    splines = BSpline(padded, identity, _DEGREE)
    # The combinations of B-splines that have no curvature at either boundary knot.
    curvatures = splines(knots[[0, -1]], nu=2)
    natural = np.linalg.qr(curvatures.T, mode="complete")[0][:, 2:]
    inside = np.clip(x, knots[0], knots[-1])
    return (splines(inside) + (x - inside)[:, None] * splines(inside, nu=1)) @ natural
