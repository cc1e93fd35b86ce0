"""Derivatives of the solvers against central differences, and of the mechanism in closed form."""

from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import jit_light

from jaxqr.core import el_weights, fit_exact, fit_smoothed
from jaxqr.core.numerics.implicit import implicit_root
from jaxqr.core.numerics.lanes import iterate

pytestmark = pytest.mark.usefixtures("x64")


class Guess(NamedTuple):
    root: jax.Array
    done: jax.Array


def cube_root(a):
    def step(guess, a):
        root = (2 * guess.root + a / guess.root**2) / 3
        return Guess(root, jnp.abs(root - guess.root) < 1e-12)

    first = Guess(jnp.ones_like(a), jnp.array(False))
    found = iterate(step, first, jax.lax.stop_gradient(a), work=32_000)
    return implicit_root(lambda x, a: x**3 - a, None, found.root, a, found.done)


# Each takes a function of a scalar to another, and raises the order of the derivative by so much.
TRANSFORMS = {
    "jit": (jax.jit, 0),
    "vmap": (lambda f: lambda a: jax.vmap(f)(a * jnp.array([90.0, 1, 0.1, 5]))[1], 0),
    "grad": (jax.grad, 1),
    "jvp": (lambda f: lambda a: jax.jvp(f, (a,), (jnp.ones_like(a),))[1], 1),
    "hessian": (jax.hessian, 2),
}


@pytest.mark.parametrize(("outer", "inner"), list(product(TRANSFORMS, repeat=2)))
def test_each_composition(outer, inner):
    (outside, first), (inside, second) = TRANSFORMS[outer], TRANSFORMS[inner]
    order = first + second
    expected = np.prod(1 / 3 - np.arange(order)) * 2.0 ** (1 / 3 - order)
    assert outside(inside(cube_root))(jnp.float64(2)) == pytest.approx(expected, rel=1e-10)


def inputs(seed):
    rng = np.random.default_rng(seed)
    X, g = rng.normal(size=(2, 40, 2))
    y = X @ [1, 2] + rng.normal(size=40)
    weights = rng.uniform(0.5, 2, 40)
    return {"X": X, "y": y, "g": g, "weights": weights, "taus": np.array([0.3, 0.6]), "h": 0.3}


def calibrated(v):
    solution = el_weights(v["g"], v["weights"])
    return solution.weights @ jnp.arange(40.0) + solution.multiplier.sum() + solution.statistic


def smoothed(v):
    fit = fit_smoothed(v["X"], v["y"], v["taus"], v["h"], el_weights(v["g"], v["weights"]).weights)
    return fit.slopes.prod() + fit.intercepts @ jnp.array([1.0, 3])


def exact(v):
    fit = fit_exact(v["X"], v["y"], v["taus"], v["weights"])
    return fit.slopes.prod() + fit.intercepts @ jnp.array([1.0, 3])


@pytest.mark.parametrize("function", [calibrated, smoothed, exact])
def test_forward_reverse_and_second_derivatives_in_every_input(function):
    point, directions = inputs(0), inputs(1)

    def along(t):
        pairs = enumerate(point.items())
        return function({name: value + t[i] * directions[name] for i, (name, value) in pairs})

    @jit_light
    @jax.vmap
    def everything(t):
        return *jax.value_and_grad(along)(t), jax.jacfwd(along)(t), jax.hessian(along)(t)

    step = 1e-5 * np.eye(6)
    values, reverse, forward, second = everything(np.vstack([np.zeros(6), step, -step]))
    differences = (values[1:7] - values[7:]) / 2e-5
    assert np.abs(differences).max() > 0.1
    np.testing.assert_allclose(reverse[0], differences, rtol=1e-5, atol=1e-8)
    np.testing.assert_allclose(forward[0], differences, rtol=1e-5, atol=1e-8)
    np.testing.assert_allclose(second[0], (reverse[1:7] - reverse[7:]) / 2e-5, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("function", [smoothed, exact])
def test_a_failed_lane_has_nan_derivatives_and_spares_the_rest(function):
    lanes = jax.tree.map(lambda *leaves: np.stack(leaves), inputs(0), inputs(1))
    gradient = jax.jit(jax.grad(lambda lanes: jax.vmap(function)(lanes).sum()))
    # JAX may still be reading X, without a copy, when the call returns.
    healthy = jax.block_until_ready(gradient(lanes))
    lanes["X"][1, :, 1] = lanes["X"][1, :, 0]
    mixed = gradient(lanes)
    assert np.isnan(mixed["y"][1]).any()
    assert np.isfinite(healthy["y"]).all()
    for name in mixed:
        np.testing.assert_allclose(mixed[name][0], healthy[name][0], rtol=1e-12)
