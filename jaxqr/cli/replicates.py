"""The options that describe a survey's replicate weights."""

from typing import Any

from jaxqr.errors import JaxqrError
from jaxqr.inputs.replicates import TYPES, ReplicateWeights

_NUMBERS, _SWITCHES = ("rho", "scale", "rscales", "df"), ("mse", "combined")


def described(pattern: str | None, description: str | None) -> ReplicateWeights | None:
    """`description` is a type and any settings, as in "Fay rho=0.5 mse=true"."""
    if pattern is None and description is None:
        return None
    if not (pattern and description and description.split()):
        raise JaxqrError(
            f"--replicate-weights and --replicate-type go together; the types are "
            f"{', '.join(TYPES)}"
        )
    kind, *settings = description.split()
    columns = pattern.split(",") if "," in pattern else pattern
    return ReplicateWeights(columns, kind, **dict(map(_setting, settings)))


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        if name in _NUMBERS:
            numbers = [float(part) for part in value.split(",")]
            return name, numbers if len(numbers) > 1 else numbers[0]
        if name in _SWITCHES:
            return name, bool(["false", "true"].index(value.lower()))
    except ValueError:
        pass
    raise JaxqrError(
        f"--replicate-type has {text!r}; after the type, set {', '.join(_NUMBERS)} to numbers or "
        f'{" or ".join(_SWITCHES)} to true or false, as in "Fay rho=0.5"'
    )
