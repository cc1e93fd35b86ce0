"""The errors' density at the fit, by induced smoothing (Brown and Wang 2005).

A pair's window is the standard error of its own fitted value. That error comes from H, and H from
the densities in the windows, so the two are found by turns. A row of high leverage, or of a rare
level, gets a wide window by itself.
"""

from typing import NamedTuple

from jaxqr.core.kernels import Kernel, get_kernel
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.weighted import weighted_quantiles
from jaxqr.inference.induced.pairs import Design, Line, Moments, over_levels, rows_where
from jaxqr.inference.induced.scores import Scores

# In standard errors. Chosen by simulation: at Brown and Wang's 1, intervals are 3% longer.
WINDOW = 1.2
_MOST_TURNS, _SETTLED = 8, 0.1
# H keeps this share of its last value, so that windows that hold no row grow by steps.
_KEPT = 1e-3
_NORMAL_QUARTILE = 0.6744897501960817
_REACH = 12  # windows, beyond which no kernel has 10⁻⁸ of its height
_LONE_RIDGE, _LONE_SHARE = 1e-5, 0.01

normal_density = get_kernel("gaussian").density


class Spread(NamedTuple):
    """What the lines of a fit share."""

    of_weights: Moments
    of_squared_weights: Moments
    # At one level: each row's variance of the least-squares fit, for errors of variance 1.
    leverage: Array | None

    @classmethod
    def of(cls, design: Design) -> "Spread":
        xp, weights = namespace(design.weights), design.weights
        first, largest = Moments.of(design, weights), weights.max()
        second = xp.branch(
            ((weights == largest) | (weights == 0)).all(),
            lambda: Moments(*(part * largest for part in first)),
            lambda: Moments.of(design, weights**2),
        )
        if design.levels > 1:
            return cls(first, second, None)
        inverse = xp.invert_psd(first.across(design, xp.eye(1)))[0]
        covariance = inverse @ second.across(design, xp.eye(1)) @ inverse
        _, (leverage,) = design.in_blocks(
            lambda rows: ((), (design.within(rows).quadratic(covariance)[0],))
        )
        return cls(first, second, leverage)


class Curvature(NamedTuple):
    hessian: Array
    inverse: Array
    by_row: Array  # (n,): Σ_k w a f
    level_counts: Array  # (K,) the effective number of rows in each level's windows
    change: Array
    turns: Array


def median_distance(distances: Array, counted: Array) -> Array:
    """The deviation of a normal law that has the same median distance from 0."""
    xp = namespace(distances)
    median = weighted_quantiles(distances, counted / counted.sum(), xp.full(1, 0.5))[0]
    return median / _NORMAL_QUARTILE


def starting_densities(design: Design, line: Line) -> Array:
    """(K,): those of normal errors, on the scale of the middle level's residuals."""
    xp, distances = namespace(line.shared), abs(line.shared - line.intercepts[design.levels // 2])
    scale = median_distance(distances, (distances > line.zero) & (design.weights > 0))
    return normal_density(xp.normal_quantile(line.taus)) / scale


def is_unsettled(change: Array, turns: Array) -> Array:
    return (change > _SETTLED) & (turns < _MOST_TURNS)


def next_hessian(found: Array, last: Array, last_inverse: Array) -> tuple[Array, Array, Array]:
    """H, its inverse, and the size of its relative change."""
    xp, hessian = namespace(found), found + _KEPT * last
    relative = last_inverse @ hessian - xp.eye(found.shape[0])
    return hessian, xp.invert_psd(hessian)[0], xp.sqrt(abs((relative * relative.T).sum()))


def curvature_of(design: Design, line: Line, scores: Scores, spread: Spread) -> Curvature:
    xp, start = namespace(design.weights), starting_densities(design, line)
    meat = spread.of_squared_weights.across(design, scores.covariance)
    first = spread.of_weights.across(design, xp.diag(line.level_weights * start))
    drawn_in = _drawn_in(design, line, scores, spread, start)

    def turn(last: Curvature) -> Curvature:
        covariance = last.inverse @ meat @ last.inverse
        rows = _within_reach(line, scores, spread, first, last.inverse, start, meat)
        near = _Near(design.within(rows), line.within(rows), covariance)
        on_fit = None if scores.on_fit is None else scores.on_fit[:, rows]
        leverage = None if spread.leverage is None else spread.leverage[rows]
        (found, totals, squares, heights), by_row = near.off_fit(on_fit, leverage, scores)
        by_row = xp.overwrite(0 * last.by_row, rows, by_row)
        if drawn_in is not None:
            values = drawn_in.values(covariance, heights, scores)
            found, totals = found + drawn_in.design.gram(values), totals + values.sum(axis=1)
            squares = squares + (values**2).sum(axis=1)
            by_row = xp.overwrite(by_row, drawn_in.rows, by_row[drawn_in.rows] + values.sum(axis=0))
        hessian, inverse, change = next_hessian(found, last.hessian, last.inverse)
        return Curvature(hessian, inverse, by_row, totals**2 / squares, change, last.turns + 1)

    unturned = Curvature(
        first, xp.invert_psd(first)[0], 0 * line.shared, 0 * start, xp.inf + start[0], xp.int32(0)
    )
    return xp.while_loop(lambda last: is_unsettled(last.change, last.turns), turn, unturned)


def gram_in_windows(
    design: Design, line: Line, covariance: Array, scores: Scores, spread: Spread
) -> Array:
    """Σ w f z z' for other weights than the fit's, in the windows of its `covariance`."""
    rows = rows_where(design.weights > 0)
    near = _Near(design.within(rows), line.within(rows), covariance)
    leverage = None if spread.leverage is None else spread.leverage[rows]
    return near.off_fit(None, leverage, scores)[0][0]


def _within_reach(
    line: Line,
    scores: Scores,
    spread: Spread,
    first: Array,
    inverse: Array,
    start: Array,
    meat: Array,
) -> Array | slice:
    """At one level on many rows, few are within their windows: a bound on those finds them."""
    if spread.leverage is None or line.shared.shape[0] < _REACH**2 * first.shape[0]:
        return slice(None)
    xp = namespace(first)
    whitening = xp.invert(xp.factorise(meat, 0 * meat.diagonal()))
    growth = xp.linalg.norm(whitening @ first @ inverse @ xp.invert(whitening), 2)
    variances = spread.leverage * (scores.covariance[0, 0] * (WINDOW * growth / start[0]) ** 2)
    if line.bandwidth is not None:
        variances = variances + (line.bandwidth * get_kernel(line.kernel).deviation) ** 2
    return rows_where(line.residuals[0] ** 2 < _REACH**2 * variances)


def _kernel_of(line: Line) -> Kernel:
    return get_kernel("gaussian" if line.bandwidth is None else line.kernel)


def _squared_windows(design: Design, line: Line, covariance: Array) -> Array:
    """(K, n). A smoothed fit keeps its kernel, and adds the window's variance to its own."""
    scaled, own = (WINDOW / _kernel_of(line).deviation) ** 2 * covariance, line.bandwidth
    squares = design.quadratic(scaled, 0 if own is None else own**2)
    # A row of zeros, in a model without an intercept, has no window and adds nothing to H.
    return squares if design.intercept else namespace(squares).where(squares > 0, squares, 1)


def _densities(line: Line, squares: Array) -> Array:
    """(K, n). Most pairs of a large composite fit are out of reach, and cost no exponential."""
    xp, kernel, residuals = namespace(squares), _kernel_of(line), line.residuals.ravel()
    near = (residuals / (_REACH * kernel.deviation)) ** 2 < squares.ravel()
    pairs = rows_where(near)
    windows = xp.sqrt(squares.ravel()[pairs])
    found = xp.where(near[pairs], kernel.density(residuals[pairs] / windows) / windows, 0)
    return xp.overwrite(xp.zeros_like(residuals), pairs, found).reshape(squares.shape)


def _unsmoothing(line: Line, scores: Scores, leverage: Array | None) -> Array | float:
    """At one level: the normal density at τ, over what a row's window would make of it.

    A wide window flattens the centre and fills the tails. In a composite fit the two cancel.
    """
    if leverage is None:
        return 1.0
    xp = namespace(leverage)
    z = xp.normal_quantile(line.taus[0])
    widening = xp.sqrt(1 + leverage * scores.covariance[0, 0] * (WINDOW / normal_density(z)) ** 2)
    return (widening * xp.exp(z**2 * (1 / widening**2 - 1) / 2))[None]


class _Near(NamedTuple):
    design: Design
    line: Line
    covariance: Array

    def off_fit(
        self, on_fit: Array | None, leverage: Array | None, scores: Scores
    ) -> tuple[tuple, Array]:
        """H; by level Σ w a f, its sum of squares and Σ w · height; and Σ_k w a f by row."""

        def in_block(rows: slice) -> tuple[tuple, tuple]:
            part, own = self.design.within(rows), self.line.within(rows)
            xp, squares = namespace(part.weights), _squared_windows(part, own, self.covariance)
            values, heights = _densities(own, squares), 0 * own.taus
            if on_fit is not None:
                values = values * (1 - on_fit[:, rows])
                heights = (values * xp.sqrt(squares)) @ part.weights
            values *= own.pair_weights(part)
            if leverage is not None:
                values = values * _unsmoothing(own, scores, leverage[rows])
            squares = xp.einsum("ki,ki->k", values, values)
            sums = part.gram(values), values.sum(axis=1), squares, heights
            return sums, (over_levels(values),)

        sums, (by_row,) = self.design.in_blocks(in_block)
        return sums, by_row


class _DrawnIn(NamedTuple):
    """The rows on the fit. It has drawn them there, so their residuals say nothing of a density."""

    rows: Array | slice
    design: Design
    line: Line
    weights: Array  # (K, m): w a, times how far each pair is on the fit
    off_fit: Array  # (K,) the weight of each level's other pairs
    leverage: Array | None
    lone: Array  # (m,) True where no row off the fit informs the row's fitted value
    start: Array

    def values(self, covariance: Array, heights: Array, scores: Scores) -> Array:
        """w a f. They take the other pairs' mean height, and lone rows the starting density."""
        windows = _squared_windows(self.design, self.line, covariance) ** 0.5
        densities = (heights / self.off_fit)[:, None] / windows
        densities = densities * _unsmoothing(self.line, scores, self.leverage)
        return self.weights * namespace(heights).where(self.lone, self.start[:, None], densities)


def _drawn_in(
    design: Design, line: Line, scores: Scores, spread: Spread, start: Array
) -> _DrawnIn | None:
    if scores.on_fit is None:
        return None
    xp, rows = namespace(start), rows_where(scores.on_fit.any(axis=0))
    part, on_fit = design.within(rows), scores.on_fit[:, rows]
    weights = line.pair_weights(part) * on_fit
    whole = spread.of_weights.across(design, xp.diag(line.level_weights))
    others = xp.invert_psd(whole - (1 - _LONE_RIDGE) * part.gram(weights))[0]
    lone = _LONE_RIDGE * weights * part.quadratic(others) > _LONE_SHARE
    leverage = None if spread.leverage is None else spread.leverage[rows]
    off_fit = 1 - on_fit @ part.weights
    return _DrawnIn(rows, part, line.within(rows), weights, off_fit, leverage, lone, start)
