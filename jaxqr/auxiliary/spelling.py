"""Which of a formula's terms a printed table names, and which levels it takes as references."""

import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.inputs.formula.design import FormulaDesign
from jaxqr.inputs.formula.factors import columns_of
from jaxqr.inputs.terms import factors_of

_INTERCEPTS = ("(Intercept)", "const", "_cons", "Constant", "intercept")
# From R's and statsmodels' names, and from ours, these leave the same text.
_REWRITINGS = (
    (r"\s|`|\bnp\.", ""),
    (r"\*\*", "^"),
    (r"\b(?:C|(?:as\.)?factor)\(([^(),]*)\)", r"\1"),
    (r"\[T\.|(?:\.0)?\]|\[", ""),
    (r"(?:TRUE|True)(?=:|$)", ""),
)
_OWN_REFERENCE = re.compile(r"\bC\(([^(),]*), *(?:Treatment|contr\.treatment)\([^()]*\)\)")


def _factors(name: str) -> frozenset[str]:
    for pattern, replacement in _REWRITINGS:
        name = re.sub(pattern, replacement, name)
    return frozenset(name.split(":"))


def places(names: list[str], terms: list[str], formula: str) -> list[int]:
    """Of the published terms among the formula's.

    >>> places(["sexm:I(age^2)", "_cons"], ["Intercept", "I(age ** 2):C(sex)[T.m]"], "")
    [1, 0]
    """
    found: list[int] = []
    for name in names:
        matches = [terms.index(name)] if name in terms else _spelt_otherwise(name, terms)
        if len(matches) != 1 or matches[0] in found:
            count = "several such terms" if matches else "no such term"
            fault = "twice" if len(matches) == 1 else f"but on this sample {formula!r} has {count}"
            raise JaxqrError(f"coef names {name!r} {fault}; choose among {', '.join(terms)}")
        found += matches
    return found


def _spelt_otherwise(name: str, terms: list[str]) -> list[int]:
    wanted = _factors("Intercept" if name in _INTERCEPTS else name)
    return [
        j for j, term in enumerate(terms) if _factors(_OWN_REFERENCE.sub(r"\1", term)) == wanted
    ]


def with_our_differences(names: list[str], design: FormulaDesign) -> list[str]:
    """The step from level a to b is [D.b] here, and [D.a] in statsmodels' tables.

    The two ways show only in the first level and the last.
    """
    for recipe in design.recipes:
        factor, levels = recipe["name"], recipe["levels"]
        if not levels or not any(f"{factor}[D." in term for term in design.terms):
            continue
        steps = [f"{factor}[D.{level}]" for level in levels]
        places = {_factors(step): place for place, step in enumerate(steps)}
        parts = [factors_of(name) for name in names]
        named = {places.get(_factors(part)) for each in parts for part in each} - {None}
        if named and (0 in named) == (len(levels) - 1 in named):
            raise JaxqrError(
                f"in coef, {steps[1]} may be the step to {levels[1]}, as in jaxqr, or from it, as "
                f"in statsmodels; give the first step and the last, or write the step from a to b "
                f"as a term of its own, such as I(g >= 'b')"
            )
        if 0 in named:
            later = dict(zip(places, steps[1:], strict=False))
            names = [":".join(later.get(_factors(part), part) for part in each) for each in parts]
    return names


def _default_codings(
    design: FormulaDesign, names: list[str]
) -> Iterator[tuple[str, list[Any], list[Any]]]:
    """Each column whose first level is its reference; its levels; and those that `names` have."""
    coded, named = (set().union(*map(_factors, each)) for each in (design.terms, names))
    for recipe in design.recipes:
        column, levels = next(iter(columns_of(recipe)), ""), recipe["levels"]
        if levels and _factors(recipe["name"]) == _factors(column):
            spelt = [_factors(f"{column}[T.{level}]") for level in levels]
            if not spelt[0] <= coded:
                yield column, levels, [x for x, s in zip(levels, spelt, strict=True) if s <= named]


def with_published_references(
    frame: pd.DataFrame, design: FormulaDesign, names: list[str]
) -> pd.DataFrame:
    """A table with a figure for our reference level has another one: the level that it omits."""
    for column, levels, named in _default_codings(design, names):
        if levels[0] not in named:
            continue
        omitted = [level for level in levels if level not in named]
        if len(omitted) != 1:
            remedy = (
                f"write C({column}, Treatment({omitted[0]!r})) with the table's reference level"
                if omitted
                else "leave out the reference level's row; the sample needs rows of that level"
            )
            raise JaxqrError(
                f"coef has a figure for {column} = {levels[0]!r}, which {design.formula!r} takes "
                f"as the reference level; {remedy}"
            )
        frame = frame.assign(**{column: pd.Categorical(frame[column], [*omitted, *named])})
    return frame


def assumed_references(design: FormulaDesign, names: list[str] | None) -> tuple[str, ...]:
    """A note on the references that the figures depend on, and that their `names` leave open."""
    intercept = names is None or any(name in ("Intercept", *_INTERCEPTS) for name in names)
    assumed = [
        f"{column} = {levels[0]}"
        for column, levels, named in _default_codings(design, names or [])
        if (named or intercept) and len(named) < len(levels) - 1
    ]
    note = (
        f"The outside coefficients are taken to be relative to {' and '.join(assumed)}. For "
        f"another reference level, write C(column, Treatment(level)) in their formula."
    )
    return (note,) * bool(assumed)
