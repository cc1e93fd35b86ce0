"""Each row's first-order effect on an unaided estimate: J⁻¹ s_i.

J is the Hessian of the mean loss. It is estimated by the secant of the score between the residuals'
quantiles at τ − δ and τ + δ. Unlike a kernel centred on the fit, that window follows the density
into the tails, where it errs towards wider intervals.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import ndtri

from jaxqr.core.kernels import Kernel
from jaxqr.core.numerics.linalg import gram, invert_psd
from jaxqr.estimation.information import kish_rows

# How the density varies with x is shrunk towards "not at all", with the weight of so many rows.
_PRIOR_ROWS = 15
# A composite fit averages its windows' noise away, so it can afford less bias.
_COMPOSITE_WINDOW = 0.75
# Near the median the rule is too wide for peaked densities, and intervals would cover 98%.
_WIDEST_WINDOW = 0.85
MOST_LEVERAGE = 0.9


class Design(NamedTuple):
    """X in orthonormal coordinates: X = centre + whitened @ inverse(unwhiten)."""

    whitened: Array  # (n, p)
    centre: Array  # (p,)
    unwhiten: Array  # (p, p)
    leverage: Array  # (n,)


class Linearisation(NamedTuple):
    influence: Array  # (n, size): the estimate's error is about Σ w_i influence_i
    unseen: Array  # (size, size): the variance of the rows that the fit passes through


def whiten(X: Array, weights: Array, intercept: bool) -> Design:
    centre = weights @ X if intercept else jnp.zeros_like(X[0])
    centred = X - centre[None, :]
    triangle = jnp.linalg.qr(jnp.sqrt(weights)[:, None] * centred, mode="r")
    unwhiten = solve_triangular(triangle, jnp.eye(X.shape[1], dtype=X.dtype))
    whitened = centred @ unwhiten
    leverage = weights * (intercept + jnp.sum(whitened**2, axis=1))
    return Design(whitened, centre, unwhiten, jnp.minimum(leverage, MOST_LEVERAGE))


def linearise(
    design: Design,
    residuals: Array,
    rounding: Array,
    intercepts: Array,
    taus: Array,
    weights: Array,
    bandwidth: Array,
    kernel: Kernel | None,
    *,
    composite: bool,
    intercept: bool,
) -> Linearisation:
    """Linearise the levels that share one set of slopes; `kernel` is None for an exact fit.

    `residuals` are y − x'β with errors up to `rounding`, and `weights` sum to 1. The result is NaN
    where the residuals are too few or too tied to show a density.
    """
    rows, single = kish_rows(weights), taus.shape[0] == 1
    parameters = design.whitened.shape[1] + intercept
    order = jnp.argsort(residuals)

    def quantiles(shares: Array, levels: Array) -> Array:
        return _interpolated_quantiles(residuals[order], shares[order], levels, rows)

    spread = jnp.diff(quantiles(weights, jnp.array([0.1, 0.9], weights.dtype)))[0]
    tolerance = rounding + jnp.finfo(weights.dtype).eps ** 0.6 * spread
    gaps = intercepts[:, None] - residuals[None, :]
    tied = jnp.abs(gaps) <= tolerance[None, :]
    signs = jnp.where(tied, 0, taus[:, None] - (gaps > 0))
    if kernel is None:
        centres, scores, pinned = intercepts, signs, tied[0].astype(weights.dtype)
    else:
        centres = intercepts
        if composite:
            centres = _smoothed_intercepts(residuals, intercepts, taus, weights, bandwidth, kernel)
        below = kernel.cdf((centres[:, None] - residuals[None, :]) / bandwidth)
        scores, pinned = taus[:, None] - below, 4 * below[0] * (1 - below[0])

    # A single level passes through as many rows as it has parameters. Their residuals say nothing
    # of the density, and their scores hide a sign that another sample would show.
    pinned = pinned if single else jnp.zeros_like(weights)
    set_aside = pinned * jnp.minimum(1, parameters / (rows * weights @ pinned))
    set_aside = jnp.where(pinned > 0, set_aside, 0)
    free = weights * (1 - set_aside) / (weights @ (1 - set_aside))

    lower, upper = _window(taus, rows)
    low, middle, high = quantiles(free, jnp.concatenate([lower, taus, upper])).reshape(3, -1)
    if kernel is None:
        inside = (residuals[None, :] >= (low - tolerance @ weights)[:, None]) & (
            residuals[None, :] <= (high + tolerance @ weights)[:, None]
        )
        shape = inside.astype(weights.dtype)
        density = jnp.where(high - low > tolerance @ weights, (upper - lower) / (high - low), 0)
    else:
        back, ahead = (jnp.maximum(end, bandwidth / 100) for end in (middle - low, high - middle))
        shape = kernel.cdf(((centres + ahead)[:, None] - residuals[None, :]) / bandwidth)
        shape -= kernel.cdf(((centres - back)[:, None] - residuals[None, :]) / bandwidth)
        density = shape @ free / (back + ahead)

    # Row k of `near` weighs the rows by their density at level k, and sums to 1.
    prior = _PRIOR_ROWS / (_PRIOR_ROWS + rows * jnp.sum(upper - lower))
    near = (1 - prior) * shape * free[None, :] / (shape @ free)[:, None] + prior * weights[None, :]
    X = design.whitened
    means = near @ X * intercept
    inverse, invertible = invert_psd(gram(X, density @ near) - gram(means, density))

    def effect(slope_scores: Array, level_scores: Array) -> Array:
        slopes = (X * slope_scores.sum(axis=0)[:, None] - slope_scores.T @ means) @ inverse
        levels = level_scores.T / density[None, :] - slopes @ means.T
        slopes = slopes @ design.unwhiten.T
        levels -= (slopes @ design.centre)[:, None]
        return jnp.concatenate([levels, slopes], axis=1) if intercept else slopes

    enough = rows >= parameters + 3
    if single:
        enough &= rows * jnp.minimum(taus[0], 1 - taus[0]) >= 1
    honest = jnp.where(enough & invertible & jnp.all(density > 0), 1, jnp.nan)
    # A smoothed composite fit reports exact quantiles as its intercepts.
    influence = honest * effect(scores, signs if composite else scores)
    if not single:
        return Linearisation(influence, jnp.zeros((influence.shape[1],) * 2, influence.dtype))
    hidden = pinned * taus * (1 - taus) if kernel is None else set_aside * (scores**2 @ weights)
    unit = jnp.ones_like(scores)
    return Linearisation(influence, gram(effect(unit, unit), hidden * weights**2))


def _window(taus: Array, rows: Array) -> tuple[Array, Array]:
    """τ ∓ δ, by Hall and Sheather's rule, kept inside the sample and at least three rows wide."""
    z = ndtri(taus)
    reach = (1.96**2 * 1.5 * jnp.exp(-(z**2)) / (2 * jnp.pi) / (2 * z**2 + 1) / rows) ** (1 / 3)
    reach *= 1 if taus.shape[0] == 1 else _COMPOSITE_WINDOW
    reach = jnp.minimum(reach, _WIDEST_WINDOW / rows ** (1 / 3))
    reach = jnp.maximum(jnp.minimum(reach, 0.8 * jnp.minimum(taus, 1 - taus)), 1.5 / rows)
    return jnp.maximum(taus - reach, 0.5 / rows), jnp.minimum(taus + reach, 1 - 0.5 / rows)


def _interpolated_quantiles(ordered: Array, shares: Array, levels: Array, rows: Array) -> Array:
    """The step quantile function, averaged over one row's width round each level.

    With equal shares this interpolates linearly, and a row fades out as its share goes to 0.
    """
    ends = jnp.cumsum(shares)

    def at(level: Array) -> Array:
        overlap = jnp.minimum(ends, level + 0.5 / rows)
        overlap -= jnp.maximum(ends - shares, level - 0.5 / rows)
        # Rounding must not let in a sliver of a neighbour, which may be a huge outlier.
        overlap = jnp.where(overlap > 100 * jnp.finfo(shares.dtype).eps, overlap, 0)
        return overlap @ ordered / overlap.sum()

    return lax.map(at, jnp.clip(levels, 0, 1))


def _smoothed_intercepts(
    residuals: Array, start: Array, taus: Array, weights: Array, bandwidth: Array, kernel: Kernel
) -> Array:
    """The intercepts that the smoothed loss chose, by damped Newton steps from the exact ones."""

    def step(_: int, centres: Array) -> Array:
        scaled = (centres[:, None] - residuals[None, :]) / bandwidth
        move = (taus - kernel.cdf(scaled) @ weights) / (kernel.density(scaled) @ weights)
        return centres + bandwidth * jnp.clip(jnp.nan_to_num(move), -1, 1) * 0.9

    return lax.fori_loop(0, 6, step, start)
