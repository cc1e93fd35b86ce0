"""What a TOML study's estimators tend to, and how precise they are in the limit."""

from collections.abc import Callable
from functools import partial

import numpy as np

from jaxqr.study.config import Estimator, Population
from jaxqr.study.laws import Law


def population_slopes(design: Population, law: Law, estimator: Estimator) -> np.ndarray:
    """The slopes of the exact fit to the whole population.

    They are the design's own, unless the spread of the errors changes with z = x1 / sd(x1) and the
    levels sit unevenly in the law. Then the first slope moves: x is normal, so what z leaves
    unexplained of the other columns is symmetric and independent of the error.
    """
    slopes, taus = np.array(design.slopes), estimator.taus
    balanced = law.law != "lognormal" and np.allclose(taus, 1 - taus[::-1], rtol=0, atol=1e-15)
    if law.spread != 0 and estimator.method != "ols" and not balanced:
        slopes[0] += law.scale * _tilt(law, taus) / np.sqrt(design.x_covariance[0, 0])
    return slopes


def precision(law: Law, estimator: Estimator) -> float | None:
    """1/c, where n·Var of the exact, unaided slopes tends to c·Cov(x)⁻¹. None: no such formula."""
    if law.spread != 0 or estimator.aided or estimator.penalty or estimator.oracle:
        return None
    parts = law.components()
    if estimator.method == "ols":
        variance = sum(share * part.var() for share, part in parts)
        return float(1 / (variance * law.scale**2)) if np.isfinite(variance) else 0.0
    taus = estimator.taus
    quantiles = _increasing_root(lambda q: _mixed(parts, "cdf", q) - taus, taus.shape)
    spread = (np.minimum.outer(taus, taus) - np.outer(taus, taus)).sum()
    return float(_mixed(parts, "pdf", quantiles).sum() ** 2 / (spread * law.scale**2))


def _tilt(law: Law, taus: np.ndarray) -> float:
    """The d for which E F_k = τ_k and Σ E z F_k = 0, where F_k = F((b_k + d z) / exp(spread z))."""
    from scipy.optimize import brentq

    cdf = partial(_mixed, law.components(), "cdf")
    z = np.linspace(-8, 8, 801)
    mass = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()

    def below(intercepts: np.ndarray, tilt: float) -> np.ndarray:
        return cdf((intercepts[:, None] + tilt * z) * np.exp(-law.spread * z))

    def score(arcsinh_tilt: float) -> float:
        tilt = np.sinh(arcsinh_tilt)
        intercepts = _increasing_root(lambda b: below(b, tilt) @ mass - taus, taus.shape)
        return float(below(intercepts, tilt).sum(axis=0) @ (z * mass))

    return float(np.sinh(brentq(score, -25, 25, xtol=1e-10)))


def _mixed(parts: list, method: str, x: np.ndarray) -> np.ndarray:
    return np.sum([share * getattr(part, method)(x) for share, part in parts], axis=0)


def _increasing_root(function: Callable, shape: tuple[int, ...]) -> np.ndarray:
    """Bisect each element on the arcsinh scale, which reaches the far tails in few steps."""
    centre, step = np.zeros(shape), 25.0
    for _ in range(50):
        centre, step = centre - step * np.sign(function(np.sinh(centre))), step / 2
    return np.sinh(centre)
