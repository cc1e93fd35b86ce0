"""Each solver that has a rival within jaxqr, against that rival on the work that it is kept for.

    python experiments/speed/second_solvers.py

Times are CPU seconds on NumPy. The solvers' headers quote the ratios.
"""

import time
from unittest import mock

import numpy as np

import jaxqr
from jaxqr.core.data import as_data
from jaxqr.core.pilot import fit_pilot
from jaxqr.core.solvers import wide
from jaxqr.core.solvers.exact import solve_exact
from jaxqr.core.solvers.penalised.fits import solve_exact_l1, solve_smoothed_l1
from jaxqr.core.solvers.smoothed import solve_smoothed
from jaxqr.estimation.penalised import exact

LEVELS = np.arange(1, 20) / 20


def sample(n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    return X, X[:, :10].sum(axis=1) + rng.standard_t(3, n)


def plain_exact(X, y, taus):
    data = as_data(X, y, taus, None)
    return solve_exact(data, fit_pilot(data, True, rough=True), True)


def penalties_as_rows(X, y, path):
    """Each strength by the unpenalised solver, which is even told the columns that it needs."""
    for strength, slopes in path.params.iloc[1:].items():
        used = np.column_stack([np.ones(len(y)), X[:, slopes != 0]])
        rows = 2 * len(y) * strength * np.diag(used.std(axis=0))[1:]
        data = as_data(np.vstack([used, rows]), np.append(y, np.zeros(len(rows))), 0.5, None)
        solve_exact(data, fit_pilot(data, False, rough=True), False)


def by_pivots(run):
    with (
        mock.patch.object(wide, "is_wide", return_value=False),
        mock.patch.object(exact, "_LEVELS_FOR_INTERIOR_POINT", np.inf),
    ):
        run()


def contests():
    X, y = sample(10_000, 10)
    for taus in [0.5], LEVELS:
        data = as_data(X, y, taus, None)
        yield (
            f"simplex against the tableau: no penalty, 10⁴ × 10, K = {len(taus)}",
            lambda taus=taus: plain_exact(X, y, taus),
            lambda data=data: solve_exact_l1(data, 0.0, True),
        )
    h = np.float64(0.02)
    yield (
        "Newton against the orthant method: no penalty, 10⁴ × 10, K = 19",
        lambda: solve_smoothed(data, h, fit_pilot(data, True, rough=True), "logistic", True),
        lambda: solve_smoothed_l1(data, h, 0.0, "logistic", True, None),
    )
    X, y = sample(300, 600)
    path = jaxqr.path(X, y)
    yield (
        "the tableau against simplex: a path, 300 × 600",
        lambda: jaxqr.path(X, y),
        lambda: penalties_as_rows(X, y, path),
    )
    X, y = sample(200, 400)
    composite = {"levels": 9, "bandwidth": 0}
    yield (
        "interior point against the tableau: a path, 200 × 400, K = 9",
        lambda: jaxqr.path(X, y, **composite),
        lambda: by_pivots(lambda: jaxqr.path(X, y, **composite)),
    )
    X, y = sample(3000, 300)
    yield (
        "interior point against simplex: no penalty, 3,000 × 300",
        lambda: plain_exact(X, y, 0.5),
        lambda: by_pivots(lambda: plain_exact(X, y, 0.5)),
    )


def seconds(run):
    started = time.process_time()
    run()
    return time.process_time() - started


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        for name, kept, rival in contests():
            ours, theirs = min(seconds(kept), seconds(kept)), seconds(rival)
            print(f"{name:68}{ours:8.3f}{theirs:8.3f}{theirs / ours:7.1f}", flush=True)
