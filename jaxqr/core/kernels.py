"""The smoothing kernels, each as the law of a symmetric variable Z."""

import math
from collections.abc import Callable
from typing import NamedTuple

from jaxqr.core.numerics import Array, namespace
from jaxqr.errors import JaxqrError


class Kernel(NamedTuple):
    cdf: Callable[[Array], Array]
    density: Callable[[Array], Array]
    integral: Callable[[Array], Array]  # of the cdf, from −∞: E max(u − Z, 0)
    deviation: float

    def outer_cdf(self, a: Array, b: Array) -> Array:
        """At a_k − b_i, as (K, n)."""
        if self.cdf is _sigmoid:
            return namespace(b).outer_sigmoid(a, b)
        return self.cdf(a[:, None] - b[None, :])


def _sigmoid(u: Array) -> Array:
    return namespace(u).sigmoid(u)


def _gaussian_cdf(u: Array) -> Array:
    return namespace(u).normal_cdf(u)


def _gaussian_density(u: Array) -> Array:
    return namespace(u).exp(-u * u / 2) / (2 * math.pi) ** 0.5


def _on_unit_interval(
    cdf: Callable, density: Callable, integral: Callable, deviation: float
) -> Kernel:
    """Extend polynomials that hold on [−1, 1] to the whole line."""

    def inside(u: Array) -> Array:
        return namespace(u).where(abs(u) < 1, u, namespace(u).sign(u))

    return Kernel(
        cdf=lambda u: cdf(inside(u)),
        density=lambda u: namespace(u).where(abs(u) < 1, density(inside(u)), 0),
        integral=lambda u: namespace(u).where(u < 1, integral(inside(u)), u),
        deviation=deviation,
    )


KERNELS = {
    "logistic": Kernel(
        cdf=_sigmoid,
        density=lambda u: _sigmoid(u) * _sigmoid(-u),
        integral=lambda u: namespace(u).softplus(u),
        deviation=math.pi / 3**0.5,
    ),
    "gaussian": Kernel(
        cdf=_gaussian_cdf,
        density=_gaussian_density,
        integral=lambda u: u * _gaussian_cdf(u) + _gaussian_density(u),
        deviation=1.0,
    ),
    "epanechnikov": _on_unit_interval(
        cdf=lambda u: (2 + 3 * u - u**3) / 4,
        density=lambda u: 3 * (1 - u**2) / 4,
        integral=lambda u: (3 + 8 * u + 6 * u**2 - u**4) / 16,
        deviation=5**-0.5,
    ),
    "uniform": _on_unit_interval(
        cdf=lambda u: (1 + u) / 2,
        density=lambda u: namespace(u).full_like(u, 0.5),
        integral=lambda u: (1 + u) ** 2 / 4,
        deviation=3**-0.5,
    ),
}


def get_kernel(name: str) -> Kernel:
    if name not in KERNELS:
        raise JaxqrError(f"unknown kernel {name!r}; choose one of {', '.join(KERNELS)}")
    return KERNELS[name]


def cdf_and_density(name: str, intercepts: Array, residuals: Array) -> tuple[Array, Array]:
    """Both at b_k − r_i, as (K, n), for arguments in bandwidths. For solvers: no derivatives."""
    kernel = get_kernel(name)
    cdf = kernel.outer_cdf(intercepts, residuals)
    if name == "logistic":
        return cdf, cdf * (1 - cdf)
    return cdf, kernel.density(intercepts[:, None] - residuals[None, :])
