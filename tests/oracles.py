"""Answers from code that is not ours: HiGHS and plain NumPy."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import expit


def objective(X, y, taus, intercepts, slopes, weights=None):
    """The exact composite loss, summed over levels and weighted rows."""
    u = (y - X @ np.asarray(slopes))[None, :] - np.asarray(intercepts)[:, None]
    losses = (u * (np.asarray(taus)[:, None] - (u < 0))).sum(axis=0)
    return losses.sum() if weights is None else losses @ weights


def highs(X, y, taus, weights=None, intercept=True):
    """The optimal intercepts and slopes, as the multipliers of the dual linear program."""
    taus, n = np.asarray(taus), len(y)
    levels = len(taus)
    weights = np.ones(n) if weights is None else weights
    blocks = [sparse.csr_array(np.tile(X.T, levels))]
    if intercept:
        blocks.insert(0, sparse.kron(sparse.eye_array(levels), np.ones((1, n))))
    design = sparse.vstack(blocks).tocsc()
    bounds = np.column_stack([np.kron(taus - 1, weights), np.kron(taus, weights)])
    tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    result = linprog(
        -np.tile(y, levels),
        A_eq=design,
        b_eq=np.zeros(design.shape[0]),
        bounds=bounds,
        options=tight,
    )
    assert result.status == 0, result.message
    solution = -result.eqlin.marginals
    return (solution[:levels], solution[levels:]) if intercept else (np.zeros(levels), solution)


def penalised_objective(X, y, taus, intercepts, slopes, l1, weights=None):
    """The mean loss over levels and weighted rows, plus Σ l1 |β|."""
    shares = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    slopes = np.asarray(slopes)
    penalty = np.where(slopes == 0, 0, l1) @ abs(slopes)
    return objective(X, y, taus, intercepts, slopes, shares) / len(taus) + penalty


def highs_lasso(X, y, taus, l1, weights=None, intercept=True):
    """The least `penalised_objective`, as the value of the dual linear program."""
    taus, n, finite = np.asarray(taus), len(y), np.isfinite(l1)
    weights = np.ones(n) if weights is None else weights / weights.mean()
    sums = sparse.csr_array(np.tile(X.T[finite], len(taus)))
    balance = sparse.kron(sparse.eye_array(len(taus)), np.ones((1, n))) * intercept
    result = linprog(
        -np.tile(y, len(taus)),
        A_ub=sparse.vstack([sums, -sums]),
        b_ub=np.tile(l1[finite], 2) * n * len(taus),
        A_eq=balance,
        b_eq=np.zeros(len(taus)),
        bounds=np.column_stack([np.kron(taus - 1, weights), np.kron(taus, weights)]),
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    assert result.status == 0, result.message
    return -result.fun / (n * len(taus))


def smoothed_lasso_miss(X, y, taus, intercepts, slopes, l1, bandwidth, weights=None):
    """The largest miss of the optimality conditions, under the logistic kernel."""
    shares = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    slopes = np.asarray(slopes)
    gaps = np.asarray(intercepts)[:, None] - (y - X @ slopes)
    scores = (expit(gaps / bandwidth) - np.asarray(taus)[:, None]) * shares
    gradient = scores.mean(axis=0) @ X
    misses = np.where(slopes == 0, abs(gradient) - l1, abs(gradient + np.copysign(l1, slopes)))
    return max(misses.max(), abs(scores.sum(axis=1)).max())
