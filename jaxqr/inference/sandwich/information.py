"""What auxiliary information takes out of each row's effect.

With ψ_i a row's unaided effect, calibration turns the estimate's error into

    Σ w_i (ψ_i − A B g_i) − A B D e,    A = E ψg',  D = E ∂g/∂θ,

where e is the error of the outside estimates, and B is S⁻¹ = (E gg')⁻¹ less what the profile of θ
takes back. The two parts are uncorrelated, even where the outside rows include ours. So one formula
gives the covariance for every state of θ.
"""

from typing import NamedTuple

from jaxqr.core.numerics import Array, namespace
from jaxqr.core.weighted import effective_size
from jaxqr.estimation.problem import Problem
from jaxqr.inference.sandwich.clusters import Clusters
from jaxqr.inference.sandwich.design import MOST_LEVERAGE
from jaxqr.weighting.calibration import Calibration, Information

# Fitted to simulations with 1 to 20 regressors, at n = 200 and 1,000.
_VERTEX_ROWS, _VERTEX_ROWS_PER_COEFFICIENT = 3.8, 0.6


class Projection(NamedTuple):
    """The regression of the rows' effects on their moments."""

    regressors: Array  # (n, r), w g
    instruments: Array  # (n, r), whose product with the effects gives the coefficients
    inflation: Array  # (n,) turns a residual into that with the row, or its cluster, left out
    unweighting: Array  # (n,) the base weights over the calibrated ones
    outside: Array  # (r, m) how the outside estimates' errors move the mean moments
    unremovable: Array = 0  # the `vertex_share`


def project(
    information: Information, calibration: Calibration, pool: Array, clusters: Clusters | None
) -> Projection:
    xp, weights, theta = namespace(calibration.weights), calibration.weights, calibration.theta
    g = information.moments(information.data, theta)
    # w_i = p_i / (1 + λ'g_i) responds to λ through w_i² / p_i. Using that, and not p_i, keeps the
    # formula right for a skewed sample, whose λ does not vanish.
    tilt = xp.where(weights > 0, 1 / (1 + g @ calibration.multiplier), 0)
    precision = xp.invert_psd(xp.gram(g, weights * tilt))[0]
    root, outside = information.outside_root(), precision[:, :0]
    if root is not None or information.profiled:
        slopes = information.slopes(theta, weights)
        outside = outside if root is None else slopes @ root
    if information.profiled:
        slopes = slopes @ information.directions()
        held = (xp.arange(slopes.shape[1]) < information.penalised) / calibration.rows
        weighted = precision @ slopes
        precision = precision - weighted @ xp.solve_psd(
            slopes.T @ weighted + xp.diag(held), weighted.T
        )

    # Once the moments explain most of the effects, this regression's own error is a large part of
    # what remains. Residuals that leave their own row out include it, and a share too much that
    # is about the mean leverage.
    regressors, instruments = weights[:, None] * g, tilt[:, None] * (g @ precision)
    together = regressors if clusters is None else clusters.totals(regressors)[clusters.codes]
    leverage = xp.clip(xp.einsum("ij,ij->i", instruments, together), 0, MOST_LEVERAGE)
    return Projection(
        regressors,
        instruments,
        xp.sqrt(1 - pool @ leverage) / (1 - leverage),
        1 + g @ calibration.multiplier,
        outside,
    )


def vertex_share(problem: Problem, pool: Array) -> Array:
    """The share of the unaided variance that no information takes from an exact fit.

    Such a fit passes through rows, so it misses even a line that is known by about their spacing.
    The residuals hardly show this. It matters where the moments are nearly the fit's own scores.
    """
    if problem.composite or problem.smoothing != "exact":
        return 0
    rows = _VERTEX_ROWS + _VERTEX_ROWS_PER_COEFFICIENT * (problem.X.shape[1] + problem.intercept)
    return rows / effective_size(pool)
