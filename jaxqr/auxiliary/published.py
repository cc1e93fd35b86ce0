"""A regression's table as it is printed: estimates, and standard errors or intervals."""

from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.auxiliary.source import finite_numbers, refuse_negative
from jaxqr.errors import JaxqrError

_INTERVAL_WIDTH = 2 * NormalDist().inv_cdf(0.975)  # in standard errors


def by_term(values: Any, what: str, terms: pd.Index | None = None, width: int = 1) -> pd.DataFrame:
    """A row of `width` numbers a term. Values without names follow `terms`, if those are given."""
    if isinstance(values, pd.DataFrame):
        values = dict(values.iterrows())
    names = None
    if hasattr(values, "items"):
        names, values = [str(k) for k, _ in values.items()], [v for _, v in values.items()]
    numbers = finite_numbers(values, what)
    if not numbers.size or numbers.size != width * (len(names or []) or numbers.size // width):
        raise JaxqrError(f"{what} needs {'a number' if width == 1 else 'two ends'} for each term")
    table = pd.DataFrame(numbers.reshape(-1, width), names)
    if terms is None:
        return table
    if names is None and len(table) == len(terms):
        return table.set_axis(terms)
    if names is None or sorted(names) != sorted(map(str, terms)):
        raise JaxqrError(
            f"{what} has {', '.join(names or [f'{len(table)} values'])}, but coef has "
            f"{', '.join(map(str, terms))}; give both for the same terms, in the same form"
        )
    return table.loc[terms]


def standard_errors(coef: pd.Series, se: Any, ci: Any, ratios: bool) -> pd.Series | None:
    """From `se` or from 95% intervals. `ratios` says that those, like `coef`, are exponentiated."""
    if se is not None and ratios:
        raise JaxqrError(
            "beside a ratio, a standard error may be of the ratio or of its logarithm; give ci=, "
            "or the logarithms and their errors without exponentiated=True"
        )
    if ci is not None:
        ends = pd.DataFrame(np.sort(by_term(ci, "ci", coef.index, width=2)), coef.index)
        for term, (low, high) in ends.iterrows():
            if not low <= coef[term] <= high or low == high or (ratios and low <= 0):
                raise JaxqrError(
                    f"the interval of {term}, {low:g} to {high:g}, does not suit its estimate, "
                    f"{coef[term]:g}; give two ends that lie round it"
                )
        ends = np.log(ends) if ratios else ends
        return (ends[1] - ends[0]) / _INTERVAL_WIDTH
    if se is None:
        return None
    errors = by_term(se, "se", coef.index)[0]
    for term, error in errors.items():
        refuse_negative(error, str(term))
        if error == 0:
            raise JaxqrError(
                f"the standard error of {term} is 0; if it was printed as 0.000, give half of "
                f"its last digit, or leave the term out"
            )
    return errors
