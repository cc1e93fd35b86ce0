"""The simulated data of validity.py. Every array has one leading row a replicate.

    y = x1 + x2 + u,    x1 uniform with variance 1,    x2 = 0.6 x1 + 0.8 N(0, 1).

Every law of u has mean 0 given x, so the population's least-squares coefficients are (0, 1, 1).
"""

import zlib
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import stats

from jaxqr.estimation.information import Information, regression_moments
from jaxqr.estimation.problem import Problem
from jaxqr.models.auxiliary.resolution import effective_rows
from jaxqr.runtime.driver import solve

# The law of a standard error, and how fast its spread grows with x1.
LAWS = {
    "normal": (stats.norm(), 0.0),
    "t3": (stats.t(3), 0.0),
    "lognormal": (stats.lognorm(1, loc=-np.exp(0.5)), 0.0),
    "hetero normal": (stats.norm(), 0.4),
    "hetero exponential": (stats.expon(-1), 0.4),
    "hetero lognormal": (stats.lognorm(0.5, loc=-np.exp(0.125)), 0.4),
}
COMPOSITE = np.arange(1, 20) / 20
ESTIMATORS = {"rq 0.5": np.array([0.5]), "rq 0.9": np.array([0.9]), "cqr": COMPOSITE}
TRUE_COEFFICIENTS = np.array([0.0, 1.0, 1.0])
CLUSTER_SIZE = 20


class Cell(NamedTuple):
    estimator: str
    information: str  # none, known, unknown, outside or including
    law: str
    n: int
    outside_rows: int = 0
    sampling: str = "simple"  # or weighted, or clustered
    exact: bool = False  # cqr without smoothing
    error: float = 0.0  # added to the first slope in the information


def generator(*labels):
    """A stream of its own for each combination of labels."""
    return np.random.default_rng(zlib.crc32(repr(labels).encode()))


def draw_rows(rng, law, shape, sampling="simple"):
    """The design with its intercept column, y, and the base weights."""
    distribution, growth = LAWS[law]
    x1, own = rng.uniform(-(3**0.5), 3**0.5, shape), rng.normal(size=shape)
    u, weights = distribution.rvs(size=shape, random_state=rng), np.ones(shape)
    if sampling == "clustered":
        # Half of the variance of both x1 and u is shared within a cluster.
        def mixed(values):
            shared = rng.normal(size=(shape[0], shape[1] // CLUSTER_SIZE))
            normal = (values + shared.repeat(CLUSTER_SIZE, axis=1)) / 2**0.5
            return stats.norm.cdf(normal)

        x1 = (2 * mixed(rng.normal(size=shape)) - 1) * 3**0.5
        u = distribution.ppf(mixed(rng.normal(size=shape)))
    if sampling == "weighted":
        # Where x1 > 0, errors above the median are sampled four times as often as those below.
        high = rng.random(shape) < np.where(x1 > 0, 0.8, 0.5)
        u = distribution.ppf((high + rng.random(shape)) / 2)
        weights = 1000 / np.where(x1 > 0, np.where(high, 0.8, 0.2), 0.5)
    x2 = 0.6 * x1 + 0.8 * own
    return np.stack([np.ones(shape), x1, x2], axis=-1), x1 + x2 + (1 + growth * x1) * u, weights


def least_squares(Z, y):
    """Coefficients, and a root of their HC1 covariance as `ExternalRegression.fit` gives it."""
    rows, terms = Z.shape[-2:]
    inverse = np.linalg.inv(Z.mT @ Z)
    coef = inverse @ (Z.mT @ y[..., None])
    scores = Z * (y[..., None] - Z @ coef)
    cov = inverse @ (scores.mT @ scores) @ inverse * rows / (rows - terms)
    return coef[..., 0], np.linalg.cholesky(cov)


@cache
def outside_estimates(law, rows, count, stream):
    rng, step = generator("outside", law, rows, stream), max(1, min(count, 200_000 // rows))
    fits = [least_squares(*draw_rows(rng, law, (step, rows))[:2]) for _ in range(0, count, step)]
    return tuple(np.concatenate(parts)[:count] for parts in zip(*fits, strict=True))


def equal_slopes(data, theta):
    """Least squares has two equal slopes, of unknown size: r = 3, d = 2."""
    return regression_moments(data, jnp.stack([theta[0], theta[1], theta[1]]))


def draw_problems(cell, count, stream):
    """`count` problems. Cells that differ only in estimator or information share their rows."""
    rng = generator(cell.law, cell.n, cell.sampling, stream)
    Z, y, weights = draw_rows(rng, cell.law, (count, cell.n), cell.sampling)
    clusters = None
    if cell.sampling == "clustered":
        clusters = np.tile(np.arange(cell.n) // CLUSTER_SIZE, (count, 1))

    told = y - cell.error * Z[..., 1]
    known = Information(regression_moments, (Z, Z, told), np.tile(TRUE_COEFFICIENTS, (count, 1)))
    information = {"none": None, "known": known}.get(cell.information)
    if cell.information == "unknown":
        information = Information(equal_slopes, known.data, np.zeros((count, 2)), free=(0, 1))
    elif cell.information == "outside":
        coef, root = outside_estimates(cell.law, cell.outside_rows, count, stream)
        rows = np.full(count, float(cell.n))
        if cell.sampling != "simple":
            g = Z * (told[..., None] - Z @ coef[..., None])
            shares = weights / weights.sum(axis=1, keepdims=True)
            codes = None if clusters is None else clusters[0]
            rows = [effective_rows(*each, codes) for each in zip(g, shares, strict=True)]
        information = replace(
            known, theta=coef, independent_root=root, effective_rows=np.array(rows)
        )
    elif cell.information == "including":
        more, more_y, _ = draw_rows(rng, cell.law, (count, cell.outside_rows - cell.n))
        coef, root = least_squares(np.hstack([Z, more]), np.hstack([y, more_y]))
        rows = np.full((count, 3), float(cell.outside_rows))
        information = replace(known, theta=coef, shared_root=root, shared_rows=rows)

    composite = cell.estimator == "cqr"
    smoothing = "auto" if composite and not cell.exact else "exact"
    taus = np.tile(ESTIMATORS[cell.estimator], (count, 1))
    return Problem(
        Z[..., 1:], y, taus, weights, np.zeros(count), clusters, information,
        composite=composite, smoothing=smoothing,
    )  # fmt: skip


@cache
def true_slope(estimator, law):
    """The population's first slope."""
    distribution, growth = LAWS[law]
    if estimator != "cqr":
        return 1 + growth * distribution.ppf(ESTIMATORS[estimator][0])
    if growth == 0 or distribution.dist.name == "norm":  # by independence, or by symmetry
        return 1.0
    Z, y, weights = draw_rows(generator("population", law), law, (2_000_000,))
    # The true least-squares coefficients make this exact fit more precise still.
    information = Information(regression_moments, (Z, Z, y), TRUE_COEFFICIENTS)
    problem = Problem(Z[:, 1:], y, COMPOSITE, weights, information=information, composite=True)
    return float(solve(problem).coefficients[len(COMPOSITE)])


def _two_signals(data, theta):
    return data - theta[0]


def theory_cases(count, stream, n=1000):
    """y = x + ε, both standard normal: each case's problems, and n·Var of the slope in theory."""
    rng = generator("theory", stream)
    x, noise, first, second = rng.normal(size=(4, count, n))
    Z, y = np.stack([np.ones_like(x), x], axis=-1), x + noise
    far_x, far_noise = rng.normal(size=(2, count, n // 2))
    coef, root = least_squares(np.stack([np.ones_like(far_x), far_x], axis=-1), far_x + far_noise)
    signals = np.stack([x * noise + first / 2, second / 2], axis=-1)
    known = Information(_two_signals, signals, np.zeros((count, 1)))
    outside = Information(regression_moments, (Z, Z, y), coef)

    # The slope's influence has variance c, and covariance 1 with xε.
    shared = np.minimum.outer(COMPOSITE, COMPOSITE) - np.outer(COMPOSITE, COMPOSITE)
    c = shared.sum() / stats.norm.pdf(stats.norm.ppf(COMPOSITE)).sum() ** 2
    cases = {
        "none": (None, c),
        "θ known": (known, c - 1 / 1.25),
        "θ unknown": (replace(known, free=(0,)), c - 1 / 1.5),
        "N = n/2, plugged in": (replace(outside, shared_root=root), c - 1 + 2),
        "N = n/2, weighed": (replace(outside, independent_root=root), c - 1 / (1 + 2)),
    }
    plain = Problem(
        x[..., None], y, np.tile(COMPOSITE, (count, 1)), np.ones_like(y), np.zeros(count),
        composite=True, smoothing="auto",
    )  # fmt: skip
    return {
        name: (replace(plain, information=information), theory)
        for name, (information, theory) in cases.items()
    }
