"""A Python study's cells, and their replicates as plain Python, one at a time."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxqr.errors import JaxqrError
from jaxqr.study import regressions
from jaxqr.study.fitting import Method
from jaxqr.study.host import REPLICATE_BYTES
from jaxqr.study.labels import Terms
from jaxqr.study.outcomes import Outcome
from jaxqr.study.returns import Contents, Reader
from jaxqr.study.runner import Program, keys_of

TRIALS = 8  # replicates of each cell that are tried out


@dataclass(frozen=True, eq=False)
class Cell:
    """The design and the estimators, which have been given the cell's values."""

    design: Callable[[Array], Any]
    estimators: Mapping[str, partial | Method]
    terms: Terms
    root: np.ndarray  # the raw keys of its replicate 0
    refusals: dict[str, JaxqrError] = field(default_factory=dict)  # each estimator's first

    @property
    def methods(self) -> dict[str, Method]:
        return {name: each for name, each in self.estimators.items() if isinstance(each, Method)}

    def replicate(self, contents: Contents, _: Any, data_key: Array, key: Array) -> list[Outcome]:
        data, failed = self.design(data_key), Outcome(np.full(len(self.terms.names), np.nan))
        return [
            contents.as_arrays(name, self.outcome(name, key, data) or failed, np)
            for name in self.estimators
        ]

    def outcome(self, name: str, key: Array, data: Any) -> Outcome | None:
        """None where the estimator fails, which it does by raising a JaxqrError."""
        estimator = self.estimators[name]
        try:
            if isinstance(estimator, Method):
                fitted = regressions.fit(estimator, key, data)
                result = regressions.for_study(estimator, *fitted, self.terms.names)
            else:
                result = estimator(key, data)
        except JaxqrError as error:
            self.refusals.setdefault(name, error)
            return None
        return Reader(name, self.terms, np).outcome(result)


class Plan(NamedTuple):
    programs: list[Program]
    contents: Contents
    fingerprint: str  # by which a folder knows the functions again


def plan_on_host(cells: list[Cell]) -> Plan:
    """With no program to take a fingerprint of, it is taken of the first results."""
    fingerprint, contents = hashlib.sha256(), Contents(cells[0].estimators)
    unproven = list(cells[0].estimators)
    for cell in cells:
        for data_key, key in (keys_of(cell.root, replicate) for replicate in range(TRIALS)):
            data = cell.design(data_key)
            for name in cell.estimators:
                if outcome := cell.outcome(name, key, data):
                    unproven = [other for other in unproven if other != name]
                    contents.note(name, outcome)
                    # Single precision forgives another machine's rounding.
                    fingerprint.update(np.hstack(jax.tree.leaves(outcome)).astype("f4").tobytes())
    refuse_failures(unproven, cells)
    programs = [
        Program([place], partial(cell.replicate, contents), None, REPLICATE_BYTES, 0, False)
        for place, cell in enumerate(cells)
    ]
    return Plan(programs, contents, fingerprint.hexdigest())


def refuse_failures(names: list[str], cells: list[Cell]) -> None:
    """Say why these estimators, which have never succeeded, failed."""
    for name in names:
        for error in (cell.refusals[name] for cell in cells if name in cell.refusals):
            raise JaxqrError(f"'{name}' failed on every data set tried: {error}") from error
