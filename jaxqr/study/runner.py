"""Compute the replicates that a study still lacks, a chunk at a time, and save each chunk."""

import platform
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
from jax import Array
from tqdm import tqdm

from jaxqr import __version__
from jaxqr.core.numerics import namespace
from jaxqr.core.status import Status
from jaxqr.errors import JaxqrError
from jaxqr.runtime import compiled, forks
from jaxqr.runtime.devices import ShardedMap, batch_size
from jaxqr.study import cluster, limits
from jaxqr.study.outcomes import COUNTS, LEFT_TO_HOST, Outcome, StudyLayout
from jaxqr.study.results import Results
from jaxqr.study.store import Chunk, Folder, Progress, digest

# A device's share of a chunk works through about this many bytes, in at most so many batches.
CHUNK_BYTES = 2**29
CHUNK_BATCHES = 128


class Program(NamedTuple):
    """The cells that one compiled function serves."""

    cells: list[int]
    # (values of the cell, key for the data, key for the estimators) -> an outcome an estimator
    replicate: Callable[[Any, Array, Array], list[Outcome]]
    values: Any  # a pytree of arrays with one entry for each of `cells`
    work: int  # bytes that one replicate works through
    memory: int  # bytes that it holds at once
    traced: bool = True
    batch: int | None = None  # None: as many as suit the device
    on_host: Callable | None = None  # `replicate` untraced, for those that are `LEFT_TO_HOST`


class Study(NamedTuple):
    settings: dict[str, Any]  # plain values, among them "seed", that settle every replicate
    layout: StudyLayout
    programs: list[Program]
    confidence: float | None = None  # for the figure, where the stored layout has none
    streams: list[int] | None = None  # by cell: equal where cells share their random numbers
    not_compiled: str | None = None  # why, where the caller asked for it


def run_study(
    study: Study, replicates: int, out: str | Path | None, chunk: int | None, progress: bool | None
) -> Results:
    """Finish `replicates` replicates of each cell. With `out`, start from what is stored there."""
    if chunk is not None:
        limits.check_whole("chunk", chunk, 1)
    started, known = time.perf_counter(), Progress(study.layout, replicates)
    forks.start_jax()
    with jax.enable_x64(True):
        _check_agreement(study, replicates, chunk)
        folder = cluster.on_first(partial(_resume, study, out, known))
        known.done = cluster.from_first(known.done)
        reused = int(known.done.sum())
        # None leaves it to tqdm, which draws on a terminal only.
        hidden = True if jax.process_index() else None if progress is None else not progress
        note, total = study.not_compiled and "not compiled", known.done.size
        with tqdm(
            desc=note, total=total, initial=reused, unit=" replicates", disable=hidden
        ) as bar:
            for program in study.programs:
                for finished in _chunks(study, program, known.done, chunk):
                    known.add(finished)
                    cluster.on_first(partial(_save, folder, finished))
                    bar.update(len(finished.cell))
        record = {
            "settings": study.settings,
            "replicates": replicates,
            "made_by": known.made_by,
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "seconds": round(time.perf_counter() - started, 3),
            "reused": reused,
            "not_compiled": study.not_compiled,
        }
        outcomes = Outcome(*(cluster.from_first(a) if a.size else a for a in known.outcomes))
        layout = study.layout._replace(confidence=study.layout.confidence or study.confidence)
        results = Results(layout, outcomes, record)
        cluster.on_first(lambda: folder.report(results) if folder else None)
    return results


def root_keys(seed: int, streams: list[int]) -> np.ndarray:
    """Raw keys of each stream's replicate 0: (streams, one for data and one for estimators, 2)."""
    sequences = (np.random.SeedSequence(seed, spawn_key=(stream,)) for stream in streams)
    return np.array([each.generate_state(4).reshape(2, 2) for each in sequences])


def keys_of(root: Any, replicate: Any) -> tuple[Array, Array]:
    """Threefry is a cipher, so keys that count up give unrelated streams, with nothing to split."""
    counted = root + jnp.array([0, 1], jnp.uint32) * jnp.uint32(replicate)
    wrap = partial(jax.random.wrap_key_data, impl="threefry2x32")
    return wrap(counted[0]), wrap(counted[1])


def _check_agreement(study: Study, replicates: int, chunk: int | None) -> None:
    if jax.process_count() > 1:
        mine = digest({"settings": study.settings, "replicates": replicates, "chunk": chunk})
        codes = np.array([[int(mine[:15], 16)]] * jax.process_count())
        if (cluster.shared_out(lambda part: part, codes) != codes).any():
            raise JaxqrError("the processes were given different studies; start all of them alike")


def _resume(study: Study, out: str | Path | None, known: Progress) -> Folder | None:
    if out is None:
        return None
    folder = Folder.claim(Path(out), study.settings, study.layout)
    for chunk in folder.chunks(discard_damaged=True):
        known.add(chunk)
    return folder


def _save(folder: Folder | None, chunk: Chunk) -> None:
    if folder is not None:
        folder.save(chunk)


def _chunks(study: Study, program: Program, done: np.ndarray, most: int | None) -> Iterator[Chunk]:
    # Index i is replicate i // cells of cell i % cells, so that all cells advance together.
    cells = np.array(program.cells, np.int32)
    missing = np.flatnonzero(~done[cells].T).astype(np.int32)
    if missing.size == 0:
        return
    size, batch = cluster.from_first(np.array(_sizes(program, done[cells].size, most))).tolist()
    streams = [study.streams[cell] for cell in program.cells] if study.streams else program.cells
    shared = root_keys(study.settings["seed"], streams), program.values
    one = _OneReplicate(program.replicate)
    run: Callable = (
        ShardedMap(one, shared, batch) if program.traced else partial(_loop, one, shared)
    )
    if program.on_host is not None:
        run = partial(
            _finished_on_host, run, partial(_loop, _OneReplicate(program.on_host), shared)
        )
    made_by = _machine()
    for start in range(0, len(missing), size):
        indices = missing[start : start + size]
        # A short last chunk repeats its indices, since another length would compile again.
        length = size if program.traced else len(indices) + -len(indices) % jax.process_count()
        outcomes = cluster.shared_out(run, np.resize(indices, length))
        outcomes = _checked(Outcome(*(array[: len(indices)] for array in outcomes)))
        study.layout.check_ranges(outcomes)
        yield Chunk(cells[indices % len(cells)], indices // len(cells), outcomes, made_by)


def _sizes(program: Program, total: int, most: int | None) -> tuple[int, int]:
    """How many replicates make a chunk, and how many of them a device computes side by side."""
    devices = jax.process_count() * (len(compiled.devices()) if program.traced else 1)
    batch = (program.batch or batch_size(program.memory)) if program.traced else 1
    if most is None:
        most = devices * batch * min(max(CHUNK_BYTES // (batch * program.work), 1), CHUNK_BATCHES)
    # Chunks and batches of equal sizes waste least on padding.
    share = _evenly(-(-total // devices), max(1, most // devices))
    batch = _evenly(share, batch)
    return devices * batch * -(-share // batch), batch


def _evenly(total: int, most: int) -> int:
    """The size of the fewest equal parts, of `most` or fewer each, that hold `total`."""
    return -(-total // -(-total // most))


@dataclass(frozen=True)
class _OneReplicate:
    replicate: Callable

    def __call__(self, shared: Any, index: Any) -> Outcome:
        number, place = divmod(index, len(shared[0]))
        # A single cell's values stay outside `vmap`, so that a branch on them skips its other side.
        place = place if len(shared[0]) > 1 else 0
        root, values = jax.tree.map(lambda by_cell: by_cell[place], shared)
        return _stacked(self.replicate(values, *keys_of(root, number)), namespace(index))


def _loop(one: _OneReplicate, shared: Any, indices: np.ndarray) -> Outcome:
    outcomes = [one(shared, index) for index in indices]
    return jax.tree.map(lambda *parts: np.stack(parts), *outcomes)


def _finished_on_host(run: Callable, on_host: Callable, indices: np.ndarray) -> Outcome:
    outcomes = Outcome(*map(np.array, run(indices)))
    left = (outcomes.status == LEFT_TO_HOST).any(axis=1)
    if left.any():
        distinct, places = np.unique(indices[left], return_inverse=True)
        for whole, part in zip(outcomes, on_host(distinct), strict=True):
            whole[left] = part[places]
    return outcomes


def _stacked(outcomes: list[Outcome], xp: Any) -> Outcome:
    """The outcomes of a replicate's estimators as one, laid out as they are stored."""

    def joined(field: str) -> Any:
        parts = (getattr(each, field) for each in outcomes)
        return xp.concat([xp.zeros(0), *(xp.ravel(part) for part in parts if part is not None)])

    found = Outcome(*map(joined, Outcome._fields))
    terms = len(found.estimate) // len(outcomes)
    return found._replace(
        **{
            field: getattr(found, field).reshape(-1, terms) for field in ("estimate", "low", "high")
        },
        **{field: getattr(found, field).astype(np.int32) for field in COUNTS},
    )


def _checked(outcomes: Outcome) -> Outcome:
    """An estimate that is not finite is a failure, and a failure has no estimate."""
    lost = (outcomes.status == 0) & ~np.isfinite(outcomes.estimate).all(axis=-1)
    status = np.where(lost, np.int32(Status.NOT_FINITE), outcomes.status)
    estimate = np.where(status[..., None] == 0, outcomes.estimate, np.nan)
    return outcomes._replace(estimate=estimate, status=status)


def _machine() -> dict[str, Any]:
    return {
        "versions": {
            "jaxqr": __version__,
            "jax": jax.__version__,
            "jaxlib": jaxlib.version.__version__,
            "numpy": np.__version__,
            "python": platform.python_version(),
        },
        "system": f"{platform.system()} {platform.machine()}",
        "device": compiled.devices()[0].device_kind,
        "devices": jax.device_count(),
        "processes": jax.process_count(),
    }
