import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from quantile_reference import CASES, PROBS

import jaxqr

NUMPY_METHODS = [
    "inverted_cdf",
    "averaged_inverted_cdf",
    "closest_observation",
    "interpolated_inverted_cdf",
    "hazen",
    "weibull",
    "linear",
    "median_unbiased",
    "normal_unbiased",
]


@pytest.mark.parametrize("name", CASES)
def test_nine_types_equal_r(name):
    x, expected = CASES[name]
    found = [jaxqr.quantile(x, PROBS, type) for type in range(1, 10)]
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
def test_axes_follow_numpy(axis):
    x, probs = np.random.default_rng(0).normal(size=(5, 8, 3)), [[0.13, 0.52], [0.77, 1.0]]
    for type, method in enumerate(NUMPY_METHODS, 1):
        expected = np.quantile(x, probs, axis=axis, method=method)
        np.testing.assert_allclose(jaxqr.quantile(x, probs, type, axis), expected, rtol=1e-12)


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=30), st.integers(1, 9))
def test_quantiles_rise_from_the_minimum_to_the_maximum(x, type):
    found = jaxqr.quantile(x, np.linspace(0, 1, 41), type)
    assert (found[0], found[-1]) == (min(x), max(x))
    assert (np.diff(found) >= -1e-9).all()


@pytest.mark.parametrize(
    "x",
    [
        [1, None, 3, 8],
        pd.Series([1, None, 3, 8], dtype="Int64"),
        pd.DataFrame({"a": pd.array([1, None]), "b": [3.0, 8.0]}),
        pl.Series([1, None, 3, 8]),
        np.ma.array([1, 99, 3, 8], mask=[0, 1, 0, 0]),
    ],
)
def test_missing_values_are_skipped_only_on_request(x):
    assert jaxqr.quantile(x, 0.75, skip_missing=True) == 5.5
    with pytest.raises(jaxqr.JaxqrError, match="1 missing"):
        jaxqr.quantile(x, 0.75)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([1, 2], {"probs": 50}, "probs holds 50"),
        ([1, 2], {"probs": np.nan}, "probs holds nan"),
        ([1, 2], {"type": 10}, "type is 10"),
        ([1, 2], {"axis": 1}, "axis is 1"),
        ([], {}, "empty"),
        (["a"], {}, "real numbers"),
        ([1j], {}, "real numbers"),
        ([np.nan], {"skip_missing": True}, "every value"),
        ([-np.inf, np.inf], {}, "between -inf and inf"),
    ],
)
def test_bad_input_is_named(x, options, message):
    with pytest.raises(jaxqr.JaxqrError, match=message):
        jaxqr.quantile(x, **{"probs": 0.5} | options)
