import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import jit_light
from numpy.testing import assert_allclose

from jaxqr.core import profile_theta
from jaxqr.core.status import Status

pytestmark = pytest.mark.usefixtures("x64")
GEL = json.loads((Path(__file__).parents[1] / "reference" / "gel.json").read_text())
SAMPLES = np.array([case["x"] for case in GEL["symmetric"]])


def symmetric(x, theta):
    u = x[:, 0] - theta[0]
    return jnp.stack([u, u**2 - theta[1], u**3], axis=1)


def instrumented(x, theta):
    instruments = jnp.stack([jnp.ones(len(x)), x[:, 2], x[:, 3], x[:, 2] - 2 * x[:, 3]], axis=1)
    return instruments * (x[:, 0] - theta[0] - theta[1] * x[:, 1])[:, None]


@jax.jit
@jax.vmap
def three_profiles(x, start):
    return profile_theta(symmetric, x, start)


@pytest.mark.parametrize("start", [(0.0, 1.0), (-40.0, 500.0)], ids=["near", "out of reach"])
def test_matches_gel(start):
    found = three_profiles(SAMPLES, np.tile(start, (3, 1)))
    assert_allclose(found.theta, [case["theta"] for case in GEL["symmetric"]], rtol=1e-5)
    # The variance appears in one moment only, so that moment's multiplier is 0.
    expected = np.array([case["multiplier"] for case in GEL["symmetric"]])
    assert_allclose(found.multiplier[:, ::2], expected[:, ::2], rtol=1e-5)
    assert_allclose(found.multiplier[:, 1], 0, atol=1e-8)
    assert found.steps.max() <= 25


def test_a_failed_lane_is_nan_and_leaves_the_others_alone():
    broken = SAMPLES.copy()
    broken[1, 0] = np.nan
    broken[2, :, 0] = np.arange(50) == 0  # two values with these shares cannot be symmetric
    found = three_profiles(broken, np.tile([0.0, 1.0], (3, 1)))
    assert found.status[1] == Status.NOT_FINITE
    assert found.status[2] != Status.OK
    assert np.isnan(found.theta[1:]).all()
    assert_allclose(found.theta[0], GEL["symmetric"][0]["theta"], rtol=1e-5)


def test_a_redundant_instrument_changes_nothing_and_a_missing_one_is_singular():
    case, profile = GEL["instrumented"], jax.jit(profile_theta, static_argnums=0)
    x = np.array(case["x"])
    found = profile(instrumented, x, np.zeros(2))
    assert_allclose(found.theta, case["theta"], rtol=1e-5)
    assert_allclose(found.multiplier, [*case["multiplier"], 0], rtol=1e-5)
    assert profile(instrumented, x * [1, 1, 0, 0], np.zeros(2)).status == Status.SINGULAR


def test_derivatives_of_every_order_match_central_differences():
    bumps = np.random.default_rng(0).normal(size=(2, 50))

    def with_a_repeat(x, theta):
        g = symmetric(x, theta)
        return jnp.column_stack([g, 2 * g[:, 0]])

    def answer(v):
        """Moves the data, the weights, an outside estimate of the mean, and its precision."""
        found = profile_theta(
            with_a_repeat,
            SAMPLES[0] + v[0] * bumps[0][:, None],
            jnp.array([2 + v[2], 7.0]),
            jnp.exp(v[1] * bumps[1]),
            jnp.diag(jnp.array([0.4 + v[3], 1.0])),
            penalised=1,
        )
        return found.theta.prod() + 10 * found.multiplier[2]

    @jit_light
    @jax.vmap
    def derivatives(v):
        """Forward over reverse yields the value, both gradients and the Hessian at once."""
        (forward, hessian), (value, reverse) = jax.jacfwd(
            lambda v: (jax.value_and_grad(answer)(v),) * 2, has_aux=True
        )(v)
        return value, forward, reverse, hessian

    step = 1e-4
    points = np.vstack([np.zeros(4), step * np.eye(4), -step * np.eye(4), np.full(4, np.nan)])
    value, forward, reverse, hessian = map(np.asarray, derivatives(points))
    differences = (value[1:5] - value[5:9]) / (2 * step)
    assert np.abs(differences).min() > 0.01
    assert_allclose(forward[0], differences, rtol=1e-5)
    assert_allclose(reverse[0], differences, rtol=1e-5)
    assert_allclose(hessian[0], (reverse[1:5] - reverse[5:9]) / (2 * step), rtol=1e-5)
    assert np.isnan([forward[-1], reverse[-1]]).all()
