"""How wide a window of levels should be, to estimate a density from the quantiles at its ends."""

import math

from jaxqr.core.numerics import Array, namespace

_Z_975 = 1.959963984540054


def normal_density(z: Array) -> Array:
    return namespace(z).exp(-z * z / 2) / math.sqrt(2 * math.pi)


def hall_sheather(taus: Array, rows: Array) -> Array:
    """Hall and Sheather's (1988) step in τ, on each side."""
    z = namespace(taus, rows).normal_quantile(taus)
    return (_Z_975**2 * 1.5 * normal_density(z) ** 2 / (2 * z**2 + 1) / rows) ** (1 / 3)
