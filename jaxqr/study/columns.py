"""A formula's regressors from traced columns. Only columns and their products can be traced."""

from collections.abc import Mapping
from functools import cache
from math import prod
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxqr.errors import JaxqrError
from jaxqr.inputs.terms import factors_of


class Untraceable(JaxqrError):
    """What `rq` takes, but a compiled study cannot."""

    def __init__(self, what: str, remedy: str = "") -> None:
        super().__init__(f"{what} cannot be compiled; {remedy and f'{remedy}, or '}pass jit=False")


def column(columns: Mapping[str, Any], name: str) -> Array:
    from jaxqr.inputs.frames import no_such_column

    if name not in columns:
        raise no_such_column(name, list(map(str, columns)))
    return jnp.asarray(columns[name], float)


def matrices(formula: str, columns: Mapping[str, Any]) -> tuple[Array, Array, Any]:
    """X, y and the `FormulaDesign`."""
    design = _design(formula, tuple(columns))
    factors = {term: factors_of(term) for term in [design.response, *design.terms]}
    for term, names in factors.items():
        # A formula takes a column of booleans for a factor.
        if any(name not in columns or jnp.asarray(columns[name]).dtype == bool for name in names):
            raise Untraceable(f"the term {term!r}", "let the design return it as a float column")
    products = [prod(column(columns, name) for name in names) for names in factors.values()]
    both = jnp.stack(list(map(jnp.asarray, products)), axis=1)
    return both[:, 1:], both[:, 0], design


@cache
def _design(formula: str, names: tuple[str, ...]) -> Any:
    """By the library's own reader, from made-up rows."""
    from jaxqr.inputs.formula.plan import build

    made_up = np.random.default_rng(0).uniform(1, 2, (len(names), 100))
    return build(formula, dict(zip(names, made_up, strict=True)))[2]
