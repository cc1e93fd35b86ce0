"""The test of whether the sample agrees with the auxiliary information."""

from typing import NamedTuple

import numpy as np

from jaxqr.core.numerics import Array, namespace
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.estimation.sampling import covariance_of_sum
from jaxqr.runtime.blas import quietly
from jaxqr.weighting.empirical_likelihood import aid_in
from jaxqr.weighting.steps import pull_back

# A sample that is the whole outside sample then loses its degrees of freedom despite rounding.
_MARGIN = 1e-9
_NORMAL_SHARE, _EXCESS_SHARE = 0.5, 2
_FIXED_BY_DESIGN = 1e-6


class AuxTest(NamedTuple):
    """The χ² test that the sample comes from a population in which the information is true."""

    statistic: float  # the likelihood ratio
    df: int
    pvalue: float  # of the ratio after its correction for heavy tails


def aux_test(problem: Problem, fit: Estimate) -> AuxTest:
    from scipy.special import chdtrc

    with quietly(problem.X):
        statistic, factor, df = (np.asarray(each).item() for each in agreement_test(problem, fit))
    return AuxTest(statistic, df, float(chdtrc(df, statistic / factor)) if df else 1.0)


def agreement_test(problem: Problem, fit: Estimate) -> tuple[Array, Array, Array]:
    """A likelihood ratio, the factor by which it exceeds a χ² in this sample, and its degrees.

    The ratio behaves like ḡ'(S/n + D U D')⁻¹ḡ, which takes the rows to be equally weighted,
    independent and no part of any outside sample. It is rescaled by the ratio of the form with ḡ's
    real covariance to that one. That is 1 where those assumptions hold.
    """
    aid = aid_in(problem.steps, fit.steps, problem.weights)
    assert aid is not None
    (information, calibration, _), xp = aid, namespace(aid.before)
    shares = aid.before / aid.before.sum()
    g = information.moments(information.data, calibration.theta)
    spread = xp.gram(g, shares)
    assumed, real = spread / calibration.rows, _covariance_of_mean(g, shares, problem, fit)
    if information.shared_rows is not None:
        overlap = (1 + _MARGIN) / information.shared_rows
        real = real - spread * xp.maximum(overlap[:, None], overlap[None, :])

    slopes = spread[:, :0]
    if information.profiled:
        slopes = information.slopes(calibration.theta, shares) @ information.directions()
    outside, unknown = slopes[:, : information.penalised], slopes[:, information.penalised :]
    miss = shares @ g - outside @ calibration.shift[: information.penalised]

    def precision(covariance: Array) -> tuple[Array, Array]:
        """Of the directions that no unknown parameter can absorb, and their number."""
        whole = xp.invert_psd(covariance + outside @ outside.T)[0]
        weighted = unknown.T @ whole
        left = whole - weighted.T @ xp.solve_psd(weighted @ unknown, weighted)
        return left, (whole.diagonal() > 0).sum() - unknown.shape[1]

    (tested, df), (assumed_tested, _) = precision(real), precision(assumed)
    wald, assumed_wald = miss @ tested @ miss, miss @ assumed_tested @ miss
    if problem.sampling.df is not None and problem.sampling.crossed is None:
        # Clusters' totals are squared about 0, which allows for their number. These are centred.
        wald = wald / (1 + miss @ tested @ real @ tested @ miss / problem.sampling.df)
    testable = (df > 0) & (assumed_wald > 0)
    statistic = xp.maximum(calibration.statistic, 0) * wald / assumed_wald
    factor = _bartlett_factor(g, calibration.weights, assumed_tested, calibration.rows, df)
    return xp.where(testable, statistic, 0), xp.where(testable, factor, 1), xp.maximum(df, 0)


def _covariance_of_mean(g: Array, shares: Array, problem: Problem, fit: Estimate) -> Array:
    xp = namespace(g)
    if problem.sampling.is_simple and len(problem.steps) == 1:
        return xp.gram(g, shares**2)
    values = shares[:, None] * g
    influences = pull_back(problem.steps[:-1], fit.steps[:-1], problem.weights, values)[0]
    covariance = covariance_of_sum(influences, problem.sampling)
    # A mean that the design fixes, such as a stratum's share, has nothing to be tested against.
    varies = covariance.diagonal() > _FIXED_BY_DESIGN * (values**2).sum(axis=0)
    return covariance * xp.outer(varies, varies)


def _bartlett_factor(g: Array, weights: Array, tested: Array, rows: Array, df: Array) -> Array:
    """1 + c · kurtosis / (n · df), after DiCiccio, Hall and Romano (1991).

    Their c is a half, with the population's kurtosis. The samples that the test wrongly rejects are
    those that lack a heavy tail's rare rows, and so understate it. The fitted weights restore part
    of that tail, and a larger c on the excess over a normal law makes up for the rest.
    """
    xp = namespace(g)
    lengths = xp.einsum("ij,ij->i", g @ tested, g) / rows
    kurtosis = weights @ lengths**2
    normal = xp.minimum((weights @ lengths) ** 2 * (df + 2) / df, kurtosis)
    return 1 + (_NORMAL_SHARE * normal + _EXCESS_SHARE * (kurtosis - normal)) / (rows * df)
