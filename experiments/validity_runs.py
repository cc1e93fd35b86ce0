"""Fitting the replicates of validity.py, side by side on every local device."""

from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats
from validity_designs import CLUSTER_SIZE, draw_problems, true_slope

from jaxqr.estimation.bootstrap import bootstrap_draws
from jaxqr.estimation.estimator import estimate
from jaxqr.estimation.information import calibrate
from jaxqr.inference.agreement import agreement_test
from jaxqr.inference.classical import classical_covariance
from jaxqr.inference.intervals import bootstrap_interval, default_se
from jaxqr.inference.sandwich import sandwich_covariance
from jaxqr.runtime.batching import batch_size, sharded_map
from jaxqr.runtime.driver import solve

# Replicates are drawn in blocks, so that a longer run begins with a shorter one's.
BLOCK = 250


class Outcome(NamedTuple):
    """The first slope in each replicate. Whatever failed is NaN."""

    slope: np.ndarray
    variance: np.ndarray
    low: np.ndarray
    high: np.ndarray
    out_of_reach: np.ndarray  # the share of bootstrap draws


def _replicate(problems, index):
    return jax.tree.map(lambda leaf: leaf[index], problems)


def _first_slope(problem):
    return problem.taus.shape[0]


def _with_t_interval(problem, slope, variance):
    n, p = problem.X.shape
    df = n - p - 1 if problem.clusters is None else n // CLUSTER_SIZE - 1
    reach = stats.t.ppf(0.975, df) * variance**0.5
    return Outcome(slope, variance, slope - reach, slope + reach, 0.0)


def _by_sandwich(shared, index):
    problem = _replicate(shared[0], index)
    fit, j = estimate(problem), _first_slope(problem)
    return _with_t_interval(problem, fit.coefficients[j], sandwich_covariance(problem, fit)[j, j])


def _by_bootstrap(shared, index, draws):
    problem, key = _replicate(shared[0], index), jax.random.fold_in(shared[1], index)
    fit, j = estimate(problem), _first_slope(problem)
    drawn = bootstrap_draws(problem, fit, key, jnp.arange(draws))
    slopes = drawn.coefficients[:, j : j + 1]
    (low,), (high,) = bootstrap_interval(slopes, fit.coefficients[j], 0.05)
    return Outcome(fit.coefficients[j], jnp.nanvar(slopes), low, high, drawn.out_of_reach.mean())


def _by_nid(problem):
    coefficients = solve(problem).coefficients
    variance = classical_covariance(problem, coefficients, "nid")[1, 1]
    return _with_t_interval(problem, coefficients[1], variance)


def _test(shared, index):
    problem = _replicate(shared[0], index)
    calibration = calibrate(problem.information, problem.weights)
    statistic, df = agreement_test(problem, calibration)
    return jnp.where(calibration.status == 0, statistic, jnp.inf), df


@cache
def _program(method, draws, n, levels):
    work = {"sandwich": _by_sandwich, "boot": partial(_by_bootstrap, draws=draws), "test": _test}
    most = batch_size(8 * n * (6 * levels + 20) * (draws if method == "boot" else 1))
    share = -(-BLOCK // jax.local_device_count())
    return sharded_map(work[method], max(b for b in range(1, most + 1)[:share] if share % b == 0))


@dataclass(frozen=True)
class Runner:
    replicates: int
    se: str = "default"
    draws: int = 200
    seed: int = 0

    def streams(self):
        return [(self.seed, block) for block in range(-(-self.replicates // BLOCK))]

    def joined(self, blocks):
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: self.replicates], *blocks)

    def block(self, problems, method, stream):
        one = _replicate(problems, 0)
        method = default_se(one) if method == "default" else method
        if method == "nid":
            outcomes = [_by_nid(_replicate(problems, index)) for index in range(BLOCK)]
            return Outcome(*np.array(outcomes).T)
        run = _program(method, self.draws, len(one.y), len(one.taus))
        with jax.enable_x64(True):
            key = jax.random.fold_in(jax.random.key(stream[0]), stream[1])
            return run((problems, key), np.arange(BLOCK))

    def run(self, cell, method=None):
        return _run(self, cell, method or self.se)

    def coverage(self, cell, method=None):
        """The share of intervals that cover, its standard error, and how many fits have none."""
        outcome, truth = self.run(cell, method), true_slope(cell.estimator, cell.law)
        given = np.isfinite(outcome.low)
        return *share(((outcome.low <= truth) & (truth <= outcome.high))[given]), np.sum(~given)

    def rejections(self, cell):
        """How often `aux_test` rejects at 5%. An unreachable target counts as a rejection."""
        statistic, df = self.run(cell, "test")
        return share(statistic > stats.chi2.ppf(0.95, np.maximum(df, 1)))

    def errors(self, cell):
        return self.run(cell, "sandwich").slope - true_slope(cell.estimator, cell.law)


@cache
def _run(runner, cell, method):
    if method == "default":  # resolved here, so that tables share their fits
        return _run(runner, cell, default_se(_replicate(draw_problems(cell, 1, (0, 0)), 0)))
    streams = runner.streams()
    return runner.joined([runner.block(draw_problems(cell, BLOCK, s), method, s) for s in streams])


def share(events):
    rate = events.mean()
    return rate, np.sqrt(rate * (1 - rate) / len(events))
