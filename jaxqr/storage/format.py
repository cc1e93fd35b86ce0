"""The format's version, and pickles that hold the schema in place of our classes."""

from importlib import import_module
from typing import Any, Self

import jaxqr
from jaxqr.errors import JaxqrError
from jaxqr.storage import values

FORMAT = 2


class Stored:
    """A base for what users save or pickle. A pickle names only `jaxqr._restore`."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not type(self).__module__.startswith("jaxqr."):  # a user's subclass
            return super().__reduce_ex__(protocol)
        # Arrays and users' functions stay as they are, for the caller's pickler.
        return jaxqr._restore, (FORMAT, values.encode(record_of(self), lambda part: part))

    def __copy__(self) -> Self:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        return copy


def record_of(stored: Stored) -> dict[str, Any]:
    # Imported late, since that module imports the subclasses of `Stored`.
    return import_module("jaxqr.storage.to_schema").describe(stored)


def require_known(version: int) -> None:
    if version > FORMAT:
        raise JaxqrError(f"this was stored in format {version}; upgrade jaxqr to open it")
