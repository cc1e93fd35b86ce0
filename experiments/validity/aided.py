"""Aided fits on a tidy design: variance, coverage, harm and the test of the information.

    y = x1 + x2 + u,    x1 uniform with variance 1,    x2 = 0.6 x1 + 0.8 N(0, 1).

Every law of u has mean 0 given x, so the population's least-squares coefficients are (0, 1, 1).
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from running import coverage, generator, intervals, show, span, squared_error
from scipy import stats

import jaxqr

# The law of a standard error, and how fast its spread grows with x1.
LAWS = {
    "normal": (stats.norm(), 0.0),
    "lognormal": (stats.lognorm(1, loc=-np.exp(0.5)), 0.0),
    "hetero normal": (stats.norm(), 0.4),
    "hetero exponential": (stats.expon(-1), 0.4),
}
FORMULA, TRUE_COEFFICIENTS, CLUSTER_SIZE = "y ~ x1 + x2", np.array([0.0, 1.0, 1.0]), 20
LEVELS, INCLUDING = [0.5, 0.9], "N = 2n, ours among them"
# What is known, and the other rows behind it over ours.
STATES = {"none": 0, "θ known": 0, "θ unknown": 0, "N = n/5": 0.2, "N = 50n": 50, INCLUDING: 1}
# The law, the rows and how they are sampled.
SMALL = [(law, 100) for law in ("normal", "lognormal", "hetero exponential")]
DESIGNED = [("hetero normal", 1000, kind) for kind in ("weighted", "clustered")]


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
        rows = draw_rows(rng, cell.law, int(cell.n * STATES[cell.state]))
        rows = pd.concat([sample, rows]) if cell.state == INCLUDING else rows
        # Where our rows are among them, the default has to find that out.
        known = {} if cell.state == INCLUDING else {"includes_sample": False}
        aux = jaxqr.ExternalRegression.fit(FORMULA, rows, **known)
        aux.coef["x1"] += cell.error
    extra = {"weighted": {"weights": "w"}, "clustered": {"cluster": "cluster"}}
    return sample, {"aux": aux} | extra.get(cell.sampling, {})


def slopes(cell, stream):
    """x1's by `rq` at each level, and then by `cqr`."""
    sample, options = draw(cell, stream)
    separate = intervals(lambda: jaxqr.rq(FORMULA, sample, LEVELS, **options), ["x1"], len(LEVELS))
    return [*separate, *intervals(lambda: jaxqr.cqr(FORMULA, sample, **options), ["x1"])]


def pvalue(cell, stream):
    """Of `aux_test`. An unreachable target counts as a rejection."""
    sample, options = draw(cell, stream)
    try:
        return jaxqr.rq(FORMULA, sample, **options).aux_test.pvalue
    except jaxqr.JaxqrError:
        return 0.0


@cache
def true_slopes(law):
    """The population's, in the order of `slopes`."""
    distribution, growth = LAWS[law]
    composite = 1.0  # by independence, or by symmetry
    if growth and distribution.dist.name != "norm":
        # The true least-squares coefficients make this exact fit more precise still.
        sample, options = draw(Cell("θ known", law, 2_000_000), "population")
        composite = jaxqr.cqr(FORMULA, sample, bandwidth=0, **options).params["x1"]
    return np.append(1 + growth * distribution.ppf(LEVELS), composite)


def aided(run, options):
    def measured(state, designs):
        """Coverage and the MSE over the unaided fit's, by design and estimator."""
        rates, ratios = [], []
        for design in designs:
            own, plain = (run(slopes, Cell(each, *design), times=0.25) for each in (state, "none"))
            truth, solved = true_slopes(design[0]), np.isfinite(own[..., 0]).all(axis=1)
            rates.append(coverage(own, truth))
            ratios.append(
                np.divide(*(squared_error(x[solved], truth).sum(0) for x in (own, plain)))
            )
        return np.array(rates), ratios

    def row(state):
        rates, ratios = measured(state, SMALL)
        cells = [state, span(rates[:, :-1]), span(rates[:, -1]), span(ratios, 0, 1.03)]
        # Plain least squares cannot pool a weighted or clustered sample with other rows.
        cells.append("" if state == INCLUDING else span(measured(state, DESIGNED)[0]))
        if state == "none":
            return [*cells, "", ""]
        size = np.mean(run(pvalue, Cell(state, "lognormal", 1000), times=0.5) < 0.05)
        power = np.mean(run(pvalue, Cell(state, "normal", 1000, error=0.1), times=0.1) < 0.05)
        return [*cells, span(size, 0.02, 0.08), f"{power:.2f}"]

    header = [
        "information",
        "rq",
        "cqr",
        "MSE over unaided",
        "weights or clusters",
        "size",
        "power",
    ]
    show("Coverage at n = 100 and at n = 1,000, and aux_test", header, map(row, STATES))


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
