"""Aided fits on a tidy design: variance, coverage, harm, bias and the test of the information.

    y = x1 + x2 + u,    x1 uniform with variance 1,    x2 = 0.6 x1 + 0.8 N(0, 1).

Every law of u has mean 0 given x, so the population's least-squares coefficients are (0, 1, 1).
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from running import covers, generator, intervals, marked, show
from scipy import stats

import jaxqr

# The law of a standard error, and how fast its spread grows with x1.
LAWS = {
    "normal": (stats.norm(), 0.0),
    "t3": (stats.t(3), 0.0),
    "lognormal": (stats.lognorm(1, loc=-np.exp(0.5)), 0.0),
    "hetero normal": (stats.norm(), 0.4),
    "hetero exponential": (stats.expon(-1), 0.4),
    "hetero lognormal": (stats.lognorm(0.5, loc=-np.exp(0.125)), 0.4),
}
SHOWN_LAWS = list(LAWS)[:5]
FORMULA, TRUE_COEFFICIENTS, CLUSTER_SIZE = "y ~ x1 + x2", np.array([0.0, 1.0, 1.0]), 20
ESTIMATORS = ("rq 0.5", "rq 0.9", "cqr")
# What is known, and the outside rows over ours.
STATES = {"none": 0, "θ known": 0, "θ unknown": 0, "N = n/2": 0.5, "N = 50n": 50}
SMALL, INCLUDING = "N = n/5", "N = 2n, ours among them"


class Cell(NamedTuple):
    state: str
    law: str
    n: int
    sampling: str = "simple"  # or weighted, or clustered
    error: float = 0.0  # added to the first slope in the information


def draw_rows(rng, law, n, sampling="simple"):
    distribution, growth = LAWS[law]
    x1, u = rng.uniform(-(3**0.5), 3**0.5, n), distribution.rvs(size=n, random_state=rng)
    columns = {"w": np.ones(n), "cluster": np.arange(n) // CLUSTER_SIZE}
    if sampling == "clustered":
        # Half of the variance of both x1 and u is shared within a cluster.
        shared = rng.normal(size=(2, n // CLUSTER_SIZE))[:, columns["cluster"]]
        first, second = stats.norm.cdf((rng.normal(size=(2, n)) + shared) / 2**0.5)
        x1, u = (2 * first - 1) * 3**0.5, distribution.ppf(second)
    if sampling == "weighted":
        # Where x1 > 0, errors above the median are sampled four times as often as those below.
        high = rng.random(n) < np.where(x1 > 0, 0.8, 0.5)
        u = distribution.ppf((high + rng.random(n)) / 2)
        columns["w"] = 1 / np.where(x1 > 0, np.where(high, 0.8, 0.2), 0.5)
    x2 = 0.6 * x1 + 0.8 * rng.normal(size=n)
    return pd.DataFrame({"y": x1 + x2 + (1 + growth * x1) * u, "x1": x1, "x2": x2} | columns)


@cache
def _equal_slopes(error):
    """Least squares has two equal slopes, of unknown size: r = 3, d = 2."""
    import jax.numpy as jnp

    def moments(c, theta):
        left = c["y"] - theta[0] - (theta[1] + error) * c["x1"] - theta[1] * c["x2"]
        return jnp.stack([left, left * c["x1"], left * c["x2"]], axis=1)

    return jaxqr.Moments(moments, start=[0.0, 1.0])


def draw(cell, stream):
    """The sample and the options of its fit. Cells that differ in their state share their rows."""
    rng = generator(cell.law, cell.n, cell.sampling, stream)
    sample, aux = draw_rows(rng, cell.law, cell.n, cell.sampling), None
    if cell.state == "θ known":
        aux = jaxqr.ExternalRegression(
            FORMULA, TRUE_COEFFICIENTS + np.array([0, cell.error, 0]), nobs=np.inf
        )
    elif cell.state == "θ unknown":
        aux = _equal_slopes(cell.error)
    elif cell.state != "none":
        rows = draw_rows(
            rng, cell.law, int(cell.n * (STATES | {SMALL: 0.2, INCLUDING: 1})[cell.state])
        )
        rows = pd.concat([sample, rows]) if cell.state == INCLUDING else rows
        # Where our rows are among them, the default has to find that out.
        known = {} if cell.state == INCLUDING else {"includes_sample": False}
        aux = jaxqr.ExternalRegression.fit(FORMULA, rows, **known)
        aux.coef["x1"] += cell.error
    extra = {"weighted": {"weights": "w"}, "clustered": {"cluster": "cluster"}}
    return sample, {"aux": aux} | extra.get(cell.sampling, {})


def slopes(cell, se, stream):
    """x1's by each of the estimators."""
    sample, options = draw(cell, stream)
    separate = intervals(lambda: jaxqr.rq(FORMULA, sample, [0.5, 0.9], se=se, **options), ["x1"], 2)
    return np.vstack(
        [separate, intervals(lambda: jaxqr.cqr(FORMULA, sample, se=se, **options), ["x1"])]
    )


def composite_slope(cell, bandwidth, stream):
    sample, options = draw(cell, stream)
    return intervals(lambda: jaxqr.cqr(FORMULA, sample, bandwidth=bandwidth, **options), ["x1"])[0]


def pvalue(cell, stream):
    """Of `aux_test`. An unreachable target counts as a rejection."""
    sample, options = draw(cell, stream)
    try:
        return jaxqr.rq(FORMULA, sample, **options).aux_test.pvalue
    except jaxqr.JaxqrError:
        return 0.0


@cache
def true_slope(estimator, law):
    """The population's first slope."""
    distribution, growth = LAWS[law]
    if estimator != "cqr":
        return 1 + growth * distribution.ppf(float(estimator[3:]))
    if growth == 0 or distribution.dist.name == "norm":  # by independence, or by symmetry
        return 1.0
    # The true least-squares coefficients make this exact fit more precise still.
    sample, options = draw(Cell("θ known", law, 2_000_000), "population")
    return jaxqr.cqr(FORMULA, sample, bandwidth=0, **options).params["x1"]


def coverage(run, options):
    for n in options.n:
        results = {
            key: run(slopes, Cell(*key, n), options.se) for key in product(STATES, SHOWN_LAWS)
        }
        rows = (
            [
                name,
                state,
                *(covers(results[state, law][:, k], true_slope(name, law)) for law in SHOWN_LAWS),
            ]
            for (k, name), state in product(enumerate(ESTIMATORS), STATES)
        )
        show(f"Coverage, n = {n}", ["estimator", "information", *SHOWN_LAWS], rows)


def _squared_errors(run, cell):
    truth = [true_slope(name, cell.law) for name in ESTIMATORS]
    return (run(slopes, cell, None)[:, :, 0] - truth) ** 2


def harm(run, options):
    def ratios(state, law, n):
        aided, plain = (_squared_errors(run, Cell(each, law, n)) for each in (state, "none"))
        return np.nanmean(aided, axis=0) / np.nanmean(plain + 0 * aided, axis=0)

    found = {n: np.array([ratios(SMALL, law, n) for law in SHOWN_LAWS]) for n in options.n}
    rows = (
        [name, n, *(marked(ratio, 0, 1.03, 2) for ratio in found[n][:, k])]
        for n, (k, name) in product(found, enumerate(ESTIMATORS))
    )
    show("MSE over the unaided fit's, with N = n/5", ["estimator", "n", *SHOWN_LAWS], rows)


def test(run, options):
    def rejected(state, law, error=0.0, times=2):
        return np.mean(run(pvalue, Cell(state, law, 1000, error=error), times=times) < 0.05)

    laws, errors = ["normal", "t3", "lognormal"], [0.05, 0.1]
    rows = (
        [state]
        + [marked(rejected(state, law), 0.03, 0.07) for law in laws]
        + [f"{rejected(state, 'normal', error, 0.25):.2f}" for error in errors]
        for state in [*list(STATES)[1:], INCLUDING]
    )
    header = ["information", *laws, *(f"slope off by {error}" for error in errors)]
    show("Rejections by aux_test at 5%, n = 1000", header, rows)


def bias(run, options):
    def standardised(law, bandwidth):
        errors = run(composite_slope, Cell("θ known", law, 150), bandwidth)[:, 0] - true_slope(
            "cqr", law
        )
        return f"{np.nanmean(errors) / np.nanstd(errors):.2f}"

    rows = (
        [law, f"{true_slope('cqr', law):.3f}", standardised(law, "auto"), standardised(law, 0)]
        for law in ("hetero lognormal", "hetero exponential")
    )
    title = "Bias of aided cqr in standard deviations, θ known, n = 150"
    show(title, ["errors", "population slope", "default bandwidth", "exact fit"], rows)


def sampling(run, options):
    def cell(kind, state):
        return covers(run(composite_slope, Cell(state, "hetero normal", 1000, kind), "auto"), 1)

    rows = ([kind, *(cell(kind, state) for state in STATES)] for kind in ("weighted", "clustered"))
    show("Coverage of cqr with survey weights or 50 clusters, n = 1000", ["sample", *STATES], rows)


def _two_signals(columns, theta):
    import jax.numpy as jnp

    return jnp.stack([columns["first"], columns["second"]], axis=1) - theta[0]


def theory_replicate(state, stream, n=1000):
    """y = x + ε, both standard normal. Two signals have mean θ = 0, and the first holds xε."""
    x, noise, first, second = generator("theory", stream).normal(size=(4, n + n // 2))
    rows = pd.DataFrame(
        {"x": x, "y": x + noise, "first": x * noise + first / 2, "second": second / 2}
    )
    aux = {
        "none": lambda: None,
        "θ known": lambda: jaxqr.Moments(_two_signals, theta=[0.0]),
        "θ unknown": lambda: jaxqr.Moments(_two_signals, start=[0.0]),
        "N = n/2": lambda: jaxqr.ExternalRegression.fit("y ~ x", rows[n:]),
    }[state]()
    return intervals(lambda: jaxqr.cqr("y ~ x", rows[:n], aux=aux), ["x"])[0]


def variance(run, options):
    # The slope's influence has variance c, and covariance 1 with xε.
    taus = np.arange(1, 20) / 20
    shared = np.minimum.outer(taus, taus) - np.outer(taus, taus)
    c = shared.sum() / stats.norm.pdf(stats.norm.ppf(taus)).sum() ** 2
    theory = {"none": c, "θ known": c - 1 / 1.25, "θ unknown": c - 1 / 1.5, "N = n/2": c - 1 / 3}

    def row(state):
        results = run(theory_replicate, state)
        values = theory[state], 1000 * results[:, 0].var(), 1000 * np.mean(results[:, 1] ** 2)
        return [state, *(f"{value:.3f}" for value in values)]

    header = ["information", "theory", "simulated", "mean sandwich"]
    show("n·Var of the composite slope, n = 1000", header, map(row, theory))
