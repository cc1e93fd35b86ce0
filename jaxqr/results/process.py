"""Bands and tests for the quantile process: each coefficient as a function of τ."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.inference import uniform
from jaxqr.inputs import arguments
from jaxqr.inputs.terms import chosen_columns

if TYPE_CHECKING:
    from jaxqr.results.fit import Fit

# For each null hypothesis, the sign of the estimates that speak against it; 0 for either sign.
_AGAINST = {"constant": 0, "zero": 0, "positive": -1, "negative": 1}


class ProcessTest(NamedTuple):
    statistic: float  # the t statistic that speaks most against the hypothesis
    pvalue: float  # which allows for having looked at all terms and levels
    term: str  # where that statistic was found
    tau: float


def bands(fit: "Fit", terms: str | Sequence[str] | None, alpha: float) -> pd.DataFrame:
    alpha, labels = arguments.significance(alpha), pd.DataFrame(fit.layout.all_labels())
    table = labels.assign(estimate=fit.coefficients, conf_low=np.nan, conf_high=np.nan)
    order = []
    for term in chosen_columns(terms, fit.sample.terms, fit.term_columns):
        places = np.flatnonzero(labels["term"] == term)
        ends = uniform.band(fit.uncertainty, places, alpha, fit.assessment.settings.seed)
        table.loc[places, ["conf_low", "conf_high"]] = np.column_stack(ends)
        order += list(places)
    return table.iloc[order].reset_index(drop=True)


def process_test(fit: "Fit", terms: str | Sequence[str] | None, null: str) -> ProcessTest:
    sign, levels = _AGAINST[arguments.one_of(null, "null", _AGAINST)], len(fit.taus)
    if fit.problem.composite or levels < 2:
        raise JaxqrError(
            "a test of the quantile process needs rq with several levels, such as "
            "tau=[0.1, 0.2, …, 0.9]; for one set of slopes, use wald_test"
        )
    choices = fit.sample.design.terms if terms is None else fit.sample.terms
    if not (columns := chosen_columns(terms, choices, fit.term_columns)):
        raise JaxqrError("the model has no slopes to test; name the 'Intercept' to test that")
    picked = np.eye(len(fit.layout.terms))[fit.layout.positions(columns)[0]]
    matrix = np.kron(np.eye(levels) - (null == "constant") / levels, picked)
    worst, statistic, pvalue = uniform.strongest_evidence(
        fit.uncertainty.combined(matrix), sign, fit.assessment.settings.seed
    )
    level, column = divmod(worst, len(columns))
    return ProcessTest(statistic, pvalue, columns[column], float(fit.taus[level]))
