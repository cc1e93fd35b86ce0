"""Bands and tests for the quantile process: each coefficient as a function of τ."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.inference.student import critical_value
from jaxqr.inference.uniform import SmallestPValue
from jaxqr.inputs import arguments
from jaxqr.inputs.terms import chosen_columns
from jaxqr.results.fitted import Fitted

# For each null hypothesis, the sign of the estimates that speak against it; 0 for either sign.
_AGAINST = {"constant": 0, "zero": 0, "positive": -1, "negative": 1}


class ProcessTest(NamedTuple):
    statistic: float  # the t statistic that speaks most against the hypothesis
    pvalue: float  # which allows for having looked at all terms and levels
    term: str  # where that statistic was found
    tau: float


def bands(fit: Fitted, terms: str | Sequence[str] | None, alpha: float) -> pd.DataFrame:
    alpha, found = arguments.significance(alpha), fit.uncertainty
    labels, tables = pd.DataFrame(fit.layout.all_labels()), []
    for term in chosen_columns(terms, fit.sample.terms, fit.sample.design.groups):
        places = np.flatnonzero(labels["term"] == term)
        covariance = found.require(places)[np.ix_(places, places)]
        level = SmallestPValue(covariance, fit._settings.seed).pointwise_level(alpha)
        pointwise = critical_value(found.df[places], alpha)
        uniform = np.maximum(critical_value(_joint_df(fit)[places], level), pointwise)
        margins = uniform * found.errors[places]
        estimates = found.coefficients[places]
        ends = {"conf_low": estimates - margins, "conf_high": estimates + margins}
        tables.append(labels.iloc[places].assign(estimate=estimates, **ends))
    return pd.concat(tables, ignore_index=True)


def process_test(fit: Fitted, terms: str | Sequence[str] | None, null: str) -> ProcessTest:
    from scipy.special import stdtr

    sign, levels = _AGAINST[arguments.one_of(null, "null", _AGAINST)], len(fit.taus)
    if fit.problem.composite or levels < 2:
        raise JaxqrError(
            "a test of the quantile process needs rq with several levels, such as "
            "tau=[0.1, 0.2, …, 0.9]; for one set of slopes, use wald_test"
        )
    choices = fit.sample.design.terms if terms is None else fit.sample.terms
    if not (columns := chosen_columns(terms, choices, fit.sample.design.groups)):
        raise JaxqrError("the model has no slopes to test; name the 'Intercept' to test that")
    found, places = fit.uncertainty, fit.layout.positions(columns).ravel()
    estimates, covariance = (
        found.coefficients[places],
        found.require(places)[np.ix_(places, places)],
    )
    if null == "constant":
        estimates = _less_mean(estimates, levels)
        covariance = _less_mean(_less_mean(covariance, levels).T, levels)
    if not (covariance.diagonal() > 0).all():
        raise JaxqrError("the levels are too close for their fits to differ; spread them out")

    ratios = estimates / np.sqrt(covariance.diagonal())
    statistics = sign * ratios if sign else np.abs(ratios)
    sides = 1 if sign else 2
    pointwise = sides * stdtr(_joint_df(fit)[places], -statistics)
    worst = int(np.lexsort((-statistics, pointwise))[0])
    pvalue = SmallestPValue(covariance, fit._settings.seed, not sign).joint_pvalue(pointwise[worst])
    # As a band is never narrower than the pointwise interval.
    pvalue = max(pvalue, sides * float(stdtr(found.df[places][worst], -statistics[worst])))
    level, column = divmod(worst, len(columns))
    return ProcessTest(float(statistics[worst]), pvalue, columns[column], float(fit.taus[level]))


def _joint_df(fit: Fitted) -> np.ndarray:
    """Without the allowance for errors of changing shape, which is too much far out in t's tail."""
    found = fit.uncertainty
    if fit.se != "sandwich" or found.sandwich is None:
        return found.df
    return 2 / np.maximum(2 / found.df - found.sandwich.missed_noise, 2 / max(fit.df_resid, 1))


def _less_mean(values: np.ndarray, levels: int) -> np.ndarray:
    """Along the first axis, which runs through the terms at each level in turn."""
    by_level = values.reshape(levels, -1)
    return (by_level - by_level.mean(axis=0)).reshape(values.shape)
