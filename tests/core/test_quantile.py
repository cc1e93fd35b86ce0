import jax
import jax.numpy as jnp
import numpy as np
import pytest
from quantile_reference import CASES, PROBS

from jaxqr.core import quantile

pytestmark = pytest.mark.usefixtures("x64")


def test_nine_types_equal_r_under_jit_and_vmap():
    padded = np.full((len(CASES), 100), np.nan)
    for row, (x, _) in zip(padded, CASES.values(), strict=True):
        row[: len(x)] = x

    def all_types(x, probs):
        return jnp.stack([quantile(x, probs, type, skip_missing=True) for type in range(1, 10)])

    found = jax.jit(jax.vmap(all_types, (0, None)))(padded, PROBS)
    np.testing.assert_allclose(found, [r for _, r in CASES.values()], rtol=1e-12, atol=1e-14)


def test_axis_and_dtype_follow_numpy_and_bad_input_is_nan():
    x = np.random.default_rng(0).normal(size=(3, 7, 2)).astype(np.float32)
    x[0, 3, 1] = np.nan
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        found = jax.jit(lambda x, p: quantile(x, p, axis=1))(x, np.array([0.3, 1.5, np.nan]))
    assert (found.shape, found.dtype) == ((3, 3, 2), np.float32)
    np.testing.assert_allclose(found[0], np.quantile(x, 0.3, axis=1), rtol=1e-5)
    assert np.isnan(found[1:]).all()


@pytest.mark.parametrize(
    ("p", "by_x", "by_p"), [(0.3, [0.2, 0, 0.8, 0, 0], 8.0), (0.5, [1, 0, 0, 0, 0], 16.0)]
)
def test_derivatives_are_the_shares_and_the_slope_to_the_right(p, by_x, by_p):
    found = jax.jit(jax.grad(quantile, (0, 1)))(jnp.array([4.0, 1.0, 2.0, 8.0, 9.0]), p)
    np.testing.assert_allclose(found[0], by_x)
    np.testing.assert_allclose(found[1], by_p)
