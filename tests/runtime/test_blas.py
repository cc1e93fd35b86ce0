"""The limit on BLAS's threads never outlives the steps that asked for it."""

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from jaxqr.runtime.blas import _controller, one_blas_thread

X = np.zeros((1000, 100))


def threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def two_threads():
    _controller.cache_clear()  # other tests may have loaded another BLAS since
    with threadpool_limits(2, "blas"):
        if threads() != {2}:
            pytest.skip("this BLAS has no threads to limit")
        yield


def test_overlapping_callers_restore_the_users_setting():
    first, second = one_blas_thread(X), one_blas_thread(X)
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert threads() == {1}
    assert threads() == {2}


def test_an_error_restores_it_too():
    with pytest.raises(ZeroDivisionError), one_blas_thread(X):
        raise ZeroDivisionError
    assert threads() == {2}


def test_a_very_wide_design_keeps_its_threads():
    with one_blas_thread(X.T):
        assert threads() == {2}
