"""Composite quantile regression for any differentiable model, by any optax optimiser.

The intercepts are solved for at every step, so the optimiser sees the model's parameters alone:
its masks fit them, and its step sizes need not suit the units of y.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxqr.core.data import as_floats
from jaxqr.core.losses import composite_loss
from jaxqr.core.missing import skip_missing
from jaxqr.core.numerics import traced
from jaxqr.core.numerics.implicit import void_unless
from jaxqr.core.numerics.meshes import on_any_mesh, varying_like, while_loop
from jaxqr.core.numerics.traced import full_precision
from jaxqr.core.status import Status, first_failure
from jaxqr.core.weighted import level_covariance, smoothed_quantiles, weighted_quantiles
from jaxqr.errors import JaxqrError

_PROBES = 8
_STEPS_A_ROUND = 50


class ModelFit(NamedTuple):
    params: Any  # NaN unless `status` is OK
    intercepts: Array  # (K,); the τ_k quantile of y is predict(params, X) + intercepts[k]
    loss: Array  # with the penalty
    status: Array
    steps: Array
    # The params and intercepts where the optimiser stopped, converged or not. No derivatives.
    last: tuple[Any, Array]


class _Objective(NamedTuple):
    residuals: Callable[[Any], Array]
    penalty: Callable[[Any], ArrayLike]
    taus: Array
    bandwidth: Array
    weights: Array  # summing to 1
    kernel: str

    def loss(self, params: Any, intercepts: Array, residuals: Array | None = None) -> Array:
        r = self.residuals(params) if residuals is None else residuals
        fit = composite_loss(r, intercepts, self.taus, self.bandwidth, self.weights, self.kernel)
        return fit + self.penalty(params)

    def profile(self, params: Any, start: Array) -> tuple[Array, Array]:
        """The loss at the best intercepts, and those. They are optimal, so they add no gradient."""
        residuals = self.residuals(params)
        given = lax.stop_gradient(residuals), self.weights, self.taus
        intercepts = smoothed_quantiles(*given, self.bandwidth, self.kernel, start)
        return self.loss(params, intercepts, residuals), intercepts


class _State(NamedTuple):
    params: Any
    intercepts: Array
    loss: Array
    gradient: Any
    memory: Any  # the optimiser's
    steps: Array


@partial(jax.jit, static_argnames=("predict", "optimizer", "penalty", "kernel"))
@on_any_mesh
@full_precision()
def fit_model(
    predict: Callable[[Any, Any], Array],
    params: Any,
    X: Any,
    y: Any,
    taus: ArrayLike,
    bandwidth: ArrayLike,
    weights: ArrayLike | None = None,
    optimizer: Any = None,
    *,
    penalty: Callable[[Any], ArrayLike] | None = None,
    kernel: str = "logistic",
    tolerance: ArrayLike | None = None,
    max_steps: ArrayLike = 1000,
) -> ModelFit:
    """Minimise `composite_loss(y - predict(params, X), …) + penalty(params)`, from `params`.

    `params` and `X` are any pytrees, and `optimizer` any of optax's (L-BFGS by default). The fit
    has converged when each entry of the gradient is under `tolerance` times its own sampling
    error: by default 1e-6 in float64 and 1e-3 in float32. That makes it a stationary point; only
    for a convex problem need it be the minimum.

    Derivatives are implicit, also in what `predict` and `penalty` close over. They build the dense
    Hessian, so they suit up to a few thousand parameters.
    """
    import optax

    (y,) = as_floats(traced, y)
    params = jax.tree.map(lambda leaf: jnp.asarray(leaf, y.dtype), params)
    taus, bandwidth = jnp.atleast_1d(jnp.asarray(taus, y.dtype)), jnp.asarray(bandwidth, y.dtype)
    weights = jnp.ones_like(y) if weights is None else jnp.asarray(weights, y.dtype)
    shape = (predicted := predict(params, X)).shape
    if not (y.ndim == taus.ndim == 1 and y.size and shape == y.shape == weights.shape):
        raise JaxqrError(
            "predict's result, y and the weights must be (n,), and taus (K,); got "
            f"{shape}, {y.shape}, {weights.shape} and {taus.shape}"
        )
    (X, y), weights = skip_missing((X, y), [predicted, y], weights)
    if tolerance is None:
        tolerance = 1e-6 if y.dtype == jnp.float64 else 1e-3
    objective = _Objective(
        lambda params: y - predict(params, X).astype(y.dtype),
        penalty or (lambda _: 0.0),
        taus,
        bandwidth,
        weights / weights.sum(),
        kernel,
    )
    valid = (bandwidth > 0) & ((taus > 0) & (taus < 1)).all() & (weights >= 0).all()
    optimizer = optax.with_extra_args_support(optax.lbfgs() if optimizer is None else optimizer)

    def solve(_: Any, start: tuple[Any, Array]) -> tuple[Any, Any]:
        state, converged = _descend(
            objective, optimizer, *start, tolerance, jnp.where(valid, max_steps, 0)
        )
        # As floats, since `custom_root` gives these a tangent of their own type.
        report = state.loss, converged.astype(y.dtype), state.steps.astype(jnp.float32)
        return (state.params, state.intercepts), report

    # Unlike `implicit_root`, `custom_root` lets the user's functions close over traced values.
    start = params, weighted_quantiles(objective.residuals(params), objective.weights, taus)
    # Under `shard_map`, a gradient in shared parameters would be summed over the devices' fits.
    start = varying_like(start, objective.loss(*start))
    gradient = jax.grad(lambda root: objective.loss(*root))
    root, report = lax.custom_root(
        gradient, lax.stop_gradient(start), solve, _solve_with_hessian, has_aux=True
    )
    loss, converged, steps = lax.stop_gradient(report)
    status = first_failure(
        (~(valid & jnp.isfinite(loss)), Status.NOT_FINITE), (converged == 0, Status.OUT_OF_STEPS)
    )
    params, intercepts = void_unless(status == Status.OK, root)
    loss, last = objective.loss(params, intercepts), lax.stop_gradient(root)
    return ModelFit(params, intercepts, loss, status, steps.astype(jnp.int32), last)


def _descend(
    objective: _Objective, optimizer: Any, params: Any, start: Array, tolerance: Any, most: Array
) -> tuple[_State, Array]:
    """Optimise in rounds. Each first measures the gradient's sampling error, which drifts."""

    def at(params: Any, start: Array, memory: Any, steps: Array) -> _State:
        (loss, intercepts), gradient = jax.value_and_grad(objective.profile, has_aux=True)(
            params, start
        )
        return _State(params, intercepts, loss, gradient, memory, steps)

    def step(state: _State) -> _State:
        updates, memory = optimizer.update(
            state.gradient,
            state.memory,
            state.params,
            value=state.loss,
            grad=state.gradient,
            value_fn=lambda params: objective.profile(params, state.intercepts)[0],
        )
        params = jax.tree.map(lambda p, u: (p + u).astype(p.dtype), state.params, updates)
        return at(params, state.intercepts, memory, state.steps + 1)

    def one_round(carry: tuple[_State, Array, Array]) -> tuple[_State, Array, Array]:
        first, _, _ = carry
        allowed = tolerance * _sampling_error(objective, first.params)
        limit = jnp.minimum(first.steps + _STEPS_A_ROUND, most)

        def small(state: _State) -> Array:
            return (jnp.abs(ravel_pytree(state.gradient)[0]) <= allowed).all()

        def unfinished(state: _State) -> Array:
            return ~small(state) & jnp.isfinite(state.loss) & (state.steps < limit)

        state = while_loop(unfinished, step, first)
        return state, small(first), state.steps > first.steps

    first = at(params, start, optimizer.init(params), jnp.int32(0))
    carry = first, jnp.bool(False), jnp.bool(True)
    state, converged, _ = while_loop(lambda carry: carry[2], one_round, carry)
    return state, converged


def _sampling_error(objective: _Objective, params: Any) -> Array:
    """About each gradient entry's standard deviation, had the rows' scores been drawn afresh.

    Random probes estimate it with no Jacobian. It has the gradient's units, so the test of
    convergence depends on neither y's units nor the parameters'.
    """
    taus, weights = objective.taus, objective.weights
    variance = level_covariance(taus).mean()
    probes = jax.random.normal(jax.random.key(0), (_PROBES, len(weights)), weights.dtype)
    pull_back = jax.vjp(objective.residuals, params)[1]
    gradients = jax.vmap(lambda probe: ravel_pytree(pull_back(weights * probe))[0])(probes)
    return jnp.sqrt(variance * (gradients**2).mean(axis=0))


def _solve_with_hessian(product: Callable[[Any], Any], rhs: Any) -> Any:
    """A pseudo-inverse, since a model's own bias and the intercepts can trade places."""
    flat, unflatten = ravel_pytree(rhs)
    identity = jnp.eye(flat.size, dtype=flat.dtype)
    hessian = jax.vmap(lambda v: ravel_pytree(product(unflatten(v)))[0])(identity)
    diagonal = lax.stop_gradient(jnp.abs(jnp.diag(hessian)))
    scale = lax.rsqrt(jnp.where(diagonal > 0, diagonal, 1))
    cutoff = float(jnp.finfo(flat.dtype).eps) ** 0.75
    inverse = jnp.linalg.pinv(hessian * jnp.outer(scale, scale), rtol=cutoff, hermitian=True)
    return unflatten(scale * (inverse @ (scale * flat)))
