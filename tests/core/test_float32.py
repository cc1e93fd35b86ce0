"""Sums over millions of rows keep their digits in float32."""

import jax
import numpy as np
import pytest

from jaxqr import core

N, TAU = 2_000_003, 0.9
ERROR = 1.71 / N**0.5  # of a coefficient at this level


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, 3)).astype("f4")
    return X, (X.sum(axis=1) + rng.normal(size=N)).astype("f4")


def in_both_types(function, *arrays):
    function = jax.jit(function, compiler_options={"xla_backend_optimization_level": 1})
    with jax.enable_x64(True):
        double = jax.device_get(function(*(array.astype("f8") for array in arrays)))
    return jax.device_get(function(*arrays)), double


@pytest.mark.parametrize(
    "fit",
    [lambda X, y: core.fit_smoothed(X, y, TAU, 0.1), lambda X, y: core.fit_exact(X, y, TAU)],
    ids=["smoothed", "exact"],
)
def test_a_fit_is_within_a_twentieth_of_a_standard_error(data, fit):
    single, double = in_both_types(fit, *data)
    assert single.status == 0
    assert np.abs(np.concatenate(single[:2]) - np.concatenate(double[:2])).max() < ERROR / 20


def test_weights_and_losses(data):
    single, double = in_both_types(core.el_weights, data[0])
    assert single.status == 0
    assert np.abs(single.multiplier - double.multiplier).max() < N**-0.5 / 20
    assert single.statistic == pytest.approx(double.statistic, abs=0.05)
    losses = in_both_types(lambda y: core.composite_loss(y, 1.0, TAU, 0.1, 0 * y + 1), data[1])
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
