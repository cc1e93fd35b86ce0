"""Where the check loss has many lowest vertices, a slight tilt in a fixed direction leaves one."""

from functools import cache
from typing import Any

import numpy as np

from jaxqr.core.numerics.rows import scramble

TILT = 1e-6  # of the lightest row's weight, which is far below what could outweigh a row


@cache
def tilt_direction(size: int, dtype: Any) -> np.ndarray:
    """With each column in units of its root mean square."""
    return (1 + scramble(np.arange(size), dtype)) / 2
