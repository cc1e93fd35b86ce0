"""Sums whose form depends on the design's size, against NumPy."""

import jax.numpy as jnp
import numpy as np
import pytest

from jaxqr.core.numerics.sums import over_rows


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("n", [64, 2**16, 2**16 + 1], ids=["small", "in blocks", "uneven"])
def test_total_is_the_weighted_sum_of_rows(n):
    rng = np.random.default_rng(0)
    X, weights = rng.uniform(size=(n, 16)), rng.uniform(size=n)
    np.testing.assert_allclose(
        over_rows(jnp.asarray(weights), jnp.asarray(X)), weights @ X, rtol=1e-12
    )
