"""What a column of X stands for, however its formula was spelt."""

import ast
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxqr.inputs.formula.coding import Block
from jaxqr.inputs.formula.expressions import python_factor
from jaxqr.inputs.formula.factors import Recipe, is_column
from jaxqr.inputs.terms import factors_of


class Part(NamedTuple):
    """One factor's share in a column. A column is the product of its parts."""

    factor: str
    field: str = ""  # the text in its brackets, such as T.north
    reference: Any = None  # of treatment contrasts
    weights: Hashable = None  # of other contrasts: each level with its row of their matrix


Meaning = frozenset[Part]


def plain_name(recipe: Recipe) -> str:
    """A factor's name without any I() or C() round it, and without "np."."""
    if is_column(recipe):
        return recipe["name"]
    factor = python_factor(recipe["name"])
    tree = ast.parse(factor.code, mode="eval").body
    paths = {f"_{place}": use.path for place, use in enumerate(factor.uses)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in paths:
            node.id = re.sub(r"^(?:np|numpy)\.", "", ".".join(paths[node.id]))
    while isinstance(tree, ast.Call) and ast.unparse(tree.func) in ("C", "I") and tree.args:
        tree = tree.args[0]
    return ast.unparse(tree)


def reduced_codings(
    recipes: Sequence[Recipe], blocks: Sequence[Block]
) -> Iterator[tuple[Recipe, np.ndarray]]:
    """Each factor that has fewer columns than levels somewhere, with its matrix of contrasts."""
    for number, coding in (part for block in blocks for part in block):
        if isinstance(coding, np.ndarray) and coding.shape[1] < len(coding):
            yield recipes[number], coding


def reference_level(recipe: Recipe, contrasts: np.ndarray) -> Any:
    """The level that treatment contrasts leave out. None for other contrasts."""
    coded = contrasts.any(axis=1)
    dummies = np.count_nonzero(contrasts) == coded.sum() == len(contrasts) - 1 == contrasts.shape[1]
    if not (dummies and (contrasts.sum(axis=0) == 1).all()):
        return None
    return (recipe["levels"] or [])[coded.argmin()]


def meanings(
    columns: Sequence[str], recipes: Sequence[Recipe], blocks: Sequence[Block]
) -> dict[str, Meaning]:
    plain = {recipe["name"]: Part(plain_name(recipe)) for recipe in recipes}
    reduced = {}
    for recipe, contrasts in reduced_codings(recipes, blocks):
        reference, weights = reference_level(recipe, contrasts), None
        if reference is None:
            weights = frozenset(zip(recipe["levels"] or [], map(tuple, contrasts), strict=True))
        reduced[recipe["name"]] = reference, weights

    def part(label: str) -> Part:
        ends = (found.start() for found in re.finditer(r"\[", label))
        name = next((label[:end] for end in ends if label[:end] in plain), None)
        if label in plain or name is None:
            return plain.get(label, Part(label))
        # A level may be 1 in one fit, and 1.0 in another whose column has gaps.
        field = re.sub(r"(?<=\d)\.0$", "", label[len(name) + 1 : -1])
        reference, weights = reduced.get(name, (None, None))
        reference = reference if field.startswith("T.") else None
        return Part(plain[name].factor, field, reference, weights)

    return {
        column: frozenset(map(part, [column] if column in plain else factors_of(column)))
        for column in columns
    }
