"""Smoothed quantile and composite quantile regression, with its derivatives."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxqr.core.data import Data, Fit, Start, as_data
from jaxqr.core.kernels import get_kernel
from jaxqr.core.numerics.arrays import full_precision
from jaxqr.core.numerics.implicit import implicit_root
from jaxqr.core.pilot import fit_pilot
from jaxqr.core.solvers.curvature import gradient, hessian
from jaxqr.core.solvers.newton import minimise

Coefficients = tuple[Array, Array]


@partial(jax.jit, static_argnames=("kernel", "intercept", "tolerance"))
@full_precision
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
) -> Fit:
    """Minimise `composite_loss(y − Xβ, b, taus, bandwidth, weights, kernel)` over b and β.

    X has no intercept column; `intercept=False` holds b at 0. The solver stops when the gradient
    is within `tolerance` of its own standard error: by default 2e-9 in float64, 2e-4 in float32.

    >>> x = jnp.array([0.0, 0.0, 1.0, 1.0])
    >>> fit = fit_smoothed(x, jnp.array([0.0, 2.0, 3.0, 5.0]), 0.5, 1.0)
    >>> round(float(fit.intercepts[0]), 3), round(float(fit.slopes[0]), 3)
    (1.0, 3.0)
    """
    data = as_data(X, y, taus, weights)
    bandwidth = jnp.asarray(bandwidth, data.y.dtype)
    return solve_smoothed(data, bandwidth, fit_pilot(data, intercept), kernel, intercept, tolerance)


def solve_smoothed(
    data: Data,
    bandwidth: Array,
    start: Start,
    kernel: str,
    intercept: bool,
    tolerance: float | None = None,
) -> Fit:
    """`fit_smoothed` from a given start."""
    get_kernel(kernel)
    tolerance = tolerance or float(jnp.finfo(data.y.dtype).eps) ** 0.55
    fit, _ = minimise(*lax.stop_gradient((data, bandwidth, start)), tolerance, kernel, intercept)
    intercepts, slopes = implicit_root(
        partial(_gradient, kernel, intercept),
        partial(_solve_linear, kernel, intercept),
        (fit.intercepts, fit.slopes),
        (data, bandwidth),
        fit.status == 0,
    )
    return fit._replace(intercepts=intercepts, slopes=slopes)


def _gaps(root: Coefficients, data: Data, bandwidth: Array) -> Array:
    return (root[0][:, None] - (data.y - data.X @ root[1])[None, :]) / bandwidth


def _gradient(
    kernel: str, intercept: bool, root: Coefficients, args: tuple[Data, Array]
) -> Coefficients:
    for_intercepts, for_slopes = gradient(args[0], get_kernel(kernel).cdf(_gaps(root, *args)))
    return for_intercepts * int(intercept), for_slopes


def _solve_linear(
    kernel: str, intercept: bool, root: Coefficients, args: tuple[Data, Array], rhs: Coefficients
) -> Coefficients:
    data, bandwidth = args
    blocks = hessian(data, get_kernel(kernel).density(_gaps(root, *args)) / bandwidth, intercept)
    # An intercept in a wide gap between residuals has no curvature left, and no say in the slopes.
    floor = jnp.finfo(bandwidth.dtype).eps / bandwidth
    return blocks._replace(intercepts=blocks.intercepts + floor).solve(*rhs)
