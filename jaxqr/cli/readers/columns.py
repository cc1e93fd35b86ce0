"""Which columns of a file a fit needs, and which of them are labels."""

from collections.abc import Sequence

from jaxqr.cli.readers.reading import Wanted
from jaxqr.models.inputs.formula.plan import FormulaPlan


def wanted_by(
    formula: str, others: Wanted, reserved: Sequence[str], available: Sequence[str]
) -> Wanted:
    """The formula's columns and the `others`. A dot leaves out the `reserved` ones."""
    recipes = FormulaPlan(formula, available, reserved=reserved).recipes
    used = [each for recipe in recipes for each in recipe["sources"] if each["origin"] == "column"]
    values = [use["what"] for use in used if use["role"] != "factor"] + others.values
    labels = [use["what"] for use in used if use["role"] == "factor"] + others.labels
    return Wanted(
        list(dict.fromkeys(values)), [n for n in dict.fromkeys(labels) if n not in values]
    )
