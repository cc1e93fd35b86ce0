"""The absorbed factor's name and levels."""

from typing import Any

import pandas as pd

from jaxqr.inputs.formula.factors import columns_of


def factor_name(design: Any) -> str:
    recipe = design.recipes[design.absorbed]
    plain = recipe["code"] == "_0(_1)" and recipe["name"].startswith("C(") and columns_of(recipe)
    return plain[0] if plain else recipe["name"]


def factor_levels(design: Any) -> pd.Index:
    levels = design.recipes[design.absorbed]["levels"]
    return pd.Index(levels, name=factor_name(design), tupleize_cols=False)
