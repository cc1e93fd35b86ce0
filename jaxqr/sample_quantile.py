"""`jaxqr.quantile`: sample quantiles in float64, with errors in place of NaN."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxqr.core.sample_quantiles import quantile_of_sorted
from jaxqr.errors import JaxqrError


def quantile(
    x: ArrayLike,
    probs: ArrayLike,
    type: int = 7,
    axis: int | None = None,
    *,
    skip_missing: bool = False,
) -> Any:
    """Sample quantiles of any of Hyndman and Fan's nine types, numbered as in R.

    They are taken along `axis`, or over all of `x`. The axes of `probs` come first in the result,
    as in NumPy. Missing values are an error unless `skip_missing` is set.

    >>> quantile([4, 1, 2, 8], [0.25, 0.5], type=6)
    array([1.25, 3.  ])
    """
    values, levels = _numbers(x, "x"), _numbers(probs, "probs")
    # Sums such as 0.1 + 0.2 + 0.7 may land just outside.
    outside = ~(np.abs(levels - 0.5) <= 0.5 + 100 * np.finfo(float).eps)
    if outside.any():
        raise JaxqrError(f"probs holds {levels[outside][0]}; give probabilities from 0 to 1")
    if axis is not None and axis not in range(-values.ndim, values.ndim):
        raise JaxqrError(f"axis is {axis!r}, but x has {values.ndim} dimension(s)")
    missing = np.isnan(values)
    if missing.any() and not skip_missing:
        raise JaxqrError(f"x has {missing.sum()} missing value(s); pass skip_missing=True")
    if values.size and missing.all(axis=axis).any():
        raise JaxqrError("every value of a sample in x is missing; a quantile needs at least one")

    # NumPy sorts much faster than XLA on a CPU, and compiles nothing.
    ordered = np.sort(values.ravel() if axis is None else np.moveaxis(values, axis, -1))
    with np.errstate(invalid="ignore"):
        result = quantile_of_sorted(ordered, np.asarray(levels.clip(0, 1)), type, skip_missing)
    if np.isnan(result).any():
        raise JaxqrError("a quantile lies between -inf and inf; drop the infinite values of x")
    return result[()]


def _numbers(values: Any, name: str) -> np.ndarray:
    try:
        if hasattr(values, "isna"):  # pandas, whose NA is not a float
            values = values.to_numpy(na_value=np.nan) if values.isna().any(axis=None) else values
        array = np.ma.asarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its type is {array.dtype}")
        return np.ma.filled(array.astype(np.float64, copy=False), np.nan)
    except (TypeError, ValueError) as error:
        raise JaxqrError(f"{name} must hold real numbers only ({error})") from None
