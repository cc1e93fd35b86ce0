"""A distribution function and a density from quantiles on a grid of levels."""

import numpy as np
from scipy.special import ndtri


def cdf(values: np.ndarray, quantiles: np.ndarray, taus: np.ndarray) -> np.ndarray:
    """The inverse of the sorted `quantiles`, linear between them.

    The grid says nothing of the tails. They are exponential here, decaying at the rate seen over
    the outermost tenth of the grid.

    >>> cdf(np.array([2.0, 2.5]), np.array([1.0, 2.0, 3.0]), np.array([0.25, 0.5, 0.75]))
    array([0.5  , 0.625])
    """
    span = max(1, len(taus) // 10)
    first, last = [0, span], [-1, -1 - span]
    lower = _tail(quantiles[0] - values, quantiles[first], taus[first])
    upper = _tail(values - quantiles[-1], quantiles[last], 1 - taus[last])
    inside = np.interp(values, quantiles, taus)
    return np.select([values < quantiles[0], values >= quantiles[-1]], [lower, 1 - upper], inside)


def _tail(beyond: np.ndarray, quantiles: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """The mass further out, from that beyond the outermost quantile and beyond an inner one."""
    scale = abs(quantiles[1] - quantiles[0]) / np.log(masses[1] / masses[0])
    return masses[0] * np.exp(-np.maximum(beyond, 0) / scale) if scale else np.zeros_like(beyond)


def density(values: np.ndarray, quantiles: np.ndarray, taus: np.ndarray, rows: int) -> np.ndarray:
    """The slope of `cdf`, smoothed, since the gaps between fitted quantiles are noisy.

    It averages difference quotients over nested windows, which amounts to an Epanechnikov
    kernel, with Silverman's width for `rows` rows. It integrates to 1.
    """
    quarter = len(taus) // 4
    spreads = [
        (quantiles[-1 - k] - quantiles[k]) / (ndtri(taus[-1 - k]) - ndtri(taus[k]))
        for k in (0, quarter)
    ]
    width = 2 * min(spread for spread in spreads if spread > 0) * rows**-0.2
    reaches = (np.arange(16) + 0.5) / 16
    above, below = (
        cdf(values[:, None] + side * width * reaches, quantiles, taus) for side in (1, -1)
    )
    return (above - below) @ reaches / (2 * width * np.sum(reaches**2))
