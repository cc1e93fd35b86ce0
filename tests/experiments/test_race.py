"""The race's judges must pass an optimum and catch what is not one."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize

rng = np.random.default_rng(0)
X = rng.standard_normal((150, 2))
Y = X.sum(axis=1) + rng.standard_t(3, 150)
WEIGHTS = rng.uniform(0.5, 2, 150)
TAUS = np.array([0.3, 0.9])
DESIGN = np.hstack([np.repeat(np.eye(2), 150, axis=0), np.vstack([X, X])])


@pytest.fixture
def race(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "experiments" / "speed")
    return lambda name: import_module(f"race.{name}")


def loss(at, bandwidth):
    u = (np.tile(Y, 2) - DESIGN @ at).reshape(2, -1)
    bend = bandwidth * np.logaddexp(0, -u / bandwidth) if bandwidth else np.maximum(-u, 0)
    return (TAUS[:, None] * u + bend).sum(axis=0) @ WEIGHTS


def test_the_duality_gap_bounds_the_excess(race):
    costs = [np.zeros(4), np.kron(TAUS, WEIGHTS), np.kron(1 - TAUS, WEIGHTS)]
    best = optimize.linprog(
        np.concatenate(costs),
        A_eq=np.hstack([DESIGN, np.eye(300), -np.eye(300)]),
        b_eq=np.tile(Y, 2),
        bounds=[(None, None)] * 4 + [(0, None)] * 600,
    )
    assert race("checks").duality_gap(X, Y, TAUS, best.x[:4], WEIGHTS) < 1e-12
    for shift in (1e-5, 0.3):
        excess = 1 - best.fun / loss(best.x[:4] + shift, 0)
        gap = race("checks").duality_gap(X, Y, TAUS, best.x[:4] + shift, WEIGHTS)
        assert 0 < 0.999 * excess <= gap < 2 * excess


def test_the_distance_from_the_smoothed_optimum_is_in_standard_errors(race):
    checks = race("checks")
    answer = optimize.minimize(loss, np.zeros(4), 0.2, tol=1e-9).x
    answer[-1] += 0.5 * checks.slope_errors(X, TAUS)[-1]
    assert checks.smoothed_distance(X, Y, TAUS, 0.2, answer, WEIGHTS) == pytest.approx(0.5, 1e-3)


def test_a_wrong_answer_wins_nothing(race):
    results = race("results")
    right, wrong = results.Accuracy(0, 1, ""), results.Accuracy(np.nan, 1, "")
    rivals = [results.Entry("a", 1, accuracy=wrong), results.Entry("b", 6, accuracy=right)]
    row = results.Row("", "", 3, results.Entry("jaxqr", 2, accuracy=right), rivals)
    assert (row.ratio, row.met) == (3, True)
    row.ours.accuracy = wrong
    assert (row.ratio, row.met) == (None, False)
