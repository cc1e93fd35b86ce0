"""Answers from code that is not ours: HiGHS and plain NumPy."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog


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
