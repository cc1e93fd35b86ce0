"""A pickle, read without importing or running anything that it names."""

import io
import pickle
import pickletools
from collections.abc import Callable
from typing import Any

_PYTHON_2 = {"__builtin__": "builtins", "copy_reg": "copyreg"}  # as protocols 0 to 2 spell them


class Call:
    """What a pickle asked for: a function's result, or a new object with its state.

    Each name in the pickle becomes a subclass, which has its `module` and `name`.
    """

    module = name = ""
    called = False  # rather than made by `__new__` alone
    callee: Any = None  # where that has no name, since it is itself the result of a call
    state: Any = None
    args: tuple
    keywords: dict[str, Any]
    pairs: list[tuple[Any, Any]]
    items: list[Any]

    def __new__(cls, /, *args: Any, **keywords: Any) -> "Call":
        call = super().__new__(cls)
        call.args, call.keywords, call.pairs, call.items = args, keywords, [], []
        return call

    def __init__(self, *_: Any) -> None:
        self.called = True

    def __call__(self, *args: Any) -> "Call":
        call = Call(*args)
        call.callee = self
        return call

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.pairs.append((key, value))

    def extend(self, items: list[Any]) -> None:
        self.items += items

    @property
    def fields(self) -> dict[str, Any]:
        """An object's attributes, in its dict or in its slots."""
        parts = self.state if type(self.state) is tuple else [self.state]
        return {name: value for part in parts for name, value in (part or {}).items()}


Read = Any  # the `pickles.Reader`, which turns any part of a pickle into its value
Makers = dict[str, Callable[[Call, Read], Any]]


def label(call: Any) -> str:
    """A name with its package, as in "pandas.Index". Modules within a package move."""
    return f"{call.module.partition('.')[0]}.{call.name}"


def inert(content: bytes) -> Any:
    # This pass refuses any length beyond the file's end, before memory is taken for it.
    for count, (opcode, argument, _) in enumerate(pickletools.genops(content)):
        if opcode.name.endswith("PUT") and int(argument or 0) > count:
            raise ValueError("its memo is numbered beyond its size")
    return _Unpickler(io.BytesIO(content)).load()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = _PYTHON_2.get(module, module)
        if (module, name) == ("copyreg", "_reconstructor"):  # of protocols 0 and 1
            return lambda kind, base, value: Call.__new__(
                kind, *{"object": (), "tuple": value}.get(base.name, (value,))
            )
        return type("Named", (Call,), {"module": module, "name": name})
