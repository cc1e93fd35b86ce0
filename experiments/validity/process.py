"""Do uniform bands cover, and do tests of the quantile process keep their size?"""

import numpy as np
from running import generator, marked, show
from scipy import stats

import jaxqr

GRID = np.arange(2, 19) / 20
TESTS = [("x2", "constant"), ("x3", "zero"), ("x3", "positive"), (["x2", "x3"], "constant")]
# Rows, and what sets the design apart.
DESIGNS = [
    *((n, kind) for n in (500, 5000) for kind in ("plain", "clustered")),
    *((500, kind) for kind in ("weighted", "aided")),
]


def process_replicate(n, kind, stream):
    """x1 is skewed and widens the errors, x2 only shifts y, and x3 is a dummy with no effect."""
    rng, options = generator(n, kind, stream), {}
    latent = rng.normal(size=(n, 4))
    if kind == "clustered":
        count = 50 if n == 500 else 100
        options["cluster"] = rng.integers(count, size=n)
        latent = 0.7**0.5 * latent + 0.3**0.5 * rng.normal(size=(count, 4))[options["cluster"]]
    X = np.column_stack([np.exp(latent[:, 0] / 2), latent[:, 1], latent[:, 2] > 0.5])
    y = X[:, 0] + X[:, 1] + (1 + X[:, 0]) * stats.t.ppf(stats.norm.cdf(latent[:, 3]), 5)
    if kind == "weighted":
        options["weights"] = rng.lognormal(0, 0.7, n)
    if kind == "aided":
        options["aux"] = jaxqr.ExternalRegression("y ~ x1 + x2", [0, 1, 1], nobs=np.inf)
    fit, spread = jaxqr.rq(X, y, GRID, **options), stats.t.ppf(GRID, 5)
    bands = fit.bands()
    truth = np.concatenate([spread, 1 + spread, 1 + 0 * GRID, 0 * GRID])
    inside = ((bands["conf_low"] <= truth) & (truth <= bands["conf_high"])).to_numpy()
    rejected = [fit.process_test(*test).pvalue < 0.05 for test in [*TESTS, ("x1", "constant")]]
    return [*inside.reshape(4, -1).all(axis=1), *rejected]


def process(run, options):
    def row(n, kind):
        rates = run(process_replicate, n, kind).mean(0)
        covered = [marked(rate, 0.92, 0.98) for rate in rates[:4]]
        sizes = [marked(rate, 0.02, 0.08) for rate in rates[4:-1]]
        return [f"{n:,}", kind, *covered, *sizes, f"{rates[-1]:.2f}"]

    tests = [f"{' and '.join(np.atleast_1d(terms))} {null}" for terms, null in TESTS]
    header = ["n", "design", "intercept", "x1", "x2", "x3", *tests, "x1 constant (false)"]
    title = "Coverage of uniform 95% bands, and rejections at 5%"
    show(title, header, (row(*design) for design in DESIGNS))
