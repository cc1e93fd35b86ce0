"""The profile empirical likelihood estimate of θ (Qin and Lawless 1994).

θ = start + directions @ z, and (z, λ) is the saddle point, lowest in z and highest in λ, of

    L(z, λ) = Σ c_i log(1 + λ'g_i(θ)) + ½ Σ_{j < penalised} z_j².

Gauss–Newton on the quadratic approximation of L, which is finite everywhere, brings z to where
weights exist. Its Hessian then starts BFGS, which is therefore close to Newton's method.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxqr.core.el import solve_el
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.status import Status, first_failure
from jaxqr.core.tolerances import tolerances

# (data, θ) -> (n, r), row by row. To run on NumPy it also needs the method that `slopes` looks for.
MomentFunction = Callable[[Any, Array], Array]

_MOST_STEPS = 100
_SHORTEST_STEP = 2.0**-20
# Gauss–Newton stops at a step of a tenth of a standard error.
_ROUGH_DECREMENT = 1e-2
_ROUNDINGS = 10
# A parameter is identified if the others leave more than so many roundings of its information.
_IDENTIFIED_ROUNDINGS = 1e4

Point = tuple[Array, Array]  # z and λ


class Profile(NamedTuple):
    theta: Array
    shift: Array  # z
    multiplier: Array  # λ at θ
    status: Array
    steps: Array


def slopes(moments: MomentFunction, data: Any, theta: Array, weights: Array) -> Array:
    """Σ w_i ∂g_i/∂θ, as (r, d): by the function's own `slopes` if it has one, or by autodiff."""
    if hasattr(moments, "slopes"):
        return moments.slopes(data, theta, weights)
    xp = namespace(theta, weights)
    return xp.jacobian(lambda theta: xp.over_rows(weights, moments(data, theta)))(theta)


class _Inputs(NamedTuple):
    data: Any
    start: Array
    counts: Array
    directions: Array


@dataclass(frozen=True)
class _Saddle:
    moments: MomentFunction
    penalised: int

    def g(self, z: Array, inputs: _Inputs) -> Array:
        return self.moments(inputs.data, inputs.start + inputs.directions @ z)

    def slopes(self, z: Array, inputs: _Inputs, weights: Array) -> Array:
        theta = inputs.start + inputs.directions @ z
        return slopes(self.moments, inputs.data, theta, weights) @ inputs.directions

    def held(self, z: Array) -> Array:
        """1 for each penalised coordinate, 0 for each free one."""
        return (namespace(z).arange(z.shape[0]) < self.penalised).astype(z.dtype)

    def gradient(self, point: Point, inputs: _Inputs) -> Point:
        (z, multiplier), xp = point, namespace(*point)
        g = self.g(z, inputs)
        weights = inputs.counts / (1 + xp.where(inputs.counts > 0, g @ multiplier, 0))
        in_z = multiplier @ self.slopes(z, inputs, weights) + self.held(z) * z
        return in_z, xp.over_rows(weights, g)

    def solve_linear(self, point: Point, inputs: _Inputs, rhs: Point) -> Point:
        """Solve with L's Hessian by eliminating λ, whose block redundant moments make singular."""
        xp = namespace(*point)
        (zz, zl), (lz, ll) = xp.jacobian(self.gradient)(point, inputs)
        inverse, _ = xp.invert_psd(-ll)
        response = inverse @ lz
        dz = xp.solve_psd(zz + zl @ response, rhs[0] + response.T @ rhs[1])
        return dz, response @ dz - inverse @ rhs[1]


def solve_profile(
    moments: MomentFunction,
    data: Any,
    start: Array,
    counts: Array,
    directions: Array,
    penalised: int,
) -> Profile:
    xp, inputs = namespace(start, counts), _Inputs(data, start, counts, directions)
    saddle, frozen = _Saddle(moments, penalised), xp.stop_gradient(inputs)
    near, hessian, r = _gauss_newton(saddle, frozen)
    inverse, full_rank = xp.invert_psd(hessian)
    inflation = (inverse.diagonal() * hessian.diagonal()).max()
    identified = full_rank & (
        inflation * _IDENTIFIED_ROUNDINGS * tolerances(near.dtype).rounding < 1
    )
    point, searched, steps = _minimise(saddle, frozen, near, inverse, r)

    status = first_failure(
        (~xp.isfinite(hessian + frozen.counts.sum()).all(), Status.NOT_FINITE),
        (~identified, Status.SINGULAR),
        (searched != Status.OK, searched),
    )
    z, multiplier = xp.implicit_root(
        saddle.gradient, saddle.solve_linear, point, inputs, status == Status.OK
    )
    return Profile(start + directions @ z, z, multiplier, status, steps)


class _Rough(NamedTuple):
    z: Array
    hessian: Array
    decrement: Array
    steps: Array


def _gauss_newton(saddle: _Saddle, inputs: _Inputs) -> tuple[Array, Array, int]:
    """Iterated GMM: a rough z, the Hessian there, and the number of moments."""
    xp, rows = namespace(inputs.start, inputs.counts), inputs.counts.sum()
    shares, origin = inputs.counts / rows, xp.zeros_like(inputs.directions[0])
    held = saddle.held(origin)

    def step(state: _Rough) -> _Rough:
        g, slope = saddle.g(state.z, inputs), saddle.slopes(state.z, inputs, shares)
        mean = xp.over_rows(shares, g)
        weighted = rows * xp.solve_psd(xp.gram(g - mean[None, :], shares), slope).T
        hessian, gradient = weighted @ slope + xp.diag(held), weighted @ mean + held * state.z
        inverse, _ = xp.invert_psd(hessian)
        direction = -inverse @ gradient

        def too_long(size: Array) -> Array:
            # Monotonicity in the step's own metric (Deuflhard), which needs no second weighting.
            trial = state.z + size * direction
            after = weighted @ xp.over_rows(shares, saddle.g(trial, inputs)) + held * trial
            return ~(after @ inverse @ after <= -gradient @ direction) & (size > _SHORTEST_STEP)

        size = xp.while_loop(too_long, lambda size: size / 2, 0 * rows + 1)
        return _Rough(state.z + size * direction, hessian, -gradient @ direction, state.steps + 1)

    state = xp.while_loop(
        lambda state: (state.decrement > _ROUGH_DECREMENT) & (state.steps < _MOST_STEPS),
        step,
        _Rough(origin, xp.diag(held), 0 * rows + xp.inf, xp.int32(0)),
    )
    return state.z, state.hessian, saddle.g(origin, inputs).shape[1]


class _Best(NamedTuple):
    z: Array
    multiplier: Array
    value: Array
    gradient: Array
    error: Array  # the gradient's length in standard errors
    inverse: Array  # BFGS's estimate of the inverse Hessian


class _Search(NamedTuple):
    best: _Best
    size: Array  # of the next trial, as a share of the full step
    inner_status: Array
    steps: Array


def _minimise(
    saddle: _Saddle, inputs: _Inputs, near: Array, covariance: Array, r: int
) -> tuple[Point, Array, Array]:
    """BFGS with step halving, in one loop so that the inner solver is compiled once."""
    xp, small = namespace(near), tolerances(near.dtype)
    rounding = _ROUNDINGS * small.rounding * inputs.counts.sum()

    def attempt(search: _Search) -> _Search:
        best = search.best
        z = best.z - search.size * best.inverse @ best.gradient
        inner = solve_el(saddle.g(z, inputs), inputs.counts, best.multiplier)
        value = (inner.statistic + saddle.held(z) @ z**2) / 2
        # λ is at its maximum, so the profile's gradient is L's at fixed λ.
        slope = saddle.slopes(z, inputs, inner.weights * inputs.counts.sum())
        gradient = inner.multiplier @ slope + saddle.held(z) * z
        error = xp.sqrt(abs(gradient @ covariance @ gradient))
        inverse = _bfgs_update(best.inverse, z - best.z, gradient - best.gradient)

        # Once the value is flat to rounding, only the gradient can show progress.
        flat = (value < best.value + rounding) & (error < best.error)
        lower = (value < best.value - rounding) | flat
        trial = _Best(z, inner.multiplier, value, gradient, error, inverse)
        best, size = xp.choose(lower, (trial, 0 * search.size + 1), (best, search.size / 2))
        return _Search(best, size, inner.status, search.steps + 1)

    def unfinished(search: _Search) -> Array:
        moving = (search.best.error > small.half_digits) & (search.size > _SHORTEST_STEP)
        going = xp.isfinite(search.best.value) & moving & (search.steps < _MOST_STEPS)
        return (search.steps == 0) | going

    zero = xp.zeros((), near.dtype)
    first = _Best(near, xp.zeros(r, near.dtype), zero + xp.inf, 0 * near, zero, covariance)
    search = _Search(first, zero + 1, xp.int32(Status.OK), xp.int32(0))
    best, _, inner_status, steps = xp.while_loop(unfinished, attempt, search)
    # Rounding in g can stop the search early, which matters only if it is still far off.
    status = first_failure(
        (~xp.isfinite(best.value) & (inner_status != Status.OK), inner_status),
        (~xp.isfinite(best.value), Status.NOT_FINITE),
        (best.error > small.quarter_digits, Status.OUT_OF_STEPS),
    )
    return (best.z, best.multiplier), status, steps


def _bfgs_update(inverse: Array, move: Array, change: Array) -> Array:
    """The inverse Hessian that maps the gradient's `change` to the `move`, if it curves upwards."""
    xp, curvature = namespace(move), move @ change
    turn = xp.eye(move.shape[0], dtype=move.dtype) - xp.outer(move, change) / curvature
    updated = turn @ inverse @ turn.T + xp.outer(move, move) / curvature
    return xp.choose(curvature > 0, updated, inverse)
