import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jaxqr import JaxqrError
from jaxqr.inference.intervals import bootstrap_covariance, bootstrap_interval

DRAWS = np.random.default_rng(0).lognormal(size=(60, 2))


@given(st.integers(0, 58), st.floats(0.001, 0.5))
def test_failed_draws_are_left_out(failed, alpha):
    draws = np.where(np.arange(60)[:, None] < failed, np.nan, DRAWS)
    expected = np.quantile(DRAWS[failed:], [alpha / 2, 1 - alpha / 2], axis=0, method="weibull")
    assert_allclose(bootstrap_interval(draws, 1.0, alpha), expected)
    assert_allclose(bootstrap_interval(draws, 1.0, alpha, "basic"), 2 - expected[::-1])
    assert_allclose(bootstrap_covariance(draws), np.cov(DRAWS[failed:].T))


def test_a_percentile_interval_holds_its_share_of_the_draws_law():
    low, high = bootstrap_interval(np.random.default_rng(1).random((200, 2000)), 0.5, 0.05)
    assert np.mean(high - low) == pytest.approx(0.95, abs=0.002)


def test_normal_interval():
    reach = 1.959964 * DRAWS.std(axis=0, ddof=1)
    assert_allclose(bootstrap_interval(DRAWS, 1.0, 0.05, "normal"), [1 - reach, 1 + reach], 1e-6)


@pytest.mark.parametrize("solved", [0, 1])
def test_fewer_than_two_draws_give_nan(solved):
    draws = np.where(np.arange(60)[:, None] < solved, DRAWS, np.nan)
    assert np.isnan(bootstrap_interval(draws, 1.0, 0.05)).all()
    assert np.isnan(bootstrap_covariance(draws)).all()


def test_traced_arrays_give_the_same(x64):
    traced = jax.jit(lambda draws: bootstrap_interval(draws, 1.0, 0.1))(DRAWS)
    assert_allclose(traced, bootstrap_interval(DRAWS, 1.0, 0.1))


def test_an_unknown_kind_is_named():
    with pytest.raises(JaxqrError, match="bca"):
        bootstrap_interval(DRAWS, 1.0, 0.05, "bca")
