"""One made-up table for the tests of `rq` and `cqr`, so that they share compiled programs.

Models with two slopes and three levels, on 150 to 235 of its rows, cost no new compilation.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linprog

import jaxqr

TAUS = [0.25, 0.5, 0.8]
FORMULA = "y ~ a + b"


def households(rows=227):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(0, 4, rows), rng.normal(size=rows)
    return pd.DataFrame(
        {
            "y": 1 + 2 * a - b + (1 + a / 4) * rng.standard_t(5, rows),
            "a": a,
            "b": b,
            "w": rng.uniform(0.5, 2, rows),
            "town": rng.choice(["north", "south", "west"], rows),
            "street": rng.integers(0, 40, rows),
        }
    )


def rq(formula=FORMULA, data=None, **options):
    return jaxqr.rq(formula, households() if data is None else data, **{"tau": TAUS} | options)


def cqr(formula=FORMULA, data=None, **options):
    return jaxqr.cqr(formula, households() if data is None else data, **{"levels": TAUS} | options)


def assert_same_fit(fit, other, rtol=1e-7):
    for column in ("estimate", "std_error"):
        ours, theirs = fit.tidy()[column], other.tidy()[column]
        np.testing.assert_allclose(ours, theirs, rtol=rtol, equal_nan=False)


def check_loss(residuals, taus):
    residuals = np.asarray(residuals)
    return np.sum(residuals * (np.asarray(taus) - (residuals < 0)))


def least_loss(X, y, taus):
    """The optimum of composite quantile regression, by HiGHS on the dual."""
    rows, levels = len(y), len(taus)
    intercepts = sparse.kron(sparse.eye(levels), np.ones((rows, 1)))
    design = sparse.hstack([intercepts, np.tile(X, (levels, 1))])
    tau = np.repeat(taus, rows)
    bounds, zero = np.column_stack([tau - 1, tau]), np.zeros(design.shape[1])
    return -linprog(-np.tile(y, levels), A_eq=design.T, b_eq=zero, bounds=bounds).fun
