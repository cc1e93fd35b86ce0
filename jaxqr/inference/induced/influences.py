"""The rows' influences on the coefficients of `rq` and `cqr`. All of it can be traced."""

from collections.abc import Iterator
from itertools import chain, starmap

from jaxqr.core.data import weigh_levels
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.tolerances import tolerances
from jaxqr.core.weighted import effective_size, weighted_quantiles
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.inference.induced.density import Curvature, Spread, curvature_of
from jaxqr.inference.induced.pairs import Design, Line, rows_where
from jaxqr.inference.induced.scores import floored, scores_of
from jaxqr.inference.sandwich import Influences, RowsOnDemand

_ROUNDINGS = 64
_WOODRUFF_ERRORS = 1.96  # his window is the 95% interval for the share of rows below a quantile


def design_of(problem: Problem, fit: Estimate) -> Design:
    levels = problem.taus.shape[0] if problem.composite else 1
    return Design(problem.X, fit.weights, levels, problem.intercept)


def line_of(problem: Problem, fit: Estimate, taus: Array, intercepts: Array, slopes: Array) -> Line:
    """A level without weight gets a negligible one, which changes the others by as little."""
    xp, small = namespace(fit.weights), tolerances(fit.weights.dtype)
    shares = xp.maximum(weigh_levels(problem.level_weights, xp.ones_like(taus)), small.half_digits)
    fitted = problem.X @ slopes
    zero = zero_tolerance(fit.scale, intercepts, fitted)
    bandwidth = None if problem.smoothing == "exact" else fit.bandwidth
    intercepts = intercepts + (fit.smoothing_shifts if problem.composite else 0)
    return Line(taus, shares, intercepts, problem.y - fitted, zero, bandwidth, problem.kernel)


def zero_tolerance(scale: Array, intercepts: Array, fitted: Array) -> Array:
    """By row: the solvers' accuracy, and the rounding in a fitted value."""
    small = tolerances(fitted.dtype)
    rounding = _ROUNDINGS * small.rounding
    return small.certificate * scale + rounding * abs(intercepts).max() + rounding * abs(fitted)


def line_arguments(problem: Problem, fit: Estimate) -> tuple[Array, Array, Array]:
    """The levels, intercepts and slopes of each line, along the first axis."""
    intercepts, slopes = problem.split(fit.coefficients)
    if problem.composite:
        return problem.taus[None], intercepts[None], slopes[:1]
    return problem.taus[:, None], intercepts[:, None], slopes


def quantile_influences(
    problem: Problem, fit: Estimate, rotation: Array | None = None, on_demand: bool = False
) -> Influences:
    """With each intercept taken at the weighted mean of x, so that no origin matters.

    The slopes that are wanted are `rotation` times those of the problem's columns. The rows of
    a single line may come `on_demand`.
    """
    design = design_of(problem, fit)
    spread = Spread.of(design)
    basis = basis_of(design, spread.of_weights.first, rotation)

    arguments = line_arguments(problem, fit)

    def of_line(taus: Array, intercepts: Array, slopes: Array) -> Influences:
        line = line_of(problem, fit, taus, intercepts, slopes)
        exact = intercepts if problem.composite and line.bandwidth is not None else None
        found = _of_line(design, line, spread, basis, exact)
        if on_demand and len(arguments[0]) == 1:
            return found
        (rows,) = design.in_blocks(lambda rows: ((), (found.rows[rows].T,)))[1]
        return found._replace(rows=rows.T)

    return side_by_side(starmap(of_line, zip(*arguments, strict=True)), len(arguments[0]))


def basis_of(design: Design, centre: Array, rotation: Array | None) -> Array:
    """In columns: the intercepts at x = `centre`, and the slopes after the `rotation`."""
    xp, p, count = namespace(centre), design.X.shape[1], design.indicators.shape[1]
    slopes = xp.eye(p) if rotation is None else rotation.T
    below = xp.hstack([centre[:, None] * xp.ones((1, count)), slopes])
    return xp.concatenate([xp.eye(count, count + p), below])


def side_by_side(lines: Iterator[Influences], count: int) -> Influences:
    """The coefficients of `count` lines. A line's noise is independent of the others'."""
    first = next(lines)
    if count == 1:
        return first
    xp, (n, size) = namespace(first.rows), first.rows.shape
    rows, noise, counts = xp.zeros((count * size, n)), [], []
    for number, line in enumerate(chain([first], lines)):
        rows = xp.overwrite(rows, slice(number * size, (number + 1) * size), line.rows.T)
        noise.append(xp.kron(xp.eye(count)[number][None], line.noise))
        counts.append(line.density_df)
    return Influences(rows.T, xp.concatenate(noise), xp.concatenate(counts))


def _of_line(
    design: Design, line: Line, spread: Spread, basis: Array, quantiles: Array | None
) -> Influences:
    """A smoothed composite fit reports `quantiles` of its residuals in place of its intercepts."""
    xp, scores = namespace(design.weights), scores_of(design, line)
    curvature = curvature_of(design, line, scores, spread)
    expected = spread.of_squared_weights.across(design, scores.covariance)
    raising, noise = floored(design, scores.values, expected)
    loadings = curvature.inverse @ basis
    counts = density_df(design, curvature, loadings)
    if quantiles is not None:
        line = line._replace(intercepts=quantiles)
        sparsity, between = _sparsity(design, line)
        counts = xp.overwrite(counts, slice(design.levels), between)
        # Such a quantile is fixed at the mean x of the rows near it, and tilts with the slopes.
        near = (
            curvature.hessian[: design.levels] / curvature.hessian.diagonal()[: design.levels, None]
        )
        loadings = curvature.inverse @ (basis - xp.pad(near.T, ((0, 0), (0, design.X.shape[1]))))
    raised = raising @ loadings

    def of_rows(rows: slice) -> Array:
        part, own = design.within(rows), line.within(rows)
        found = part.row_sums(scores.values[:, rows], raised)
        if quantiles is not None:
            residuals, zero = own.residuals, own.zero[None]
            signs = (residuals > zero) * own.taus[:, None]
            signs += (residuals < -zero) * (own.taus[:, None] - 1)
            signs *= sparsity[:, None] * part.weights[None]
            found = xp.overwrite(found, slice(design.levels), found[: design.levels] + signs)
        return found

    rows = RowsOnDemand(of_rows, (design.X.shape[0], len(loadings)))
    return Influences(rows, noise @ loadings, counts)


def _sparsity(design: Design, line: Line) -> tuple[Array, Array]:
    """1 / f by the spacing of the residuals' quantiles (Woodruff 1952), and the rows in between."""
    xp, taus, rows = namespace(design.weights), line.taus, effective_size(design.weights)
    step = _WOODRUFF_ERRORS * xp.sqrt(taus * (1 - taus) / rows)
    ends = xp.clip(xp.stack([taus - step, taus + step]), 1 / (2 * rows), 1 - 1 / (2 * rows))
    low, high = weighted_quantiles(line.shared, design.weights, ends.ravel()).reshape(2, -1)
    return (high - low) / (ends[1] - ends[0]), rows * (ends[1] - ends[0])


def density_df(design: Design, curvature: Curvature, loadings: Array) -> Array:
    """The effective number of rows in the windows, each counted by its part in a variance."""
    xp, count = namespace(loadings), design.indicators.shape[1]
    rows = rows_where(curvature.by_row > 0)
    near, by_row, slopes = design.within(rows), curvature.by_row[rows], loadings[count:, count:]
    centre = (by_row @ near.X / by_row.sum() * design.intercept) @ slopes
    # Each coefficient in a unit of its own, so that fourth powers neither overflow nor vanish.
    units = abs(slopes).T @ xp.sqrt(curvature.hessian.diagonal()[count:])

    def in_block(rows: slice) -> tuple[tuple, tuple]:
        squares = (near.X[rows] @ (slopes / units[None]) - (centre / units)[None]) ** 2
        return (by_row[rows] @ squares, by_row[rows] ** 2 @ squares**2), ()

    total, squares = near.in_blocks(in_block)[0]
    counts = curvature.level_counts if design.levels > 1 else effective_size(by_row)[None]
    return xp.concatenate([counts[:count], total**2 / squares])
