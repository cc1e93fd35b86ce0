"""Wald tests of linear restrictions, in the F form that R's `anova.rq` reports."""

from typing import NamedTuple

import numpy as np

from jaxqr.errors import JaxqrError

_REPEATED = 1e-12


class WaldTest(NamedTuple):
    """Where the covariance is noisy, `pvalue` is that of Hotelling's T²."""

    statistic: float  # the Wald statistic divided by `df`
    df: int
    df_denom: float
    pvalue: float


class Reference(NamedTuple):
    """`factor` times the Wald statistic over its restrictions follows F(restrictions, `df`)."""

    factor: float
    df: float


def hotelling(restrictions: int, df: float, source: str) -> Reference:
    """For a covariance that varies like a Wishart matrix with `df` degrees of freedom."""
    if np.isinf(df):
        return Reference(1, df)
    if restrictions > df + _REPEATED * df:
        raise JaxqrError(
            f"{source} are too few for a test of {restrictions} restrictions to keep its size; "
            f"test fewer of them"
        )
    return Reference((df - restrictions + 1) / df, df - restrictions + 1)


def wald_test(
    distance: np.ndarray, spans: np.ndarray, variance: np.ndarray, reference: Reference
) -> WaldTest:
    """Test that `distance`, whose covariance is `variance`, has mean 0.

    A bias may add up to each row of `spans`, or take it away. The test grants it the most.
    """
    from scipy.special import chdtrc, fdtrc

    whitening, df = _whitening(variance), len(distance)
    scores, spans = distance @ whitening, spans @ whitening
    if (spans := spans[spans.any(axis=1)]).size:
        from scipy.optimize import lsq_linear

        scores = lsq_linear(spans.T, -scores, (-1, 1), "bvls").fun
    statistic = float(np.mean(scores**2))
    if np.isinf(reference.df):
        return WaldTest(statistic, df, reference.df, float(chdtrc(df, df * statistic)))
    pvalue = float(fdtrc(df, reference.df, reference.factor * statistic))
    return WaldTest(statistic, df, float(reference.df), pvalue)


def _whitening(variance: np.ndarray) -> np.ndarray:
    """The W with W' variance W = I."""
    scale = np.sqrt(np.maximum(np.diag(variance), 0))
    if scale.min() > 0:
        eigenvalues, eigenvectors = np.linalg.eigh(variance / np.outer(scale, scale))
    if not (scale.min() > 0 and eigenvalues[0] > _REPEATED * eigenvalues[-1]):
        raise JaxqrError(
            "the restrictions repeat one another, or outnumber what the clusters or bootstrap "
            "draws can estimate; test fewer of them"
        )
    return eigenvectors / np.sqrt(eigenvalues) / scale[:, None]
