"""What summaries and tables both say of a fit."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxqr.estimation.sampling import Sampling
from jaxqr.inputs.effects import factor_name
from jaxqr.inputs.terms import chosen_columns

if TYPE_CHECKING:
    from jaxqr.results.fit import Fit

DIGITS = 4
NO_ERROR = "(-)"


def qualifier(fit: "Fit") -> str:
    """What is added to the name of the method."""
    parts = ["weighted levels"] * (fit.problem.level_weights is not None)
    if (effects := fit.estimate.effects) is not None:
        parts.append(f"{len(effects):,} effects of {factor_name(fit.sample.design)}")
    if fit.selection is not None:
        parts.append(fit.selection.name)
    return "".join(f", {part}" for part in parts + ["after selection"] * fit.sample.after_selection)


def usual_terms(fit: "Fit") -> list[str]:
    """Those that reports show unless they are told which."""
    if fit.selection is None:
        return fit.layout.terms
    shown = {"Intercept", *fit.selection.selected}
    return [term for term in fit.layout.terms if term in shown]


def shown_params(fit: "Fit", terms: str | Sequence[str] | None) -> pd.DataFrame:
    shown = chosen_columns(terms, fit.layout.terms, fit.term_columns)
    return pd.DataFrame(fit.params).loc[usual_terms(fit) if terms is None else shown]


def count_clusters(sampling: Sampling) -> str:
    sets = sampling.clusters, sampling.crossed
    return " by ".join(f"{codes.max() + 1:,}" for codes in sets if codes is not None)


def pseudo_r_squared(fit: "Fit", level: int) -> str:
    share = np.atleast_1d(fit.prsquared)[level]
    return "" if math.isnan(share) else f"{round(share, 3) + 0.0:.3f}"


def cells(estimate: float, error: float, digits: int) -> tuple[str, str]:
    if math.isnan(error):
        return _rounded(estimate, digits), NO_ERROR
    # An estimate is shown at least to the second digit of its error.
    needed = 1 + math.ceil(math.log10(1 + abs(estimate / error))) if error else digits
    return _rounded(estimate, min(15, max(digits, needed))), f"({_rounded(error, digits)})"


def _rounded(value: float, digits: int) -> str:
    """Trailing zeros stay, and only very large or small numbers get an exponent.

    >>> [_rounded(value, 4) for value in (0.5, -123456.7, 0.0, 3e-9)]
    ['0.5000', '-123457', '0', '3.000e-09']
    """
    if value == 0:
        return "0"
    scientific = f"{value:.{digits - 1}e}"
    exponent = int(scientific.partition("e")[2])
    return f"{value:.{max(0, digits - 1 - exponent)}f}" if -5 < exponent < 12 else scientific
