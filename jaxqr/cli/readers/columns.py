"""Which columns of a file a fit needs, and which of them are labels."""

from collections.abc import Sequence

from jaxqr.cli.readers.reading import Wanted
from jaxqr.models.inputs.formula_columns import is_column, parse, uses


def wanted_by(
    formula: str, others: Wanted, reserved: Sequence[str], available: Sequence[str]
) -> Wanted:
    """The formula's columns and the `others`. A dot leaves out the `reserved` ones."""
    parsed = parse(formula, [name for name in available if name not in reserved])
    used = [use for use in uses(parsed.lhs, parsed.rhs) if is_column(use, available)]
    values = [use.name for use in used if use.role != "factor"] + others.values
    labels = [use.name for use in used if use.role == "factor"] + others.labels
    return Wanted(
        list(dict.fromkeys(values)), [n for n in dict.fromkeys(labels) if n not in values]
    )
