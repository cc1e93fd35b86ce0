import jax.numpy as jnp
import numpy as np
import pytest
from households import households

import jaxqr
from jaxqr import JaxqrError
from jaxqr.inputs.sample import from_arrays
from jaxqr.inputs.sampling import SamplingArguments
from jaxqr.runtime import compiled


@pytest.fixture
def large():
    rng = np.random.default_rng(0)
    return rng.normal(size=(60_000, 20)), rng.normal(size=60_000)


def sample_of(X, y):
    return from_arrays(X, y, SamplingArguments(None, None), None, True)[0]


@pytest.mark.parametrize("offset", [0, 10], ids=["centred", "off centre"])
@pytest.mark.parametrize("rows", [300, 60_000])
def test_editing_arrays_after_a_fit_changes_nothing(large, rows, offset):
    X, y, weights = large[0][:rows] + offset, large[1][:rows], 1 + np.arange(rows) % 3.0

    def numbers(fit):
        drawn = fit.bootstrap(2).estimates
        return np.concatenate([fit.bse, fit.predict(), drawn.iloc[0], [fit.prsquared]])

    expected = numbers(jaxqr.rq(X.copy(), y.copy(), weights=weights.copy()))
    fit = jaxqr.rq(X, y, weights=weights)
    for array in (X[:, 0], y, weights):
        array[:] = array[::-1].copy()
    np.testing.assert_array_equal(numbers(fit), expected)


def test_editing_a_frame_or_a_moments_constant_after_a_fit_changes_nothing():
    def fitted():
        data, target = households(), np.array([1.25, 0.0])

        def moments(columns, _):
            return jnp.stack([columns["w"], columns["b"]], axis=1) - target

        aux = [jaxqr.Moments(moments, []), jaxqr.ExternalRegression("y ~ a", [1, 2], nobs=900)]
        return jaxqr.rq("y ~ a", data, aux=aux, cluster="street"), data, target

    expected, (fit, data, target) = fitted()[0].bse, fitted()
    for name in ("y", "a", "b", "w", "street"):
        data.loc[:, name] = data[name].to_numpy()[::-1].copy()
    target += 1
    compiled._programs.clear()  # so that the moments are compiled again
    np.testing.assert_array_equal(fit.bse, expected)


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
