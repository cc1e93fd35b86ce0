"""Studies defined in TOML: their cells, and the few programs that compute them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxqr.study import limits, replicate, selection, theory
from jaxqr.study.config import Config, find, read
from jaxqr.study.fitting import footprint
from jaxqr.study.host import REPLICATE_BYTES
from jaxqr.study.outcomes import Outcome, StudyLayout
from jaxqr.study.padding import FEW_OUTSIDE_ROWS, FEW_ROWS, padded_sizes
from jaxqr.study.results import Results
from jaxqr.study.runner import Program, Study, run_study
from jaxqr.study.summary import check_names

# Raise this in a release that changes what a replicate computes (its random numbers, the default
# bandwidth). Older folders then still open, but are not extended with replicates of another kind.
REVISION = 3


def run(
    config: str | Path,
    *,
    out: str | Path | None = None,
    replicates: int | None = None,
    bootstrap: int | None = None,
    seed: int | None = None,
    chunk: int | None = None,
    progress: bool | None = None,
) -> Results:
    """Run a TOML study, given by path or by a shipped name, as `jaxqr simulate` does.

    `replicates`, `bootstrap` (draws) and `seed` replace the file's values. With `out`, work is
    saved in that folder and resumed from it; without, nothing is written.
    """
    checked = read(find(config), replicates, bootstrap, seed)
    return run_study(plan(checked), checked.replicates, out, chunk, progress)


def plan(config: Config) -> Study:
    design, estimators = config.design, config.singles
    outside_sizes = config.outside.N if config.outside else [0]
    cells = [
        replicate.Cell(*values)
        for values in product(range(len(design.errors)), design.n, outside_sizes)
    ]

    @cache
    def by_estimator(law: int, function: Any) -> list:
        return [np.asarray(function(design.errors[law], each)).tolist() for each in estimators]

    slopes = partial(theory.population_slopes, design)
    layout = StudyLayout(
        cells=[
            {"error": design.errors[law].label, "n": n} | ({"N": N} if config.outside else {})
            for law, n, N in cells
        ],
        estimators=[each.label for each in estimators],
        terms=[f"x{column + 1}" for column in range(len(design.slopes))],
        intervals=[list(each.intervals) for each in estimators],
        truth=[by_estimator(cell.law, slopes) for cell in cells],
        confidence=config.confidence,
        baseline=config.baseline,
        precision=[by_estimator(c.law, theory.precision) for c in cells]
        if config.baseline and not config.missing
        else None,
    )
    layout = _with_extras(layout, config)
    check_names(layout)

    padded_n = padded_sizes(design.n, FEW_ROWS)
    padded_N = padded_sizes(outside_sizes, FEW_OUTSIDE_ROWS)
    groups: dict[replicate.Shape, list[int]] = {}
    for place, cell in enumerate(cells):
        groups.setdefault(replicate.Shape(padded_n[cell.n], padded_N[cell.N]), []).append(place)
    truth = np.array([by_estimator(law, slopes) for law in range(len(design.errors))])
    programs = [
        Program(
            members,
            _Replicator(
                config.model_dump_json(exclude={"seed", "replicates"}), shape, config, truth
            ),
            replicate.Cell(*np.array([cells[place] for place in members], np.int32).T),
            *_footprint(config, shape),
            traced=not config.penalises,
        )
        for shape, members in groups.items()
    ]
    if jax.default_backend() == "cpu":
        limits.check_host_memory(max(each.memory for each in programs), jax.local_device_count())
    settings = config.model_dump(exclude={"replicates"}, exclude_none=True)
    return Study(settings | {"revision": REVISION}, layout, programs)


def _with_extras(layout: StudyLayout, config: Config) -> StudyLayout:
    tested = [layout.terms * bool(each.tests) for each in config.singles]
    if any(tested):
        null = [[0.0] * len(layout.terms)] * len(layout.cells)
        layout = layout._replace(null=null, alpha=round(1 - config.confidence, 12))
    elif not config.reported:
        return layout
    extras = [{"std_error": t, "pvalue": t, "statistics": config.reported} for t in tested]
    return layout._replace(extras=extras)


@dataclass(frozen=True)
class _Replicator:
    """Equal wherever the traced program is, so that a process compiles each study once."""

    identity: str
    shape: replicate.Shape
    config: Config = field(compare=False)
    truth: np.ndarray = field(compare=False)  # by law, estimator and term

    def __call__(self, cell: replicate.Cell, data_key: Array, key: Array) -> list[Outcome]:
        traced_part = self._compiled_part if self.config.penalises else self._traced_part
        found, sample = traced_part(cell, data_key, key)
        outcomes = [
            found.get(method.estimator.label)
            or replicate.penalised(method, key, jax.device_get(sample))
            for method in replicate.methods_of(self.config)
        ]
        return selection.with_statistics(self.config, outcomes, self.truth, cell.law)

    @property
    def _traced_part(self) -> Callable:
        return partial(replicate.traced_part, self.config, self.shape)

    @cached_property
    def _compiled_part(self) -> Callable:
        return jax.jit(self._traced_part)


def _footprint(config: Config, shape: replicate.Shape) -> tuple[int, int]:
    p = len(config.design.slopes)
    drawn = (shape.n + shape.N) * (p + 1)
    work, memory = footprint(replicate.methods_of(config), shape.n, p, drawn)
    return max(work, REPLICATE_BYTES * config.penalises), memory
