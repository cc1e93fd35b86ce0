"""The smoothing kernels, each as the law of a symmetric variable Z."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxqr.errors import JaxqrError


class Kernel(NamedTuple):
    cdf: Callable[[Array], Array]
    density: Callable[[Array], Array]
    integral: Callable[[Array], Array]  # of the cdf, from −∞: E max(u − Z, 0)


def _gaussian_cdf(u: Array) -> Array:
    return lax.erfc(-u * 0.5**0.5) / 2


def _gaussian_density(u: Array) -> Array:
    return jnp.exp(-u * u / 2) / (2 * jnp.pi) ** 0.5


def _on_unit_interval(cdf: Callable, density: Callable, integral: Callable) -> Kernel:
    """Extend polynomials that hold on [−1, 1] to the whole line."""

    def inside(u: Array) -> Array:
        return jnp.where(jnp.abs(u) < 1, u, jnp.sign(u))

    return Kernel(
        cdf=lambda u: cdf(inside(u)),
        density=lambda u: jnp.where(jnp.abs(u) < 1, density(inside(u)), 0),
        integral=lambda u: jnp.where(u < 1, integral(inside(u)), u),
    )


KERNELS = {
    "logistic": Kernel(
        cdf=jax.nn.sigmoid,
        density=lambda u: jax.nn.sigmoid(u) * jax.nn.sigmoid(-u),
        integral=jax.nn.softplus,
    ),
    "gaussian": Kernel(
        cdf=_gaussian_cdf,
        density=_gaussian_density,
        integral=lambda u: u * _gaussian_cdf(u) + _gaussian_density(u),
    ),
    "epanechnikov": _on_unit_interval(
        cdf=lambda u: (2 + 3 * u - u**3) / 4,
        density=lambda u: 3 * (1 - u**2) / 4,
        integral=lambda u: (3 + 8 * u + 6 * u**2 - u**4) / 16,
    ),
    "uniform": _on_unit_interval(
        cdf=lambda u: (1 + u) / 2,
        density=lambda u: jnp.full_like(u, 0.5),
        integral=lambda u: (1 + u) ** 2 / 4,
    ),
}


def get_kernel(name: str) -> Kernel:
    if name not in KERNELS:
        raise JaxqrError(f"unknown kernel {name!r}; choose one of {', '.join(KERNELS)}")
    return KERNELS[name]


def cdf_and_density(name: str, intercepts: Array, residuals: Array) -> tuple[Array, Array]:
    """Both at b_k − r_i, as (K, n), for arguments in bandwidths. For solvers: no derivatives."""
    if name != "logistic":
        kernel, u = get_kernel(name), intercepts[:, None] - residuals[None, :]
        return kernel.cdf(u), kernel.density(u)
    if intercepts.shape[0] == 1:
        odds = jnp.exp(residuals[None, :] - intercepts[:, None])
    else:
        odds = _outer_exp(-intercepts, residuals)
    cdf = 1 / (1 + odds)
    return cdf, cdf * (1 - cdf)


def _outer_exp(a: Array, b: Array) -> Array:
    """exp(a_k + b_i) from K + n exponentials, saturating at 2^±60.

    exp(a)·exp(b) would overflow, so each factor is split into a mantissa and a power of two, and
    the powers are added as integers.
    """
    info = jnp.finfo(a.dtype)
    integer = jnp.dtype(f"int{info.bits}")
    largest = 2.0 ** (info.bits - 3)

    def split(u: Array) -> tuple[Array, Array]:
        u = jnp.clip(u * 1.4426950408889634, -largest, largest)
        power = jnp.floor(u)
        return jnp.exp2(u - power), power.astype(integer)

    # The barrier keeps XLA from fusing the exponentials back into the K × n loop.
    (a_mantissa, a_power), (b_mantissa, b_power) = lax.optimization_barrier((split(a), split(b)))
    power = jnp.clip(a_power[:, None] + b_power[None, :], -60, 60)
    scale = lax.bitcast_convert_type((power + (info.maxexp - 1)) << info.nmant, a.dtype)
    return a_mantissa[:, None] * b_mantissa[None, :] * scale
