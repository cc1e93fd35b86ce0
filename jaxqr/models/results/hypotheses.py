"""Users' hypotheses, as restrictions on the flat vector of coefficients."""

import ast
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.inference.wald import WaldTest, wald_test
from jaxqr.models.results.layout import Layout
from jaxqr.models.results.uncertainty import Uncertainty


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
    # Formulaic's parser of constraints cannot read "x = -1". Terms become the names _0, _1, …
    # first, since they may hold brackets, commas and signs of their own.
    longest_first = "|".join(map(re.escape, sorted(terms, key=len, reverse=True)))
    term = re.compile(rf"(?<![\w.])`?({longest_first})`?(?![\w.])")
    rows = []
    for text in texts:
        try:
            for equation in term.sub(lambda found: f"_{terms.index(found[1])}", text).split(","):
                left, _, right = equation.replace("==", "=").partition("=")
                difference = ast.parse(f"({left}) - ({right or 0})", mode="eval").body
                rows.append(_linear_form(difference, len(terms)))
        except (SyntaxError, ValueError):
            raise JaxqrError(
                f"cannot read the hypothesis {text!r}; write linear equations such as "
                f"'a = 0, b = 2 * c' in the terms {terms}"
            ) from None
    return _numeric(np.array(rows)[:, :-1], -np.array(rows)[:, -1])


def _linear_form(node: ast.expr, size: int) -> np.ndarray:
    """The multiple of each term in an expression, then its constant."""
    match node:
        case ast.Name(name) if re.fullmatch(r"_\d+", name) and int(name[1:]) < size:
            return np.eye(1, size + 1, int(name[1:]))[0]
        case ast.Constant(int(value) | float(value)):
            return value * np.eye(1, size + 1, size)[0]
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _linear_form(operand, size) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(first, operator, second):
            left, right = _linear_form(first, size), _linear_form(second, size)
            match operator:
                case ast.Add():
                    return left + right
                case ast.Sub():
                    return left - right
                case ast.Mult() if not left[:-1].any():
                    return left[-1] * right
                case ast.Mult() if not right[:-1].any():
                    return left * right[-1]
                case ast.Div() if right[-1] and not right[:-1].any():
                    return left / right[-1]
    raise ValueError("not linear in the terms")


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
