"""Each row's density at the fit, and the Hessian that those make.

Four guesses are blended, each noisier and less biased than the last: the scale model alone; whether
the row lies in a broad window round the centre; in a middling one round the fit; and in the narrow
one. A row trusts each as far as enough rows like it average its noise away.
"""

from typing import NamedTuple

from jaxqr.core.data import weigh_levels
from jaxqr.core.kernels import Kernel
from jaxqr.core.numerics import Array, namespace
from jaxqr.inference.sandwich.design import Design
from jaxqr.inference.sandwich.spread import Spread
from jaxqr.inference.sandwich.window import Window, find_window

# The broad window's width in scales, and how many rows like it make a row trust it by half.
_BROAD_WIDTH, _BROAD_PRIOR_ROWS = 0.6, 4
# The middling one's width in narrow ones, and how many such rows must lie in it. Trust also fades
# as a row's leverage nears the share of rows beyond the fit.
_MIDDLING_WIDTH, _MIDDLING_PRIOR_HITS, _TAIL_FADING = 0.6, 1.5, 4
# The same for the narrow one. A composite fit's windows hold nearly every row, so it needs few.
_PRIOR_HITS, _COMPOSITE_PRIOR_HITS = 20.0, 1.5
_COMPOSITE_NOISE = 0.3  # the relative variance of the observed density of a row amid the levels


class Levels(NamedTuple):
    taus: Array
    intercepts: Array  # those at which the solver stopped, so smoothed if the fit is
    bandwidth: Array
    kernel: Kernel | None
    weights: Array | None

    def weigh(self, by_level: Array) -> Array:
        return weigh_levels(self.weights, by_level)

    @property
    def single(self) -> bool:
        return self.taus.shape[0] == 1


class Densities(NamedTuple):
    modelled: Array  # (n,) by the scale model, up to a constant factor
    inverse: Array  # of Σ w modelled z z'
    leverage: Array  # (n,) in that metric
    lean: Array  # (n,) how far the narrow window is not trusted
    noise: Array  # (n,) the relative variance of what the narrow window shows
    hessian: tuple[Array, Array, Array]  # the intercepts' diagonal, the cross terms, the slopes;
    # only the last of these bears the levels' weights


class _Rows(NamedTuple):
    residuals: Array
    units: Array  # of the window: the row's own scale at one level, and 1 at several
    free: Array  # 0 for a row that the fit has drawn onto itself
    leverage: Array
    expected: Array  # the density before the narrow window is seen
    trust: Array


def estimate_densities(
    levels: Levels, design: Design, residuals: Array, free: Array, spread: Spread, at: Array
) -> Densities:
    """`at` holds the levels at which the fit lies in effect."""
    xp, pool = namespace(residuals), design.pool
    if levels.single:
        modelled, units = 1 / spread.scales, spread.scales
        standardised = (residuals - levels.intercepts[0]) / units
        window = find_window(standardised, 0 * at, at, pool, free)
    else:
        # Summed over levels, it is about the density of the difference from another row's error.
        modelled, units = xp.rsqrt(spread.scales**2 + spread.common**2), xp.ones_like(free)
        modelled = modelled / (pool @ modelled)
        window = find_window(residuals, levels.intercepts, at, pool, free)
    leverage, inverse = design.Z.leverages(design.weights * modelled)

    hits = xp.minimum(window.share.sum(), 1)
    if levels.single:
        broad = _nearness(spread.deviations / (_BROAD_WIDTH * units), pool)
        width = _MIDDLING_WIDTH * (window.below + window.above)
        middling = _nearness(standardised / width, pool * free)
        tail = xp.minimum(levels.taus, 1 - levels.taus)
        odds = _MIDDLING_PRIOR_HITS * leverage / xp.minimum(hits, 2 * tail)
        factor = 1 + (broad - 1) / (1 + _BROAD_PRIOR_ROWS * leverage)
        factor += (middling - factor) * free / (1 + odds * (1 + _TAIL_FADING * leverage / tail))
        expected, prior, noise = modelled * factor, _PRIOR_HITS, xp.full_like(free, 1 / hits - 1)
    else:
        if levels.weights is not None:
            # Windows with little weight hardly count.
            heights = levels.weigh(window.density)
            hits = xp.minimum(hits, heights.sum() ** 2 / (heights**2 / window.share).sum())
        hits = hits * xp.minimum(modelled, 1)
        expected, prior, noise = modelled, _COMPOSITE_PRIOR_HITS, 1 / hits - 1 + _COMPOSITE_NOISE
    lean = prior * leverage / (prior * leverage + hits)
    rows = _Rows(residuals, units, free, leverage, expected, (1 - lean) * free)
    return Densities(
        modelled, inverse, leverage, lean, noise, _hessian(levels, design, window, rows)
    )


def _nearness(distances: Array, weights: Array) -> Array:
    """A Gaussian window, scaled to a weighted mean of 1."""
    near = namespace(distances).exp(distances * distances / -2)
    return near * (weights.sum() / (weights @ near))


def _hessian(
    levels: Levels, design: Design, window: Window, by_row: _Rows
) -> tuple[Array, Array, Array]:
    xp, X, weights = namespace(design.weights), design.Z.X, design.weights
    heights, counted = window.density / window.share, design.pool * by_row.free

    total = levels.weigh(window.density).sum()

    def in_block(rows: slice) -> tuple[tuple, tuple]:
        residuals, units, _, leverage, expected, trust = (each[rows] for each in by_row)
        if levels.single or levels.kernel is None:
            gaps = (residuals[None, :] - levels.intercepts[:, None]) / units[None, :]
            inside = window.holds(gaps, levels.bandwidth / units[None, :], levels.kernel)
        else:
            inside = window.holds_smoothly(
                residuals, levels.intercepts, levels.bandwidth, levels.kernel
            )
        observed, factors = levels.weigh(heights) @ inside, weights[rows] * trust / units
        if not levels.single:
            # A row that the fit has drawn in among the levels overstates its own density.
            factors = factors / (1 + leverage * (observed / (total * expected) - 1))
        sums = inside @ counted[rows], inside @ factors, (inside * factors[None, :]) @ X[rows]
        return sums, (factors * observed,)

    work = X.shape[0], X.shape[1] + 4 * levels.taus.shape[0]
    (share, diagonal, cross), (observed,) = xp.in_blocks(in_block, *work)
    pooled, modelled = (
        heights * share / counted.sum(),
        weights * (1 - by_row.trust) * by_row.expected,
    )
    return (
        heights * diagonal + pooled * modelled.sum(),
        heights[:, None] * cross + xp.outer(pooled, modelled @ X),
        xp.gram(X, observed + levels.weigh(pooled).sum() * modelled),
    )
