"""The solver of effects under any row weights and level weights, against HiGHS."""

import numpy as np
import pytest
from oracles import highs, objective

from jaxqr.core.status import Status
from jaxqr.estimation.effects import solver
from jaxqr.estimation.effects.driver import arrange, fit_effects
from jaxqr.estimation.problem import Problem


def random_panel(rng, lengths, taus, level_weights=None):
    codes = rng.permutation(np.repeat(np.arange(len(lengths)), lengths))
    X = rng.normal(size=(len(codes), 2))
    y = X.sum(axis=1) + 5 * rng.normal(size=len(lengths))[codes] + rng.standard_t(2, len(codes))
    composite = len(taus) > 1
    options = {"level_weights": level_weights, "composite": composite, "intercept": composite}
    return Problem(X, y, np.array(taus), np.ones(len(y)), **options), codes


@pytest.mark.parametrize("counts", [[1], [1, 1, 1], [2, 0, 1], [0, 3, 1], [0, 0, 1]])
def test_any_weights_reach_the_linear_programs_optimum(counts):
    """Whole level weights are repeated levels."""
    for seed in range(8):
        rng, taus = np.random.default_rng(seed), [0.2, 0.5, 0.9][: len(counts)]
        shares = np.divide(counts, np.mean(counts)) if len(counts) > 1 else None
        problem, codes = random_panel(rng, rng.geometric(0.2, 25), taus, shares)
        weights = rng.poisson(1.5, len(codes)) * (codes % 7 > 0) * rng.uniform(1, 2, len(codes))
        arranged = arrange(problem, codes)
        found = fit_effects(
            problem, arranged, weights, [None, fit_effects(problem, arranged)][seed % 2]
        )

        rows_with_weight = np.bincount(codes, weights > 0)
        np.testing.assert_array_equal(np.isnan(found.effects[0]), rows_with_weight == 0)
        used = (weights > 0) & (rows_with_weight[codes] > 1)
        X, y, units, w = problem.X[used], problem.y[used], codes[used], weights[used]
        (intercepts, slopes), levels = (
            problem.split(found.estimate.coefficients),
            np.repeat(taus, counts),
        )
        left = y - found.effects[0, units]
        Z = np.column_stack([X, units[:, None] == np.unique(units)[1:]])
        best = objective(Z, y, levels, *highs(Z, y, levels, w), w)
        ours = objective(X, left, levels, np.repeat(intercepts, counts), slopes[0], w)
        assert ours == pytest.approx(best, rel=1e-9), seed
        for idle in np.flatnonzero(np.equal(counts, 0)):
            expected = np.quantile(
                left - X @ slopes[0], taus[idle], weights=w, method="inverted_cdf"
            )
            assert intercepts[idle] == pytest.approx(expected)


@pytest.mark.parametrize("taus", [[0.3], [0.23, 0.51, 0.77]])
def test_a_start_changes_only_the_way_to_the_answer(taus, monkeypatch):
    rng = np.random.default_rng(0)
    problem, codes = random_panel(rng, np.full(2000, 8), taus)
    arranged, weights = arrange(problem, codes), rng.poisson(1, 2000)[codes] * rng.random(16_000)
    start, expected = fit_effects(problem, arranged), fit_effects(problem, arranged, weights)
    monkeypatch.setattr(solver, "_with_effects", None)  # which a solve on all pairs would call
    found = fit_effects(problem, arranged, weights, start)
    np.testing.assert_allclose(
        found.estimate.coefficients, expected.estimate.coefficients, atol=1e-8
    )
    np.testing.assert_allclose(found.effects, expected.effects, atol=1e-7)


def test_weights_that_leave_no_fit_give_a_status():
    problem, codes = random_panel(np.random.default_rng(0), np.full(10, 4), [0.5])
    problem.X[codes > 0, 1] = 3
    arranged, firsts = arrange(problem, codes), np.unique(codes, return_index=True)[1]
    for weights, status in [
        (1.0 * (codes > 0), Status.SINGULAR),
        (1.0 * np.isin(np.arange(40), firsts), Status.SINGULAR),
        (np.zeros(40), Status.NOT_FINITE),
        (np.full(40, np.nan), Status.NOT_FINITE),
    ]:
        found = fit_effects(problem, arranged, weights).estimate
        assert found.status == status
        assert np.isnan(found.coefficients).all()
