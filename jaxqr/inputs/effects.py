"""A factor without columns in X: after a bar, or one with very many dummies."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.inputs.formula.factors import columns_of
from jaxqr.inputs.sample import Sample
from jaxqr.inputs.terms import few_of
from jaxqr.runtime.triangular import Dependence

_FEW_LEVELS = 20


def factor_name(design: Any) -> str:
    recipe = design.recipes[design.absorbed]
    plain = recipe["code"] == "_0(_1)" and recipe["name"].startswith("C(") and columns_of(recipe)
    return plain[0] if plain else recipe["name"]


def factor_levels(design: Any) -> pd.Index:
    levels = design.recipes[design.absorbed]["levels"]
    return pd.Index(levels, name=factor_name(design), tupleize_cols=False)


def first_dummy(sample: Sample) -> int:
    """Where the factor's columns begin, in the formula as it was written."""
    design: Any = sample.absorption and sample.absorption.with_dummies
    absorbed: Any = sample.design
    return design.terms.index(design.groups[design.recipes[absorbed.absorbed]["name"]][0])


def with_dummies(sample: Sample) -> Sample:
    """The sample of the formula as it was written."""
    assert sample.absorption is not None
    codes, design = sample.absorption.codes, sample.absorption.with_dummies
    assert design is not None
    first, count = first_dummy(sample), len(design.terms) - sample.X.shape[1]
    X = np.zeros((len(codes), len(design.terms)))
    X[:, :first], X[:, first + count :] = sample.X[:, :first], sample.X[:, first:]
    rows = np.flatnonzero(codes >= design.intercept)
    X[rows, first + codes[rows] - design.intercept] = 1
    return replace(sample, X=X, design=design, absorption=None)


def with_effects(sample: Sample, composite: bool) -> Sample:
    """The effects stand in for the intercept of `rq`."""
    return replace(sample, design=replace(sample.design, intercept=composite))


def default_clusters_note(sample: Sample) -> list[str]:
    clusters, design = sample.rows.sampling.clusters, sample.design
    if clusters is None or not _FEW_LEVELS > clusters.max() + 1 == len(factor_levels(design)):
        return []
    return [
        f"The errors are clustered by {factor_name(design)}. If the rows are independent, write "
        f"that factor as a term."
    ]


def dependent_columns(sample: Sample, found: Dependence) -> JaxqrError:
    terms, name = sample.design.terms, factor_name(sample.design)
    cause = "is constant within each level"
    if others := [terms[j] for j in found.causes]:
        cause = f"is a combination of {few_of(others)} and the effects"
    return JaxqrError(
        f"the columns are linearly dependent: {terms[found.column]!r} {cause} of {name!r}; drop it"
    )
