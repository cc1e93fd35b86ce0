import json
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from jaxqr.core import Status, el_weights

pytestmark = pytest.mark.usefixtures("x64")


def least_weight(g):
    """The largest t for which some weights of t or more balance g; 0 if none exist."""
    n = len(g)
    rows = np.vstack([g.T, np.ones(n)])
    result = linprog(
        np.append(np.zeros(n), -1),
        A_eq=np.column_stack([rows, rows.sum(axis=1)]),
        b_eq=np.append(np.zeros(g.shape[1]), 1),
    )
    return -result.fun if result.status == 0 else 0.0


def test_precipitation_gives_rs_values():
    reference = json.loads((Path(__file__).parents[1] / "reference/gel.json").read_text())
    solution = el_weights(np.array(reference["precip"]) - 30)
    assert solution.multiplier[0] == pytest.approx(0.02319083, abs=5e-9)
    assert solution.statistic == pytest.approx(8.28494, abs=5e-6)


def test_feasibility_agrees_with_a_linear_program():
    """Half the samples lie on a lattice, where 0 is often on the hull's very edge."""
    rng = np.random.default_rng(0)
    g = rng.standard_t(3, (600, 14, 3)) + 0.3
    g[::2] = np.round(g[::2])
    counts = rng.multinomial(14, np.full(14, 1 / 14), 600)
    solutions = jax.device_get(jax.vmap(el_weights)(g, counts))
    feasible = np.array([least_weight(a[c > 0]) > 1e-9 for a, c in zip(g, counts, strict=True)])
    assert 100 < feasible.sum() < 500
    expected = np.where(feasible, Status.OK, Status.INFEASIBLE)
    np.testing.assert_array_equal(solutions.status, expected)
    weights = solutions.weights[feasible]
    assert np.abs(np.einsum("bn,bnr->br", weights, g[feasible])).max() < 1e-10
    np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-14)
    np.testing.assert_array_equal(weights > 0, counts[feasible] > 0)
    assert np.isnan(solutions.weights[~feasible]).all()


@given(st.integers(0, 10**6))
def test_counts_equal_repeated_rows_whatever_the_moments_units(seed):
    rng = np.random.default_rng(seed)
    g, counts = rng.normal(size=(60, 2)), rng.multinomial(60, np.full(60, 1 / 60))
    rows = np.repeat(np.arange(60), counts)
    redundant = np.column_stack([1e9 * g[:, 0], 1e-9 * g[:, 1], g[:, 0] - g[:, 1], np.zeros(60)])
    weighted, repeated = el_weights(redundant, counts), el_weights(g[rows])
    summed = np.bincount(rows, repeated.weights, 60)
    np.testing.assert_allclose(weighted.weights, summed, rtol=1e-9)
    assert weighted.statistic == pytest.approx(float(repeated.statistic), rel=1e-9, abs=1e-12)


def test_many_rows_and_a_distant_target():
    g = np.random.default_rng(1).lognormal(size=(40_000, 3)) - [6, 0.5, 1.6]
    solution = jax.device_get(el_weights(g))
    np.testing.assert_allclose(solution.weights, 1 / (40_000 * (1 + g @ solution.multiplier)))
    assert np.abs(solution.weights @ g).max() < 1e-10


def test_bad_numbers_and_float32():
    g = np.random.default_rng(2).normal(size=(60, 2)).astype(np.float32)
    solution = el_weights(g, np.ones(60))
    assert solution.weights.dtype == np.float32
    assert np.abs(solution.weights @ g).max() < 1e-5
    assert el_weights(g, np.append(-1.0, np.ones(59))).status == Status.NOT_FINITE
    g[3, 1] = np.inf
    assert el_weights(g, np.ones(60)).status == Status.NOT_FINITE
