"""The test of whether the sample agrees with the auxiliary information."""

import jax.numpy as jnp
from jax import Array

from jaxqr.core.numerics.arrays import full_precision
from jaxqr.core.numerics.linalg import gram, invert_psd, solve_psd
from jaxqr.estimation.information import Calibration
from jaxqr.estimation.problem import Problem
from jaxqr.inference.sandwich import covariance_of_mean, moment_slopes


@full_precision
def agreement_test(problem: Problem, calibration: Calibration) -> tuple[Array, Array]:
    """A χ² statistic and its degrees of freedom.

    The likelihood ratio behaves like ḡ'(S/n + D U D')⁻¹ḡ, which takes the rows to be equally
    weighted, independent and no part of any outside sample. It is rescaled by the ratio of the form
    with ḡ's real covariance to that one. The ratio is 1 where those assumptions hold.
    """
    information = problem.information
    assert information is not None
    shares, theta = problem.weights / problem.weights.sum(), calibration.theta
    g = information.moments(information.data, theta)
    spread = gram(g, shares)
    assumed, real = spread / calibration.rows, covariance_of_mean(g, shares, problem.clusters)
    if information.shared_rows is not None:
        # The margin makes a sample that is the whole outside sample lose its degrees of freedom.
        overlap = (1 + 1e-9) / information.shared_rows
        real -= spread * jnp.maximum(overlap[:, None], overlap[None, :])

    slopes = moment_slopes(information, theta, shares, information.directions())
    outside, unknown = slopes[:, : information.penalised], slopes[:, information.penalised :]
    miss = shares @ g - outside @ calibration.shift[: information.penalised]

    def form(covariance: Array) -> tuple[Array, Array]:
        precision, _ = invert_psd(covariance + outside @ outside.T)
        weighted = unknown.T @ precision
        left = miss - unknown @ solve_psd(weighted @ unknown, weighted @ miss)
        return left @ precision @ left, jnp.sum(jnp.diag(precision) > 0) - unknown.shape[1]

    (wald, df), (assumed_wald, _) = form(real), form(assumed)
    testable = (df > 0) & (assumed_wald > 0)
    statistic = jnp.maximum(calibration.statistic, 0) * wald / assumed_wald
    return jnp.where(testable, statistic, 0), jnp.maximum(df, 0)
