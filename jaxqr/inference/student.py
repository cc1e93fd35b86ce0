"""Student's critical values, on the host and under a trace."""

from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from jaxqr.core.numerics import Array, eager, namespace

_DEGREE = 24


def critical_value(df: Array, alpha: float) -> Array:
    """The half-width of a 1 − alpha interval in standard errors, for df of 1 or more."""
    from scipy.special import stdtrit

    xp = namespace(df)
    if xp is eager:
        return -stdtrit(df, alpha / 2)
    return xp.exp(xp.polyval(xp.asarray(_logarithm(alpha), df.dtype), 2 / df - 1))


def two_sided(statistic: Array, df: Array) -> Array:
    """P(|T| > |statistic|)."""
    if namespace(statistic, df) is eager:
        from scipy.special import stdtr

        return 2 * stdtr(df, -abs(statistic))
    from jax.scipy.special import betainc

    return betainc(df / 2, 0.5, df / (df + statistic**2))


@cache
def _logarithm(alpha: float) -> np.ndarray:
    """JAX has no such quantile. Its logarithm is smooth in 1 / df, so a polynomial serves."""
    series = Chebyshev.interpolate(lambda u: np.log(critical_value(2 / (u + 1), alpha)), _DEGREE)
    return series.convert(kind=Polynomial).coef[::-1]
