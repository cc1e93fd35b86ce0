"""The core on several devices, which a process must ask for before it starts JAX."""

import os
import subprocess
import sys

import jax
import numpy as np
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from jaxqr import core


def compare():
    rng, taus = np.random.default_rng(0), np.array([0.3, 0.6])
    X, weights = rng.normal(size=(64, 2)), rng.exponential(size=(4, 64))
    y, mesh = X.sum(axis=1) + rng.normal(size=64), jax.make_mesh((2,), ("devices",))

    def split(array):
        return jax.device_put(array, NamedSharding(mesh, P("devices")))

    def aided(X, y, weights):
        return core.fit_exact(X, y, taus, core.el_weights(X, weights).weights).slopes

    def draws(weights):
        return jax.vmap(aided, (None, None, 0))(X, y, weights)

    expected = draws(weights)
    by_hand = jax.shard_map(draws, mesh=mesh, in_specs=P("devices"), out_specs=P("devices"))
    assert np.allclose(jax.jit(by_hand)(split(weights)), expected, rtol=1e-9)

    gradient = jax.grad(lambda y, X: core.fit_smoothed(X, y, taus, 0.3).slopes[0])
    with jax.set_mesh(mesh):
        by_rows = gradient(split(y), split(X))
    # A slope moves by δ when y moves by δ times its column.
    assert np.allclose(np.asarray(by_rows) @ X, [1, 0], atol=1e-7)


def test_sharded_rows_and_shard_map():
    settings = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu", "JAX_ENABLE_X64": "1"}
    subprocess.run([sys.executable, __file__], env=os.environ | settings, check=True)


if __name__ == "__main__":
    compare()
