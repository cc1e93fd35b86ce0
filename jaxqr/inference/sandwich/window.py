"""The pooled density at each level, from the width of a window of residuals round the fit.

A plain difference quotient is biased in the tails, and needs rows on both sides. So the width is
compared with that of the same window under a reference law, whose density is then rescaled. Of two
references, one about normal and one with heavy tails, the one that gives less density counts.
"""

from typing import NamedTuple

from jaxqr.core.kernels import Kernel
from jaxqr.core.numerics import Array, namespace
from jaxqr.core.numerics.rows import spread_rows
from jaxqr.core.tolerances import tolerances
from jaxqr.core.weighted import effective_size
from jaxqr.inference.steps import hall_sheather

# Shapes of Tukey's lambda law.
HEAVY_TAILS, _NORMAL_TAILS = -0.05, 0.14
# A composite fit averages its windows' noise away, so it can afford less bias.
_COMPOSITE_SHARE = 0.75
# Times n^(-1/3). Near the median, Hall and Sheather's rule is too wide for peaked densities.
_WIDEST = 0.85
_LEAST_ROWS_A_SIDE = 8
# The most extreme rows on a side stay outside. The window then reaches further on the other side.
_MOST_OF_A_SIDE = 0.8
_SORTED_ROWS = 16_384


class Window(NamedTuple):
    """By level, in the units of the residuals that it was made from."""

    below: Array  # how far it reaches under the fit
    above: Array
    share: Array  # of the free rows that lie in it
    density: Array

    def holds(self, gaps: Array, bandwidths: Array, kernel: Kernel | None) -> Array:
        """Whether each pair (K, n) lies inside; for a smoothed fit, the chance that it does."""
        below, above = self.below[:, None], self.above[:, None]
        if kernel is None:
            return ((gaps >= -below) & (gaps <= above)).astype(gaps.dtype)
        scaled = gaps / bandwidths
        return kernel.cdf(above / bandwidths - scaled) - kernel.cdf(-below / bandwidths - scaled)

    def holds_smoothly(
        self, values: Array, origins: Array, bandwidth: Array, kernel: Kernel
    ) -> Array:
        """`holds` for the gaps between values and origins, where all rows share one bandwidth."""
        low, high = ((origins + end) / bandwidth for end in (-self.below, self.above))
        return kernel.outer_cdf(high, values / bandwidth) - kernel.outer_cdf(
            low, values / bandwidth
        )


def reference_quantile(levels: Array, shape: float) -> Array:
    return (levels**shape - (1 - levels) ** shape) / shape


def reference_density(levels: Array, shape: float) -> Array:
    return 1 / (levels ** (shape - 1) + (1 - levels) ** (shape - 1))


def find_window(values: Array, origins: Array, levels: Array, pool: Array, free: Array) -> Window:
    """The windows of `values` round each of the `origins`, where the fit lies at those `levels`.

    Rows that are not `free` were drawn onto the fit. They are left out, as a gap in the law.
    """
    xp, rows, single = namespace(values), effective_size(pool), levels.shape[0] == 1
    if values.shape[0] > _SORTED_ROWS:
        some = spread_rows(values.shape[0], _SORTED_ROWS)
        values, pool, free = values[some], pool[some], free[some]
    order = values.argsort()
    gaps, shares = values[order][None, :] - origins[:, None], (pool * free / pool.sum())[order]
    under, over = (gaps < 0) @ shares, (gaps > 0) @ shares
    down, up = _reaches(levels, rows, _MOST_OF_A_SIDE * under, _MOST_OF_A_SIDE * over)
    below, above = _distance(-gaps[:, ::-1], shares[::-1], down), _distance(gaps, shares, up)

    # A row stands for the middle of its share, so m rows on the fit span m − 1 spacings.
    inset, edge = single * 0.5 / rows, tolerances(values.dtype).negligible
    ends = xp.asarray(
        [under - down + inset, under + inset, 1 - over - inset, 1 - over + up - inset]
    )

    def density(shape: float) -> Array:
        z = reference_quantile(xp.clip(ends, edge, 1 - edge), shape)
        return reference_density(levels, shape) * (z[1] - z[0] + z[3] - z[2]) / (below + above)

    window = Window(below, above, under, xp.minimum(density(HEAVY_TAILS), density(_NORMAL_TAILS)))
    return window._replace(share=window.holds(gaps, 0, None) @ shares / shares.sum())


def _reaches(levels: Array, rows: Array, most_down: Array, most_up: Array) -> tuple[Array, Array]:
    """The shares of the rows that a window takes on either side."""
    xp = namespace(levels)
    half = hall_sheather(levels, rows) * (1 if levels.shape[0] == 1 else _COMPOSITE_SHARE)
    half = xp.maximum(xp.minimum(half, _WIDEST / rows ** (1 / 3)), _LEAST_ROWS_A_SIDE / rows)
    down, up = xp.minimum(half, most_down), xp.minimum(half, most_up)
    return xp.minimum(2 * half - up, most_down), xp.minimum(2 * half - down, most_up)


def _distance(ordered: Array, shares: Array, wanted: Array) -> Array:
    """How far above 0 the `wanted` share is reached, if each row fills the gap before it."""
    xp, small = namespace(ordered), tolerances(shares.dtype)
    counted = (ordered > 0) & (shares > small.half_digits * shares.max())[None, :]
    reached = xp.where(counted, shares[None, :], 0).cumsum(axis=1)
    passed = counted & (reached <= wanted[:, None] * (1 - small.negligible))
    start, before = (xp.where(passed, each, 0).max(axis=1) for each in (ordered, reached))
    end, after = (xp.where(counted & ~passed, e, xp.inf).min(axis=1) for e in (ordered, reached))
    return xp.where(wanted > 0, start + (end - start) * (wanted - before) / (after - before), 0)
