"""The elementwise functions of `eager`, which NumPy lacks or computes slowly."""

from typing import Any

import numpy as np
from numpy import ndarray

# The product of two such exponentials is finite, and a sigmoid is flat over their difference.
_LARGEST_EXPONENT, _LARGEST_OFFSET = 345, 300
_FLAT = 40


def rsqrt(u: ndarray) -> ndarray:
    return 1 / np.sqrt(u)


def sigmoid(u: ndarray) -> ndarray:
    """To an absolute error of rounding."""
    return 1 / (1 + np.exp(np.minimum(-u, _LARGEST_EXPONENT)))


def sigmoid_of_gap(a: ndarray, b: ndarray) -> ndarray:
    """sigmoid(a − b) in float32, which it keeps clear of denormal numbers."""
    odds = b - a
    np.exp(odds.clip(-_FLAT, _FLAT, out=odds), out=odds)
    odds += 1
    return np.divide(1, odds, out=odds)


def softplus(u: ndarray) -> ndarray:
    return np.logaddexp(0, u)


def normal_cdf(u: ndarray) -> ndarray:
    from scipy.special import ndtr

    return ndtr(u)


def normal_quantile(p: ndarray) -> ndarray:
    from scipy.special import ndtri

    return ndtri(p)


def outer_sigmoid(a: ndarray, b: ndarray) -> ndarray:
    """sigmoid(a_k − b_i), from one exponential of each b_i for all the a_k that lie together."""
    odds, first = np.empty((len(a), len(b)), b.dtype), 0
    places = a.tolist()
    while first < len(a):
        centre, end = places[first], first + 1
        while end < len(a) and abs(places[end] - centre) < _LARGEST_OFFSET:
            end += 1
        by_row = np.exp(clip(b - centre, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))
        np.multiply(np.exp(centre - a[first:end, None]), by_row, out=odds[first:end])
        first = end
    odds += 1
    return np.reciprocal(odds, out=odds)


def clip(values: Any, least: Any, most: Any) -> Any:
    return np.minimum(np.maximum(values, least), most)
