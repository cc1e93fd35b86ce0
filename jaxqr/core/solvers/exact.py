"""Exact quantile and composite quantile regression: a smoothed start, a simplex finish, a proof."""

from typing import NamedTuple

from jaxqr.core.data import Data, Fit, Start
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.numerics.rows import padded_size, scramble
from jaxqr.core.pilot import bandwidth_rule
from jaxqr.core.solvers import certificate, newton, simplex, wide
from jaxqr.core.solvers.curvature import Metric, design_metric
from jaxqr.core.solvers.simplex import PINNED, Pairs, Vertex, Walk, marked
from jaxqr.core.solvers.tilt import TILT, tilt_direction
from jaxqr.core.status import Status, first_failure
from jaxqr.core.tolerances import tolerances

# At one level of so few cells, the pivots that a smoothed start would spare cost less than it does.
_FEW_CELLS = 8192
# In scales. A huge y can carry the start further, and the pivots then set out from their answer.
_FARTHEST_START, _MOST_STARTS = 1e4, 2
# Many levels keep the loss smooth at this share of the default bandwidth, nearer to the answer.
_COMPOSITE_SHARE = 0.35
_BOUNDS_SLACK = 100  # a score may pass its bounds by this multiple of what the pivots allow


def solve_exact(data: Data, start: Start, intercept: bool, near: bool = False) -> tuple[Fit, Array]:
    """`fit_exact` from a given start, and whether the optimum is certainly the only one.

    `near` promises that the start is within sampling error of the answer.
    """
    xp = namespace(data.y)
    fit, members, unique = _solve(xp.stop_gradient(data), xp.stop_gradient(start), intercept, near)
    args = (data.X, data.y, members)
    intercepts, slopes = xp.implicit_root(_basis_residuals, None, fit[:2], args, fit.status == 0)
    return Fit(intercepts, slopes, fit.status, fit.steps), unique


def _basis_residuals(root: tuple[Array, Array], args: tuple[Array, ...]) -> tuple[Array, Array]:
    (intercepts, slopes), (X, y, (level, row)) = root, args
    gaps = intercepts[level] + namespace(y).where(row == PINNED, 0, X[row] @ slopes - y[row])
    return gaps[: intercepts.shape[0]], gaps[intercepts.shape[0] :]


class _Target(NamedTuple):
    y: Array  # (K, n) each pair's residual at the origin
    scale: Array
    size: Array  # of the origin's fitted values


class _Proof(NamedTuple):
    """A vertex, solved on the true y."""

    walk: Walk
    move: Array  # from the origin
    certified: Array
    unique: Array


class _Answer(NamedTuple):
    fit: Fit
    members: Array
    unique: Array
    rounds_left: Array


def _solve(data: Data, start: Start, intercept: bool, near: bool) -> tuple[Fit, Array, Array]:
    (n, p), levels = data.X.shape, data.taus.shape[0]
    data = data._replace(X=start.centred(data.X))
    metric = design_metric(data, intercept, start.centre)
    if wide.is_wide(n, p) and n * levels >= p + levels:
        answer = _by_interior_point(data, start, metric, intercept)
    else:
        answer = _by_pivots(data, start, metric, intercept, near)
    fit = answer.fit._replace(intercepts=start.uncentred(*answer.fit[:2]))
    return fit, answer.members, answer.unique


def _finished(data: Data, origin: Fit, proof: _Proof) -> Fit:
    """The start may be far larger than the answer, and its rounding with it: refine once."""
    xp, levels, vertex = namespace(data.y), data.taus.shape[0], proof.walk.vertex
    found, (level, row) = xp.concatenate(origin[:2]) + proof.move, vertex.members
    missed = _basis_residuals((found[:levels], found[levels:]), (data.X, data.y, vertex.members))
    # No refinement reaches the exact zero slopes of a fit whose rows at each level are tied.
    y = xp.where(row == PINNED, 0, data.y[row])
    flat = xp.put(xp.zeros_like(found), level, y)
    refined = found - vertex.inverse @ xp.concatenate(missed)
    found = xp.where(((flat[level] == y) & (level != PINNED)).all(), flat, refined)
    status = first_failure(
        (_has_no_answer(origin), origin.status), (~proof.certified, Status.OUT_OF_STEPS)
    )
    return Fit(found[:levels], found[levels:], status, origin.steps + proof.walk.steps)


def _has_no_answer(origin: Fit) -> Array:
    return (origin.status == int(Status.NOT_FINITE)) | (origin.status == int(Status.SINGULAR))


def _by_pivots(data: Data, start: Start, metric: Metric, intercept: bool, near: bool) -> _Answer:
    xp, (n, p), levels = namespace(data.y), data.X.shape, data.taus.shape[0]
    if levels > 1 or not (near or padded_size(n) * (p + 1) <= _FEW_CELLS):
        bandwidth = bandwidth_rule(start.scale, data) * (_COMPOSITE_SHARE if levels > 1 else 1)
        first = newton.minimise(data, bandwidth, start, metric, newton.ROUGH, "logistic", intercept)
    else:
        first = _plain_origin(data, start, metric, intercept)
    pairs, tilt = _pairs(data, metric, TILT)

    def pivot_from(last: _Answer) -> _Answer:
        origin = last.fit
        target, untied = _target(data, origin, start.scale)
        vertex = _first_vertex(pairs, untied, intercept)
        residuals = marked(simplex.off_zero(untied - vertex.coefficients[:levels, None]), vertex)
        walk = Walk(vertex, residuals, xp.int32(0), _has_no_answer(origin))
        walk = simplex.descend_nearby(walk, pairs, untied, start.scale)
        proof = _certify(simplex.descend(walk, pairs), pairs, target, tilt)
        # Residuals from a start this far off lack the digits that tell the rows apart.
        far = (abs(proof.move) * pairs.units).max() > _FARTHEST_START * start.scale
        rounds_left = (last.rounds_left - 1) * far.astype(xp.int32)
        members = proof.walk.vertex.members
        return _Answer(_finished(data, origin, proof), members, proof.unique, rounds_left)

    nobody = xp.zeros((2, levels + p), xp.int32)
    unsolved = _Answer(first, nobody, xp.bool_(False), xp.int32(_MOST_STARTS))
    return xp.while_loop(lambda answer: answer.rounds_left > 0, pivot_from, unsolved)


def _by_interior_point(data: Data, start: Start, metric: Metric, intercept: bool) -> _Answer:
    """The interior point's scores prove the nearest vertex, even among ties. Else pivots go on."""
    xp, origin = namespace(data.y), _plain_origin(data, start, metric, intercept)
    pairs, tilt = _pairs(data, metric, 0)
    origin, scores = wide.approach(pairs, data.y, origin, start.scale, intercept)
    target, untied = _target(data, origin, start.scale)

    vertex, usable = wide.nearest_vertex(pairs, untied, start.scale, intercept)
    vertex = xp.branch(usable, lambda: vertex, lambda: _first_vertex(pairs, untied, intercept))
    residuals = marked(simplex.off_zero(untied - pairs.fitted(vertex.coefficients)), vertex)
    walk = Walk(vertex, residuals, xp.int32(0), _has_no_answer(origin))
    proof = _certify(walk, pairs, target, tilt, xp.where(residuals == 0, 0, scores))

    def pivot(proof: _Proof, given: tuple) -> _Proof:
        return _certify(simplex.descend(proof.walk, given[0]), *given)

    proof = xp.redo_unless(proof.certified, proof, pivot, (pairs, target, tilt))
    members = proof.walk.vertex.members
    return _Answer(_finished(data, origin, proof), members, proof.unique, xp.int32(0))


def _plain_origin(data: Data, start: Start, metric: Metric, intercept: bool) -> Fit:
    """The start's slopes, and the quantiles of its residuals."""
    _, valid = newton.residual_data(data, start, start.scale)
    status = first_failure((~valid, Status.NOT_FINITE), (~metric.full_rank, Status.SINGULAR))
    intercepts = newton.starting_intercepts(data, start) * int(intercept)
    return Fit(intercepts, start.slopes, status, namespace(data.y).int32(0))


def _pairs(data: Data, metric: Metric, share: float) -> tuple[Pairs, Array]:
    """All pairs of the tilted problem, and the size of the tilt."""
    xp, weights = namespace(data.y), data.pair_weights
    units = xp.concatenate([xp.ones_like(data.taus), xp.sqrt(metric.matrix.diagonal())])
    tilt = share * xp.where(weights > 0, weights, 1).min()
    offset = tilt * units * tilt_direction(units.shape[0], units.dtype)
    offset = offset if data.gradient_offset is None else offset + data.gradient_offset
    rows = xp.broadcast_to(xp.arange(weights.shape[1], dtype=xp.int32), weights.shape)
    return Pairs(data.X, weights, rows, data.taus, metric.matrix, units, offset), tilt


def _target(data: Data, origin: Fit, scale: Array) -> tuple[_Target, Array]:
    """What is left to fit from the origin, and its y with ties broken.

    Ties would stall the pivots. They are broken in the 11th digit, for the choice of basis only.
    """
    xp, small, (n,) = namespace(data.y), tolerances(data.y.dtype), data.y.shape
    firsts = n * xp.arange(data.taus.shape[0], dtype=xp.uint32)[:, None]
    positions = xp.arange(n, dtype=xp.uint32)

    def in_block(rows: slice) -> tuple[tuple, tuple]:
        fitted = data.X[rows] @ origin.slopes
        y = (data.y[rows] - fitted)[None, :] - origin.intercepts[:, None]
        noise = scramble(firsts + positions[None, rows], y.dtype) - 0.5
        untied = y + noise * small.negligible * (scale + abs(y))
        return (data.weights[rows] @ abs(fitted),), (y, untied)

    (size,), (y, untied) = xp.in_blocks(in_block, *data.work)
    return _Target(y, scale, size), untied


def _first_vertex(pairs: Pairs, y: Array, intercept: bool) -> Vertex:
    """Each level passes through its nearest row, and the slopes are pinned."""
    xp, levels, p = namespace(y), pairs.taus.shape[0], pairs.X.shape[1]
    level, inverse = xp.arange(levels, dtype=xp.int32), xp.diag(1 / pairs.units)
    if intercept:
        row = xp.where(pairs.weights > 0, abs(y), xp.inf).argmin(axis=1).astype(xp.int32)
        intercepts, corner = y[level, row], (slice(levels), slice(levels, None))
        inverse = xp.put(inverse, corner, -pairs.X[row] / pairs.units[None, levels:])
        bounds = pairs.weights[level % pairs.weights.shape[0], row][None] * xp.asarray(
            [pairs.taus - 1, pairs.taus]
        )
    else:
        row, intercepts = xp.full_like(level, PINNED), xp.zeros_like(pairs.taus)
        bounds = xp.asarray([intercepts - xp.inf, intercepts + xp.inf])
    return Vertex(
        xp.concatenate([intercepts, xp.zeros(p, y.dtype)]),
        inverse,
        xp.concatenate([xp.asarray([level, row]), xp.full((2, p), PINNED, xp.int32)], axis=1),
        xp.concatenate([bounds, xp.zeros((2, p), y.dtype)], axis=1),
    )


def _certify(
    walk: Walk, pairs: Pairs, target: _Target, tilt: Array, given: Array | None = None
) -> _Proof:
    """Solve the basis on the true y, and test its optimality without trusting the updated B⁻¹.

    The scores are u on the basis, and elsewhere the walk's own or those that are `given`.
    """
    xp, vertex, y = namespace(target.y), walk.vertex, target.y
    level, row = vertex.members
    basis = pairs.design(level, row)
    missed = xp.where(row != PINNED, y[level, row], 0) - basis @ vertex.coefficients
    coefficients = vertex.coefficients + vertex.inverse @ missed

    def in_block(rows: slice) -> tuple[tuple, tuple]:
        residuals = y[:, rows] - pairs.fitted(coefficients, rows)
        scores = pairs.scores(walk.residuals[:, rows], rows) if given is None else given[:, rows]
        sums = certificate.loss_and_gap(
            residuals, scores, pairs.taus[:, None], pairs.weights[:, rows]
        )
        return (pairs.score_sums(scores, rows), sums), ()

    score_sums, sums = xp.in_blocks(in_block, *pairs.work)[0]
    gradient = pairs.offset - score_sums
    duals = gradient @ vertex.inverse
    duals = duals + (gradient - duals @ basis) @ vertex.inverse
    imbalance = (gradient - duals @ basis) / pairs.units
    size = target.size + abs(coefficients) @ pairs.units
    optimal = certificate.is_optimal(sums, imbalance, y.shape[0], target.scale, size)
    excess, sensitivity = simplex.violations(vertex, duals), simplex.sensitivities(vertex, pairs)
    slack = _BOUNDS_SLACK * simplex.rounding(walk.steps, y.dtype)
    optimal &= (level != PINNED).all() & (excess <= slack * sensitivity).all()
    return _Proof(walk, coefficients, optimal, (excess < -(slack + tilt) * sensitivity).all())
