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

_MADE_UP_ROWS = 100


class Untraceable(JaxqrError):
    """What `rq` takes, but a compiled study cannot."""

    def __init__(self, what: str, remedy: str = "") -> None:
        super().__init__(f"{what} cannot be compiled; {remedy and f'{remedy}, or '}pass jit=False")


def column(columns: Mapping[str, Any], name: str) -> Array:
    from jaxqr.inputs.frames import no_such_column

    if name not in columns:
        raise no_such_column(name, list(map(str, columns)))
    return jnp.asarray(columns[name], float)


def matrices(
    formula: str, columns: Mapping[str, Any], reserved: tuple[str, ...] = ()
) -> tuple[Array, Array, Any]:
    """X, y and the `FormulaDesign`. A dot in the formula leaves out the `reserved` columns."""
    design = _design(formula, tuple(columns), reserved)
    factors = {term: factors_of(term) for term in [design.response, *design.terms]}
    for term, names in factors.items():
        # A formula takes a column of booleans for a factor.
        if any(name not in columns or jnp.asarray(columns[name]).dtype == bool for name in names):
            written = next((each for each, made in design.groups.items() if term in made), term)
            raise Untraceable(f"the term {written!r}", "let the design return float columns for it")
    products = [prod(column(columns, name) for name in names) for names in factors.values()]
    both = jnp.stack(list(map(jnp.asarray, products)), axis=1)
    return both[:, 1:], both[:, 0], design


@cache
def _design(formula: str, available: tuple[str, ...], reserved: tuple[str, ...]) -> Any:
    """By the library's own reader, from made-up rows."""
    from jaxqr.inputs.formula.plan import FormulaPlan, build
    from jaxqr.inputs.frames import no_such_column

    plan = FormulaPlan(formula, list(available), reserved=list(reserved))
    for name in (name for name in plan.columns if name not in available):
        raise no_such_column(name, list(available))
    if plan.parsed.absorbed is not None:
        raise Untraceable("effects after a bar")
    names = plan.columns
    made_up = np.random.default_rng(0).uniform(1, 2, (len(names), _MADE_UP_ROWS))
    return build(formula, dict(zip(names, made_up, strict=True)))[2]
