import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxqr.core.numerics.rows import spread_rows
from jaxqr.core.numerics.selection import rows_where


@given(st.integers(0, 10**6), st.sampled_from([0, 0.01, 0.1, 0.9, 1]))
def test_rows_where_finds_what_numpy_finds(seed, share):
    mask = np.random.default_rng(seed).random(1001) < share
    rows, filled = jax.device_get(jax.jit(rows_where, static_argnums=1)(mask, 120))
    np.testing.assert_array_equal(rows[filled], np.flatnonzero(mask)[:120])


def test_a_subsample_sees_every_phase_of_periodic_data():
    phases = np.bincount(spread_rows(12_000, 1000) % 12, minlength=12)
    assert phases.min() > 70
