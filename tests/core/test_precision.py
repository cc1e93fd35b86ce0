"""On a GPU a float32 product at the default precision keeps ten bits. The core has none."""

import re

import jax
import numpy as np
import pytest

from jaxqr import core
from jaxqr.core.numerics import traced

WIDE = np.random.default_rng(0).normal(size=(60, 33)).astype(np.float32)
X, Y, TAUS = WIDE[:, :5], WIDE[:, 5], np.float32([0.3, 0.6])
ZEROS = np.zeros(5, np.float32)

# Each is a function of one vector, which enters as data and as weights.
FUNCTIONS = {
    "exact": lambda w: core.fit_exact(X * w[:, None], Y * w, TAUS, w).slopes,
    "wide": lambda w: core.fit_exact(WIDE, Y * w, 0.5, w).slopes,
    "smoothed": lambda w: core.fit_smoothed(X * w[:, None], Y, TAUS, 0.2, w).slopes,
    "exact lasso": lambda w: core.fit_exact(X * w[:, None], Y * w, 0.5, w, l1=0.1).slopes,
    "smoothed lasso": lambda w: core.fit_smoothed(X * w[:, None], Y, 0.5, 0.2, w, l1=0.1).slopes,
    "bandwidth": lambda w: core.default_bandwidth(X, Y, w) * w,
    "el": lambda w: core.el_weights(X * w[:, None], w).weights,
    "profile": lambda w: core.profile_theta(lambda X, t: X - t, X * w[:, None], ZEROS[:1], w).theta,
    "model": lambda w: core.fit_model(lambda b, X: X @ b, ZEROS, X, Y * w, 0.5, 0.2, w).params,
    "loss": lambda w: core.composite_loss(Y * w, ZEROS[:2], TAUS, 0.2, w),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_transform_loses_full_precision(name, monkeypatch):
    """A rule for `vmap` or for a derivative is traced late, so every one of them is nested here."""
    monkeypatch.setattr(traced, "for_accelerator", lambda: True)
    gradient = jax.grad(lambda w: (jax.vmap(FUNCTIONS[name])(w) ** 2).sum())
    nested = jax.jit(jax.vmap(lambda w: jax.jvp(gradient, (w,), (w,))))
    lowered = nested.trace(np.ones((2, 3, 60), np.float32)).lower(lowering_platforms=("cuda",))
    products = re.findall(r"stablehlo.dot_general.*", lowered.as_text())
    assert products
    assert [each for each in products if "[HIGHEST, HIGHEST]" not in each] == []
