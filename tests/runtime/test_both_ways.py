"""NumPy and the compiled programs give the same answers."""

import runpy
from collections import OrderedDict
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


@pytest.fixture
def fresh_accounts(monkeypatch):
    monkeypatch.setenv(programs.SETTING, "auto")
    for name in ("_accounts", "_last_run_compiled"):
        monkeypatch.setattr(programs, name, OrderedDict())


def test_a_shape_is_compiled_once_it_has_cost_enough(fresh_accounts, monkeypatch):
    calls = []
    monkeypatch.setattr(
        compiled, "call", lambda f, given, static, **_: calls.append(f) or f(*given, **dict(static))
    )
    rq()
    assert not calls
    for account in programs._accounts.values():
        account.seconds = programs.FIT_COMPILE_SECONDS
    with np.errstate(all="ignore"):
        rq("y ~ a"), rq(), rq()
    assert len(calls) == 2


def test_a_loop_over_many_shapes_keeps_its_programs_until_they_fall_idle(fresh_accounts):
    problem = rq().problem

    def compiled_among(shapes):
        """Any time on NumPy is enough to pay for compiling."""
        found = set()
        for shape in shapes:
            if programs.compiling_pays(shape, 0, 0, True):
                found.add(shape)
            else:
                with programs.on_numpy(problem, shape):
                    pass
        return found

    rounds = [compiled_among(range(40)) for _ in range(8)]
    assert 0 < len(rounds[1]) <= compiled.MOST_PROGRAMS
    assert all(each == rounds[1] for each in rounds[2:])
    assert compiled_among([50, 51] * 3) == {50, 51}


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
