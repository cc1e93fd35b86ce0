"""Which columns of a file a fit needs, and which of them are only labels."""

from collections.abc import Sequence

from jaxqr.cli.readers.reading import Wanted
from jaxqr.inputs.formula.plan import FormulaPlan


def wanted_by(
    formula: str, others: Wanted, reserved: Sequence[str], available: Sequence[str]
) -> Wanted:
    """The formula's columns and the `others`. A dot leaves out the `reserved` ones."""
    recipes = FormulaPlan(formula, available, reserved=reserved).recipes
    used = (each for recipe in recipes for each in recipe["sources"] if each["origin"] == "column")
    return joined(*({use["what"]: use["role"] == "factor"} for use in used), others)


def joined(*parts: Wanted) -> Wanted:
    """A column is only labels if no part needs its values."""
    wanted: Wanted = {}
    for part in parts:
        wanted |= {name: labels and wanted.get(name, True) for name, labels in part.items()}
    return wanted
