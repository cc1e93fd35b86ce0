"""Do joint tests and tests of the quantile process keep their size, and do uniform bands cover?"""

import numpy as np
from running import generator, marked, show, slope_names, span
from scipy import stats

import jaxqr

SIZE = 0.02, 0.08  # rejections outside these are shown in bold
# Rows, clusters, and the deviation of the logarithms of their sizes.
GROUPINGS = {
    "1,000 rows": (1000, 0, 0),
    "300 rows, skewed": (300, 0, 0),
    "15 clusters": (1000, 15, 0),
    "20 clusters": (1000, 20, 0),
    "50 clusters": (1000, 50, 0),
    "50 uneven clusters": (1000, 50, 1),
    "30 very uneven clusters": (1000, 30, 1.5),
    "200 clusters": (2000, 200, 0.5),
}
SHARED = 0.3  # the correlation of errors within a cluster
WALD_SLOPES, EQUAL_SLOPES, DECILES = (1, 4, 12), (1, 2, 4), np.arange(1, 10) / 10

GRID = np.arange(2, 19) / 20
TRUE_NULLS = [("x2", "constant"), ("x3", "zero"), ("x3", "positive"), (["x2", "x3"], "constant")]
PROCESSES = [
    *((500, kind) for kind in ("plain", "50 clusters", "20 uneven clusters", "weighted", "aided")),
    (3000, "plain"),
]


def _clusters(n, count, sigma):
    sizes = np.exp(sigma * stats.norm.ppf((np.arange(count) + 0.5) / count))
    return np.searchsorted(sizes.cumsum() / sizes.sum(), (np.arange(n) + 0.5) / n)


def _pvalue(test, *arguments):
    try:
        return test(*arguments).pvalue
    except jaxqr.JaxqrError:
        return np.nan


def _without_effect(grouping, stream):
    """X, y and clusters. Half of each column's variance is its cluster's."""
    (n, count, sigma), rng = GROUPINGS[grouping], generator(grouping, stream)
    X, y = rng.normal(size=(n, max(WALD_SLOPES))), rng.normal(size=n)
    if not count:
        return (np.exp(X), np.exp(y), None) if "skewed" in grouping else (X, y, None)
    clusters = _clusters(n, count, sigma)
    shared = rng.normal(size=(count, X.shape[1] + 1))[clusters]
    return X + shared[:, 1:], np.sqrt(1 - SHARED) * y + np.sqrt(SHARED) * shared[:, 0], clusters


def wald_replicate(grouping, stream):
    X, y, clusters = _without_effect(grouping, stream)
    fit = jaxqr.rq(X, y, cluster=clusters)
    return [_pvalue(fit.wald_test, slope_names(count)) for count in WALD_SLOPES]


def equal_slopes_replicate(grouping, stream):
    X, y, clusters = _without_effect(grouping, stream)
    fit = jaxqr.rq(X[:, : max(EQUAL_SLOPES)], y, DECILES, cluster=clusters)
    equal = (_pvalue(fit.equal_slopes_test, slope_names(count)) for count in EQUAL_SLOPES)
    return [_pvalue(fit.wald_test, "x1[0.2] = x1[0.8]"), *equal]


def _rejections(pvalues):
    """Among the tests that were given, and then the share refused."""
    share = np.isnan(pvalues).mean()
    if share > 0.9:
        return "refused"
    rate = np.mean(pvalues[~np.isnan(pvalues)] < 0.05)
    return marked(rate, *SIZE) + f" [{share:.0%}]" * bool(share >= 0.005)


def joint(run, options):
    def row(grouping):
        wald = run(wald_replicate, grouping, times=0.8)
        equal = run(equal_slopes_replicate, grouping, times=0.4)
        return [grouping, *map(_rejections, [*wald.T, *equal.T])]

    header = ["sample", *(f"Wald, {count}" for count in WALD_SLOPES), "equal, 1"]
    header += [f"equal, {count * (len(DECILES) - 1)}" for count in EQUAL_SLOPES]
    show("Rejections of true hypotheses at 5%, by restrictions", header, map(row, GROUPINGS))


def process_replicate(n, kind, stream):
    """x1 is skewed and widens the errors, x2 only shifts y, and x3 is a dummy with no effect."""
    rng, options = generator(n, kind, stream), {}
    latent = rng.normal(size=(n, 4))
    if "clusters" in kind:
        count = int(kind.split()[0])
        options["cluster"] = _clusters(n, count, "uneven" in kind)
        shared = rng.normal(size=(count, 4))[options["cluster"]]
        latent = np.sqrt(1 - SHARED) * latent + np.sqrt(SHARED) * shared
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
    nulls = [*TRUE_NULLS, ("x1", "constant")]
    return [
        *inside.reshape(4, -1).all(axis=1),
        *(fit.process_test(*n).pvalue < 0.05 for n in nulls),
    ]


def process(run, options):
    def row(n, kind):
        bands, sizes, power = np.split(run(process_replicate, n, kind, times=0.2).mean(0), [4, -1])
        return [f"{n:,} rows, {kind}", span(bands), span(sizes, *SIZE), f"{power[0]:.2f}"]

    header = ["sample", "bands cover", "true nulls rejected", "a false one"]
    show("Uniform 95% bands, and process tests at 5%", header, (row(*each) for each in PROCESSES))
