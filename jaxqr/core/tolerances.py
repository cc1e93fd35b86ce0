"""The solvers' tolerances. Each is a power of the floating type's epsilon, so it suits any type."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np


class Tolerances(NamedTuple):
    """The figures in the comments are those of float64."""

    rounding: float  # 2e-16, of one operation
    long_rounding: float  # 2e-12, of an inverse or a long chain of operations
    negligible: float  # 1e-11, a share that may be added or ignored, but stands above rounding
    constraint: float  # 7e-11, by which weights may miss a moment, relative to its size
    certificate: float  # 4e-10, of a duality gap or a fixed point, relative to its scale
    gradient: float  # 2e-9, of a smoothed fit, in the gradient's own standard errors
    half_digits: float  # 1e-8, whose square is rounding
    quarter_digits: float  # 1e-4
    underflow: float  # 1e-154, the least number whose square is not 0


@cache
def tolerances(dtype: Any) -> Tolerances:
    info = np.finfo(dtype)
    powers = 1, 0.75, 0.7, 0.65, 0.6, 0.55, 0.5, 0.25
    return Tolerances._make([*(float(info.eps) ** p for p in powers), float(info.tiny) ** 0.5])
