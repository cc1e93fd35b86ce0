"""Analytic covariances, with or without auxiliary information.

With ψ_i = J⁻¹ s_i, calibration turns the estimate's error into

    Σ w_i (ψ_i − A B g_i) − A B D e,    A = E ψg',  D = E ∂g/∂θ,

where e is the error of the outside estimates, and B is S⁻¹ = (E gg')⁻¹ less what the profile of θ
takes back. The two parts are uncorrelated, even where the outside rows include ours. So one formula
gives the covariance for every state of θ.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxqr.core.kernels import get_kernel
from jaxqr.core.numerics.arrays import full_precision
from jaxqr.core.numerics.linalg import gram, invert_psd, solve_psd
from jaxqr.estimation.information import Calibration, Information
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.inference.linearisation import MOST_LEVERAGE, Linearisation, linearise, whiten
from jaxqr.runtime.programs import run_compiled
from jaxqr.runtime.staging import padded


def sandwich(problem: Problem, fit: Estimate) -> np.ndarray:
    """`sandwich_covariance` from NumPy arrays, in float64."""
    return run_compiled(_with_and_without, *padded_fit(problem, fit))[0]


def variance_ratios(problem: Problem, fit: Estimate) -> np.ndarray:
    """Each coefficient's variance over what it would be without the auxiliary information.

    Both take the density from this fit. A second fit's own estimate would add its noise, which at
    one level and a few hundred rows can be larger than the gain.
    """
    aided, unaided = run_compiled(_with_and_without, *padded_fit(problem, fit))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.diag(aided) / np.diag(unaided)


def padded_fit(problem: Problem, fit: Estimate) -> tuple[Problem, Estimate]:
    """Both with the driver's padding, so that nearby sample sizes share a compilation."""
    problem = padded(problem)
    weights = np.pad(fit.weights, (0, len(problem.y) - len(fit.weights)))
    calibration = fit.calibration and fit.calibration._replace(weights=weights)
    return problem, fit._replace(weights=weights, calibration=calibration)


def sandwich_covariance(problem: Problem, fit: Estimate) -> Array:
    """The covariance of `fit.coefficients`, robust to heteroscedasticity and to a wrong model.

    Entries are NaN for a level whose residuals are too few or too tied to show a density.
    """
    return _with_and_without(problem, fit)[0]


@full_precision
def _with_and_without(problem: Problem, fit: Estimate) -> tuple[Array, Array]:
    """The covariance with the auxiliary information, and without it."""
    weights, clusters = fit.weights, problem.clusters
    design = whiten(problem.X, weights, problem.intercept)

    def shared_slopes(intercepts: Array, slopes: Array, taus: Array) -> Linearisation:
        magnitude = jnp.abs(problem.y) + jnp.abs(problem.X) @ jnp.abs(slopes)
        return linearise(
            design,
            problem.y - problem.X @ slopes,
            16 * jnp.finfo(weights.dtype).eps * magnitude,
            intercepts,
            taus,
            weights,
            fit.bandwidth,
            None if problem.smoothing == "exact" else get_kernel(problem.kernel),
            composite=problem.composite,
            intercept=problem.intercept,
        )

    intercepts, slopes = problem.split(jnp.asarray(fit.coefficients))
    taus = jnp.asarray(problem.taus)
    if problem.composite:
        influence, unseen = shared_slopes(intercepts, slopes[0], taus)
    else:
        influences, blocks = lax.map(
            lambda level: shared_slopes(*level), (intercepts[:, None], slopes, taus[:, None])
        )
        influence = influences.transpose(1, 0, 2).reshape(weights.shape[0], -1)
        same_level = jnp.eye(taus.shape[0], dtype=bool)[:, None, :, None]
        unseen = jnp.where(same_level, blocks[:, :, None, :], 0).reshape(influence.shape[1], -1)

    plain = influence * lax.rsqrt(1 - design.leverage)[:, None]
    if problem.information is None or fit.calibration is None:
        return (covariance_of_mean(plain, weights, clusters) + unseen,) * 2
    left, outside = _calibrated(influence, problem, problem.information, fit.calibration)
    shares = problem.weights / problem.weights.sum()
    return (
        covariance_of_mean(left, weights, clusters) + unseen + outside,
        covariance_of_mean(plain - (shares @ plain)[None, :], shares, clusters) + unseen,
    )


def covariance_of_mean(values: Array, weights: Array, clusters: Array | None) -> Array:
    """The covariance of Σ w_i values_i, for rows or clusters that are independent with mean 0."""
    if clusters is None:
        return gram(values, weights**2)
    totals = _cluster_totals(weights[:, None] * values, clusters)
    count = jnp.sum(_cluster_totals(weights, clusters) > 0, dtype=weights.dtype)
    return totals.T @ totals * count / (count - 1)


def _cluster_totals(values: Array, clusters: Array) -> Array:
    return jax.ops.segment_sum(values, clusters, num_segments=values.shape[0])


def moment_slopes(information: Information, theta: Array, weights: Array, along: Array) -> Array:
    """D @ along, where D = Σ w_i ∂g_i/∂θ."""
    return jax.jacfwd(
        lambda shift: weights @ information.moments(information.data, theta + along @ shift)
    )(jnp.zeros_like(along[0]))


def _calibrated(
    influence: Array, problem: Problem, information: Information, calibration: Calibration
) -> tuple[Array, Array]:
    """What the moments leave of each row's influence, and the outside estimates' covariance."""
    weights, theta = calibration.weights, calibration.theta
    g = information.moments(information.data, theta)
    # w_i = p_i / (1 + λ'g_i) responds to λ through w_i² / p_i. Using that, and not p_i, keeps the
    # formula right for a skewed sample, whose λ does not vanish.
    tilt = jnp.where(weights > 0, 1 / (1 + g @ calibration.multiplier), 0)
    response = weights * tilt
    precision, _ = invert_psd(gram(g, response))
    if information.profiled:
        slopes = moment_slopes(information, theta, weights, information.directions())
        held = (jnp.arange(slopes.shape[1]) < information.penalised) / calibration.rows
        weighted = precision @ slopes
        precision -= weighted @ solve_psd(slopes.T @ weighted + jnp.diag(held), weighted.T)
    coefficients = precision @ ((g * response[:, None]).T @ influence)

    # Residuals as if each row or cluster had been left out of the regression on g. Once the moments
    # explain most of the influence, that regression's own error is a large part of what remains.
    pull = weights[:, None] * g
    if problem.clusters is not None:
        pull = _cluster_totals(pull, problem.clusters)[problem.clusters]
    leverage = jnp.minimum(tilt * jnp.sum(g @ precision * pull, axis=1), MOST_LEVERAGE)
    left = (influence - g @ coefficients) / (1 - leverage)[:, None]

    root = information.outside_root()
    if root is None:
        return left, jnp.zeros((), left.dtype)
    moved = coefficients.T @ moment_slopes(information, theta, weights, root)
    return left, moved @ moved.T
