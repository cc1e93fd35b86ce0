"""The values in a pickle. Listed calls are carried out by our own code, and others need trust."""

from collections.abc import Callable
from functools import reduce
from importlib import import_module
from typing import Any

import pandas as pd

from jaxqr.storage.checks import require_trust
from jaxqr.storage.old import arrays, first_release, frames
from jaxqr.storage.old.calls import Call, inert, label

_MAKERS = arrays.MAKERS | frames.MAKERS
_ATOMS = (str, int, float, bool, bytes, bytearray, memoryview, type(None))


def unpickle(
    content: bytes, trusted: bool, restore: Callable[[int, Any], Any], build: Callable[[Any], Any]
) -> Any:
    """`restore` stands for `jaxqr._restore`, and `build` makes an object of a record."""
    return Reader(trusted, restore, build)(inert(content))


class Reader:
    def __init__(self, trusted: bool, restore: Callable, build: Callable) -> None:
        self.trusted, self.restore, self.build = trusted, restore, build
        self.seen: dict[int, tuple[Any, Any]] = {}  # with the part itself, so that its id stays

    def __call__(self, part: Any) -> Any:
        if type(part) in _ATOMS:
            return part
        if id(part) not in self.seen:
            self._remember(part, self._value(part))
        return self.seen[id(part)][1]

    def _remember(self, part: Any, value: Any) -> Any:
        """What may contain itself is remembered before it is filled."""
        self.seen[id(part)] = part, value
        return value

    def _value(self, part: Any) -> Any:
        if type(part) is list:
            (value := self._remember(part, [])).extend(map(self, part))
            return value
        if type(part) is dict:
            value = self._remember(part, {})
            value.update((self(key), self(each)) for key, each in part.items())
            return value
        if type(part) in (tuple, set, frozenset):
            return type(part)(map(self, part))
        if not isinstance(part, Call):
            return pd.NA if label(part) == "pandas.NA" else self._imported(part)
        if label(part) == "jaxqr._restore":
            return self.restore(*self(part.args))
        if (record := first_release.record_of(part, self)) is not None:
            return self.build(record)
        maker = _MAKERS.get(label(part if part.callee is None else part.callee))
        return self.as_written(part) if maker is None else maker(part, self)

    def _imported(self, named: Any) -> Any:
        require_trust(self.trusted, f"the Python object {f'{named.module}.{named.name}'!r:.80}")
        return reduce(getattr, named.name.split("."), import_module(named.module))

    def as_written(self, call: Call) -> Any:
        """As `pickle.load` would make it."""
        require_trust(self.trusted, f"the Python object {_title(call)!r:.80}")
        maker = self(type(call) if call.callee is None else call.callee)
        args, keywords = self(call.args), self(call.keywords)
        made = maker(*args) if call.called else maker.__new__(maker, *args, **keywords)
        self._remember(call, made)
        for item in call.items:
            made.append(self(item))
        for key, value in call.pairs:
            made[self(key)] = self(value)
        if call.state is not None and hasattr(made, "__setstate__"):
            made.__setstate__(self(call.state))
        elif call.state is not None:
            for name, value in self(call.fields).items():
                object.__setattr__(made, name, value)
        return made


def _title(call: Call) -> str:
    return f"{call.module}.{call.name}" if call.callee is None else _title(call.callee)
