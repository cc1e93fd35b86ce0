"""NumPy and the compiled programs give the same answers."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from households import cqr, households, rq
from numpy.testing import assert_allclose

import jaxqr
from jaxqr.runtime import compiled, programs

BOTH_WAYS = runpy.run_path(str(Path(__file__).parents[2] / "experiments/validity/both_ways.py"))


@pytest.fixture
def both(monkeypatch):
    def run(compute):
        results = []
        for way in ("never", "always"):
            monkeypatch.setenv(programs.SETTING, way)
            results.append(compute())
        return results

    return run


@pytest.mark.parametrize("kind", BOTH_WAYS["KINDS"][:3])
def test_random_problems_with_ties_and_many_optima(kind, monkeypatch):
    monkeypatch.setenv(programs.SETTING, "never")  # to be restored
    gaps = [BOTH_WAYS["gap"](kind, 100, seed) for seed in range(40)]
    assert max(gaps) <= BOTH_WAYS["allowed"](kind)


def test_an_aided_clustered_fit_with_its_errors_and_draws(both):
    def numbers():
        aux = jaxqr.KnownMeans({"w": 1.25, "y": 5.0}, nobs=500, includes_sample=True)
        fit = cqr(aux=aux, cluster="street")
        return fit.tidy().iloc[:, 2:], fit.aux_test, fit.bootstrap(20, seed=3).estimates / fit.bse

    (table, test, draws), (other_table, other_test, other_draws) = both(numbers)
    assert_allclose(table, other_table, rtol=1e-6)
    assert_allclose(test, other_test, rtol=1e-6)
    assert_allclose(draws, other_draws, atol=1e-3, rtol=0)


def test_exact_draws_choose_the_same_among_many_optima(both):
    data = households(200).assign(a=lambda rows: rows.a.round(), y=lambda rows: rows.y.round(1))
    first, second = both(lambda: rq("y ~ a", data, tau=0.5).bootstrap(50).estimates)
    assert_allclose(first, second, atol=1e-9)


def test_a_shape_is_compiled_once_it_has_cost_enough(monkeypatch):
    monkeypatch.setenv(programs.SETTING, "auto")
    calls = []
    monkeypatch.setattr(programs, "_seconds_spent", type(programs._seconds_spent)())
    monkeypatch.setattr(
        compiled, "call", lambda f, given, static, **_: calls.append(f) or f(*given, **dict(static))
    )
    rq()
    assert not calls
    for shape in programs._seconds_spent:
        programs._seconds_spent[shape] = programs.FIT_COMPILE_SECONDS
    with np.errstate(all="ignore"):
        rq("y ~ a"), rq()
    assert len(calls) == 1


def test_a_misspelt_setting_is_named(monkeypatch):
    monkeypatch.setenv(programs.SETTING, "yes")
    with pytest.raises(jaxqr.JaxqrError, match="JAXQR_COMPILE is 'yes'"):
        rq()


def test_a_huge_y_in_a_rare_level_changes_nothing_below_it(monkeypatch):
    """Only a residual's sign counts, although this one carries the pilot far away."""
    rng = np.random.default_rng(0)
    for way in ("never",) * 20 + ("always",) * 3:
        monkeypatch.setenv("JAXQR_COMPILE", way)
        X, y = (
            np.column_stack([rng.normal(size=(53, 3)), np.arange(53) < rng.integers(2, 6)]),
            rng.normal(size=53),
        )
        modest, huge = (jaxqr.rq(X, np.append(first, y[1:]), 0.25) for first in (100, 1e12))
        np.testing.assert_allclose(huge.params, modest.params, atol=1e-7)
