"""Users' hypotheses, as restrictions on the flat vector of coefficients."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.inference.uncertainty import Uncertainty
from jaxqr.inference.wald import WaldTest
from jaxqr.inputs.restrictions import read_restrictions
from jaxqr.results.layout import Layout


def linear(
    layout: Layout,
    uncertainty: Uncertainty,
    groups: Mapping[str, list[str]],
    hypothesis: Any,
    values: Any,
    tau: float | None,
) -> WaldTest:
    """`groups` holds the columns of each of the formula's terms."""
    texts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    if isinstance(texts, list | tuple) and texts and all(isinstance(text, str) for text in texts):
        if values is not None:
            raise JaxqrError("values= goes with a matrix; in text, write 'x = 1'")
        taus = [] if layout.composite else layout.taus.tolist()
        hypothesis, values = read_restrictions(texts, layout.terms, groups, taus)
    matrix, values = _numeric(hypothesis, values)

    levels = np.eye(1 if layout.composite else len(layout.taus))
    if tau is not None:
        if layout.composite or not (chosen := np.isclose(layout.taus, tau, atol=1e-12)).any():
            raise JaxqrError(f"the fit has no coefficients of its own at tau = {tau}; leave it out")
        levels = levels[chosen]
    if matrix.shape[1] == len(layout.terms):
        matrix, values = np.kron(levels, matrix), np.tile(values, len(levels))
    elif matrix.shape[1] == len(layout.labels) and tau is not None:
        raise JaxqrError("the restrictions name their own levels; leave tau out")
    elif matrix.shape[1] != len(layout.labels):
        raise JaxqrError(
            f"the restrictions have {matrix.shape[1]} columns; give one for each term "
            f"({len(layout.terms)}), or for each row of cov_params() ({len(layout.labels)})"
        )
    return _test(layout, uncertainty, matrix, values)


def equal_slopes(
    layout: Layout,
    uncertainty: Uncertainty,
    slopes: list[str],
    rows: int,
) -> WaldTest:
    count = len(layout.taus)
    if layout.composite or count < 2 or not slopes:
        raise JaxqrError("a test of equal slopes needs rq with a regressor and several levels")
    picked = np.eye(len(layout.terms))[layout.positions(slopes)[0]]
    matrix = np.kron(np.diff(np.eye(count), axis=0), picked)
    return _test(layout, uncertainty, matrix, 0.0, rows * count - len(matrix))


def _test(
    layout: Layout, uncertainty: Uncertainty, matrix: np.ndarray, values: Any, df: int | None = None
) -> WaldTest:
    return uncertainty.test(np.pad(matrix, ((0, 0), (layout.reported.start, 0))), values, df)


def _numeric(matrix: Any, values: Any) -> tuple[np.ndarray, np.ndarray]:
    try:
        matrix = np.atleast_2d(np.asarray_chkfinite(matrix, dtype=np.float64))
        values = np.asarray_chkfinite(0 if values is None else values, dtype=np.float64)
        if matrix.ndim == 2 and matrix.size:
            return matrix, np.broadcast_to(values, len(matrix))
    except (TypeError, ValueError):
        pass
    raise JaxqrError(
        "a hypothesis is text, a list of terms, or a finite matrix with one of `values` a row"
    )
