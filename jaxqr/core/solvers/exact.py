"""Exact quantile and composite quantile regression: a smoothed start, a simplex finish, a proof."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxqr.core.data import Data, Fit, Start, as_data
from jaxqr.core.losses import check_loss
from jaxqr.core.numerics.arrays import full_precision
from jaxqr.core.numerics.implicit import implicit_root
from jaxqr.core.numerics.rows import scramble
from jaxqr.core.pilot import bandwidth_rule, fit_pilot
from jaxqr.core.solvers.newton import ROUGH, minimise
from jaxqr.core.solvers.simplex import PINNED, Pairs, Vertex, Walk, descend, rounding, violations
from jaxqr.core.solvers.working_set import descend_nearby, residuals_at, working_rows
from jaxqr.core.status import Status, first_failure


@partial(jax.jit, static_argnames="intercept")
@full_precision
def fit_exact(
    X: ArrayLike,
    y: ArrayLike,
    taus: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    intercept: bool = True,
) -> Fit:
    """Minimise Σ_k Σ_i w_i ρ_τk(y_i − b_k − x_i'β) over b and β.

    X has no intercept column; `intercept=False` holds b at 0. The result is a vertex with a
    certified duality gap; where the optimum is not unique, it is one of them. Its derivatives are
    those of the rows that it passes through, so they are 0 in the weights and the levels.

    >>> x, y = jnp.array([0.0, 1.0, 2.0, 3.0, 4.0]), jnp.array([1.0, 3.0, 50.0, 7.0, 9.0])
    >>> round(float(fit_exact(x, y, 0.5).slopes[0]), 3)
    2.0
    """
    data = as_data(X, y, taus, weights)
    return solve_exact(data, fit_pilot(data, intercept), intercept)[0]


def solve_exact(data: Data, start: Start, intercept: bool) -> tuple[Fit, Array]:
    """`fit_exact` from a given start, and whether the optimum is certainly the only one."""
    fit, members, unique = _solve(*lax.stop_gradient((data, start)), intercept)
    args = (data.X, data.y, members)
    intercepts, slopes = implicit_root(_basis_residuals, None, fit[:2], args, fit.status == 0)
    return fit._replace(intercepts=intercepts, slopes=slopes), unique


def _basis_residuals(root: tuple[Array, Array], args: tuple[Array, ...]) -> tuple[Array, Array]:
    (intercepts, slopes), (X, y, (level, row)) = root, args
    gaps = intercepts[level] + jnp.where(row == PINNED, 0, X[row] @ slopes - y[row])
    return gaps[: intercepts.shape[0]], gaps[intercepts.shape[0] :]


def _solve(data: Data, start: Start, intercept: bool) -> tuple[Fit, Array, Array]:
    data, (n, p), levels = data._replace(X=start.centred(data.X)), data.X.shape, data.taus.shape[0]
    bandwidth, centred = bandwidth_rule(start.scale, data), start._replace(centre=None)
    smooth, metric = minimise(data, bandwidth, centred, ROUGH, "logistic", intercept)
    hopeless = (smooth.status == Status.NOT_FINITE) | (smooth.status == Status.SINGULAR)

    origin = jnp.concatenate([smooth.intercepts, smooth.slopes])
    rows = jnp.arange(n, dtype=jnp.int32)[None]
    pull = jnp.zeros_like(origin) if data.pull is None else data.pull
    pairs = Pairs(data.X, data.weights[None], rows, data.taus, metric.matrix, pull)
    fitted = data.X @ smooth.slopes
    y = (data.y - fitted)[None, :] - smooth.intercepts[:, None]
    # Ties would stall the pivots. They are broken in the 11th digit, for the choice of basis only.
    noise = scramble(jnp.arange(y.size).reshape(y.shape), y.dtype) - 0.5
    eps = jnp.finfo(y.dtype).eps
    untied = y + noise * eps**0.7 * (start.scale + jnp.abs(y))

    vertex = _first_vertex(pairs, untied, intercept)
    walk = Walk(vertex, residuals_at(vertex, pairs, untied), jnp.int32(0), hopeless)
    if size := working_rows(n, p, levels):
        walk = descend_nearby(walk, pairs, untied, start.scale, size)
    walk = descend(walk, pairs)

    blur = eps**0.7 * start.scale + 8 * eps * data.weights @ jnp.abs(fitted)
    move, certified, unique = _certify(walk, pairs, y, blur)
    # The start may be far larger than the answer, and its rounding with it.
    found = origin + move
    missed = _basis_residuals(
        (found[:levels], found[levels:]), (data.X, data.y, walk.vertex.members)
    )
    intercepts, slopes = jnp.split(found - walk.vertex.inverse @ jnp.concatenate(missed), [levels])
    status = first_failure((hopeless, smooth.status), (~certified, Status.OUT_OF_STEPS))
    fit = Fit(start.uncentred(intercepts, slopes), slopes, status, smooth.steps + walk.steps)
    return fit, walk.vertex.members, unique


def _first_vertex(pairs: Pairs, y: Array, intercept: bool) -> Vertex:
    """Each level passes through its nearest row, and the slopes are pinned."""
    levels, p = pairs.taus.shape[0], pairs.X.shape[1]
    level, units = jnp.arange(levels, dtype=jnp.int32), pairs.units()
    inverse = jnp.diag(1 / units)
    if intercept:
        row = lax.argmin(jnp.where(pairs.weights > 0, jnp.abs(y), jnp.inf), 1, jnp.int32)
        intercepts = y[level, row]
        inverse = inverse.at[:levels, levels:].set(-pairs.X[row] / units[None, levels:])
        bounds = pairs.weights[:, row] * jnp.stack([pairs.taus - 1, pairs.taus])
    else:
        row, intercepts = jnp.full_like(level, PINNED), jnp.zeros_like(pairs.taus)
        bounds = jnp.stack([intercepts - jnp.inf, intercepts + jnp.inf])
    members = jnp.pad(jnp.stack([level, row]), ((0, 0), (0, p)), constant_values=PINNED)
    return Vertex(jnp.pad(intercepts, (0, p)), inverse, members, jnp.pad(bounds, ((0, 0), (0, p))))


def _certify(walk: Walk, pairs: Pairs, y: Array, blur: Array) -> tuple[Array, Array, Array]:
    """Solve the basis on the true y, and test its optimality without trusting the updated B⁻¹.

    The signs off the basis, with u on it, make a dual point. If that is feasible, the duality gap
    is what the pairs whose true residual has the other sign add to the loss. `blur` is how well a
    residual is known.
    """
    vertex, eps = walk.vertex, jnp.finfo(y.dtype).eps
    level, row = vertex.members
    real = row != PINNED
    x = jnp.where(real[:, None], pairs.X[row], 0)
    basis = jnp.concatenate([jax.nn.one_hot(level, pairs.taus.shape[0], dtype=y.dtype), x], axis=1)
    targets, gradient = jnp.where(real, y[level, row], 0), pairs.gradient(walk.residuals)

    coefficients, duals = vertex.coefficients, gradient @ vertex.inverse
    coefficients += vertex.inverse @ (targets - basis @ coefficients)
    duals += (gradient - duals @ basis) @ vertex.inverse
    balanced = jnp.all(jnp.abs(gradient - duals @ basis) <= eps**0.7 * pairs.units())
    excess, slack = violations(vertex, duals), 100 * rounding(vertex, pairs, walk.steps)

    residuals = y - pairs.fitted(coefficients)
    losses = pairs.weights * check_loss(residuals, pairs.taus[:, None])
    gap = (losses - pairs.scores(walk.residuals) * residuals).sum()
    closed = gap <= eps**0.6 * losses.sum() + blur * pairs.taus.shape[0]
    complete = jnp.all(level != PINNED)
    return (
        coefficients,
        complete & balanced & jnp.all(excess <= slack) & closed,
        jnp.all(excess < -slack),
    )
