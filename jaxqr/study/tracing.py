"""Compile a Python study into as few programs as its cells allow.

A replicate has two stages. The first runs the design and the user's own estimators, and is traced
for each cell. The second fits the regressions. It takes longest to compile, so it also serves cells
whose first stages differ, such as in n or in the errors' law.
"""

import hashlib
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxqr.errors import JaxqrError
from jaxqr.runtime.traces import Trace
from jaxqr.study.cells import TRIALS, Cell, Plan
from jaxqr.study.fitting import Method, footprint
from jaxqr.study.outcomes import Outcome
from jaxqr.study.padding import FEW_ROWS, padded_sizes
from jaxqr.study.regressions import for_study, parts_for
from jaxqr.study.returns import Contents, Reader
from jaxqr.study.rows import Rows, columns_of, fit_rows, parts_of, traced_rows
from jaxqr.study.runner import Program, keys_of
from jaxqr.study.sharing import TracedOnce, run_as_one

Item = TypeVar("Item")

_GROWTH = 256  # a guess at the bytes that a user's estimators hold for each byte of data
# In a thousand replicates, working through so many more bytes takes about as long as compiling.
_MOST_PADDED_WORK = 2**23


class FirstStage(NamedTuple):
    place: int
    cell: Cell
    trace: Trace  # of the user's outcomes by name, and of the regressions' `Rows`
    labels: list[str] | None  # of the regressions' slopes
    data_size: int

    @property
    def rows(self) -> Rows | None:
        return self.trace.results[1]

    def footprint(self, n: int) -> tuple[int, int]:
        methods, p = list(self.cell.methods.values()), self.rows.X.shape[1] if self.rows else 0
        work, memory = footprint(methods, n, p, self.trace.largest_array())
        own = _GROWTH * 8 * self.data_size * (len(methods) < len(self.cell.estimators))
        return work + own, memory + own


def plan_compiled(cells: list[Cell], batch: int | None) -> Plan:
    contents, once = Contents(cells[0].estimators), TracedOnce()
    stages = [_first_stage(place, cell, contents, once) for place, cell in enumerate(cells)]
    programs = []
    for alike in _grouped(stages, _second_stage_kind):
        for size, group in _by_padded_size(alike):
            programs += _programs(group, size, contents, batch)
    code = [(each.trace.fingerprint(), each.labels, each.cell.methods) for each in stages]
    return Plan(programs, contents, hashlib.sha256(repr(code).encode()).hexdigest())


def check_repeatable(cell: Cell) -> None:
    """A design that takes random numbers from NumPy would give every replicate the same ones."""
    first, second = (
        _first_stage(0, cell, Contents(cell.estimators), TracedOnce()).trace for _ in range(2)
    )
    if first.fingerprint() != second.fingerprint():
        raise JaxqrError("the design or an estimator takes random numbers from outside JAX")


def _first_stage(place: int, cell: Cell, contents: Contents, once: TracedOnce) -> FirstStage:
    methods, seen = cell.methods, dict[str, Any]()

    def own(name: str, estimator: Callable, key: Array, data: Any) -> Outcome:
        outcome = Reader(name, cell.terms, jnp).outcome(estimator(key, data))
        # Noted here, since JAX sorts the keys of a dict that it returns.
        contents.note(name, outcome)
        return outcome

    def stage(data_key: Array, key: Array) -> tuple[dict[str, Outcome], Rows | None]:
        data, outcomes, rows = cell.design(data_key), {}, None
        seen["data_size"] = sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(data))
        for name, estimator in cell.estimators.items():
            if not isinstance(estimator, Method):
                identity = name, repr(estimator.keywords)
                outcomes[name] = once(identity, partial(own, name, estimator), key, data)
        if methods:
            parts = parts_for(list(methods.values()), data)
            rows, seen["labels"] = traced_rows(parts, partial(_overlaps, cell))
        return outcomes, rows

    try:
        trace = Trace.of(stage, *jax.eval_shape(keys_of, cell.root, 0))
    except jax.errors.JAXTypeError as error:
        raise JaxqrError(
            "the design or an estimator cannot be traced by JAX (see above); write it with "
            "jax.numpy and jaxqr.core, or pass jit=False to run any Python code"
        ) from error
    found = FirstStage(place, cell, trace, seen.get("labels"), seen["data_size"])
    for name, method in methods.items():
        slopes = np.zeros(trace.results[1].X.shape[1])
        bounds = [slopes] * len(method.estimator.intervals) or None
        tests = {"std_error": slopes, "pvalue": slopes} if method.estimator.tests else {}
        contents.note(name, _read(found, name, Outcome(slopes, bounds, bounds, **tests), np))
    return found


def _overlaps(cell: Cell) -> list[bool]:
    """Whether each source's rows include the sample. One answer must serve all replicates."""
    from jaxqr.study.information import overlaps_in

    with jax.ensure_compile_time_eval():
        trials = [parts_of(cell.design(keys_of(cell.root, each)[0])) for each in range(TRIALS)]
        first, *others = (overlaps_in(parts.aux, columns_of(parts)) for parts in trials)
    if any(other != first for other in others):
        raise JaxqrError("the outside rows include the sample in some replicates only")
    return first


def _read(stage: FirstStage, name: str, outcome: Outcome, xp: Any) -> Outcome:
    method, terms = stage.cell.methods[name], stage.cell.terms
    return Reader(name, terms, xp).outcome(for_study(method, outcome, stage.labels, terms.names))


def _grouped(items: Iterable[Item], kind: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(kind(item), []).append(item)
    return list(groups.values())


def _second_stage_kind(stage: FirstStage) -> Hashable:
    """Equal for the cells that could share a program, but for their numbers of rows."""
    if stage.rows is None:
        return stage.trace.outline()
    leaves, structure = jax.tree.flatten(stage.rows.by_row(lambda array: np.zeros(array.shape[1:])))
    shapes = tuple(leaf.shape for leaf in leaves)
    return tuple(stage.cell.methods.values()), tuple(stage.labels or ()), structure, shapes


def _by_padded_size(stages: list[FirstStage]) -> list[tuple[int, list[FirstStage]]]:
    def rows(stage: FirstStage) -> int:
        return stage.rows.y.shape[0] if stage.rows else 0

    def too_dear(size: int, padded: int) -> bool:
        return stages[0].footprint(padded)[0] - stages[0].footprint(size)[0] > _MOST_PADDED_WORK

    sizes = padded_sizes(map(rows, stages), FEW_ROWS, too_dear)
    groups = _grouped(stages, lambda stage: sizes[rows(stage)])
    return [(sizes[rows(group[0])], group) for group in groups]


def _programs(
    stages: list[FirstStage], size: int, contents: Contents, batch: int | None
) -> list[Program]:
    """One for each cell. They have one function and equal shapes, so only the first compiles."""
    families, first = _grouped(stages, lambda stage: stage.trace.outline()), stages[0]
    methods = first.cell.methods

    def first_stage(family: list[FirstStage], member: Array, *keys: Array) -> tuple:
        own, rows = run_as_one([stage.trace for stage in family], member, *keys)
        outcomes = {name: contents.as_arrays(name, own[name], jnp) for name in own}
        return outcomes, rows and rows.padded(size)

    def replicate(values: tuple, data_key: Array, key: Array) -> list[Outcome]:
        family, member, numbers = values
        branches = [partial(first_stage, each) for each in families]
        outcomes, rows = lax.switch(family, branches, member, data_key, key)
        fitted = fit_rows(list(methods.values()), rows, key, numbers) if methods else []
        for name, outcome in zip(methods, fitted, strict=True):
            outcomes[name] = contents.as_arrays(name, _read(first, name, outcome, jnp), jnp)
        return [outcomes[name] for name in first.cell.estimators]

    def program(family: int, member: int, stage: FirstStage) -> Program:
        numbers = {k: v for each in stage.cell.methods.values() for k, v in each.numbers().items()}
        values = jax.tree.map(lambda value: np.array([value]), (family, member, numbers))
        on_host = partial(stage.cell.replicate, contents)
        return Program([stage.place], replicate, values, work, memory, True, batch, on_host)

    work, memory = np.max([stage.footprint(size) for stage in stages], axis=0).tolist()
    return [
        program(family, member, stage)
        for family, members in enumerate(families)
        for member, stage in enumerate(members)
    ]
