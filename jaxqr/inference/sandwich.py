"""The one sandwich: from any estimator's influences to a covariance and its degrees of freedom.

The estimate's error is the sum of its rows' influences, so its covariance is that of a total under
the sampling design. Only the case of independent rows can be traced.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxqr.core.numerics import Array, eager, namespace
from jaxqr.core.tolerances import tolerances
from jaxqr.estimation.sampling import Sampling, contrasts, two_way
from jaxqr.inference.leverage import Regressors, cluster_leverage
from jaxqr.weighting.steps import MOST_LEVERAGE

_NORMAL_KURTOSIS = 3
_MOST_CELLS_PER_ROW = 256


class RowsOnDemand:
    """Influences that are computed a slice at a time. Independent rows need only sums of them, and
    storing them would cost a third of the sandwich."""

    def __init__(self, of_rows: Callable[[slice], Array], shape: tuple[int, int]) -> None:
        self._of_rows, self.shape = of_rows, shape

    def __getitem__(self, rows: slice) -> Array:
        return self._of_rows(rows).T


class Influences(NamedTuple):
    rows: Array  # (n, q): the derivative of each coefficient in the logarithm of each row's weight
    noise: Array  # (m, q): a root of the covariance that comes from elsewhere than the rows
    density_df: Array  # (q,) the degrees of freedom of any densities behind them; else infinite


class Sandwich(NamedTuple):
    covariance: Array
    unit_df: Array  # (q,) from the number of independent units, and how uneven they are
    density_df: Array  # (q,)

    @property
    def df(self) -> Array:
        xp = namespace(self.covariance)
        return xp.maximum(xp.minimum(self.unit_df, self.density_df), 1)


def sandwich(
    influences: Influences, sampling: Sampling, most_df: Array, regressors: Regressors | None = None
) -> Sandwich:
    """`most_df` is what the rows or the design leave at best.

    The `regressors` of a regression show how much of each cluster's error it absorbs.
    """
    if sampling.crossed is None:
        own = _one_way(influences, sampling, regressors)
    else:
        sets = sampling.clusters, sampling.crossed, sampling.cells
        first, second, cells = (_one_way(influences, Sampling(codes), regressors) for codes in sets)
        own = first._replace(
            covariance=two_way(first.covariance, second.covariance, cells.covariance),
            unit_df=np.minimum(first.unit_df, second.unit_df),
        )
    xp, covariance = (
        namespace(own.covariance),
        own.covariance + influences.noise.T @ influences.noise,
    )
    # Only the rows' part of a variance is estimated from the units.
    ratios = covariance.diagonal() / own.covariance.diagonal()
    unit_df = xp.fmin(own.unit_df * ratios**2, most_df)
    return own._replace(covariance=covariance, unit_df=unit_df)


def _one_way(influences: Influences, sampling: Sampling, regressors: Regressors | None) -> Sandwich:
    codes = sampling.clusters if sampling.units is None else sampling.units
    rows = totals = influences.rows
    effective_df: Array = np.inf
    if codes is not None:
        factors, effective_df = _of_clusters(rows, codes, sampling, regressors)
        totals = eager.group_sums(rows, codes, len(factors)) * factors
        rows = totals if sampling.units is None else rows * factors[codes]
    covariance, observed_df = _products(totals)
    unit_df = namespace(covariance).fmin(effective_df, observed_df)
    if sampling.strata is not None:
        unit_df = unit_df * sampling.df / (len(totals) - 1)
    if (combined := contrasts(rows, sampling)) is not totals:
        covariance = combined.T @ combined
    return Sandwich(covariance, unit_df, influences.density_df)


def _of_clusters(
    rows: np.ndarray, codes: np.ndarray, sampling: Sampling, regressors: Regressors | None
) -> tuple[np.ndarray, np.ndarray]:
    """Factors that give the totals back what the fit took from them, and their degrees of freedom.

    Those are the effective number of clusters (Carter, Schnepel and Steigerwald 2017), less one.
    """
    count = int(codes.max()) + 1
    if regressors is None:
        variances = eager.group_sums(rows**2, codes, count)
        centred = sampling.strata is not None or sampling.replicates is not None
        factors = np.full((count, 1), 1 if centred else np.sqrt(count / (count - 1)))
    else:
        found = cluster_leverage(regressors, codes)
        variances, together, apart = (each[:, regressors.columns] for each in found)
        factors = (1 - np.minimum(apart, MOST_LEVERAGE)) / (1 - np.minimum(together, MOST_LEVERAGE))
    shares = variances / variances.sum(axis=0)
    return factors, 1 / np.sum(shares**2, axis=0) - 1


def _products(totals: Array) -> tuple[Array, Array]:
    """Σ t t'; and Satterthwaite's degrees of freedom of its diagonal, were the totals normal."""
    count, size = totals.shape
    # Each coefficient in a unit of its own, so that fourth powers neither overflow nor vanish.
    units = abs(totals[:: max(count // _MOST_CELLS_PER_ROW, 1)]).max(axis=0)
    xp = namespace(units)
    units = xp.where(units > tolerances(units.dtype).underflow, units, 1)

    def in_block(rows: slice) -> tuple[tuple, tuple]:
        part = totals[rows]
        squares = part * (1 / units[None])
        squares *= squares
        return (part.T @ part, xp.einsum("ij,ij->j", squares, squares)), ()

    cells = min(4 * size, _MOST_CELLS_PER_ROW) if size <= _MOST_CELLS_PER_ROW else 0
    (products, fourths), _ = xp.in_blocks(in_block, count, cells)
    return products, _NORMAL_KURTOSIS * (products.diagonal() / units**2) ** 2 / fourths
