"""A factor that is solved as effects: one after a bar, or a large one, which that makes faster."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxqr.core.solvers.wide import is_wide
from jaxqr.inputs.formula.design import FormulaDesign
from jaxqr.inputs.formula.factors import Values

Terms = tuple[tuple[int, ...], ...]  # of factors by number
# With fewer levels and very many rows for each, pivots on the dummies are faster.
_MANY_LEVELS = 128
# With more levels than this share of the rows, the column is an identifier, and no factor.
_IDENTIFIER_SHARE = 0.9


class Absorption(NamedTuple):
    codes: np.ndarray  # (n,) each row's level
    with_dummies: FormulaDesign | None  # the design as written, if that is within the limits


def large_factor(terms: Terms, values: Sequence[Values], intercept: bool) -> int | None:
    """The largest factor that has plain dummies, if leaving it out changes no other column."""

    def size(number: int) -> int:
        own = values[number]
        plain = own.spans_intercept and own.contrasts is None and not own.declared
        alone = sum(number in term for term in terms) == 1
        return len(own.levels or []) * (plain and alone)

    largest = max((term[0] for term in terms if len(term) == 1), key=size, default=None)
    if largest is None:
        return None
    rows, levels = len(values[largest].array), size(largest)
    if levels > _IDENTIFIER_SHARE * rows or not (levels >= _MANY_LEVELS or is_wide(rows, levels)):
        return None
    # Without an intercept, the first factor that spans one keeps all its columns.
    first = next(term for term in terms if len(term) == 1 and values[term[0]].spans_intercept)
    return largest if intercept or first == (largest,) else None
