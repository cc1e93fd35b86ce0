"""The hot programs lower for CUDA and never call back to the host. No GPU is needed."""

from functools import partial

import jax
import numpy as np
import pytest

from jaxqr.core.numerics import traced
from jaxqr.core.numerics.traced import full_precision
from jaxqr.estimation.bootstrap import bootstrap_draws
from jaxqr.estimation.estimator import estimate
from jaxqr.estimation.problem import Problem
from jaxqr.study.config import find, read
from jaxqr.study.configured import plan

pytestmark = pytest.mark.usefixtures("x64")


def assert_stays_on_device(function, *arguments):
    leaves, tree = jax.tree.flatten(arguments)
    function = full_precision()(function)
    flat = jax.jit(lambda *leaves: jax.tree.leaves(function(*jax.tree.unflatten(tree, leaves))))
    text = jax.export.export(flat, platforms=["cuda"])(*leaves).mlir_module()
    assert "stablehlo.while" in text
    assert not any(word in text for word in ["callback", "infeed", "outfeed", "stablehlo.send"])
    return text


@pytest.mark.parametrize("name", ["paper", "paper_as_published"])
def test_a_studys_replicates(name):
    program = plan(read(find(name), None, None, None)).programs[0]
    key = jax.random.key(0)
    assert_stays_on_device(jax.vmap(program.replicate, (0, None, None)), program.values, key, key)


@pytest.mark.parametrize("smoothing", ["exact", "auto"])
def test_a_large_float32_fit_and_its_draws_ask_for_full_precision(smoothing):
    n, shape = 2**20, partial(jax.ShapeDtypeStruct, dtype=np.float32)
    problem = Problem(shape((n, 20)), shape((n,)), shape((1,)), shape((n,)), smoothing=smoothing)

    def fit_and_draws(problem, seed):
        return bootstrap_draws(problem, estimate(problem), seed, jax.numpy.arange(8))

    text = assert_stays_on_device(fit_and_draws, problem, np.uint64(0))
    assert 0 < text.count("stablehlo.dot_general") == text.count("precision = [HIGHEST, HIGHEST]")


def test_an_accelerators_inverse_and_its_derivative(monkeypatch):
    monkeypatch.setattr(traced, "for_accelerator", lambda: True)
    roots = np.random.default_rng(0).normal(size=(2, 6, 12))
    roots[1, 4] = roots[1, 0] - roots[1, 2]
    matrices = roots @ roots.mT
    inverses, full_rank = jax.jit(jax.vmap(traced.invert_psd))(matrices)
    assert full_rank.tolist() == [True, False]
    np.testing.assert_allclose(matrices @ inverses @ matrices, matrices, atol=1e-10)
    gradient = jax.jit(jax.grad(lambda matrix: traced.invert_psd(matrix)[0].trace()))(matrices[0])
    np.testing.assert_allclose(gradient, -inverses[0] @ inverses[0], atol=1e-12)


def test_an_accelerator_solves_levels_side_by_side(monkeypatch):
    monkeypatch.setattr(traced, "for_accelerator", lambda: True)
    x, y = np.random.default_rng(0).normal(size=(2, 50))
    problem = Problem(x[:, None], y, np.array([0.2, 0.5, 0.7]), np.ones(50), smoothing="auto")
    with np.errstate(all="ignore"):
        expected = estimate(problem).coefficients
    np.testing.assert_allclose(jax.jit(estimate)(problem).coefficients, expected, atol=1e-8)
