"""The public solvers: pure JAX functions, whose inputs may be arrays of any kind."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxqr.core.data import Data, Fit, as_data, as_floats
from jaxqr.core.el import ELWeights, solve_el
from jaxqr.core.missing import skip_missing
from jaxqr.core.numerics import traced
from jaxqr.core.numerics.meshes import on_any_mesh
from jaxqr.core.numerics.traced import full_precision
from jaxqr.core.pilot import bandwidth_rule, fit_pilot
from jaxqr.core.profile import Profile, solve_profile
from jaxqr.core.resampling import DRAWING
from jaxqr.core.sample_quantiles import quantile_of_sorted
from jaxqr.core.solvers.draws import near
from jaxqr.core.solvers.exact import solve_exact
from jaxqr.core.solvers.level_weights import solve_weighted
from jaxqr.core.solvers.penalised.fits import solve_exact_l1, solve_smoothed_l1
from jaxqr.core.solvers.resampled import solve_resampled
from jaxqr.core.solvers.smoothed import solve_smoothed
from jaxqr.errors import JaxqrError


def _as_data(X: ArrayLike, y: ArrayLike, taus: ArrayLike, weights: ArrayLike | None) -> Data:
    data = as_data(X, jnp.asarray(y), taus, weights)
    (X, y), weights = skip_missing(data[:2], [data.X, data.y], data.weights)
    return as_data(X, y, data.taus, weights)


@partial(jax.jit, static_argnames="intercept")
@on_any_mesh
@full_precision()
def fit_exact(
    X: ArrayLike,
    y: ArrayLike,
    taus: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    intercept: bool = True,
    l1: ArrayLike | None = None,
    level_weights: ArrayLike | None = None,
) -> Fit:
    """Minimise Σ_k Σ_i w_i ρ_τk(y_i − b_k − x_i'β) over b and β.

    X has no intercept column; `intercept=False` holds b at 0. The result is a vertex with a
    certified duality gap; where the optimum is not unique, it is one of them. Its derivatives are
    those of the rows that it passes through, so they are 0 in the weights and the levels.

    With `l1`, one number or one for each slope, the objective is the mean loss over levels and
    weighted rows plus Σ l1_j |β_j|. Zeros are exact, and columns may outnumber rows.

    `level_weights`, on any scale and not negative, multiply the levels' losses. A level without
    weight gets its quantile of the residuals as its intercept.

    >>> x, y = jnp.array([0.0, 1.0, 2.0, 3.0, 4.0]), jnp.array([1.0, 3.0, 50.0, 7.0, 9.0])
    >>> round(float(fit_exact(x, y, 0.5).slopes[0]), 3)
    2.0
    """

    def solve(data: Data) -> tuple[Fit, Any]:
        if l1 is not None:
            return solve_exact_l1(data, l1, intercept), None
        return solve_exact(data, fit_pilot(data, intercept, rough=True), intercept)

    return solve_weighted(solve, _as_data(X, y, taus, weights), level_weights, intercept)[0]


@partial(jax.jit, static_argnames=("kernel", "intercept", "tolerance"))
@on_any_mesh
@full_precision()
def fit_smoothed(
    X: ArrayLike,
    y: ArrayLike,
    taus: ArrayLike,
    bandwidth: ArrayLike,
    weights: ArrayLike | None = None,
    kernel: str = "logistic",
    *,
    intercept: bool = True,
    tolerance: float | None = None,
    l1: ArrayLike | None = None,
    level_weights: ArrayLike | None = None,
) -> Fit:
    """Minimise `composite_loss(y − Xβ, b, taus, bandwidth, weights, kernel)` over b and β.

    X has no intercept column; `intercept=False` holds b at 0. The solver stops when the gradient
    is within `tolerance` of its own standard error: by default 2e-9 in float64, 2e-4 in float32,
    and 0.004 in a bootstrap's draws. From 0.004 up, a `vmap` over the weights alone solves all its
    lanes as one matrix.

    `l1` adds Σ l1_j |β_j| as in `fit_exact`, and the result has derivatives in it too.
    So it has in `level_weights`; at a weight of 0, the slopes have their one-sided derivative.

    >>> x = jnp.array([0.0, 0.0, 1.0, 1.0])
    >>> fit = fit_smoothed(x, jnp.array([0.0, 2.0, 3.0, 5.0]), 0.5, 1.0)
    >>> round(float(fit.intercepts[0]), 3), round(float(fit.slopes[0]), 3)
    (1.0, 3.0)
    """
    if tolerance is None and l1 is None and DRAWING.value:
        tolerance = near.TOLERANCE

    def solve(data: Data) -> tuple[Fit, None]:
        width = jnp.asarray(bandwidth, data.y.dtype)
        if l1 is not None:
            return solve_smoothed_l1(data, width, l1, kernel, intercept, tolerance), None
        if tolerance is not None and tolerance >= near.TOLERANCE:
            return solve_resampled(data, width, kernel, intercept, tolerance), None
        start = fit_pilot(data, intercept, rough=True)
        return solve_smoothed(data, width, start, kernel, intercept, tolerance), None

    return solve_weighted(solve, _as_data(X, y, taus, weights), level_weights, intercept)[0]


@jax.jit
@on_any_mesh
@full_precision()
def default_bandwidth(X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> Array:
    """A fifth of ((p + log n)/n)^0.4, times a robust scale of a robust fit's residuals.

    n is the weights' effective size. The result is a tuning constant: it has no derivatives.
    """
    data = _as_data(X, y, 0.5, weights)
    return bandwidth_rule(fit_pilot(data, intercept=True).scale, data)


@jax.jit
@on_any_mesh
@full_precision()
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
    (g,) = as_floats(traced, g)
    g = g[:, None] if g.ndim == 1 else g
    counts = jnp.asarray(jnp.ones(g.shape[:1]) if base_weights is None else base_weights, g.dtype)
    if g.ndim != 2 or counts.shape != g.shape[:1]:
        raise JaxqrError(
            f"el_weights needs g of shape (n, r) and n weights; got {g.shape} and {counts.shape}"
        )
    return solve_el(*skip_missing(g, [g], counts), start)


@on_any_mesh
@full_precision()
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
    data, start = jax.tree.map(jnp.asarray, data), jnp.asarray(start)
    g = moments(data, start)
    counts = jnp.ones(len(g)) if base_weights is None else base_weights
    data, counts = skip_missing(data, [g], jnp.asarray(counts, g.dtype))
    directions = jnp.asarray(jnp.eye(len(start)) if directions is None else directions, g.dtype)
    return solve_profile(moments, data, start.astype(g.dtype), counts, directions, penalised)


@on_any_mesh
def quantile(
    x: ArrayLike,
    probs: ArrayLike,
    type: int = 7,
    axis: int | None = None,
    *,
    skip_missing: bool = False,
) -> Array:
    """Sample quantiles of `x` along `axis`, or of all of it. The axes of `probs` come first.

    The result is NaN where a probability is outside [0, 1], or where the sample holds a NaN and
    `skip_missing` is off. `type`, `axis` and `skip_missing` are static under `jit`.

    >>> quantile(jnp.array([4.0, 1.0, 2.0, 8.0]), jnp.array([0.25, 0.5])).tolist()
    [1.75, 3.0]
    """
    dtype = jnp.result_type(x, float)
    x = jnp.asarray(x, dtype)
    ordered = jnp.sort(x.ravel() if axis is None else jnp.moveaxis(x, axis, -1))
    # Half precision cannot count the rows.
    probs = jnp.asarray(probs, jnp.float64 if dtype == jnp.float64 else jnp.float32)
    return quantile_of_sorted(ordered.astype(probs.dtype), probs, type, skip_missing).astype(dtype)
