"""The sandwich against the manual's equations, against closed forms, and by simulation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from written_down import errors_and_df

from jaxqr import KnownMeans, cqr, rq
from jaxqr.estimation.problem import Problem
from jaxqr.estimation.solution import solve
from jaxqr.inference.linearisation import Linearisation
from jaxqr.weighting.calibration import Information
from jaxqr.weighting.empirical_likelihood import steps_of

LINES = {
    "rq": (rq, {"tau": 0.3}),
    "rq in a tail": (rq, {"tau": 0.93}),
    "rq smoothed": (rq, {"tau": 0.7, "bandwidth": "auto"}),
    "cqr": (cqr, {}),
    "cqr exact": (cqr, {"levels": [0.21, 0.52, 0.83], "bandwidth": 0}),
    "cqr with level weights": (cqr, {"levels": [0.21, 0.52, 0.83], "level_weights": [3, 1, 2]}),
}
DESIGNS = {
    "plain": {},
    "weights": {"weights": "w"},
    "clusters": {"cluster": "firm"},
    "aux": {"aux": KnownMeans({"a": 0.0})},
    "all": {"weights": "w", "cluster": "firm", "aux": KnownMeans({"a": 0.0})},
}


def untidy(n, seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.lognormal(0, 0.6, n), "d": 1.0 * (rng.random(n) < 0.3)})
    rows = rows.assign(a=rng.normal(size=n), w=rng.uniform(1, 5, n), firm=rng.integers(0, 31, n))
    noise = rng.standard_t(4, n) + rows.a + rng.normal(size=31)[rows.firm]
    return rows.assign(y=3 + rows.x - rows.d + (1 + rows.x / 3) * noise)


@pytest.mark.parametrize("n", [151, 901])
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("line", LINES)
def test_the_manuals_equations_give_the_errors_and_degrees_of_freedom(line, design, n):
    (method, options), given, rows = LINES[line], DESIGNS[design], untidy(n, n)
    fit = method("y ~ x + d", rows, se="sandwich", **options, **given)
    w, base = fit.weights.to_numpy(), rows.w.to_numpy() ** ("weights" in given)
    errors, df = errors_and_df(
        rows[["x", "d"]].to_numpy(),
        rows.y.to_numpy(),
        w,
        fit.taus,
        fit.intercepts.to_numpy(),
        fit.params[["x", "d"]].to_numpy(),
        fit.bandwidth,
        1 if method is rq else fit.level_weights.to_numpy() * len(fit.taus),
        rows.firm.to_numpy() if "cluster" in given else None,
        *((rows[["a"]].to_numpy(), base / base.sum() / w) if "aux" in given else ()),
    )
    table = fit.tidy()
    assert_allclose(table.std_error, errors, rtol=1e-6)
    assert_allclose(table.conf_high - table.estimate, stats.t.ppf(0.975, df) * errors, rtol=1e-6)


N = 160_000
X, NOISE, FIRST, SECOND = np.random.default_rng(0).normal(size=(4, N))
LEVELS = np.arange(1, 20) / 20


def linear(data, theta):
    offsets, slopes = data
    return offsets - slopes * theta[0]


linear.slopes = lambda data, theta, weights: -(weights @ data[1])[:, None]


def aided_composite(offsets, slopes, independent=0.0, shared=0.0):
    """n times the covariance. θ's outside estimate has the variances given, over n."""
    information = Information(
        linear,
        (np.column_stack(offsets), np.column_stack(slopes)),
        np.zeros(1),
        independent_root=np.sqrt([[independent / N]]) if independent else None,
        shared_root=np.sqrt([[shared / N]]) if shared else None,
    )
    problem = Problem(
        X[:, None], X + NOISE, LEVELS, np.ones(N), 0.02,
        steps=steps_of(information), composite=True, smoothing="given",
    )  # fmt: skip
    return N * Linearisation(solve(problem)).sandwich.covariance


ONE, ZERO = np.ones(N), np.zeros(N)
SIGNALS = (X * NOISE + FIRST / 2, SECOND / 2), (ONE, ONE)
LEAST_SQUARES = (NOISE, X * NOISE), (X, X**2)
UNAIDED = 1.0533


@pytest.mark.parametrize(
    ("moments", "precision", "theory"),
    [
        (((FIRST, SECOND), (ZERO, ZERO)), {}, UNAIDED),
        (SIGNALS, {}, UNAIDED - 1 / 1.25),
        (SIGNALS, {"independent": 1e8}, UNAIDED - 1 / 1.5),
        (LEAST_SQUARES, {"shared": 2.0}, UNAIDED - 1 + 2),
        (LEAST_SQUARES, {"independent": 2.0}, UNAIDED - 1 / 3),
    ],
    ids=["irrelevant", "known", "unknown", "plugged in", "weighed"],
)
def test_variance_of_the_composite_slope(moments, precision, theory):
    assert aided_composite(*moments, **precision)[-1, -1] == pytest.approx(theory, rel=0.04)


def test_composite_intercepts_vary_like_quantiles_less_the_known_mean():
    density = stats.norm.pdf(stats.norm.ppf(LEVELS))
    theory = LEVELS * (1 - LEVELS) / density**2 - 1
    assert_allclose(np.diag(aided_composite(*LEAST_SQUARES))[:-1], theory, rtol=0.2)


def two_groups(rows=400_000):
    """The errors' spread is 1 in one group and 3 in the other."""
    group = np.arange(rows) % 2.0
    return group, (1 + 2 * group) * np.random.default_rng(0).normal(size=rows)


def test_separate_levels_are_joint_and_robust_to_heteroscedasticity():
    group, y = two_groups()
    quantiles = np.array([[3, 1], [1, 3]]) / 16 / stats.norm.pdf(stats.norm.ppf(0.75)) ** 2
    theory = np.kron(quantiles, 2 * np.array([[1, -1], [-1, 1 + 9]]))
    fit = rq(group, y, tau=[0.25, 0.75])
    # A variance on ν degrees of freedom has the relative error 2 / √ν, since a density is squared.
    assert_allclose(len(y) * fit.cov_params(), theory, rtol=3 * 2 / np.sqrt(fit.df.min(axis=None)))


def test_a_huge_outlier_changes_nothing():
    group, y = two_groups(2001)
    wild = np.where(y == y.min(), -1e12, y)
    assert_allclose(rq(group, wild, tau=0.31).bse, rq(group, y, tau=0.31).bse, rtol=1e-9)


def test_intervals_cover_where_the_spread_grows_with_a_skewed_x():
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        x = rng.exponential(size=250)
        y = rng.standard_t(4, 250) * (1 + x / 2)
        covered += [np.prod(fit(x, y).conf_int().iloc[-1]) < 0 for fit in (rq, cqr)]
    assert 0.935 <= np.mean(covered) <= 0.98
