"""The columns that a user's estimator reads, on the rows that are complete in them."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.inputs import frames
from jaxqr.inputs.rows import Rows, choose_rows, refuse_infinite, total
from jaxqr.inputs.sampling import SamplingArguments


class OwnSample(NamedTuple):
    numbers: dict[str, np.ndarray]  # float64, with the rows first
    texts: dict[str, np.ndarray]  # JAX has no text, so these stay with NumPy
    weights: np.ndarray  # on the user's own scale
    rows: Rows


def own_sample(
    estimator: Callable[[Any, Any], Any], data: Any, sampling: SamplingArguments, dropna: bool
) -> OwnSample:
    source = _Source(data)
    named, labels = frames.columns(source.frame, sampling.names(source.names))
    drawn = sampling.columns(named, labels, isinstance(data, pd.DataFrame))
    read, incomplete = _used(estimator, source, len(labels)), np.zeros(len(labels), bool)
    for name in read if dropna else ():
        incomplete |= source.missing[name]
    rows = choose_rows(labels, incomplete, drawn)
    kept = {name: array[rows.kept] for name, array in source.arrays.items()}
    numbers = {name: array for name, array in kept.items() if array.dtype == float}
    labels = labels[rows.kept]
    for name in (name for name in read if name in numbers):
        if not np.isfinite(total(cells := numbers[name].reshape(len(labels), -1))):
            refuse_infinite(np.where(np.isnan(cells), 0, cells), [name] * cells.shape[1], labels)
    given = drawn.weights
    weights = np.ones(len(labels)) if given is None else frames.numbers(given)[rows.kept]
    return OwnSample(numbers, {k: v for k, v in kept.items() if k not in numbers}, weights, rows)


def _used(estimator: Callable[[Any, Any], Any], source: "_Source", rows: int) -> list[str]:
    """Traces without values show which columns the estimator needs."""
    try:
        jax.eval_shape(lambda: estimator(Columns(source, {}), jnp.ones(rows)))
    except JaxqrError as error:
        for name in (name for name, array in source.read.items() if array.dtype != float):
            if isinstance(error.__cause__, TypeError):
                remedy = f"correct it, or compare the text, as in columns[{name!r}] == 'a'"
                raise frames.not_numbers(source.column(name), remedy) from error
        raise
    read = list(source.read or source.arrays)
    holed = [name for name in read if source.missing[name].any()]
    if not (holed := [name for name in holed if source.arrays[name].dtype == float]):
        return read

    # A copy of the dict reads every column, also those that nothing is then computed from.
    def with_holes(*columns: Any) -> Any:
        return estimator(Columns(source, dict(zip(holed, columns, strict=True))), jnp.ones(rows))

    trace = jax.make_jaxpr(with_holes)(*(source.arrays[name] for name in holed)).jaxpr
    operands = {id(each) for step in trace.eqns for each in step.invars}
    idle = [
        name for name, each in zip(holed, trace.invars, strict=True) if id(each) not in operands
    ]
    return [name for name in read if name not in idle]


class _Source:
    """The data, whose columns are converted when they are first asked for."""

    def __init__(self, data: Any) -> None:
        self.names, self.frame, self._matrices = frames.column_names(data), data, {}
        self.arrays: dict[str, np.ndarray] = {}
        self.missing: dict[str, np.ndarray] = {}
        self.read: dict[str, np.ndarray] = {}
        if isinstance(data, Mapping):
            given = {
                str(name): np.asarray(part) if isinstance(part, jax.Array) else part
                for name, part in data.items()
            }
            self._matrices = {k: v for k, v in given.items() if len(getattr(v, "shape", ())) > 1}
            # A matrix's first column stands in the frame, for its length and its labels.
            self.frame = given | {name: _first_column(v) for name, v in self._matrices.items()}

    def column(self, name: str) -> pd.Series:
        return frames.columns(self.frame, [name])[0][name]

    def array(self, name: str) -> np.ndarray:
        if name not in self.arrays:
            self.arrays[name], self.missing[name] = self._converted(name)
        return self.arrays[name]

    @cached_property
    def numeric_names(self) -> list[str]:
        for name in self.names:
            with suppress(JaxqrError):  # a column that nothing can use, and nobody has asked for
                if name in self._matrices or _is_numeric(self.column(name)):
                    self.array(name)
        return [name for name, array in self.arrays.items() if array.dtype == float]

    def _converted(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        if name in self._matrices:
            try:
                values = np.asarray(self._matrices[name], float)
            except (TypeError, ValueError) as error:
                raise JaxqrError(f"the matrix {name!r} must hold numbers: {error}") from None
            return values, np.isnan(values).any(axis=tuple(range(1, values.ndim)))
        column = self.column(name)
        values = frames.numbers(column) if _is_numeric(column) else column.to_numpy(str)
        return values, frames.missing(column)


def _first_column(matrix: Any) -> Any:
    rows = np.zeros(matrix.shape[0])
    return pd.Series(rows, matrix.index) if isinstance(matrix, pd.DataFrame) else rows


def _is_numeric(column: pd.Series) -> bool:
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    return frames.holds_numbers(values) or frames.holds_times(values)


@jax.tree_util.register_pytree_node_class
class Columns(MutableMapping):
    """Columns without values, which note being read. That goes on inside `jit` and the solvers."""

    def __init__(self, source: _Source, leaves: dict[str, Any]) -> None:
        self._source, self._leaves = source, leaves

    def __getitem__(self, name: str) -> Any:
        if name in self._source.names or name not in self._leaves:
            self._source.read[name] = self._source.array(name)
        return self._unread(name)

    def _unread(self, name: str) -> Any:
        if name in self._leaves:
            return self._leaves[name]
        array = self._source.array(name)
        return jnp.zeros(array.shape) if array.dtype == float else array

    def __setitem__(self, name: str, values: Any) -> None:
        self._leaves[name] = values

    def __delitem__(self, name: str) -> None:
        self._leaves.pop(name, None)

    def __or__(self, other: Mapping) -> "Columns":
        return Columns(self._source, {**self._leaves, **other})

    def __contains__(self, name: object) -> bool:
        return name in self._leaves or name in self._source.names

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._source.numeric_names, *self._leaves]))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def tree_flatten(self) -> tuple[list[Any], tuple]:
        return list(map(self._unread, self)), (self._source, tuple(self))

    @classmethod
    def tree_unflatten(cls, known: tuple, leaves: list[Any]) -> "Columns":
        return cls(known[0], dict(zip(known[1], leaves, strict=True)))
