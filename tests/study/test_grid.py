"""A grid's values reach the functions that name them, and its cells share programs."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import stats

from jaxqr import JaxqrError, study
from jaxqr.runtime import compiled
from jaxqr.study.runner import keys_of, root_keys


@pytest.fixture
def compilations(monkeypatch):
    made, compile_now = [], compiled._interruptibly
    monkeypatch.setattr(
        compiled, "_interruptibly", lambda work: made.append(1) or compile_now(work)
    )
    return made


def awkward(key, power, rho, n):
    """Its values set a shape, steer Python, pass through SciPy, and hide in a loop and a key."""
    u = jax.random.uniform(key, (n,))
    series = lax.scan(lambda last, new: (rho * last + new,) * 2, 0.0, u)[1]
    shift = 10**-power + stats.t.ppf(0.9, power) + isinstance(power, int)
    fixed = jax.random.uniform(KEYS[power])
    return {"z": (-series if rho == 0 else series) ** power + shift, "a": fixed, "power": power}


KEYS = {1: jax.random.key(1), 2: jax.random.key(2)}


def in_order(key, data, scale):
    first, second, power = data.values()
    shape = jax.ShapeDtypeStruct((), "f4")
    called = jax.pure_callback(lambda _: np.float32(power), shape, first, vmap_method="sequential")
    return jnp.stack([jax.jit(lambda x: scale * x.mean())(first), jax.nn.relu(second) + called])


def test_shared_programs_give_what_plain_python_gives(compilations):
    grid = {"power": [1, 2], "rho": [0, 0.5, 0.9], "n": [3], "scale": [1.0, 7.0]}
    results = study.simulate(awkward, {"e": in_order}, [0, 0], grid=grid, replicates=2)
    for place, cell in enumerate(results.layout.cells):
        with jax.enable_x64(True):
            data_key, key = keys_of(root_keys(0, [place // 2])[0], 1)
            data = awkward(data_key, cell["power"], cell["rho"], cell["n"])
            expected = in_order(key, data, cell["scale"])
        np.testing.assert_allclose(results.outcomes.estimate[place, 1, 0], expected, rtol=1e-12)
    assert len(compilations) == 2  # with and without the change of sign


def line(key, n=12, effect=1.0, law="normal"):
    x, u = jax.random.uniform(key, (2, n))
    return x, effect * x + (u if law == "normal" else u**3)


def test_regressions_share_one_program_across_sizes_laws_and_numbers(compilations):
    grid = {"n": [12, 20], "effect": [0, 0.5], "law": ["normal", "skewed"]}
    estimators = {
        "ols": study.regression("ols"),
        "polyfit": lambda key, data: jnp.polyfit(*data, 1)[0],
    }
    results = study.simulate(line, estimators, lambda effect: effect, grid=grid, replicates=3)
    np.testing.assert_allclose(*np.moveaxis(results.outcomes.estimate, 2, 0), atol=1e-10)
    assert len(np.unique(results.outcomes.estimate[:, :, 0])) == 8 * 3
    assert len(compilations) == 1


def test_each_function_gets_the_values_that_it_names():
    def plus(key, data, shift=100):
        return data + shift

    estimators = {
        "plus": plus,
        "fixed": partial(plus, shift=-1),
        "any": lambda key, data, **cell: data + cell["shift"] + cell["scale"],
        "forwarding": lambda *args, **keywords: (lambda key, data: data)(*args, **keywords),
    }
    grid = {"shift": [0, 10], "scale": [1, 2]}
    results = study.simulate(
        lambda key, scale: scale * jax.random.uniform(key), estimators, lambda shift: shift,
        grid=grid, replicates=2, jit=False,
    )  # fmt: skip
    estimates = results.outcomes.estimate[..., 0]
    data = estimates[..., 3]
    expected = [[0, -1, 1], [0, -1, 2], [10, -1, 11], [10, -1, 12]]
    np.testing.assert_allclose(estimates[:, 0, :3] - data[:, :1], expected)
    # Cells that differ only for the estimators see the same data, and the others do not.
    np.testing.assert_array_equal(data[:2], data[2:])
    assert not np.allclose(2 * data[0], data[1])


@pytest.mark.parametrize(
    ("design", "options", "grid", "message"),
    [
        (line, {}, {"bandwith": [1]}, "nothing uses the grid's 'bandwith'"),
        (line, {"bandwidth": 2}, {"bandwidth": [1]}, "nothing uses the grid's 'bandwidth'"),
        (line, {}, {"K": [3]}, "nothing uses the grid's 'K'"),
        (line, {}, {"bandwidth": [-1]}, "'bandwidth' is -1"),
        (line, {"tau": "grid"}, {}, "the grid has no 'tau'"),
        (line, {"K": "grid"}, {"K": [3]}, "K cannot come from the grid"),
        (lambda key, tau: line(key), {}, {"tau": [0.1]}, 'give regression tau="grid"'),
    ],
)
def test_a_value_that_would_go_astray_is_refused(design, options, grid, message):
    with pytest.raises(JaxqrError, match=message):
        study.simulate(design, {"rq": study.regression("rq", **options)}, 1, grid=grid)
