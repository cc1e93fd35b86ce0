"""The matrix of draws against HiGHS and plain Newton steps, on the same weights."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import highs, objective
from scipy.special import expit

import jaxqr
from jaxqr.core.numerics import threads
from jaxqr.estimation import level_grid, plan, resampling
from jaxqr.estimation.lines import lines_of
from jaxqr.estimation.problem import Problem
from jaxqr.estimation.resamples import draw_weights
from jaxqr.estimation.resampling import run_bootstrap
from jaxqr.estimation.sampling import Sampling
from jaxqr.estimation.solution import solve

LEVELS = np.arange(1, 6) / 6


def generated(kind, n, **method):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=n), rng.lognormal(size=n), rng.random(n) < 0.2])
    errors, weights = rng.standard_t(3, n), np.ones(n)
    if kind == "rare":
        X[:, 2] = np.arange(n) < 12
    if kind == "heavy":
        errors, weights = rng.standard_cauchy(n) * np.exp(X[:, 0] / 2), rng.lognormal(size=n)
    if kind == "clusters":
        clusters = np.arange(n, dtype=np.int32) * 40 // n
        method["sampling"] = Sampling(clusters)
        errors += rng.normal(size=40)[clusters]
    if kind == "periods":
        periods = np.arange(n, dtype=np.int32) // 3
        method["sampling"] = Sampling(periods=periods, df=np.float64(12))
        errors += np.sin(periods / 10)
    y = {
        "counts": rng.poisson(2 + X[:, 2]).astype(float),
        "floor": np.maximum(X[:, 2] * 3 + errors, 0),
        "heaps": np.round(X.sum(axis=1) + errors),
    }.get(kind, X.sum(axis=1) + errors)
    method = {"taus": np.array([0.3])} | method
    return Problem(X, y, weights=weights, **method)


def drawn(problem, count, scheme, **options):
    """Each draw's weights, intercepts and slopes, and the fit's bandwidth."""
    solution = solve(problem)
    draws, used = run_bootstrap(solution.staged, count, 0, scheme, **options)
    assert used == scheme
    assert not draws.status.any()
    weights = draw_weights(
        problem.weights, problem.sampling, np.uint64(0), np.arange(count), scheme
    ).T
    return weights, *problem.split(draws.coefficients), solution.estimate.bandwidth


@pytest.fixture
def refits(monkeypatch):
    """The draws that went to the solvers of one fit."""
    calls, refit = [], plan.refit
    monkeypatch.setattr(plan, "refit", lambda *given: calls.append(1) or refit(*given))
    return calls


@pytest.mark.parametrize(
    "kind", ["rare", "heavy", "clusters", "periods", "counts", "floor", "heaps"]
)
@pytest.mark.parametrize(
    ("n", "method"),
    [(1500, {}), (80, {"intercept": False}), (300, {"taus": LEVELS, "composite": True})],
    ids=["one level", "no intercept", "composite"],
)
def test_exact_draws_end_on_an_optimum(kind, n, method, refits):
    problem = generated(kind, n, **method)
    weights, intercepts, slopes, _ = drawn(problem, 10, "pairs")
    for w, b, beta in zip(weights, intercepts, slopes[:, 0], strict=True):
        best = highs(problem.X, problem.y, problem.taus, w, problem.intercept)
        found, least = (
            objective(problem.X, problem.y, problem.taus, *at, w) for at in ((b, beta), best)
        )
        assert found <= least * (1 + 1e-10)
    assert len(refits) <= 1


def test_draws_on_whole_numbers_end_on_whole_numbers():
    """Of many optima a draw takes a vertex. One that stays on the fit's ties is the fit."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"d": np.arange(60) % 2, "y": rng.poisson(3, 60)})
    draws = jaxqr.rq("y ~ d", data).bootstrap().estimates
    assert_allclose(draws, draws.round(), atol=1e-9, rtol=0)
    assert draws.d.round().nunique() > 2
    x = rng.normal(size=20_000)
    fit = jaxqr.rq(x, np.maximum(x / 10 + rng.normal(size=20_000), 0), tau=0.25)
    assert (fit.bootstrap(20).estimates == fit.params).all(axis=None)


def newton_step(problem, weights, bandwidth, intercepts, slopes):
    levels, a = len(intercepts), 1 if problem.level_weights is None else problem.level_weights
    below = expit((intercepts + (problem.X @ slopes - problem.y)[:, None]) / bandwidth)
    scores, density = (
        weights[:, None] * a * v for v in (below - problem.taus, below * (1 - below))
    )
    cross, inner = density.T @ problem.X, (problem.X.T * density.sum(axis=1)) @ problem.X
    hessian = np.block([[np.diag(density.sum(axis=0)), cross], [cross.T, inner]]) / bandwidth
    gradient = np.append(scores.sum(axis=0), scores.sum(axis=1) @ problem.X)
    return np.linalg.solve(hessian, gradient)[levels - 1 if levels == 1 else levels :]


@pytest.mark.parametrize("kind", ["plain", "rare", "heavy", "clusters"])
@pytest.mark.parametrize("n", [200, 12_000])
@pytest.mark.parametrize("composite", [False, True], ids=["one level", "composite"])
def test_smoothed_draws_are_within_a_hundredth_of_a_standard_error(kind, n, composite, refits):
    method = {"taus": LEVELS, "composite": True, "level_weights": np.array([1, 2, 0, 1.5, 0.5])}
    problem = generated(kind, n, smoothing="auto", **(method if composite else {}))
    weights, intercepts, slopes, bandwidth = drawn(problem, 40, "exponential", slopes_only=True)
    if composite:
        problem = replace(problem, level_weights=problem.level_weights + 1e-9)
    errors = np.column_stack([intercepts[:, :1], slopes[:, 0]]).std(axis=0)[int(composite) :]
    for w, b, beta in zip(weights, intercepts, slopes[:, 0], strict=True):
        assert abs(newton_step(problem, w, bandwidth, b, beta) / errors).max() < 0.01
    assert len(refits) <= 4


def test_a_composite_draws_intercepts_are_its_weighted_quantiles():
    problem = generated("heavy", 6000, taus=LEVELS, composite=True, smoothing="auto")
    weights, intercepts, slopes, _ = drawn(problem, 5, "pairs")
    for w, b, beta in zip(weights, intercepts, slopes[:, 0], strict=True):
        residuals = problem.y - problem.X @ beta
        assert_allclose(b, np.quantile(residuals, LEVELS, weights=w, method="inverted_cdf"))


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov", "uniform"])
@pytest.mark.parametrize("scheme", ["pairs", "multiplier"])
def test_other_kernels_and_multipliers_agree_with_the_solver_of_one_fit(kernel, scheme):
    problem = generated("plain", 8000, taus=np.array([0.2, 0.7]), smoothing="auto", kernel=kernel)
    solution = solve(problem)
    staged, fit, numbers = *solution.staged[:2], np.arange(30)
    with np.errstate(all="ignore"):
        options = {"all_lines": True, "exact_intercepts": False}
        made = plan.Plan(staged, fit, lines_of(staged, fit), 0, scheme, **options)
        found, block = made.run(numbers).coefficients, made.shared.draw(numbers)
        alone = [[np.hstack(made.in_full(k, block, i)[:2]) for k in range(2)] for i in numbers]
    assert abs((found - np.reshape(alone, found.shape)) / found.std(axis=0)).max() < 0.01


def test_draws_do_not_depend_on_the_cores_or_on_how_levels_are_grouped(monkeypatch):
    solution = solve(generated("heavy", 9000, taus=LEVELS[:3], smoothing="auto"))
    first = run_bootstrap(solution.staged, 230, 1, "pairs")[0].coefficients
    for module in (resampling, threads):
        monkeypatch.setattr(module, "cores", lambda: 1)
    assert_array_equal(run_bootstrap(solution.staged, 230, 1, "pairs")[0].coefficients, first)
    monkeypatch.setattr(resampling, "_MOST_SCORES", 80_000)
    fewer = run_bootstrap(solution.staged, 50, 1, "pairs")[0].coefficients
    assert abs((fewer - first[:50]) / first.std(axis=0)).max() < 0.01


@pytest.mark.parametrize("kind", ["plain", "rare", "heavy", "heaps"])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_batch_of_levels_has_the_fits_of_each_level_alone(kind, intercept, monkeypatch):
    problem = generated(kind, 1001, taus=np.arange(1, 20) / 20, intercept=intercept)
    alone = [solve(replace(problem, taus=tau[None])).estimate for tau in problem.taus]
    left, fit_levels = [], level_grid.fit_levels
    monkeypatch.setattr(
        level_grid, "fit_levels", lambda *given: left.extend(given[0].taus) or fit_levels(*given)
    )
    found = solve(problem).estimate
    assert_allclose(found.coefficients, np.hstack([e.coefficients for e in alone]), atol=1e-10)
    assert_array_equal(found.unique, np.hstack([each.unique for each in alone]))
    assert len(left) <= (0 if kind == "plain" else 9)


def survey(n=6000):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=n), "stratum": np.arange(n) // (n // 6)})
    data["street"], data["weight"] = np.arange(n) // 10, rng.uniform(1, 3, n)
    data["y"] = data.x + data.stratum + rng.normal(size=n) + rng.normal(size=n)[data.street]
    return data


@pytest.mark.parametrize(
    "options",
    [
        {"tau": [0.4, 0.5]},
        {"cluster": "street", "strata": "stratum", "weights": "weight"},
        {"aux": jaxqr.KnownMeans({"y": 2.6}), "cluster": "street"},
        {"aux": jaxqr.KnownMeans({"y": 2.5}, se={"y": 0.02})},
        {"aux": jaxqr.KnownMeans({"y": 2.5}, se={"y": 0.02}, nobs=12_000, includes_sample=True)},
        {"composite": True, "strata": "stratum", "se": "boot"},
    ],
    ids=["levels", "survey", "known", "outside", "overlapping", "composite"],
)
def test_multipliers_have_the_covariance_of_true_resampling(options):
    """Of 600 draws each, so that a ratio of errors has a noise of 4%."""
    options = {"bandwidth": 0.3} | options
    fit = (jaxqr.cqr if options.pop("composite", False) else jaxqr.rq)("y ~ x", survey(), **options)
    quick, true = (fit.bootstrap(600, scheme=scheme) for scheme in ("multiplier", "pairs"))
    assert (quick.scheme, true.scheme) == ("multiplier", "pairs")
    quick, true = quick.resamples.raw.coefficients, true.resamples.raw.coefficients
    assert_allclose(quick.std(axis=0), true.std(axis=0), rtol=0.15)
    assert_allclose(np.corrcoef(quick.T), np.corrcoef(true.T), atol=0.2)
    assert abs((quick.mean(axis=0) - true.mean(axis=0)) / true.std(axis=0)).max() < 0.25


def test_auto_takes_multipliers_only_where_they_hold():
    data, aid = survey(), jaxqr.KnownMeans({"x": 0.0})

    def scheme(rows=data, **options):
        return jaxqr.rq("y ~ x", rows, **options).bootstrap(2).scheme

    assert scheme() == scheme(strata="stratum") == scheme(cluster="street", aux=aid) == "multiplier"
    assert scheme(data[:4000]) == scheme(cluster="street") == scheme(strata="street") == "pairs"
    assert scheme(cluster="stratum", aux=aid) == "pairs"
    assert scheme(data.assign(y=data.y.clip(lower=4)), tau=0.2, aux=aid) == "pairs"
    assert "multipliers on rows" in repr(jaxqr.rq("y ~ x", data).bootstrap(2))
