"""The check loss, smoothed and summed over levels."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxqr.core.data import as_floats
from jaxqr.core.kernels import get_kernel
from jaxqr.core.missing import skip_missing
from jaxqr.core.numerics import traced
from jaxqr.core.numerics.meshes import on_any_mesh
from jaxqr.errors import JaxqrError


def check_loss(u: ArrayLike, tau: ArrayLike) -> Array:
    """ρ_τ(u) = u (τ − 1{u < 0}).

    >>> check_loss(jnp.array([-2.0, 4.0]), 0.25).tolist()
    [1.5, 1.0]
    """
    u, tau = as_floats(traced, u, tau)
    return u * jnp.where(u < 0, tau - 1, tau)


def smoothed_check_loss(
    u: ArrayLike, tau: ArrayLike, bandwidth: ArrayLike, kernel: str = "logistic"
) -> Array:
    """E ρ_τ(u + hZ) = τu + h E max(Z − u/h, 0), for Z drawn from the kernel.

    The kernel is "logistic", "gaussian", "epanechnikov" or "uniform". A bandwidth of 0 gives the
    check loss itself, and a negative one NaN.

    >>> float(smoothed_check_loss(0.0, 0.5, 1.0, "uniform"))
    0.25
    """
    u, tau, bandwidth = as_floats(traced, u, tau, bandwidth)
    h = jnp.where(bandwidth > 0, bandwidth, 1)
    smoothed = tau * u + h * get_kernel(kernel).integral(-u / h)
    unsmoothed = jnp.where(bandwidth == 0, check_loss(u, tau), jnp.nan)
    return jnp.where(bandwidth > 0, smoothed, unsmoothed)


@on_any_mesh
@traced.full_precision()
def composite_loss(
    residuals: ArrayLike,
    intercepts: ArrayLike,
    taus: ArrayLike,
    bandwidth: ArrayLike,
    weights: ArrayLike | None = None,
    kernel: str = "logistic",
    *,
    level_weights: ArrayLike | None = None,
) -> Array:
    """The smoothed loss of r_i − b_k at level τ_k: its mean over levels and weighted rows.

    `residuals` are y minus any model's prediction, without an intercept. With `level_weights`, the
    mean over levels is weighted too.

    >>> float(composite_loss(jnp.array([-1.0, 3.0]), jnp.zeros(1), jnp.array([0.5]), 0.0))
    1.0
    """
    residuals, intercepts, taus = as_floats(traced, residuals, intercepts, taus)
    intercepts, taus = jnp.atleast_1d(intercepts, taus)
    if residuals.ndim != 1 or intercepts.shape != taus.shape:
        raise JaxqrError(
            "composite_loss needs a vector of residuals and one intercept for each level; got "
            f"shapes {residuals.shape}, {intercepts.shape} and {taus.shape}"
        )
    if weights is not None:
        weights = jnp.asarray(weights, residuals.dtype)
        residuals, weights = skip_missing(residuals, [residuals], weights)
    u = residuals[None, :] - intercepts[:, None]
    shares = None if level_weights is None else jnp.asarray(level_weights, u.dtype)
    by_row = jnp.average(smoothed_check_loss(u, taus[:, None], bandwidth, kernel), 0, shares)
    if weights is None:
        return by_row.mean()
    return traced.over_rows(weights, by_row) / weights.sum()
