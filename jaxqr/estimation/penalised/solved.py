"""One penalised optimum, as the next solve starts from it."""

from typing import NamedTuple

import numpy as np

from jaxqr.core.data import Data
from jaxqr.core.solvers.penalised.smoothed import FIRST_DAMPING
from jaxqr.core.status import Status
from jaxqr.errors import JaxqrError

_NONE = np.zeros(0, int)


class Solved(NamedTuple):
    """In standard units."""

    coefficients: np.ndarray  # (K + p,)
    gradients: np.ndarray  # (K + p,) the size of the loss's gradient
    # Of an exact fit:
    unpinned: np.ndarray = _NONE  # the coefficients that its basis does not hold at 0
    pairs: np.ndarray = _NONE  # as many pairs k n + i, through which it passes
    pairs_needed: int = 0  # how many lay nearer to its start than the last one that it crossed
    jumps: bool = False  # whether the path moves in long jumps here, as at one level or among ties
    # Of a smoothed fit:
    damping: float = FIRST_DAMPING  # what its hardest step needed


def cold_start(data: Data, intercept: bool) -> Solved:
    """No slopes, and each level through the row at its quantile."""
    (n, p), levels = data.X.shape, len(data.taus)
    coefficients = np.zeros(levels + p)
    if not intercept:
        return Solved(coefficients, coefficients)
    order = data.y.argsort()
    rows = order[data.weights[order].cumsum()[:-1].searchsorted(data.taus)]
    coefficients[:levels] = data.y[rows]
    return Solved(coefficients, 0 * coefficients, np.arange(levels), np.arange(levels) * n + rows)


def score_sums(data: Data, scores: np.ndarray) -> np.ndarray:
    """Σ score · z, of scores (K, n)."""
    return np.concatenate([scores.sum(axis=1), scores.sum(axis=0) @ data.X])


def failure() -> JaxqrError:
    return JaxqrError(f"the penalised fit failed: {Status.OUT_OF_STEPS.remedy}")
