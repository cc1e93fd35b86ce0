"""A fit as its draws see it: a line for each separate level, or one for all composite levels."""

from typing import Any, NamedTuple

from jaxqr.core.data import weigh_levels
from jaxqr.core.kernels import get_kernel
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.solvers.draws.exact import Windows, window_widths
from jaxqr.core.solvers.draws.near import TIED, Near
from jaxqr.core.solvers.draws.pairs import SharedPairs
from jaxqr.core.solvers.tilt import TILT, tilt_direction
from jaxqr.core.weighted import LOGISTIC_DENSITY, effective_size, level_covariance
from jaxqr.estimation.problem import Estimate, Problem

# A level without weight gets this much, which fixes its intercept and leaves the slopes alone.
_LEAST_LEVEL_WEIGHT = 1e-5


class Whitening(NamedTuple):
    """The draws' columns are (X − centre) @ rotation."""

    centre: Array
    rotation: Array
    sizes: Array  # of the columns of X, as the solvers of one fit have them

    def design(self, problem: Problem, X: Array) -> Array:
        """A column of ones, or of zeros without an intercept, and the whitened columns."""
        xp = namespace(X, self.centre)
        wide = xp.concatenate([xp.zeros_like(self.centre)[:, None], self.rotation], axis=1)
        first = xp.concatenate([xp.full(1, int(problem.intercept)), -self.centre @ self.rotation])
        return X @ wide + first[None, :]

    def of_gradients(self, levels: int) -> Array:
        """The matrix that takes a gradient in the problem's coefficients to one in the draws'."""
        xp, p = namespace(self.centre), len(self.centre)
        by_level = -(self.centre @ self.rotation)[:, None] * xp.ones((1, levels))
        return xp.block([[xp.eye(levels), xp.zeros((levels, p))], [by_level, self.rotation.T]])


class Line(NamedTuple):
    taus: Array  # (K,)
    level_weights: Array | None
    intercepts: Array  # (K,) those at which the loss is least
    slopes: Array
    unit: Array  # of the draws' y: the bandwidth, or a scale of the residuals
    whitening: Whitening

    @property
    def coefficients_per_level(self) -> float:
        return 1 + len(self.slopes) / len(self.taus)

    def weigh(self, by_level: Array) -> Array:
        return weigh_levels(self.level_weights, by_level)

    def moved(self, move: Array) -> tuple[Array, Array]:
        """The intercepts (K, draws) and the slopes (p, draws) after the draws' moves."""
        levels, (centre, rotation, _) = len(self.taus), self.whitening
        move = self.unit * move.astype(self.slopes.dtype)
        change = rotation @ move[levels:]
        intercepts = self.intercepts[:, None] + (move[:levels] - (centre @ change)[None])
        return intercepts, self.slopes[:, None] + change


def whitening_of(problem: Problem, weights: Array) -> Whitening:
    xp, X = namespace(weights), problem.X
    centre = xp.over_rows(weights, X) * problem.intercept
    uncentred = centre * problem.centred  # where that loses no digits, and spares a copy of X
    squares = xp.gram(X if problem.centred else X - centre[None, :], weights)
    precision = xp.invert_psd(squares - uncentred[:, None] * uncentred[None, :])[0]
    return Whitening(centre, xp.factorise(precision, 0 * centre), xp.sqrt(squares.diagonal()))


def lines_of(problem: Problem, fit: Estimate) -> list[Line]:
    xp, whitening = namespace(fit.weights), whitening_of(problem, fit.weights)
    taus, (intercepts, slopes) = xp.asarray(problem.taus), problem.split(fit.coefficients)
    intercepts = intercepts + fit.smoothing_shifts
    unit = fit.scale if problem.smoothing == "exact" else fit.bandwidth
    if not problem.composite:
        own = [slice(k, k + 1) for k in range(len(taus))]
        return [Line(taus[k], None, intercepts[k], slopes[k.start], unit, whitening) for k in own]
    weighted = problem.level_weights
    level_weights = None if weighted is None else xp.maximum(weighted, _LEAST_LEVEL_WEIGHT)
    return [Line(taus, level_weights, intercepts, slopes[0], unit, whitening)]


def working_type(problem: Problem) -> Any:
    return problem.y.dtype if problem.smoothing == "exact" else "float32"


def shares_below(problem: Problem, line: Line, residuals: Array) -> Array:
    """With which pairs (K, m) count as below the line. A pair on it has a score of 0."""
    if problem.smoothing != "exact":
        return get_kernel(problem.kernel).cdf(-residuals)
    return (residuals < -TIED) + (abs(residuals) <= TIED) * line.taus[:, None]


def as_near(
    problem: Problem, fit: Estimate, line: Line, pairs: SharedPairs, origin: Array, errors: Array
) -> Near:
    """For some pairs, on whose y the line has the intercepts `origin`."""
    xp, levels, dtype = namespace(pairs.y), len(line.taus), working_type(problem)
    scores = level_covariance(line.taus, line.level_weights)
    deviations = xp.sqrt(xp.append(scores.diagonal(), scores.sum()) / effective_size(fit.weights))

    # The same tilt as the simplex method's, so that both choose the same of several optima.
    on_intercepts = line.weigh(xp.ones(levels)).clip(max=1) * problem.intercept
    units = xp.concatenate([on_intercepts, line.whitening.sizes])
    tilt = line.whitening.of_gradients(levels) @ (units * tilt_direction(len(units), units.dtype))
    tilt = tilt * TILT * xp.where(fit.weights > 0, fit.weights, 1).min()

    below = shares_below(problem, line, pairs.y - origin[:, None]).astype(dtype)
    pairs, origin = pairs.astype(dtype), xp.concatenate([origin, 0 * line.slopes])
    at_fit = pairs._replace(Z=pairs.Z * below[:, :, None])
    return Near(pairs, at_fit, origin.astype(dtype), errors, deviations.astype(dtype), tilt)


def all_rows(problem: Problem, fit: Estimate, line: Line) -> tuple[Near, Array]:
    """Every row as a near one at every level, and those rows' numbers (1, n)."""
    xp, middle = namespace(fit.weights), line.intercepts[len(line.taus) // 2]
    residuals = (problem.y - problem.X @ line.slopes - middle) / line.unit
    order = xp.argsort(xp.where(fit.weights > 0, residuals, xp.inf))
    live, rows = fit.weights[order] > 0, effective_size(fit.weights)
    y = xp.where(live, residuals[order], residuals.max() + 1)[None]
    Z = line.whitening.design(problem, problem.X[order] * live[:, None])

    # As if the errors were logistic, and alike in all rows.
    variances = (line.taus * (1 - line.taus))[:, None]
    densities = LOGISTIC_DENSITY * variances * line.unit / fit.scale
    leverages = 1 / densities + xp.dots(Z[:, 1:], Z[:, 1:], 1)[None] / densities.sum()
    errors = xp.sqrt(leverages * variances / densities / rows)
    origin = (line.intercepts - middle) / line.unit
    near = as_near(problem, fit, line, SharedPairs(Z[None], y), origin, errors)
    if problem.smoothing == "exact":
        widths = window_widths(leverages, line.coefficients_per_level / densities, rows)[:, :, None]
        near = near._replace(windows=Windows(widths, widths, 0, tie_ranks(y)))
    return near, order[None]


def tie_ranks(ordered: Array) -> Array:
    """For each residual of some sorted lines, how many equal ones come before it."""
    xp = namespace(ordered)
    places = xp.arange(ordered.shape[1])[None, :]
    new = xp.diff(ordered, axis=1, prepend=-xp.inf) > TIED
    return places - xp.maximum.accumulate(new * places, axis=1)
