"""Published figures that repeat one another, as a regression's intercept and its means do.

If a combination of the moments is the same in every row, weights exist only where it is 0. Rounding
and sampling error keep it from that, so one of those moments has to go.
"""

import numpy as np

from jaxqr.auxiliary.source import Conditions
from jaxqr.runtime.triangular import first_dependence
from jaxqr.weighting.calibration import Information
from jaxqr.weighting.moments import MeanMoments, RegressionMoments

# Figures agree if they differ by no more than so many of their standard errors, plus this share of
# the moment's deviation for rounding. Others stay, and the calibration's error names them.
_MOST_ERRORS, _ROUNDING_SHARE = 5, 0.05


def distinct_moments(
    information: Information, parts: list[Conditions], shares: np.ndarray
) -> np.ndarray:
    """A mask of the moments to keep."""
    counts = [len(part.moment_names) for part in parts]
    built_in = [isinstance(part.moments, MeanMoments | RegressionMoments) for part in parts]
    kept, examined = np.ones(sum(counts), bool), np.repeat(built_in, counts)
    if not 1 < examined.sum() < len(shares):
        return kept
    g = information.moments(information.data, information.theta)
    open_moments = np.repeat([part.free.any() for part in parts], counts)
    equations = np.repeat([isinstance(part.moments, RegressionMoments) for part in parts], counts)
    means, root = shares @ g, information.outside_root()
    deviations, noise = np.sqrt(shares @ (g - means) ** 2), np.zeros((len(kept), 1))
    if root is not None:
        noise = information.slopes(information.theta, shares) @ root
    examined &= np.ptp(g, axis=0) > 0

    while examined.any() and (found := first_dependence(g[:, examined], intercept=True)):
        involved = np.flatnonzero(examined)[[j - 1 for j in (*found[1], found[0]) if j]]
        scaled = (g[:, involved] - means[involved]) / deviations[involved]
        sizes = np.append(np.linalg.lstsq(scaled[:, :-1], scaled[:, -1])[0], -1)
        factors, is_open = sizes / deviations[involved], open_moments[involved]
        allowed = _MOST_ERRORS * np.linalg.norm(factors @ noise[involved]) + _ROUNDING_SHARE
        agree = is_open.any() or abs(factors @ means[involved]) <= allowed
        # An equation goes before a mean, and a noisy figure before a precise one.
        errors = np.linalg.norm(noise[involved], axis=1) * abs(factors)
        choice = np.lexsort((abs(sizes).round(6), errors, equations[involved], ~is_open))[-1]
        examined[involved[choice]] = False
        kept[involved[choice]] = is_open[choice] or not agree
    return kept
