import pickle

import numpy as np
import pytest

from jaxqr import JaxqrError
from jaxqr.models.inputs.sample import from_arrays


@pytest.fixture
def large():
    rng = np.random.default_rng(0)
    return rng.normal(size=(60_000, 20)), rng.normal(size=60_000)


def sample_of(X, y):
    return from_arrays(X, y, None, None, None, True)[0]


def test_a_large_array_is_borrowed_and_watched(large):
    X, y = large
    sample = sample_of(X, y)
    assert np.shares_memory(sample.X, X)
    pickle.loads(pickle.dumps(sample)).check_unchanged()
    X[777, 3] += 1
    with pytest.raises(JaxqrError, match="X has been changed since the fit"):
        sample.check_unchanged()


def test_a_column_that_one_row_alone_fills_has_full_rank(large):
    X, y = large
    X[:, 5] = np.arange(len(X)) == 31_337
    assert sample_of(X, y).X.shape == X.shape
    X[:, 9] = 3 * X[:, 5]
    with pytest.raises(JaxqrError, match="'x10' is a combination of 'x6';"):
        sample_of(X, y)


def test_bad_cells_are_found_in_any_row(large):
    X, y = large
    X[59_999, 0] = np.nan
    assert sample_of(X, y).rows.missing == 1
    X[50_001, 19] = -np.inf
    with pytest.raises(JaxqrError, match="'x20' is -inf in row 50001"):
        sample_of(X, y)


def test_masked_cells_are_missing(large):
    X, y = (np.ma.masked_greater(values[:100], 2.5) for values in large)
    assert sample_of(X, y).rows.missing == np.sum(X.mask.any(axis=1) | y.mask) > 0
