"""Empirical likelihood weights, by Newton's method on the dual.

Maximising Σ c_i log w_i subject to Σ w_i = 1 and Σ w_i g_i = 0 gives w_i = c_i / (Σc · z_i) with
z_i = 1 + λ'g_i, where λ maximises the concave dual Σ c_i log z_i (Owen 2001).

A Newton step changes each z_i by a share x_i, with Σ c_i x_i = Σ c_i x_i². As log(1 + x) exceeds
x − 0.88 x² for x ≥ −0.6, a step cut so that no z_i loses more than 60% raises the dual. So the loop
needs no line search, takes no logarithm, and never leaves the domain. A step with no x_i below 0
is a plane that separates 0 from the g_i: it proves that no weights exist.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxqr.core.arrays import as_floats, full_precision
from jaxqr.core.implicit import implicit_root
from jaxqr.core.linalg import gram, solve_psd
from jaxqr.core.loops import iterate
from jaxqr.core.status import Status, first_failure
from jaxqr.errors import JaxqrError

_MOST_STEPS = 200
_LARGEST_LOSS = 0.6


class ELWeights(NamedTuple):
    weights: Array  # (n,), summing to 1
    multiplier: Array  # λ
    statistic: Array  # 2 Σ c_i log(1 + λ'g_i)
    status: Array
    steps: Array


class _State(NamedTuple):
    multiplier: Array
    steps: Array
    done: Array


@jax.jit
@full_precision
def el_weights(
    g: ArrayLike, base_weights: ArrayLike | None = None, *, start: ArrayLike | None = None
) -> ELWeights:
    """The weights nearest to `base_weights`, in likelihood, under which the rows of g average 0.

    g is (n, r), or (n,) for one moment. Moments may be redundant and of any size. Where 0 is not
    inside the convex hull of the rows that carry weight, the status is INFEASIBLE. `start` is a
    guess at the multiplier.

    >>> [round(w, 4) for w in el_weights(jnp.array([-1.0, 3.0])).weights.tolist()]
    [0.75, 0.25]
    """
    (g,) = as_floats(g)
    g = g[:, None] if g.ndim == 1 else g
    counts = jnp.asarray(jnp.ones(g.shape[:1]) if base_weights is None else base_weights, g.dtype)
    if g.ndim != 2 or counts.shape != g.shape[:1]:
        raise JaxqrError(
            f"el_weights needs g of shape (n, r) and n weights; got {g.shape} and {counts.shape}"
        )
    shares = counts / counts.sum()
    multiplier, status, steps = _solve(*lax.stop_gradient((g, shares, start)))
    multiplier = implicit_root(_imbalance, _solve_linear, multiplier, (g, shares), status == 0)
    z = _denominators(multiplier, g, shares)
    weights = shares / z
    return ELWeights(weights / weights.sum(), multiplier, 2 * counts @ jnp.log(z), status, steps)


def _denominators(multiplier: Array, g: Array, shares: Array) -> Array:
    # A row without weight may lie outside the dual's domain.
    z = 1 + g @ multiplier
    return jnp.where((shares == 0) & (z <= 0), 1, z)


def _imbalance(multiplier: Array, data: tuple[Array, Array]) -> Array:
    g, shares = data
    return shares / _denominators(multiplier, g, shares) @ g


def _solve_linear(multiplier: Array, data: tuple[Array, Array], rhs: Array) -> Array:
    g, shares = data
    return -solve_psd(gram(g, shares / _denominators(multiplier, g, shares) ** 2), rhs)


def _step(state: _State, data: tuple[Array, Array]) -> _State:
    g, shares = data
    eps = jnp.finfo(g.dtype).eps
    inverse_z = jnp.where(shares > 0, 1 / (1 + g @ state.multiplier), 0)
    weights = shares * inverse_z
    direction = solve_psd(gram(g, weights * inverse_z), weights @ g)
    change = g @ direction * inverse_z
    loss, gain = -change.min(), change.max()
    converged = jnp.maximum(loss, gain) <= 4 * eps**0.5
    separated = loss <= eps**0.7 * gain
    length = _LARGEST_LOSS / jnp.maximum(loss, _LARGEST_LOSS)
    done = converged | separated | jnp.isnan(loss) | (state.steps + 1 >= _MOST_STEPS)
    return _State(state.multiplier + length * direction, state.steps + 1, done)


def _solve(g: Array, shares: Array, start: ArrayLike | None) -> tuple[Array, Array, Array]:
    multiplier = jnp.zeros(g.shape[1], g.dtype)
    if start is not None:
        start = jnp.asarray(start, g.dtype)
        multiplier = jnp.where(_denominators(start, g, shares).min() > 0.01, start, multiplier)
    state = _State(multiplier, jnp.int32(0), jnp.array(False))
    state = iterate(_step, state, (g, shares), work=g.shape[0] * (g.shape[1] + 2) * 2)

    # Only the weights themselves can tell success: the steps also shrink as λ runs off to infinity.
    weights = shares / _denominators(state.multiplier, g, shares)
    tolerance = jnp.finfo(g.dtype).eps ** 0.65
    balanced = jnp.all(jnp.abs(weights @ g) <= tolerance * (weights @ jnp.abs(g)))
    solved = balanced & (jnp.abs(weights.sum() - 1) <= tolerance)
    status = first_failure(
        (~(jnp.isfinite(g).all() & jnp.all(shares >= 0)), Status.NOT_FINITE),
        (~solved & (state.steps >= _MOST_STEPS), Status.OUT_OF_STEPS),
        (~solved, Status.INFEASIBLE),
    )
    return state.multiplier, status, state.steps
