"""Many bootstrap draws: one by one on NumPy, or compiled side by side if the run is long."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxqr.core.numerics.threads import on_all_cores
from jaxqr.core.status import Status
from jaxqr.errors import JaxqrError
from jaxqr.estimation.bands import Bands, find_bands
from jaxqr.estimation.bootstrap import bootstrap_draw
from jaxqr.estimation.driver import Solution
from jaxqr.estimation.estimator import Shortcut, level_cells
from jaxqr.estimation.nearby import Nearby, find_nearby
from jaxqr.estimation.problem import Draws, Estimate, Problem
from jaxqr.runtime import programs
from jaxqr.runtime.blas import one_blas_thread
from jaxqr.runtime.staging import padded, padded_fit

MOST_DRAWS = 1_000_000
_MOST_STORED = 250_000_000
# The seconds on NumPy that compiling would repay, allowing for the compiled draws' own time.
_COMPILE_SECONDS = {"exact": 10.0, "auto": 5.0, "given": 5.0}
# NumPy looks up from its draws this often, to show progress and to reconsider compiling.
_SECONDS_PER_PART = 0.05
# Past this, a batch of compiled draws would be too long for Ctrl-C, and hardly faster.
_SLOW_DRAW_SECONDS = 0.25
# Draws share their passes over X, which is worth outgrowing the nearest caches for. Scratch of
# 32 MiB or more would be mapped afresh for every batch.
_CACHE_BYTES, _MOST_ON_A_CORE = 3 * 2**23, 100
_QUIET_SECONDS = 5
# Long passes free Python's lock for other draws. The pivots of an exact draw are too short to.
_THREADED_ROWS, _THREADED_DRAWS = 2**15, 4

Shared = tuple[Problem, Estimate, Any, Shortcut | None]  # with the seed


@dataclass(frozen=True)
class _Draw:
    scheme: str
    slopes_only: bool

    def __call__(self, shared: Shared, index: Any) -> Draws:
        problem, fit, seed, shortcut = shared
        return bootstrap_draw(problem, fit, seed, index, self.scheme, shortcut, self.slopes_only)


def run_bootstrap(
    solution: Solution,
    draws: int,
    seed: int,
    scheme: str = "pairs",
    progress: bool | None = None,
    slopes_only: bool = False,
) -> tuple[Draws, str]:
    """As `gather_draws`. `slopes_only` is as in `estimate`."""
    staged, fit = solution.staged, solution.staged_estimate
    with one_blas_thread(staged.X):
        shared = staged, fit, np.uint64(seed), find_nearby(staged, fit) or find_bands(staged, fit)

    def parts(scheme: str) -> Iterator[Draws]:
        return _parts(_Draw(scheme, slopes_only and staged.composite), shared, draws)

    result, scheme = gather_draws(parts, draws, len(fit.coefficients), scheme, progress)
    coefficients = solution.coordinates.to_user(staged, result.coefficients)
    return result._replace(coefficients=coefficients), scheme


def gather_draws(
    parts: Callable[[str], Iterator[Draws]],
    draws: int,
    size: int,
    scheme: str,
    progress: bool | None,
) -> tuple[Draws, str]:
    """The draws, and the scheme that made them. `progress=None` shows a bar on long runs.

    A resample that loses a rare column has no estimate, and leaving it out would bias the
    intervals. All draws then take exponential weights, which keep every row.
    """
    from tqdm import tqdm

    if not 2 <= draws <= (most := min(MOST_DRAWS, _MOST_STORED // max(1, size))):
        raise JaxqrError(f"draws must be a whole number from 2 to {most:,}; got {draws!r}")
    done, hidden = [], None if progress is None else not progress
    with tqdm(
        total=draws, unit="draw", disable=hidden, delay=_QUIET_SECONDS * (not progress)
    ) as bar:
        for part in parts(scheme):
            if scheme == "pairs" and np.any(part.status == Status.SINGULAR):
                return gather_draws(parts, draws, size, "exponential", progress)
            done.append(part)
            bar.update(len(part.status))
    return Draws(*map(np.concatenate, zip(*done, strict=True))), scheme


def _parts(draw: _Draw, shared: Shared, draws: int) -> Iterator[Draws]:
    problem, shortcut = shared[0], shared[3]
    shape = programs.shape_of(problem, draw, shortcut and _bytes_per_draw(problem, shortcut))
    done, each, cost = 0, 0.0, _COMPILE_SECONDS[problem.smoothing]
    threaded = problem.smoothing != "exact" and len(problem.y) >= _THREADED_ROWS
    at_once = _THREADED_DRAWS if threaded else 1

    def one_draw(index: int) -> Draws:
        with np.errstate(all="ignore"):  # each thread has its own setting
            return draw(shared, np.int64(index))

    while done < draws:
        if programs.compiling_pays(shape, each * (draws - done), cost, each < _SLOW_DRAW_SECONDS):
            yield from _compiled_parts(draw, shared, done, draws)
            return
        part: list[Draws] = []
        started = time.perf_counter()
        with programs.on_numpy(problem, shape):
            while done < draws and (not part or time.perf_counter() - started < _SECONDS_PER_PART):
                part += on_all_cores(one_draw, range(done, min(done + at_once, draws)))
                done = min(done + at_once, draws)
        each = (time.perf_counter() - started) / len(part)
        yield Draws(*map(np.array, zip(*part, strict=True)))


def _compiled_parts(draw: _Draw, shared: Shared, first: int, draws: int) -> Iterator[Draws]:
    from jaxqr.core.numerics import traced
    from jaxqr.runtime import compiled, devices

    problem = padded(shared[0])
    together = (
        1 if problem.composite else traced.side_by_side(len(problem.taus), level_cells(problem))
    )
    batch = devices.batch_size(together * _bytes_per_draw(problem, shared[3]), _CACHE_BYTES)
    batch = min(batch, _MOST_ON_A_CORE if compiled.on_cpu() else 1 << (draws - 1).bit_length())
    run = devices.ShardedMap(
        draw, (problem, padded_fit(shared[1], len(problem.y)), *shared[2:]), batch
    )
    width = run.width
    return run.on_idle_cores(
        np.arange(i, min(i + width, draws)) for i in range(first, draws, width)
    )


def _bytes_per_draw(problem: Problem, shortcut: Shortcut | None) -> int:
    n, p = problem.X.shape
    levels = len(problem.taus) if problem.composite else 1
    levels = len(shortcut.banded.levels) if isinstance(shortcut, Bands) else levels
    solved = shortcut.rows.shape[1] if isinstance(shortcut, Nearby) else n
    moments = 0 if problem.information is None else 6 * len(problem.information.theta)
    return 8 * (n * (2 + moments) + solved * (4 * levels + 4) + min(solved, 32_768) * p)
