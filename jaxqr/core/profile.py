"""The profile empirical likelihood estimate of θ (Qin and Lawless 1994).

θ = start + directions @ z, and (z, λ) is the saddle point, lowest in z and highest in λ, of

    L(z, λ) = Σ c_i log(1 + λ'g_i(θ)) + ½ Σ_{j < penalised} z_j².

Gauss–Newton on the quadratic approximation of L, which is finite everywhere, brings z to where
weights exist. Its Hessian then whitens z, so that L-BFGS starts close to Newton's method.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxqr.core.el import el_weights
from jaxqr.core.numerics.arrays import full_precision
from jaxqr.core.numerics.implicit import implicit_root
from jaxqr.core.numerics.linalg import gram, invert_psd, solve_psd
from jaxqr.core.status import Status, first_failure

_MAX_STEPS = 100
_SHORTEST_STEP = 2.0**-20


class Profile(NamedTuple):
    theta: Array
    shift: Array  # z
    multiplier: Array  # λ at θ
    status: Array
    steps: Array


class _Inputs(NamedTuple):
    data: Any
    start: Array
    counts: Array
    directions: Array


@dataclass(frozen=True)
class _Saddle:
    moments: Callable[[Any, Array], Array]
    penalised: int

    def g(self, z: Array, inputs: _Inputs) -> Array:
        return self.moments(inputs.data, inputs.start + inputs.directions @ z)

    def held(self, z: Array) -> Array:
        """1 for each penalised coordinate, 0 for each free one."""
        return (jnp.arange(z.shape[0]) < self.penalised).astype(z.dtype)

    def value(self, point: tuple[Array, Array], inputs: _Inputs) -> Array:
        z, multiplier = point
        tilt = jnp.where(inputs.counts > 0, self.g(z, inputs) @ multiplier, 0)
        return inputs.counts @ jnp.log1p(tilt) + self.held(z) @ z**2 / 2

    def solve_linear(
        self, point: tuple[Array, Array], inputs: _Inputs, rhs: tuple[Array, Array]
    ) -> tuple[Array, Array]:
        """Solve with L's Hessian by eliminating λ, whose block redundant moments make singular."""
        (zz, zl), (lz, ll) = jax.hessian(self.value)(point, inputs)
        inverse, _ = invert_psd(-ll)
        response = inverse @ lz
        dz = solve_psd(zz + zl @ response, rhs[0] + response.T @ rhs[1])
        return dz, response @ dz - inverse @ rhs[1]


@full_precision
def profile_theta(
    moments: Callable[[Any, Array], Array],
    data: Any,
    start: Array,
    base_weights: Array | None = None,
    directions: Array | None = None,
    penalised: int = 0,
) -> Profile:
    """The θ whose empirical likelihood under E moments(data, θ) = 0 is highest.

    θ moves from `start` along the columns of `directions`, by default freely. Where the first
    `penalised` columns are a root of U, `start` acts as an outside estimate with covariance U, and
    `base_weights` must sum to the number of rows that the sample counts for.

    The result has implicit derivatives in `data`, `start`, `base_weights` and `directions`.
    `moments` must get every traced value through `data`.
    """
    shape = jax.eval_shape(moments, data, start)
    start = jnp.asarray(start, shape.dtype)
    inputs = _Inputs(
        data,
        start,
        jnp.ones(shape.shape[0], shape.dtype) if base_weights is None else base_weights,
        jnp.eye(start.shape[0], dtype=shape.dtype) if directions is None else directions,
    )
    saddle, frozen = _Saddle(moments, penalised), lax.stop_gradient(inputs)

    near, hessian = _gauss_newton(saddle, frozen)
    scale = jnp.sqrt(jnp.diag(hessian))
    factor = jnp.linalg.cholesky(hessian / jnp.outer(scale, scale))
    identified = jnp.all(jnp.diag(factor) > 100 * jnp.finfo(shape.dtype).eps ** 0.5)
    whiten = solve_triangular(factor, jnp.diag(1 / scale), lower=True).T
    point, searched, steps = _minimise(saddle, frozen, near, whiten, shape.shape[1])

    status = first_failure(
        (~jnp.all(jnp.isfinite(hessian)), Status.NOT_FINITE),
        (~identified, Status.SINGULAR),
        (searched != Status.OK, searched),
    )
    z, multiplier = implicit_root(
        jax.grad(saddle.value), saddle.solve_linear, point, inputs, status == Status.OK
    )
    return Profile(start + inputs.directions @ z, z, multiplier, status, steps)


def _gauss_newton(saddle: _Saddle, inputs: _Inputs) -> tuple[Array, Array]:
    """Iterated GMM: z to a tenth of a standard error, and the Hessian there."""
    rows = inputs.counts.sum()
    shares = inputs.counts / rows
    origin = jnp.zeros_like(inputs.directions[0])
    held = saddle.held(origin)

    def mean(z: Array) -> Array:
        return shares @ saddle.g(z, inputs)

    def step(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        z, _, _, steps = state
        centred = saddle.g(z, inputs) - mean(z)[None, :]
        slope = jax.jacfwd(mean)(z)
        weighted = rows * solve_psd(gram(centred, shares), slope).T
        hessian = weighted @ slope + jnp.diag(held)
        gradient = weighted @ mean(z) + held * z
        inverse, _ = invert_psd(hessian)
        direction = -inverse @ gradient

        def too_long(size: Array) -> Array:
            # Monotonicity in the step's own metric (Deuflhard), which needs no second weighting.
            trial = z + size * direction
            after = weighted @ mean(trial) + held * trial
            shrinks = after @ inverse @ after <= -gradient @ direction
            return ~shrinks & (size > _SHORTEST_STEP)

        size = lax.while_loop(too_long, lambda size: size / 2, jnp.ones_like(rows))
        return z + size * direction, hessian, -gradient @ direction, steps + 1

    z, hessian, _, _ = lax.while_loop(
        lambda state: (state[2] > 1e-2) & (state[3] < _MAX_STEPS),
        step,
        (origin, jnp.diag(held), jnp.full_like(rows, jnp.inf), jnp.int32(0)),
    )
    return z, hessian


class _Search(NamedTuple):
    position: Array  # whitened, so in standard errors
    value: Array
    gradient: Array
    multiplier: Array
    direction: Array
    memory: Any


def _minimise(
    saddle: _Saddle, inputs: _Inputs, near: Array, whiten: Array, r: int
) -> tuple[tuple[Array, Array], Array, Array]:
    """L-BFGS with step halving, in one loop so that the inner solver is compiled once."""
    import optax

    optimiser = optax.scale_by_lbfgs(memory_size=8, scale_init_precond=False)
    eps = jnp.finfo(near.dtype).eps
    rounding = 10 * eps * inputs.counts.sum()

    def attempt(state: tuple[_Search, Array, Array, Array]) -> tuple[_Search, Array, Array, Array]:
        best, size, _, steps = state
        position = best.position + size * best.direction
        inner = el_weights(
            saddle.g(near + whiten @ position, inputs), inputs.counts, start=best.multiplier
        )
        # λ is at its maximum, so the profile's gradient is L's at fixed λ.
        value, gradient = jax.value_and_grad(
            lambda u: saddle.value((near + whiten @ u, inner.multiplier), inputs)
        )(position)
        scaled, memory = optimiser.update(gradient, best.memory, position)
        direction = -jnp.where(scaled @ gradient > 0, scaled, gradient)
        trial = _Search(position, value, gradient, inner.multiplier, direction, memory)

        # Once the value is flat to rounding, only the gradient can show progress.
        lower = (value < best.value - rounding) | (
            (value < best.value + rounding) & (gradient @ gradient < best.gradient @ best.gradient)
        )
        best = jax.tree.map(lambda new, old: jnp.where(lower, new, old), trial, best)
        return best, jnp.where(lower, 1, size / 2), inner.status, steps + 1

    def unfinished(state: tuple[_Search, Array, Array, Array]) -> Array:
        best, size, _, steps = state
        moving = (jnp.linalg.norm(best.gradient) > eps**0.5) & (size > _SHORTEST_STEP)
        return (steps == 0) | (jnp.isfinite(best.value) & moving & (steps < _MAX_STEPS))

    zero, one = jnp.zeros_like(near), jnp.ones((), near.dtype)
    first = _Search(zero, one * jnp.inf, zero, jnp.zeros(r, near.dtype), zero, optimiser.init(zero))
    best, _, inner_status, steps = lax.while_loop(
        unfinished, attempt, (first, one, jnp.int32(Status.OK), jnp.int32(0))
    )
    # Rounding in g can stop the search early, which matters only if it is still far off.
    status = first_failure(
        (~jnp.isfinite(best.value) & (inner_status != Status.OK), inner_status),
        (~jnp.isfinite(best.value), Status.NOT_FINITE),
        (jnp.linalg.norm(best.gradient) > eps**0.25, Status.OUT_OF_STEPS),
    )
    return (near + whiten @ best.position, best.multiplier), status, steps
