"""Wald tests of linear restrictions, in the F form that R's `anova.rq` reports."""

from typing import NamedTuple

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.inference.sandwich.assembly import Sandwich

_REPEATED = 1e-12
# Past this share of a covariance's degrees of freedom, a test's size hangs on the scores' tails.
_MOST_USED = 0.45
# The same for the clusters that the coefficients rest on in effect. Uneven clusters are too few by
# this measure even in the samples where their observed effects look even.
_MOST_OF_EFFECTIVE = 0.6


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
    _require_enough(restrictions, _MOST_USED * df, source)
    return Reference((df - restrictions + 1) / df, df - restrictions + 1)


def require_enough_clusters(found: Sandwich, matrix: np.ndarray, source: str) -> None:
    effective = 1 / np.mean(1 / found.score_df[matrix.any(axis=0)])
    _require_enough(len(matrix), _MOST_OF_EFFECTIVE * effective, source)


def _require_enough(restrictions: int, allowed: float, source: str) -> None:
    if restrictions - 1 > allowed:
        raise JaxqrError(
            f"{source} are too few for a test of {restrictions} restrictions to keep its size; "
            f"test fewer of them"
        )


def sandwich_df(found: Sandwich, matrix: np.ndarray, units: int) -> float:
    """Of the Wishart matrix that is as noisy as the restrictions' covariance, on so many `units`.

    That is Pustejovsky and Tipton's (2018) approximation. The diagonal is as noisy as single
    variances are. The rest is as noisy as the rows' or clusters' leverages on the restrictions say.
    """
    count, used = len(matrix), matrix.any(axis=0)
    mix = (matrix != 0)[:, used].T @ (1 / np.count_nonzero(matrix, axis=1)) / count
    scores, total = mix @ (1 / found.score_df[used]), mix @ (1 / found.df[used])
    if count == 1:
        return 1 / total
    part = matrix[:, used]
    whitened = (
        found.effects[:, used]
        @ part.T
        @ _whitening(part @ found.covariance[np.ix_(used, used)] @ part.T)
    )
    leverages, repeats = np.sum(whitened**2, axis=1), max(units / len(whitened), 1)
    observed = repeats * leverages.sum() / count
    scatter = (repeats * leverages @ leverages - observed**2 * count / units) / (
        count * (count + 1)
    )
    # Where much of the covariance is modelled, its errors are not in the observed scatter.
    between = scatter / np.clip(observed, np.finfo(float).tiny, 1)
    density = max(total - scores, 0) / count  # it averages out over the restrictions
    return 1 / ((2 * scores + (count - 1) * between) / (count + 1) + density)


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


def wald_test(distance: np.ndarray, variance: np.ndarray, reference: Reference) -> WaldTest:
    """Test that `distance`, whose covariance is `variance`, has mean 0."""
    from scipy.special import fdtrc

    df, statistic = len(distance), float(np.mean((distance @ _whitening(variance)) ** 2))
    pvalue = float(fdtrc(df, reference.df, reference.factor * statistic))
    return WaldTest(statistic, df, reference.df, pvalue)
