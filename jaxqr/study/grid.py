"""The cells of a Python study, and which of its functions get which of their values."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import product
from math import isfinite, prod
from typing import Any

import numpy as np
from jax import Array

from jaxqr.errors import JaxqrError
from jaxqr.study import limits, summary
from jaxqr.study.regressions import Regression


class Grid:
    """Its methods return one thing for each cell."""

    def __init__(self, grid: Mapping[str, Sequence[Any]]) -> None:
        self._axes = {name: _checked(name, values) for name, values in grid.items()}
        limits.check("the number of cells", prod(map(len, self._axes.values())), limits.CELLS)
        combinations = product(*self._axes.values())
        self.cells = [dict(zip(self._axes, values, strict=True)) for values in combinations]
        self._used: set[str] = set()

    def designs(self, design: Callable) -> list[Callable]:
        return [partial(design, **values) for values in self._values(self._taken_by(design, 1))]

    def streams(self, design: Callable) -> list[int]:
        """Cells that give the design the same values draw the same data."""
        drawn, counts = self._taken_by(design, 1), {k: len(v) for k, v in self._axes.items()}
        varying = [count if key in drawn else 1 for key, count in counts.items()]
        streams = np.arange(prod(varying)).reshape(varying)
        return np.broadcast_to(streams, list(counts.values())).ravel().tolist()

    def estimators(self, estimator: Callable, design: Callable) -> list[Any]:
        """Functions of a key and the data, or the `Method`s of a regression."""
        if isinstance(estimator, Regression):
            keys = [key for key in self._axes if key in estimator.open_options]
            for key in set(keys) & set(_parameters(design, 1)) - set(estimator.asks_for):
                raise JaxqrError(
                    f"the grid's {key!r} goes to the design, and is also an option of regression; "
                    f'give regression {key}="grid" to use it there too, or a value of its own'
                )
            return list(map(estimator.method, self._values(keys)))
        fixed = estimator.keywords if isinstance(estimator, partial) else {}
        keys = [key for key in self._taken_by(estimator, 2) if key not in fixed]
        return [partial(estimator, **values) for values in self._values(keys)]

    def evaluated(self, given: Any) -> list[Any]:
        """Of a value, or of a function of the cell's values."""
        if not callable(given):
            return [given] * len(self.cells)
        return [given(**values) for values in self._values(self._taken_by(given, 0))]

    def refuse_unused(self) -> None:
        for key in (key for key in self._axes if key not in self._used):
            raise JaxqrError(
                f"nothing uses the grid's {key!r}; make it a parameter of the design or of an "
                "estimator, or leave that option out of a regression"
            )

    def _taken_by(self, function: Callable, skip: int) -> list[str]:
        parameters = _parameters(function, skip)
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        return [key for key in self._axes if takes_any or key in parameters]

    def _values(self, keys: Collection[str]) -> list[dict[str, Any]]:
        self._used.update(keys)
        return [{key: cell[key] for key in keys} for cell in self.cells]


def _parameters(function: Callable, skip: int) -> dict[str, inspect.Parameter]:
    """Those after the first `skip`, which take the key and the data."""
    return dict(list(inspect.signature(function).parameters.items())[skip:])


def _checked(name: str, values: Any) -> list[Any]:
    listed = [] if isinstance(values, str) or not np.iterable(values) else list(values)
    listed = [each.item() if isinstance(each, np.generic | Array) else each for each in listed]
    if not (listed and all(map(_is_label, listed))):
        raise JaxqrError(f"grid[{name!r}] must be a list of finite numbers or strings")
    if summary.RESERVED.fullmatch(name):
        raise JaxqrError(f"the tables have a column '{name}' of their own; rename it in grid")
    return listed


def _is_label(value: Any) -> bool:
    return isinstance(value, str | int) or (isinstance(value, float) and isfinite(value))
