"""Whole penalised fits, from a cold start and with their derivatives: what `core` offers."""

from functools import partial

from jaxqr.core.data import Data, Fit
from jaxqr.core.kernels import get_kernel
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.solvers.curvature import gradient, gradient_sums
from jaxqr.core.solvers.level_weights import idle_gradient
from jaxqr.core.solvers.penalised import smoothed
from jaxqr.core.solvers.penalised.exact import program_of, solve_program
from jaxqr.core.solvers.penalised.scaling import Scaling, costs_of, scaling_of
from jaxqr.core.solvers.penalised.smoothed import Task
from jaxqr.core.status import Status, first_failure
from jaxqr.core.tolerances import tolerances
from jaxqr.errors import JaxqrError


def solve_exact_l1(data: Data, l1: Array, intercept: bool) -> Fit:
    xp, (n, p), levels = namespace(data.y), data.X.shape, data.taus.shape[0]
    data, costs, scaling, valid = _standardised(data, l1, intercept)
    pairs, size = xp.arange(levels * n, dtype=xp.int32), levels + p
    program = program_of(data, xp.stop_gradient(costs), pairs // n, pairs % n, xp.zeros_like(costs))
    vertex = solve_program(xp.stop_gradient(program), xp.arange(size, dtype=xp.int32), size + pairs)
    status = first_failure((~valid, Status.NOT_FINITE), (~vertex.certified, Status.OUT_OF_STEPS))
    basis = program.Z[vertex.basis], program.loss.targets[vertex.basis]
    root = xp.implicit_root(_basis_residuals, _solve_basis, vertex.coefficients, basis, status == 0)
    pinned = xp.put(xp.zeros(program.Z.shape[0], bool), vertex.basis, True)[:size]
    root = xp.void_unless(status == 0, xp.where(pinned, 0, root))
    return Fit(*scaling.to_user(root), status, vertex.steps)


def _basis_residuals(root: Array, basis: tuple[Array, Array]) -> Array:
    return basis[0] @ root - basis[1]


def _solve_basis(root: Array, basis: tuple[Array, Array], rhs: Array) -> Array:
    return namespace(rhs).linalg.solve(basis[0], rhs)


def solve_smoothed_l1(
    data: Data, bandwidth: Array, l1: Array, kernel: str, intercept: bool, tolerance: float | None
) -> Fit:
    get_kernel(kernel)
    xp, tolerance = namespace(data.y), tolerance or tolerances(data.y.dtype).gradient
    data, costs, scaling, valid = _standardised(data, l1, intercept)
    task = Task(data, costs, bandwidth / scaling.scale, tolerance * smoothed.gradient_error(data))
    valid &= (bandwidth > 0) & xp.isfinite(bandwidth)
    start = xp.void_unless(valid, xp.zeros_like(costs))
    search = smoothed.minimise_from_afar(xp.stop_gradient(task), kernel, start)
    status = first_failure((~valid, Status.NOT_FINITE), (~search.certified, Status.OUT_OF_STEPS))
    found = search.point.coefficients
    root = xp.implicit_root(
        partial(_conditions, kernel, intercept),
        partial(_solve_linear, kernel),
        found,
        (task, xp.sign(found), (found != 0) | (costs == 0)),
        status == 0,
    )
    return Fit(*scaling.to_user(root), status, search.steps)


def _gaps(root: Array, task: Task) -> Array:
    levels = task.data.taus.shape[0]
    residuals = task.data.y - task.data.X @ root[levels:]
    return (root[:levels, None] - residuals[None, :]) / task.bandwidth


def _conditions(
    kernel: str, intercept: bool, root: Array, args: tuple[Task, Array, Array]
) -> Array:
    """Near a solution the zeros stay zeros, and the other coefficients keep their signs."""
    xp, (task, signs, moving) = namespace(root), args
    sums = gradient_sums(task.data, get_kernel(kernel).cdf(_gaps(root, task)))
    for_intercepts, for_slopes = gradient(task.data, sums)
    levels = len(for_intercepts)
    for_slopes += idle_gradient(task.data, root[levels:], task.bandwidth, kernel, intercept)
    return xp.where(moving, xp.concatenate([for_intercepts, for_slopes]) + task.costs * signs, 0)


def _solve_linear(kernel: str, root: Array, args: tuple[Task, Array, Array], rhs: Array) -> Array:
    task, _, moving = args
    hessian = smoothed.hessian_of(task, get_kernel(kernel).density(_gaps(root, task)))
    floor = tolerances(root.dtype).rounding / task.bandwidth
    return namespace(root).solve_within(hessian, floor, moving, rhs)


def _standardised(data: Data, l1: Array, intercept: bool) -> tuple[Data, Array, Scaling, Array]:
    """The data and the costs in standard units, those units, and whether the inputs are valid."""
    xp, p, taus = namespace(data.y), data.X.shape[1], data.taus
    l1 = xp.asarray(l1, data.y.dtype)
    if l1.shape not in ((), (p,)):
        raise JaxqrError(f"l1 must be one number, or one for each of {p} slopes; got {l1.shape}")
    scaling = scaling_of(data, intercept)
    constant = xp.isinf(scaling.units)
    strengths = xp.where(constant, xp.inf, l1 / xp.where(constant, 1, scaling.units))
    data = scaling.apply(data)
    valid = xp.isfinite(data.X).all() & xp.isfinite(data.y).all() & (l1 >= 0).all()
    valid &= (data.weights >= 0).all() & ((taus > 0) & (taus < 1)).all()
    # NaN costs end a solver at once.
    return data, xp.void_unless(valid, costs_of(strengths, len(taus), intercept)), scaling, valid
