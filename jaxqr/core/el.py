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

from jaxqr.core.numerics.arrays import as_floats, full_precision
from jaxqr.core.numerics.implicit import implicit_root
from jaxqr.core.numerics.linalg import gram, solve_psd
from jaxqr.core.numerics.loops import iterate
from jaxqr.core.status import Status, first_failure
from jaxqr.errors import JaxqrError

_MOST_STEPS = 200
_LARGEST_LOSS = 0.6
# `solve_psd` skips a moment that the others explain but for this share, in float64.
_REDUNDANT = 2.0**-22


class ELWeights(NamedTuple):
    weights: Array  # (n,), summing to 1
    multiplier: Array  # λ
    statistic: Array  # 2 Σ c_i log(1 + λ'g_i)
    status: Array
    steps: Array


_Data = tuple[Array, Array]  # the moments (r, n), and base weights that sum to 1


class _State(NamedTuple):
    multiplier: Array
    steps: Array
    converged: Array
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
    # As (r, n), since vector instructions want the long axis last.
    data = g.T, counts / counts.sum()
    multiplier, status, steps = _solve(*lax.stop_gradient((data, start)))
    multiplier = implicit_root(_imbalance, _solve_linear, multiplier, data, status == 0)
    z = _denominators(multiplier, data)
    weights = data[1] / z
    return ELWeights(weights / weights.sum(), multiplier, 2 * counts @ jnp.log(z), status, steps)


def _denominators(multiplier: Array, data: _Data) -> Array:
    # A row without weight may lie outside the dual's domain.
    z = 1 + multiplier @ data[0]
    return jnp.where((data[1] == 0) & (z <= 0), 1, z)


def _imbalance(multiplier: Array, data: _Data) -> Array:
    moments, shares = data
    return moments @ (shares / _denominators(multiplier, data))


def _solve_linear(multiplier: Array, data: _Data, rhs: Array) -> Array:
    moments, shares = data
    return -solve_psd(gram(moments.T, shares / _denominators(multiplier, data) ** 2), rhs)


def _step(state: _State, data: _Data) -> _State:
    moments, shares = data
    eps = jnp.finfo(shares.dtype).eps
    inverse_z = 1 / (1 + state.multiplier @ moments)
    weights = shares * inverse_z
    imbalance = moments @ weights
    direction = solve_psd(gram(moments.T, weights * inverse_z), imbalance)
    loss = -(direction @ moments * inverse_z).min()
    # Σ c x², which is about the share of the imbalance that this step leaves.
    decrement = direction @ imbalance
    converged = (decrement <= eps**0.85) & (loss <= eps**0.25)
    separated = loss <= eps**0.7 * jnp.sqrt(decrement)
    length = _LARGEST_LOSS / jnp.maximum(loss, _LARGEST_LOSS)
    done = converged | separated | jnp.isnan(loss) | (state.steps + 1 >= _MOST_STEPS)
    return _State(state.multiplier + length * direction, state.steps + 1, converged, done)


def _solve(data: _Data, start: ArrayLike | None) -> tuple[Array, Array, Array]:
    moments, shares = data
    multiplier = jnp.zeros_like(moments[:, 0])
    if start is not None:
        start = jnp.asarray(start, shares.dtype)
        multiplier = jnp.where(_denominators(start, data).min() > 0.01, start, multiplier)
    state = _State(multiplier, jnp.int32(0), jnp.array(False), jnp.array(False))
    # With its moments at 0, a row without weight never bounds a step.
    live = jnp.where(shares[None, :] > 0, moments, 0), shares
    state = iterate(_step, state, live, work=2 * moments.size + 4 * shares.size)

    # Only the weights themselves can tell success: the steps also shrink as λ runs off to infinity.
    z, eps = _denominators(state.multiplier, data), jnp.finfo(shares.dtype).eps
    weights, tolerance = shares / z, eps**0.65
    # Convergence vouches for all but the skipped moments, such as a total kept in single precision.
    allowed = jnp.maximum(tolerance, _REDUNDANT * state.converged.astype(z.dtype))
    balanced = jnp.all(jnp.abs(moments @ weights) <= allowed * (jnp.abs(moments) @ weights))
    solved = balanced & (jnp.abs(weights.sum() - 1) <= tolerance)
    # The root of a negative weight is NaN, so one product tests every input.
    valid = jnp.isfinite(jnp.abs(moments) @ jnp.sqrt(shares)).all()
    # With 0 on the hull's edge, λ grows until rounding stalls it.
    unfinished = (state.steps >= _MOST_STEPS) & (z.max() < eps**-0.33)
    status = first_failure(
        (~valid, Status.NOT_FINITE),
        (~solved & unfinished, Status.OUT_OF_STEPS),
        (~solved, Status.INFEASIBLE),
    )
    return state.multiplier, status, state.steps
