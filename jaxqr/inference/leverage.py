"""How much of each cluster's error a regression absorbs, coefficient by coefficient.

Let a hold the cluster's rows' loadings on a coefficient in least squares, and P be its block of
the hat matrix. The fit takes the share a'Pa / a'a of the cluster's total. To give it back is the
cluster jackknife (Bell and McCaffrey 2002), along the one direction that the coefficient uses.
"""

from typing import NamedTuple

import numpy as np

from jaxqr.core.numerics import Array, eager
from jaxqr.core.tolerances import tolerances

# A coefficient has no standard error once the fit absorbs this share of its variance. With two
# clusters, the least that can show a variance, the share is a half.
_MOST_ABSORBED = 0.6
_BLOCK_CELLS = 2**20


class Regressors(NamedTuple):
    X: Array
    intercept: bool
    weights: np.ndarray
    combinations: np.ndarray  # of the intercept and the slopes, in columns
    columns: np.ndarray  # for each coefficient of the fit, the combination that it is like


class Leverage(NamedTuple):
    """Clusters by coefficients."""

    variances: np.ndarray  # of the totals of independent rows, up to a factor for each coefficient
    together: np.ndarray  # the share of that which the fit absorbs
    apart: np.ndarray  # the share that it would absorb, were each row a cluster


def cluster_leverage(regressors: Regressors, codes: np.ndarray) -> Leverage:
    X, intercept, weights, combinations, _ = regressors
    whitening, sizes = _whitening(X, intercept, weights), np.bincount(codes)
    directions = whitening @ (whitening.T @ combinations)
    both = np.hstack([whitening, directions / abs(directions).max(axis=0)])
    order, starts = np.argsort(codes, kind="stable"), sizes.cumsum() - sizes
    found = np.zeros((3, len(sizes), directions.shape[1]))
    # Clusters of one size are stacked, for products in batches.
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        at_once = max(_BLOCK_CELLS // (size * both.shape[1]), 1)
        for some in np.split(alike, range(at_once, len(alike), at_once)):
            rows = order[starts[some, None] + np.arange(size)]
            values = X[rows.ravel()] @ both[intercept:] + both[:intercept].sum(axis=0)
            values = values.reshape(*rows.shape, -1) * np.sqrt(weights[rows])[..., None]
            basis, loadings = np.split(values, [len(whitening)], axis=2)
            found[:, some] = _of_stack(basis, loadings, weights[rows])
    return Leverage(*found)


def absorbed_by_clusters(regressors: Regressors, sets: list[np.ndarray]) -> np.ndarray:
    """Which coefficients rest on one cluster, or on clusters that each have an effect."""
    found = np.zeros(regressors.combinations.shape[1], bool)
    for codes in sets:
        variances, together, _ = cluster_leverage(regressors, codes)
        found |= (variances * together).sum(axis=0) > _MOST_ABSORBED * variances.sum(axis=0)
    return found[regressors.columns]


def _whitening(X: Array, intercept: bool, weights: np.ndarray) -> np.ndarray:
    """The matrix that makes the columns of √w (1, X) orthonormal."""
    products = (X.T * weights) @ X
    products = products.toarray() if hasattr(products, "toarray") else products
    if intercept:
        first = np.append(weights.sum(), weights @ X)
        products = np.vstack([first, np.column_stack([first[1:], products])])
    return eager.invert(eager.factorise(products, 0 * products.diagonal())).T


def _of_stack(basis: np.ndarray, loadings: np.ndarray, weights: np.ndarray) -> tuple:
    """`basis` is (clusters, rows, columns), and `loadings` (clusters, rows, coefficients)."""
    turned, squares = basis.transpose(0, 2, 1), loadings**2
    if basis.shape[1] < basis.shape[2]:
        absorbed = np.einsum("gij,gij->gj", basis @ turned @ loadings, loadings)
    else:
        absorbed = np.square(turned @ loadings).sum(axis=1)
    by_row = np.stack([weights, np.einsum("gij,gij->gi", basis, basis), 0 * weights + 1], axis=1)
    variances, apart, total = (by_row @ squares).transpose(1, 0, 2)
    total = total + tolerances(total.dtype).underflow
    return variances, absorbed / total, apart / total
