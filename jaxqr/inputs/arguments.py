"""Checks of the options that `rq`, `cqr` and a fit's methods take."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.estimation.options import Smoothing, even_levels, smoothing_of
from jaxqr.runtime.limits import MAX_LEVELS


def quantile_levels(value: Any, name: str) -> np.ndarray:
    """Distinct levels in increasing order."""
    try:
        taus = np.atleast_1d(np.asarray(value, dtype=np.float64))
    except (TypeError, ValueError):
        raise JaxqrError(f"{name} must be a number or a list of numbers, not {value!r}") from None
    if taus.ndim != 1 or not taus.size:
        raise JaxqrError(f"{name} must be one level or a flat list of levels, such as [0.1, 0.9]")
    if outside := taus[~((taus > 0) & (taus < 1))].tolist():
        hint = f"; for a percentile write {outside[0] / 100:g}" if 1 < outside[0] < 100 else ""
        raise JaxqrError(f"{name} must lie strictly between 0 and 1, not {outside[0]:g}{hint}")
    taus = np.unique(taus)
    _check_level_count(len(taus))
    return taus


def composite_levels(levels: Any) -> np.ndarray:
    """A count K stands for the levels k / (K + 1)."""
    if not isinstance(levels, Integral):
        return quantile_levels(levels, "levels, unless it is a whole count,")
    count = whole_number(levels, "levels", least=1)
    _check_level_count(count)
    return np.array(even_levels(count))


def _check_level_count(count: int) -> None:
    if count > MAX_LEVELS:
        raise JaxqrError(f"{count:,} levels are past the limit of {MAX_LEVELS:,}; use fewer")


def smoothing(bandwidth: Any) -> tuple[Smoothing, float]:
    if isinstance(bandwidth, str) and bandwidth == "auto":
        return "auto", 0.0
    if is_number(bandwidth) and 0 <= bandwidth < np.inf:
        return smoothing_of(bandwidth), float(bandwidth)
    raise JaxqrError(
        f"bandwidth must be 0 (exact), 'auto' or a positive number in the units of y, "
        f"not {bandwidth!r}"
    )


def significance(alpha: Any) -> float:
    if not (is_number(alpha) and 0 < alpha < 1):
        raise JaxqrError(
            f"alpha must lie strictly between 0 and 1, not {alpha!r}; 0.05 gives 95% intervals"
        )
    return float(alpha)


def whole_number(value: Any, name: str, least: int) -> int:
    if not (is_number(value) and isinstance(value, Integral) and least <= int(value) < 2**63):
        raise JaxqrError(f"{name} must be a whole number from {least} up, not {value!r}")
    return int(value)


def one_of(value: Any, name: str, choices: Collection[str]) -> str:
    if not (isinstance(value, str) and value in choices):
        raise JaxqrError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
