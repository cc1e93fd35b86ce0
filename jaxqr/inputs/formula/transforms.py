"""The functions that every formula knows. Those of Formulaic are imported on first use."""

from collections.abc import Callable, Iterable, Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxqr.inputs.formula.splines import ns
from jaxqr.runtime.limits import check_design_size


class Labels(NamedTuple):
    """What C() returns."""

    data: Any
    contrasts: Any
    levels: list[Any] | None
    spans_intercept: bool


def _categorical(
    data: Any,
    contrasts: Any = None,
    *,
    levels: Iterable[Any] | None = None,
    spans_intercept: bool = True,
) -> Labels:
    return Labels(data, contrasts, None if levels is None else list(levels), spans_intercept)


def _hashed(
    data: Any, levels: int, contrasts: Any = None, *, spans_intercept: bool = False
) -> Labels:
    check_design_size(len(data), levels)
    buckets = _from_formulaic("hashed")(data, levels).__wrapped__
    return Labels(buckets, contrasts, list(range(levels)), spans_intercept)


def _lag(
    data: Any, k: int = 1, offset: int | None = None, *, _series: Callable = pd.Series
) -> pd.Series:
    return _series(data).shift(k if offset is None else offset)


_OWN: dict[str, Any] = {
    "np": np,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "exp": np.exp,
    "exp2": np.exp2,
    "exp10": lambda x: 10.0**x,  # Formulaic's is x ** 10
    "C": _categorical,
    "I": lambda x: x,
    "hashed": _hashed,
    "lag": _lag,
    "ns": ns,
}
_BASES = ("bs", "cc", "cr", "cs", "ns", "poly")
STATEFUL = (*_BASES, "center", "scale", "standardize")
NAMES = frozenset([*_OWN, *STATEFUL, "contr", "Diff", "Helmert", "Poly", "Sum", "Treatment"])


def transform(name: str) -> Any:
    return _OWN[name] if name in _OWN else _from_formulaic(name)


def _from_formulaic(name: str) -> Any:
    from formulaic.transforms import TRANSFORMS

    return TRANSFORMS[name]


def with_state(function: Callable, name: str, states: Iterator[dict[str, Any]]) -> Callable:
    """A stateful transform whose calls take their centres, knots and the like from `states`.

    An empty state is filled, from the rows that have a value. `name` is "" for the user's own.
    """

    def call(x: Any, *arguments: Any, **options: Any) -> Any:
        state = next(states)
        if name in _BASES:
            sizes = [*arguments[:1], options.get("df"), options.get("degree")]
            width = max((int(size) for size in sizes if isinstance(size, Integral)), default=1)
            check_design_size(len(x), width, f"give {name} fewer columns")
        if not name or isinstance(x, dict) or np.ndim(x) != 1:
            return function(x, *arguments, **options, _state=state)
        x = np.asarray(x, dtype=np.float64)
        known = np.isfinite(x)
        if name == "bs" and "knots" in state and options.get("extrapolation", "raise") == "raise":
            known &= (state["lower_bound"] <= x) & (x <= state["upper_bound"])
        if known.all():
            return function(x, *arguments, **options, _state=state)
        return _with_gaps(function(x[known], *arguments, **options, _state=state), known)

    return call


def _with_gaps(values: Any, known: np.ndarray) -> Any:
    """A transform's result on the `known` rows, with NaN in the others."""
    if hasattr(values, "__formulaic_metadata__"):
        filled = _with_gaps(values.__wrapped__, known)
        return type(values)(filled, metadata=values.__formulaic_metadata__)
    if isinstance(values, dict):
        return {field: _with_gaps(column, known) for field, column in values.items()}
    filled = np.full((len(known), *np.shape(values)[1:]), np.nan)
    filled[known] = values
    return filled
