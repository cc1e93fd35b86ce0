"""Empirical likelihood in a bootstrap: from a matrix of weights to a matrix of weights.

Every outside estimate is drawn afresh, so that its noise reaches the intervals. A draw that cannot
reach the moments fails and is left out: the draws that barely reach them lean on few rows, and are
spread widely enough to keep the coverage.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxqr.core.el import solve_el_draws, solve_gram
from jaxqr.core.numerics import Array, namespace, noise, sweeps
from jaxqr.core.profile import MomentFunction, slopes
from jaxqr.weighting.calibration import Calibration, Information, calibrate_draw
from jaxqr.weighting.moments import AdjustedMoments
from jaxqr.weighting.steps import Reweighted

# On so few rows, float32 gives the weights six digits, which is far more than a draw needs.
_FEW_ROWS = 4096
_THETA_TOLERANCE = 2e-3  # in its standard errors
# Where a step shrinks the error less, the profile is far from quadratic and gets the full search.
_SLOWEST_RATE = 0.6


def calibrate_draws(
    information: Information, fitted: Calibration, weights: Array, seeds: Array | None
) -> Reweighted:
    """Calibrate each column of `weights`, which are base weights times a draw's factors.

    Without `seeds`, as for a survey's replicates, outside estimates are held fixed and θ is
    profiled to the tolerance of a fit.
    """
    xp, theta = namespace(weights, seeds, information.theta), _thetas(information, fitted, seeds)
    counts = weights * (fitted.rows / weights.sum(axis=0, keepdims=True))
    rough = seeds is not None and len(weights) <= _FEW_ROWS
    task = _Task(
        information, *_whitened(information, fitted), xp.float32 if rough else counts.dtype
    )
    if information.profiled:
        found, settled = _profiled(task, fitted.rows, theta, counts, search=seeds is not None)
    else:
        found = _at(task, theta, counts, task.start[:, None])[0]
        settled = found.status == 0
    # Only float64, and the full search for θ, can tell that a draw has no weights.
    theta = xp.broadcast_to(theta, (len(theta), weights.shape[1]))
    return xp.redo_draws(settled, found, _in_full, (information, fitted), (counts, theta))


class _Task(NamedTuple):
    information: Information
    whitening: Array  # (r, r) makes the fit's moments uncorrelated, and any redundant one 0
    start: Array  # the fit's multiplier for the whitened moments
    dtype: Any


def _whitened(information: Information, fitted: Calibration) -> tuple[Array, Array]:
    xp = namespace(fitted.weights)
    squares = xp.gram(information.moments(information.data, fitted.theta), fitted.weights)
    precision = xp.invert_psd(squares)[0]
    kept = precision.diagonal() > 0
    whitening = (xp.factorise(precision, 1.0 - kept) * kept[None, :]).T
    return whitening, whitening @ squares @ fitted.multiplier


def _thetas(information: Information, fitted: Calibration, seeds: Array | None) -> Array:
    """(d, draws), or (d, 1) where all draws have the same."""
    theta, root = information.theta, information.outside_root()
    if information.free:
        free = np.isin(np.arange(theta.shape[0]), information.free)
        theta = namespace(theta, fitted.theta).where(free, fitted.theta, theta)
    if root is None or seeds is None:
        return theta[:, None]
    return theta[:, None] + root @ noise.normals(seeds, root.shape[1]).astype(theta.dtype)


def _moments_of(information: Information, counts: Array) -> tuple[MomentFunction, Array]:
    """The function and its data, in one draw."""
    if information.adjusted:
        return AdjustedMoments(information.moments), (information.data, counts)
    return information.moments, information.data


def _at(
    task: _Task, theta: Array, counts: Array, start: Array
) -> tuple[Reweighted, Array, Array, Array]:
    """The draws' weights at given θ; their multipliers; and all rows' moments and weights."""
    xp, information = namespace(theta, counts), task.information

    def values(theta: Array, counts: Array) -> Array:
        function, data = _moments_of(information, counts)
        return (task.whitening @ function(data, theta).T).astype(task.dtype)

    if information.adjusted:
        theta = xp.broadcast_to(theta, (len(theta), counts.shape[1]))
    moments = xp.each_draw(values, theta, counts[:, : theta.shape[1]])
    if information.adjusted:
        counts = xp.concatenate([counts, xp.ones_like(counts[:1])])
    found = solve_el_draws(moments, counts.astype(task.dtype), start)
    weights = found.weights.astype(counts.dtype)
    if information.adjusted:
        weights = weights[:-1] / weights[:-1].sum(axis=0, keepdims=True)
    return Reweighted(weights, found.status), found.multiplier, moments, found.weights


class _Search(NamedTuple):
    shift: Array
    multiplier: Array
    weights: Array
    error: Array
    settled: Array
    done: Array


def _profiled(
    task: _Task, rows: Array, theta: Array, counts: Array, search: bool
) -> tuple[Reweighted, Array]:
    xp, zeros = namespace(theta, counts), 0 * counts[:1]
    directions, no = xp.asarray(task.information.directions()), zeros[0] > 0
    multiplier = (task.start[:, None] + zeros).astype(task.dtype)
    state = _Search(directions[0][:, None] * zeros, multiplier, counts, xp.inf + zeros[0], no, no)
    if search:
        step = partial(_gauss_newton_step, task, directions, rows)
        state = xp.iterate_draws(step, state, (theta + zeros, counts))
    return Reweighted(state.weights, no.astype(xp.int32)), state.settled


def _gauss_newton_step(
    task: _Task, directions: Array, rows: Array, state: _Search, given: tuple
) -> _Search:
    """On the profile of `core/profile.py`, whose Hessian is about n D'S⁻¹D plus the penalty's."""
    (centre, counts), xp, information = given, namespace(state.shift), task.information
    theta = centre + directions @ state.shift
    found, multiplier, moments, weights = _at(task, theta, counts, state.multiplier)

    def slopes_at(theta: Array, counts: Array, weights: Array) -> Array:
        function, data = _moments_of(information, counts)
        return (
            task.whitening @ slopes(function, data, theta, weights.astype(theta.dtype)) @ directions
        )

    slope = xp.each_draw(slopes_at, theta, counts, weights)
    held = (xp.arange(len(state.shift)) < information.penalised).astype(theta.dtype)
    total = rows + information.adjusted
    gradient = total * (multiplier[:, None] * slope).sum(axis=0) + held[:, None] * state.shift
    hessian = total * xp.einsum("jab,jcb->acb", slope, solve_gram(moments, weights, slope))
    move = -sweeps.solve_draws(xp, hessian + xp.diag(held)[:, :, None], gradient[:, None])[:, 0]
    error = xp.sqrt(abs((move * gradient).sum(axis=0)))
    settled = (found.status == 0) & (error < _THETA_TOLERANCE) & (move != 0).all(axis=0)
    done = settled | (found.status != 0) | ~(error < _SLOWEST_RATE * state.error)
    return _Search(state.shift + move, multiplier, found.weights, error, settled, done)


def _in_full(
    information: Information, fitted: Calibration, counts: Array, theta: Array
) -> Reweighted:
    found = calibrate_draw(information, counts, fitted, theta)
    return Reweighted(found.weights, found.status)
