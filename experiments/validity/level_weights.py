"""How near `level_weights="optimal"` comes to the least variance, and whether it covers."""

import numpy as np
from running import covers, generator, intervals, show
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
TERMS = ["x1", "x2", "x3"]


def _replicate(law, n, number):
    rng = generator("level weights", law, n, number)
    X, y = rng.normal(size=(n, len(TERMS))), LAWS[law].rvs(n, random_state=rng)
    equal = np.outer(jaxqr.cqr(X, y).params, np.ones(4))
    return equal, intervals(lambda: jaxqr.cqr(X, y, level_weights="optimal"), TERMS)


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
    def row(law, n):
        equal, optimal = run(_replicate, law, n).swapaxes(0, 1).reshape(2, -1, 4)
        ratios = [
            n * np.mean(each[:, 0] ** 2) / _least_variance(LAWS[law]) for each in (equal, optimal)
        ]
        return [law, n, *(f"{ratio:.2f}" for ratio in ratios), covers(optimal, 0)]

    header = ["errors", "n", "equal weights", '"optimal"', "its coverage"]
    rows = (row(law, n) for n in (2000, 200) for law in LAWS)
    show("The slopes' mean squared error over the theory's least variance", header, rows)
