"""Wald tests of linear restrictions, in the F form that R's `anova.rq` reports."""

from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from jaxqr.errors import JaxqrError


class WaldTest(NamedTuple):
    statistic: float  # the Wald statistic divided by `df`
    df: int
    df_denom: int
    pvalue: float


def wald_test(
    coefficients: np.ndarray,
    covariance: np.ndarray,
    restrictions: np.ndarray,
    values: np.ndarray | float,
    df_denom: int,
) -> WaldTest:
    """Test `restrictions @ coefficients == values`."""
    variance = restrictions @ covariance @ restrictions.T
    scale = np.sqrt(np.maximum(np.diag(variance), 0))
    if scale.min() > 0:
        eigenvalues, eigenvectors = np.linalg.eigh(variance / np.outer(scale, scale))
    if not (scale.min() > 0 and eigenvalues[0] > 1e-12 * eigenvalues[-1]):
        raise JaxqrError(
            "the restrictions repeat one another, or outnumber what the clusters or bootstrap "
            "draws can estimate; test fewer of them"
        )
    distance = eigenvectors.T @ ((restrictions @ coefficients - values) / scale)
    df = len(restrictions)
    statistic = float(np.sum(distance**2 / eigenvalues) / df)
    return WaldTest(statistic, df, df_denom, float(fdtrc(df, df_denom, statistic)))
