"""The gradient and the Hessian of the smoothed loss, summed over levels."""

from typing import Any, NamedTuple

from jaxqr.core.data import Data
from jaxqr.core.dependence import is_constant
from jaxqr.core.kernels import cdf_and_density
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.tolerances import tolerances

# A sampled Hessian takes a sixteenth of the rows, within these bounds, if that saves five sixths.
_SAMPLED_SHARE, _FEWEST_SAMPLED, _MOST_SAMPLED, _SAMPLED_PER_COLUMN = 16, 4096, 16_384, 60
_LEAST_SAVING = 6
# The share of the slots that a sample fills on average, so that chance seldom overfills them.
_FILLED = 0.9

Gradient = tuple[Array, Array]  # in the intercepts and in the slopes


class Hessian(NamedTuple):
    intercepts: Array  # (K,), the diagonal
    cross: Array  # (K, p)
    slopes: Array  # (p, p)

    def solve(self, for_intercepts: Array, for_slopes: Array) -> tuple[Array, Array]:
        """Eliminate the intercepts, and solve p × p."""
        ratios = self.cross / self.intercepts[:, None]
        reduced = self.slopes - ratios.T @ self.cross
        slopes = namespace(reduced).solve_psd(reduced, for_slopes - for_intercepts @ ratios)
        return for_intercepts / self.intercepts - ratios @ slopes, slopes

    def holding(self, intercept: bool) -> "Hessian":
        """Intercepts that are held at 0 get an infinite curvature."""
        return self if intercept else self._replace(intercepts=self.intercepts * 0 + float("inf"))


def gradient_sums(data: Data, cdf: Array) -> Gradient:
    """What the rows add to the gradient, from the kernel's distribution function (K, n)."""
    xp, cdf = namespace(cdf), data.weigh(cdf)
    by_row = (cdf.sum(axis=0) - data.weigh(data.taus).sum()) * data.weights
    return xp.over_rows(cdf, data.weights), xp.over_rows(by_row, data.X)


def gradient(data: Data, sums: Gradient) -> Gradient:
    for_intercepts, for_slopes, offset = (
        sums[0] - data.weigh(data.taus),
        sums[1],
        data.gradient_offset,
    )
    if offset is None:
        return for_intercepts, for_slopes
    levels = data.taus.shape[0]
    return for_intercepts + offset[:levels], for_slopes + offset[levels:]


def hessian(X: Array, weights: Array, density: Array) -> Hessian:
    """From the kernel's density (K, n)."""
    xp = namespace(density)
    if 0 < X.shape[1] <= 2:
        cross = xp.over_rows(density, weights * X.T[0])[:, None]
        if X.shape[1] == 2:
            cross = xp.concatenate([cross, xp.over_rows(density, weights * X.T[1])[:, None]], 1)
    else:
        cross = xp.over_rows(density * weights[None, :], X)
    return Hessian(xp.over_rows(density, weights), cross, xp.gram(X, density.sum(axis=0) * weights))


def hessian_rows(data: Data) -> int | None:
    """How many rows a sampled Hessian takes; None where the whole one is cheap enough."""
    n, p = data.X.shape
    size = max(min(n // _SAMPLED_SHARE, _MOST_SAMPLED), _FEWEST_SAMPLED, _SAMPLED_PER_COLUMN * p)
    return size if n > _LEAST_SAVING * size else None


def derivatives(
    data: Data, point: Array, bandwidth: Array, kernel: str, uniforms: Array | None
) -> tuple[Gradient, Hessian]:
    """One pass at `point`, intercepts first. The Hessian is that in units of the bandwidth.

    With a number in (0, 1] for each row, the Hessian is that of a sample.
    """
    xp, levels = namespace(point), data.taus.shape[0]
    intercepts, slopes = point[:levels] / bandwidth, point[levels:]

    def in_block(rows: slice) -> tuple[tuple, tuple]:
        block = data._replace(X=data.X[rows], y=data.y[rows], weights=data.weights[rows])
        residuals = (block.y - block.X @ slopes) / bandwidth
        cdf, density = cdf_and_density(kernel, intercepts, residuals)
        density = data.weigh(density)
        if uniforms is None:
            return (*gradient_sums(block, cdf), *hessian(block.X, block.weights, density)), ()
        return gradient_sums(block, cdf), (residuals, density.sum(axis=0) * block.weights)

    sums, by_row = xp.in_blocks(in_block, *data.work)
    if uniforms is None:
        return gradient(data, sums[:2]), Hessian(*sums[2:])
    rows, weights = _sample(data.weights, by_row[1], uniforms, hessian_rows(data))
    density = data.weigh(cdf_and_density(kernel, intercepts, by_row[0][rows])[1])
    return gradient(data, sums), hessian(xp.take(data.X, rows, axis=0), weights, density)


def _sample(weights: Array, shares: Array, uniforms: Array, size: Any) -> tuple[Array, Array]:
    """At most `size` rows and their weights, drawn with chances that follow their `shares`.

    At a narrow bandwidth few rows have any share, all of them are drawn, and little is lost.
    """
    xp, factor = namespace(shares), _FILLED * size / shares.sum()
    rows, filled = xp.rows_where(uniforms < factor * shares, size)
    return rows, xp.where(filled, weights[rows] / xp.minimum(factor * shares[rows], 1), 0)


class Metric(NamedTuple):
    """Σ w x x', which measures a change of slopes by the change of the fitted values."""

    matrix: Array
    inverse: Array
    full_rank: Array
    kurtosis: Array  # the largest among the columns


def design_metric(data: Data, intercept: bool, centre: Array | None = None) -> Metric:
    """Of roughly centred X, from which `centre` was taken. A subsample of many rows serves,
    unless it lacks rank."""
    xp = namespace(data.X)

    def measure(data: Data, centre: Array | None) -> Metric:
        matrix = xp.gram(data.X, data.weights)
        inverse, full_rank = xp.invert_psd(matrix)
        if intercept:
            # The share of the constant that the columns leave unexplained.
            mean = xp.over_rows(data.weights, data.X)
            full_rank = full_rank & (1 - mean @ inverse @ mean > tolerances(mean.dtype).negligible)
            if centre is not None:
                spread = xp.sqrt(abs(matrix.diagonal() - mean * mean))
                full_rank &= ~is_constant(spread, centre).any()
        kurtosis = xp.over_rows(data.weights, (data.X * data.X / matrix.diagonal()[None, :]) ** 2)
        return Metric(matrix, inverse, full_rank, kurtosis.max(initial=0))

    size = hessian_rows(data)
    if size is None:
        return measure(data, centre)
    metric = measure(data.subsample(size), centre)
    return xp.redo_unless(
        metric.full_rank, metric, lambda _, given: measure(*given), (data, centre)
    )
