import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from compiling import jit_light
from scipy import optimize

from jaxqr import JaxqrError
from jaxqr.core import Status
from jaxqr.core.solvers.any_model import fit_model

pytestmark = pytest.mark.usefixtures("x64")

rng = np.random.default_rng(0)
AGE = rng.uniform(0, 5, 60)
Y = 3 * (1 - np.exp(-0.8 * AGE)) + 0.2 * rng.standard_t(3, 60)
WEIGHTS = rng.uniform(0.5, 2, 60)
TAUS = np.array([0.25, 0.5, 0.75])
START = {"limit": 1.0, "rate": 1.0}


def growth(params, age):
    return params["limit"] * (1 - jnp.exp(-params["rate"] * age))


def by_scipy(y=Y, bandwidth=0.1, ridge=0.0):
    """The root of the loss's gradient, written out by hand: limit, rate and the intercepts."""

    def gradient(at):
        limit, rate, *intercepts = at
        decay = np.exp(-rate * AGE)
        u = (y - limit * (1 - decay))[:, None] - intercepts
        score = (WEIGHTS / WEIGHTS.sum())[:, None] * (1 / (1 + np.exp(u / bandwidth)) - TAUS) / 3
        by_row = score.sum(axis=1)
        by_rate = by_row @ (limit * AGE * decay) + 2 * ridge * rate
        return [by_row @ (1 - decay), by_rate, *score.sum(axis=0)]

    return optimize.fsolve(gradient, [3, 0.8, -0.1, 0, 0.1], xtol=1e-12)


def flat(params, intercepts):
    return jnp.stack([params["limit"], params["rate"], *intercepts.T], axis=-1)


def test_lanes_converge_or_fail_on_their_own():
    def fit(y, bandwidth, steps):
        return fit_model(growth, START, AGE, y, TAUS, bandwidth, WEIGHTS, max_steps=steps)

    ys = np.stack([Y, 1e4 * Y, Y, np.where(AGE > 4, np.nan, Y), Y])
    found = jax.vmap(fit)(ys, np.array([0.1, 1e3, 0.1, 0.1, 0]), np.array([500, 500, 2, 500, 500]))
    statuses = [Status.OK] * 2 + [Status.OUT_OF_STEPS] + [Status.NOT_FINITE] * 2
    assert found.status.tolist() == statuses
    values = flat(found.params, found.intercepts)
    np.testing.assert_allclose(values[0], by_scipy(), atol=1e-6)
    np.testing.assert_allclose(values[1] / np.array([1e4, 1, 1e4, 1e4, 1e4]), by_scipy(), atol=1e-6)
    assert np.isnan(values[2:]).all()
    assert found.steps[2] == 2
    assert np.isfinite(flat(*found.last)[2]).all()


def test_an_optimiser_masked_by_the_parameters_in_float32():
    optimizer = optax.multi_transform(
        {"a": optax.adam(0.05), "b": optax.adam(0.02)}, {"limit": "a", "rate": "b"}
    )
    age, y = AGE.astype(np.float32), Y.astype(np.float32)
    found = fit_model(growth, START, age, y, TAUS, 0.1, WEIGHTS, optimizer)
    assert (found.status, found.loss.dtype) == (Status.OK, np.float32)
    np.testing.assert_allclose(flat(found.params, found.intercepts), by_scipy(), atol=1e-3)


def test_derivatives_with_a_redundant_bias_and_a_penalty_that_closes_over_its_weight():
    direction = np.cos(np.arange(60))

    def quantile_at_two(point):
        shift, bandwidth, ridge = point
        found = fit_model(
            lambda params, age: growth(params, age) + params["bias"],
            START | {"bias": 0.0},
            *(AGE, Y + shift * direction, TAUS, bandwidth, WEIGHTS),
            penalty=lambda params: ridge * params["rate"] ** 2,
            tolerance=1e-8,
        )
        return growth(found.params, 2.0) + found.params["bias"] + found.intercepts[2]

    def expected(point):
        limit, rate, *intercepts = by_scipy(Y + point[0] * direction, *point[1:])
        return limit * (1 - np.exp(-2 * rate)) + intercepts[2]

    def differences(function, point, step):
        moves = step * np.eye(3)
        return np.array([function(point + m) - function(point - m) for m in moves]) / (2 * step)

    point = np.array([0.0, 0.1, 0.01])
    second, first = jit_light(
        jax.jacfwd(lambda p: (jax.grad(quantile_at_two)(p),) * 2, has_aux=True)
    )(point)
    np.testing.assert_allclose(first, differences(expected, point, 1e-6), rtol=1e-5)
    by_differences = differences(lambda p: differences(expected, p, 3e-5), point, 3e-5)
    np.testing.assert_allclose(second, by_differences, rtol=1e-4, atol=1e-5)


def test_a_column_of_predictions_is_refused():
    with pytest.raises(JaxqrError, match=r"got \(60, 1\), \(60,\)"):
        fit_model(growth, START, AGE[:, None], Y, TAUS, 0.1)
