"""How near `level_weights="optimal"` comes to the least variance, and whether it covers."""

import numpy as np
from running import ESTIMATE, covers, generator, intervals, show
from scipy import stats

import jaxqr
from jaxqr.inference.efficiency import best_weights

LAWS = {
    "lognormal": stats.lognorm(1),
    "Laplace": stats.laplace(),
    "normal": stats.norm(),
    "t3": stats.t(3),
    "Cauchy": stats.cauchy(),
}
TAUS = np.arange(1, 20) / 20
TERMS, SIZES = ["x1", "x2", "x3"], (200, 2000)


def _replicate(law, n, stream):
    rng = generator("level weights", law, n, stream)
    X, y = rng.normal(size=(n, len(TERMS))), LAWS[law].rvs(n, random_state=rng)
    optimal = intervals(lambda: jaxqr.cqr(X, y, level_weights="optimal"), TERMS)
    return np.column_stack([optimal, jaxqr.cqr(X, y).params])


def _least_variance(law):
    densities = law.pdf(law.ppf(TAUS))
    best = best_weights(TAUS, densities)
    return (
        best
        @ (np.minimum.outer(TAUS, TAUS) - np.outer(TAUS, TAUS))
        @ best
        / (best @ densities) ** 2
    )


def level_weights(run, options):
    def cells(law, n):
        results = run(_replicate, law, n, times=0.3).reshape(-1, 6)
        least = _least_variance(LAWS[law]) / n
        equal, optimal = np.mean(results[:, [-1, ESTIMATE]] ** 2, axis=0) / least
        return [f"{equal:.2f}", f"{optimal:.2f}", covers(results, 0)]

    header = [f"{what}, n = {n:,}" for n in SIZES for what in ("equal", "optimal", "coverage")]
    rows = ([law, *(cell for n in SIZES for cell in cells(law, n))] for law in LAWS)
    show("The slopes' MSE over the theory's least variance", ["errors", *header], rows)
