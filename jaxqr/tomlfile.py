"""Read a TOML file into a pydantic model, naming the key of whatever is wrong."""

import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from jaxqr.errors import JaxqrError

MAX_BYTES = 2**20
Model = TypeVar("Model", bound=BaseModel)


class Table(BaseModel):
    """A TOML table that refuses unknown keys, values of the wrong type, and `nan` or `inf`."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


def read(path: Path) -> dict[str, Any]:
    """The file at `path`, unchecked."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise JaxqrError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise JaxqrError(f"{path} is over 1 MiB, too large for a settings file; check the path")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise JaxqrError(f"{path} is not UTF-8 text; save it as UTF-8, as TOML requires") from None
    except tomllib.TOMLDecodeError as error:
        raise JaxqrError(f"{path} is not valid TOML: {error}") from None


def validate(values: Mapping[str, Any], model: type[Model], source: str) -> Model:
    """`values` checked against `model`. `source` opens the message of an error."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling is the cause.
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        lines = dict.fromkeys(_describe(fault, values, model) for fault in faults)
        raise JaxqrError(f"{source}: " + "; ".join(list(lines)[:5])) from None


def _describe(fault: Mapping[str, Any], values: Any, model: type[BaseModel]) -> str:
    key = _key(fault, values)
    if fault["type"] == "extra_forbidden":
        near = get_close_matches(str(fault["loc"][-1]), _known_keys(model), n=2)
        near = [name for name in near if name != fault["loc"][-1]]
        return f"unknown key '{key}'" + (f" (did you mean '{near[0]}'?)" if near else "")
    if fault["type"] == "missing":
        return f"the key '{key}' is missing"
    if fault["type"] == "value_error":
        return f"'{key}': {fault['ctx']['error']}" if key else str(fault["ctx"]["error"])
    if fault["type"] in ("model_type", "dict_type"):
        return f"'{key}' should be a table"
    message = fault["msg"].removeprefix("Input ")
    return f"'{key}' is {fault['input']!r:.60}: {message[0].lower()}{message[1:]}"


def _key(fault: Mapping[str, Any], values: Any) -> str:
    """The fault's place as the file spells it, without the names pydantic gives union members."""
    key = ""
    for part in fault["loc"]:
        if isinstance(values, list) and isinstance(part, int):
            key, values = f"{key}[{part + 1}]", values[part]
        elif isinstance(values, Mapping) and part in values:
            key, values = f"{key}.{part}", values[part]
    if fault["type"] == "missing":
        key = f"{key}.{fault['loc'][-1]}"
    return key.removeprefix(".")


def _known_keys(kind: Any) -> set[str]:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        fields = kind.model_fields
        own = {field.alias or name for name, field in fields.items()}
        return own.union(*(_known_keys(field.annotation) for field in fields.values()))
    return set().union(*map(_known_keys, get_args(kind)))
