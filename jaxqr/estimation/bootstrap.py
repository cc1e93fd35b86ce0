"""A bootstrap in three parts: draw a matrix of weights, redo the weighting, and solve for them.

Everything here can be traced, and works on all rows. `blocks.py` runs the same parts from the host,
on the rows near the fit.
"""

from dataclasses import replace

from jaxqr.core.data import Start, as_data
from jaxqr.core.numerics import Array, namespace, noise
from jaxqr.core.solvers.draws.near import solve_near
from jaxqr.core.status import Status, first_failure
from jaxqr.estimation.estimator import WORKING_TOLERANCE, fit_levels
from jaxqr.estimation.lines import Line, all_rows, lines_of, working_type
from jaxqr.estimation.problem import Draws, Estimate, Problem
from jaxqr.estimation.resamples import REPLICATES, draw_weights
from jaxqr.weighting.steps import Reweighted, redo

Solved = tuple[Array, Array, Array]  # a line's intercepts, slopes and status


def bootstrap_draws(
    problem: Problem, fit: Estimate, seed: Array, numbers: Array, scheme: str = "pairs"
) -> Draws:
    """The draws with these numbers. The intercepts of a smoothed composite fit stay smoothed."""
    weights, weighted = resample(problem, fit, seed, numbers, scheme)
    return as_draws(fit, weighted, *solve_draws(problem, fit, weights))


def resample(
    problem: Problem, fit: Estimate, seed: Array, numbers: Array, scheme: str
) -> Reweighted:
    """The draws' weights, with the fit's weighting redone in each of them."""
    weights = draw_weights(problem.weights, problem.sampling, seed, numbers, scheme)
    seeds = None if scheme == REPLICATES else noise.draw_seed(seed, numbers)
    return redo(problem.steps, fit.steps, weights, seeds)


def solve_draws(
    problem: Problem, fit: Estimate, weights: Array, offsets: Array | None = None
) -> tuple[Array, Array]:
    """The coefficients (size, draws) and the status of a fit for each column of `weights`.

    The bandwidth stays fixed. Weights that are NaN belong to a draw that has already failed.
    `offsets` (K + p, draws) are added to the gradients of the losses.
    """
    xp = namespace(weights)
    shares = (weights / xp.summed(weights, 0)[None]).astype(working_type(problem))
    failed, fine = xp.isnan(weights[0]) | (fit.status != 0), xp.zeros(weights.shape[1], xp.int32)
    by_draw = (weights,) if offsets is None else (weights, offsets)

    def solve_line(line: Line) -> Solved:
        near, rows = all_rows(problem, fit, line)
        on_pairs = line.weigh(shares[rows]).astype(shares.dtype)
        scores = near.at_fit.Z - near.pairs.Z * line.taus[:, None, None].astype(shares.dtype)
        gradient = near.pairs._replace(Z=scores).sums(on_pairs)
        if offsets is not None:
            more = line.whitening.of_gradients(len(line.taus)) @ offsets / weights.sum(axis=0)
            gradient = gradient + more.astype(gradient.dtype)
        move, settled = solve_near(near, on_pairs, gradient, problem.kernel)
        found = *line.moved(move), fine
        return xp.redo_draws(settled | failed, found, refit, (problem, fit, line), by_draw)

    return joined(problem, [solve_line(line) for line in lines_of(problem, fit)])


def refit(
    problem: Problem,
    fit: Estimate,
    line: Line,
    weights: Array,
    offset: Array | None = None,
    tolerance: float | None = WORKING_TOLERANCE,
) -> Solved:
    """One line of one draw by the solvers of a fit, with `offset` added to its loss's gradient."""
    problem = replace(problem, taus=line.taus, level_weights=line.level_weights)
    data = as_data(problem.X, problem.y, problem.taus, weights)
    data = data._replace(gradient_offset=None if offset is None else offset / weights.sum())
    centre = line.whitening.centre if problem.intercept else None
    start = Start(line.slopes[None], fit.scale, centre)
    found, _ = fit_levels(problem, data, fit.bandwidth, start, tolerance)
    return found.intercepts, found.slopes[0], found.status


def joined(problem: Problem, by_line: list[Solved]) -> tuple[Array, Array]:
    """Flat coefficients (size, draws), and each draw's status."""
    xp = namespace(*by_line[0])
    parts = [part for line in by_line for part in line[not problem.intercept : 2]]
    return xp.concatenate(parts), xp.stack([line[2] for line in by_line]).max(axis=0)


def as_draws(fit: Estimate, weighted: Array, coefficients: Array, solved: Array) -> Draws:
    """From the status of each draw's weighting, and its coefficients and their status."""
    xp = namespace(coefficients)
    status = first_failure((weighted != 0, weighted), (True, solved))
    status = xp.where(fit.status != 0, fit.status, status)
    coefficients = xp.where((status == 0)[:, None], coefficients.T, xp.nan)
    return Draws(coefficients, status, weighted == int(Status.INFEASIBLE))
