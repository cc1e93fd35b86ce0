"""The triangular factor of a design, and the dependent columns that it reveals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxqr.runtime.triangular import first_dependence, triangular_factor


@pytest.mark.parametrize("intercept", [True, False])
def test_the_factor_squares_to_the_gram_matrix(intercept):
    rng = np.random.default_rng(0)
    X, y, scale = rng.normal(5, size=(9000, 3)), rng.normal(3, size=9000), rng.random(9000)
    Z = np.column_stack([np.ones(9000)] * intercept + [X, y]) * scale[:, None]
    factor = triangular_factor(X, intercept, scale, y)
    assert_allclose(factor.T @ factor, Z.T @ Z, rtol=1e-12)
    assert not np.tril(factor, -1).any()


@pytest.mark.parametrize("rows", [10, 1000, 50_000])
def test_any_constant_is_found_at_any_length(rows):
    rng = np.random.default_rng(rows)
    for constant in 10 ** rng.uniform(-9, 12, 20):
        a, b = rng.normal(size=(2, rows))
        assert first_dependence(np.c_[a, np.full(rows, constant), b], True) == (2, [0])


@pytest.mark.parametrize("offset", [1e6, 1.7e9, 1.7e12])
@pytest.mark.parametrize("rows", [10, 50_000])
def test_an_offset_copy_is_found_in_either_order(offset, rows):
    a, b = np.random.default_rng(rows).normal(size=(2, rows))
    assert first_dependence(np.c_[a, b, a + offset], True) == (3, [0, 1])
    assert first_dependence(np.c_[a + offset, b, a], True) == (3, [0, 1])
    assert first_dependence(np.c_[a + offset, b + offset, a * b], True) is None


@pytest.mark.filterwarnings("error")
def test_the_first_of_many_dependent_columns_is_found():
    X = np.random.default_rng(0).normal(size=(400, 60)).repeat(2, axis=1)
    X[:, 50] = 0
    assert first_dependence(X, True) == (2, [1])
