"""Smoothed quantile and composite quantile regression, with its derivatives."""

from functools import partial

from jaxqr.core.data import Data, Fit, Start
from jaxqr.core.kernels import get_kernel
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.solvers.curvature import design_metric, gradient, gradient_sums, hessian
from jaxqr.core.solvers.level_weights import idle_gradient
from jaxqr.core.solvers.newton import minimise
from jaxqr.core.tolerances import tolerances

Coefficients = tuple[Array, Array]


def solve_smoothed(
    data: Data,
    bandwidth: Array,
    start: Start,
    kernel: str,
    intercept: bool,
    tolerance: float | None = None,
) -> Fit:
    """`fit_smoothed` from a given start."""
    fixed, width, start = namespace(data.y).stop_gradient((data, bandwidth, start))
    found = search(fixed, width, start, kernel, intercept, tolerance)
    return differentiable(found, data, bandwidth, kernel, intercept)


def search(
    data: Data,
    bandwidth: Array,
    start: Start,
    kernel: str,
    intercept: bool,
    tolerance: float | None,
) -> Fit:
    """With no derivatives, and with the last iterate whatever the status."""
    get_kernel(kernel)
    data, tolerance = (
        data._replace(X=start.centred(data.X)),
        tolerance or tolerances(data.y.dtype).gradient,
    )
    metric = design_metric(data, intercept, start.centre)
    fit = minimise(data, bandwidth, start, metric, tolerance, kernel, intercept)
    return fit._replace(intercepts=start.uncentred(fit.intercepts, fit.slopes))


def differentiable(fit: Fit, data: Data, bandwidth: Array, kernel: str, intercept: bool) -> Fit:
    """A search's result with its derivatives, or NaN where it failed."""
    intercepts, slopes = namespace(data.y).implicit_root(
        partial(_gradient, kernel, intercept),
        partial(_solve_linear, kernel, intercept),
        (fit.intercepts, fit.slopes),
        (data, bandwidth),
        fit.status == 0,
    )
    return Fit(intercepts, slopes, fit.status, fit.steps)


def _gaps(root: Coefficients, data: Data, bandwidth: Array) -> Array:
    return (root[0][:, None] - (data.y - data.X @ root[1])[None, :]) / bandwidth


def _gradient(
    kernel: str, intercept: bool, root: Coefficients, args: tuple[Data, Array]
) -> Coefficients:
    data, cdf = args[0], get_kernel(kernel).cdf(_gaps(root, *args))
    for_intercepts, for_slopes = gradient(data, gradient_sums(data, cdf))
    for_slopes += idle_gradient(data, root[1], args[1], kernel, intercept)
    return for_intercepts * int(intercept), for_slopes


def _solve_linear(
    kernel: str, intercept: bool, root: Coefficients, args: tuple[Data, Array], rhs: Coefficients
) -> Coefficients:
    data, bandwidth = args
    density = get_kernel(kernel).density(_gaps(root, *args)) / bandwidth
    blocks = hessian(data.X, data.weights, data.weigh(density)).holding(intercept)
    # An intercept in a wide gap between residuals has no curvature left, and no say in the slopes.
    floor = tolerances(bandwidth.dtype).rounding / bandwidth
    return blocks._replace(intercepts=blocks.intercepts + floor).solve(*rhs)
