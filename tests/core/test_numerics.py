from typing import NamedTuple

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from jaxqr.core.numerics import eager, traced
from jaxqr.core.numerics.rows import spread_rows
from jaxqr.core.numerics.selection import rows_where
from jaxqr.core.numerics.threads import on_all_cores


@given(st.integers(0, 10**6), st.sampled_from([0, 0.01, 0.1, 0.9, 1]))
def test_rows_where_finds_what_numpy_finds(seed, share):
    mask = np.random.default_rng(seed).random(1001) < share
    rows, filled = jax.device_get(jax.jit(rows_where, static_argnums=1)(mask, 120))
    np.testing.assert_array_equal(rows[filled], np.flatnonzero(mask)[:120])


def test_a_subsample_sees_every_phase_of_periodic_data():
    phases = np.bincount(spread_rows(12_000, 1000) % 12, minlength=12)
    assert phases.min() > 70


def lanes_task(limit, scale):
    """Counts to `limit` in a pooled loop, and mends the odd results."""

    def step(state, data):
        return Counter(state.count + 1, state.total + data[1].sum(), state.count + 1 >= data[0])

    found = traced.iterate(step, Counter(0, 0.0, False), (limit, scale), work=16_000)
    return traced.redo_unless(limit % 2 == 0, found.total, lambda total, s: total + s[0], scale)


class Counter(NamedTuple):
    count: int
    total: float
    done: bool


@pytest.mark.parametrize("outer", [1, 5], ids=["in lockstep", "in pools"])
def test_nested_lanes_keep_their_own_data(outer):
    rng = np.random.default_rng(0)
    limits, scales = rng.integers(1, 9, (outer, 3)), rng.random((outer, 2), np.float32)
    found = jax.jit(jax.vmap(jax.vmap(lanes_task, (0, None))))(limits, scales)
    expected = limits * scales.sum(axis=1, keepdims=True) + limits % 2 * scales[:, :1]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("xp", [eager, traced], ids=["numpy", "jax"])
def test_outer_sigmoid_holds_at_any_distance(xp, x64):
    a = np.array([-1e15, -900.0, 2.0, 0.0, 290.0, 310.0, 1e9])
    b = np.concatenate([a + 1.5, a - 20, [-1e300, 1e300]])
    found = xp.outer_sigmoid(xp.asarray(a), xp.asarray(b))
    # Far from 0, an argument's own rounding counts.
    assert (abs(found - expit(a[:, None] - b)) < 1e-15 * (1 + abs(a[:, None]))).all()


def test_passes_may_nest_and_fail():
    assert on_all_cores(lambda n: sum(on_all_cores(abs, range(n))), [3, 4, 5]) == [3, 6, 10]
    with pytest.raises(ZeroDivisionError):
        on_all_cores(lambda n: 1 / n, [2, 1, 0, 1])
