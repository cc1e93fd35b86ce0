"""From factors' values to the columns of X: contrasts, interactions and their names.

Formulaic supplies every contrast but the default. Its own matrices take 7 ms on 100 rows, where
these take 1.2 ms (experiments/speed/formulas.py).
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from jaxqr.inputs.formula.factors import Values

# Factors by number, each with whether it is reduced: coded without what the intercept spans.
Scope = tuple[tuple[int, bool], ...]
# Factors by number, each with a matrix from its levels to columns, or a slice of its fields.
Block = list[tuple[int, Any]]
_CELLS_AT_ONCE = 2**16  # of X, so that the strided writes stay in the cache


@lru_cache(maxsize=256)
def scopes(
    terms: tuple[tuple[int, ...], ...], spanning: frozenset[int], intercept: bool
) -> list[list[Scope]]:
    """For each term, the products of factors that span what the terms before it do not.

    This is Patsy's rule, which Formulaic follows. A factor that spans the intercept is the sum
    of 1 and its reduced self. Each term is multiplied out, and loses the products already present.
    """
    present: set[frozenset] = {frozenset()} if intercept else set()
    found = []
    for term in terms:
        choices = [[(f, True), None] if f in spanning else [(f, False)] for f in term]
        products = [tuple(filter(None, choice)) for choice in product(*choices)]
        new = [scope for scope in products if frozenset(scope) not in present]
        present.update(map(frozenset, new))
        found.append(_merged(new))
    return found


def _merged(products: Iterable[Scope]) -> list[Scope]:
    """A product with a reduced factor and the same without it are one, with the factor in full."""
    merged: list[Scope] = []
    for scope in sorted(products, key=len):
        for earlier in merged:
            extra = set(scope) - set(earlier)
            if len(scope) == len(earlier) + 1 and len(extra) == 1 and min(extra)[1]:
                full = tuple((f, reduced and (f, reduced) not in extra) for f, reduced in scope)
                merged = _merged([*(other for other in merged if other != earlier), full])
                break
        else:
            merged.append(scope)
    return merged


def width(scope: Scope, values: Sequence[Values]) -> int:
    """About how many columns a product makes, found without making them."""
    return math.prod(len(values[f].levels or values[f].fields or [0]) - cut for f, cut in scope)


def coded(scope: Scope, names: Sequence[str], values: Sequence[Values]) -> tuple[Block, list[str]]:
    """A product's block, and its columns' names. The first factor varies fastest."""
    codings = [_coding(names[f], values[f], reduced) for f, reduced in scope]
    block = [(f, coding) for (f, _), (coding, _) in zip(scope, codings, strict=True)]
    backwards = product(*(labels for _, labels in reversed(codings)))
    return block, [":".join(reversed(labels)) for labels in backwards]


def _coding(name: str, values: Values, reduced: bool) -> tuple[Any, list[str]]:
    if values.levels is not None:
        return contrast_matrix(name, values.levels, values.contrasts, reduced)
    if values.fields is None:
        return slice(None), [name]
    return slice(reduced, None), [f"{name}[{field}]" for field in values.fields[reduced:]]


def contrast_matrix(
    name: str, levels: list[Any], contrasts: Any, reduced: bool
) -> tuple[np.ndarray, list[str]]:
    """Levels by columns, and the columns' names. By default the first level is the reference."""
    if contrasts is None:
        labels = [f"{name}[{'T.' * reduced}{level}]" for level in levels[reduced:]]
        return np.eye(len(levels), dtype=bool)[:, reduced:], labels
    from formulaic.transforms.contrasts import Contrasts, CustomContrasts

    contrasts = contrasts() if isinstance(contrasts, type) else contrasts
    contrasts = contrasts if isinstance(contrasts, Contrasts) else CustomContrasts(contrasts)
    matrix = contrasts.get_coding_matrix(levels, reduced_rank=reduced)
    label = contrasts.get_factor_format(levels, reduced_rank=reduced)
    return matrix.to_numpy(float), [label.format(name=name, field=field) for field in matrix]


def assemble(blocks: Sequence[Block], arrays: Any, rows: int, columns: int) -> np.ndarray:
    """X, from each factor's numbers or codes. `arrays` is indexed by the factors' numbers."""
    X = np.empty((rows, columns))
    step = max(1024, _CELLS_AT_ONCE // max(columns, 1))
    with np.errstate(all="ignore"):  # the caller names whatever is not finite
        for first in range(0, rows, step):
            some, start = slice(first, first + step), 0
            for block in blocks:
                part = _product([_columns(arrays[f][some], coding) for f, coding in block])
                X[some, start : start + part.shape[1]] = part
                start += part.shape[1]
    return X


def _columns(array: np.ndarray, coding: Any) -> np.ndarray:
    return (
        coding[array]
        if isinstance(coding, np.ndarray)
        else array.reshape(len(array), -1)[:, coding]
    )


def _product(parts: list[np.ndarray]) -> np.ndarray:
    result, *others = parts
    for part in others:
        result = (part[:, :, None] * result[:, None, :]).reshape(len(result), -1)
    return result
