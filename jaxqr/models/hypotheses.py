"""Users' hypotheses, as restrictions on the flat vector of coefficients."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.inference.wald import WaldTest, wald_test
from jaxqr.models.layout import Layout
from jaxqr.models.uncertainty import Uncertainty


def linear(
    layout: Layout, uncertainty: Uncertainty, hypothesis: Any, values: Any, tau: float | None
) -> WaldTest:
    texts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    if isinstance(texts, list | tuple) and texts and all(isinstance(text, str) for text in texts):
        if values is not None:
            raise JaxqrError("values= goes with a matrix; in text, write 'x = 1'")
        matrix, values = _parse(texts, layout.terms)
    else:
        matrix, values = _numeric(hypothesis, values)

    levels = np.eye(1 if layout.composite else len(layout.taus))
    if tau is not None:
        if layout.composite or not (chosen := np.isclose(layout.taus, tau, atol=1e-12)).any():
            raise JaxqrError(f"the fit has no coefficients of its own at tau = {tau}; leave it out")
        levels = levels[chosen]
    if matrix.shape[1] == len(layout.terms):
        matrix, values = np.kron(levels, matrix), np.tile(values, len(levels))
    elif tau is not None or matrix.shape[1] != len(layout.labels):
        raise JaxqrError(
            f"the restrictions have {matrix.shape[1]} columns; give one for each term "
            f"({len(layout.terms)}), or for each row of cov_params() ({len(layout.labels)})"
        )
    return _test(layout, uncertainty, matrix, values, uncertainty.df)


def equal_slopes(
    layout: Layout,
    uncertainty: Uncertainty,
    slopes: list[str],
    terms: str | Sequence[str] | None,
    rows: int | None,
) -> WaldTest:
    """`rows` is their number where they are independent, and None where they are clustered."""
    count = len(layout.taus)
    if layout.composite or count < 2 or not slopes:
        raise JaxqrError("a test of equal slopes needs rq with a regressor and several levels")
    chosen = slopes if terms is None else [terms] if isinstance(terms, str) else list(terms)
    if not chosen or not set(chosen) <= set(slopes):
        raise JaxqrError(f"terms must be among the slopes {slopes}, not {terms!r}")
    picked = np.eye(len(layout.terms))[[layout.terms.index(term) for term in chosen]]
    matrix = np.kron(np.diff(np.eye(count), axis=0), picked)
    df_denom = uncertainty.df if rows is None else rows * count - len(matrix)
    return _test(layout, uncertainty, matrix, 0.0, df_denom)


def _test(
    layout: Layout, uncertainty: Uncertainty, matrix: np.ndarray, values: Any, df_denom: int
) -> WaldTest:
    used = matrix.any(axis=0)
    positions = np.flatnonzero(used) + layout.reported.start
    covariance = uncertainty.require(positions)[np.ix_(positions, positions)]
    coefficients = uncertainty.coefficients[positions]
    return wald_test(coefficients, covariance, matrix[:, used], values, df_denom)


def _parse(texts: Sequence[str], terms: list[str]) -> tuple[np.ndarray, np.ndarray]:
    from formulaic.errors import FormulaicError
    from formulaic.utils.constraints import LinearConstraints

    rows, values = [], []
    for text in texts:
        if text in terms:
            rows.append(np.eye(1, len(terms), terms.index(text)))
            values.append(np.zeros(1))
            continue
        try:
            parsed = LinearConstraints.from_spec(text, variable_names=terms)
        except (FormulaicError, KeyError, RuntimeError, SyntaxError, ValueError):
            raise JaxqrError(
                f"cannot read the hypothesis {text!r}; write linear equations such as "
                f"'a = 0, b = 2 * c' in the terms {terms}, with backticks round odd names"
            ) from None
        rows.append(parsed.constraint_matrix)
        values.append(np.asarray(parsed.constraint_values))
    return _numeric(np.vstack(rows), np.concatenate(values))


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
