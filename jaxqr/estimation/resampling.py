"""Many bootstrap draws from the host: choosing the scheme, and running the blocks of draws."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from jaxqr.core.data import Data
from jaxqr.core.numerics import Array
from jaxqr.core.numerics.threads import on_all_cores
from jaxqr.core.status import Status
from jaxqr.core.weighted import effective_size
from jaxqr.errors import JaxqrError
from jaxqr.estimation.blocks import UNSETTLED, Shared, run_block
from jaxqr.estimation.bootstrap import as_draws, joined, refit, resample
from jaxqr.estimation.distances import residuals_of
from jaxqr.estimation.estimator import exact_intercepts, fit_tolerance
from jaxqr.estimation.lines import Line, lines_of
from jaxqr.estimation.plan import Plan
from jaxqr.estimation.problem import Draws, Estimate, Problem
from jaxqr.estimation.reduction import lies_on_ties
from jaxqr.estimation.resamples import REPLICATES
from jaxqr.estimation.solution import Staged
from jaxqr.estimation.strata import unit_codes
from jaxqr.machine import cores
from jaxqr.runtime import programs
from jaxqr.runtime.blas import one_blas_thread
from jaxqr.runtime.records import structure

MOST_DRAWS = 1_000_000
_MOST_STORED = 250_000_000
_QUIET_SECONDS = 5
# "auto" takes multipliers on so many rows, or on the second number where each draw would be
# calibrated. They must be worth so many independent units in all, for each moment and each stratum.
_MANY_ROWS, _MANY_AIDED_ROWS = 5000, 2000
_MANY_UNITS, _UNITS_EACH = 200, 20
_MOST_SCORES = 2**27  # held at once; further lines take another turn
# Blocks depend on the problem alone, so no result depends on the machine. Small ones gain nothing
# from threads, since their array operations are too short to free Python's lock.
_CELLS_PER_BLOCK, _LEAST_BLOCK, _THREADED_BLOCK, _SMALL_BLOCK = 2**23, 16, 100, 256
_THREADED_CELLS, _MOST_THREADS = 2000, 8
_COMPILE_SECONDS = 15  # for each line, on an accelerator


def run_bootstrap(
    staged: Staged,
    draws: int,
    seed: int,
    scheme: str = "auto",
    progress: bool | None = None,
    slopes_only: bool = False,
) -> tuple[Draws, str]:
    """As `gather_draws`. `slopes_only` is as in `estimate`."""
    problem, fit, coordinates = staged
    size = len(fit.coefficients)
    with np.errstate(all="ignore"), one_blas_thread(problem.X, whatever_the_width=True):
        lines = lines_of(problem, fit)
        scheme = _chosen_scheme(problem, fit, lines, scheme)
        together = max(_MOST_SCORES * len(lines) // max(len(problem.y) * size, 1), 1)

        def parts(scheme: str) -> Iterator[Draws]:
            if scheme == REPLICATES and problem.smoothing != "exact":
                return _smoothed_replicates(problem, fit, lines, draws)
            options = {"all_lines": together >= len(lines), "exact_intercepts": not slopes_only}
            groups = (lines[first : first + together] for first in range(0, len(lines), together))
            blocks = (
                _blocks(Plan(problem, fit, own, seed, scheme, **options), draws) for own in groups
            )
            return next(blocks) if together >= len(lines) else _side_by_side(blocks)

        result, scheme = gather_draws(parts, draws, size, scheme, progress)
    coefficients = coordinates.to_user(problem, result.coefficients)
    return result._replace(coefficients=coefficients), scheme


def _chosen_scheme(problem: Problem, fit: Estimate, lines: list[Line], scheme: str) -> str:
    if problem.sampling.crossed is not None or problem.sampling.periods is not None:
        return without_multipliers(scheme)  # which need independent units
    if scheme == "auto":
        return "multiplier" if _suits_multipliers(problem, fit, lines) else "pairs"
    return scheme


def _suits_multipliers(problem: Problem, fit: Estimate, lines: list[Line]) -> bool:
    """Whether they are much faster than pairs, and their normal law and corrections hold."""
    sampling, moments = problem.sampling, _equations(problem, fit)
    by_unit = np.bincount(unit_codes(problem.weights, sampling.clusters), fit.weights)
    # Resampling costs a number for each unit, and reweighting some for each row.
    if np.count_nonzero(fit.weights if moments else by_unit) < (
        _MANY_AIDED_ROWS if moments else _MANY_ROWS
    ):
        return False
    if effective_size(by_unit) < max(_MANY_UNITS, _UNITS_EACH * moments):
        return False
    if sampling.strata is not None:
        units = sampling.stratified(problem.weights)
        if units.peers[units.live].min() < _UNITS_EACH:
            return False
    if problem.smoothing != "exact" or (not moments and sampling.strata is None):
        return True
    # A correction is linear in the rows' scores, which a mass of ties does not fix.
    residuals = (residuals_of(problem, line, float) for line in lines)
    return not any(lies_on_ties(own, problem.X.shape[1]) for own in residuals)


def _equations(problem: Problem, fit: Estimate) -> int:
    return sum(step.size(own) for step, own in zip(problem.steps, fit.steps, strict=True))


def without_multipliers(scheme: str) -> str:
    """The scheme that stands in where every row needs a weight of its own."""
    return {"auto": "pairs", "multiplier": "exponential"}.get(scheme, scheme)


def gather_draws(
    parts: Callable[[str], Iterator[Draws]],
    draws: int,
    size: int,
    scheme: str,
    progress: bool | None,
) -> tuple[Draws, str]:
    """The draws, and the scheme that made them. `progress=None` shows a bar on long runs.

    A resample that loses a rare column has no estimate, nor has a draw of multipliers whose linear
    part outweighs such a column's rows. Leaving those out would bias the intervals. All draws then
    take exponential weights, which keep every row.
    """
    check_draws(draws, size)
    done, bar, started = [], None, time.perf_counter()
    with ExitStack() as stack:
        for part in parts(scheme):
            lost = {"pairs": part.status == Status.SINGULAR, "multiplier": part.status != 0}
            if np.any(lost.get(scheme, False)):
                return gather_draws(parts, draws, size, "exponential", progress)
            done.append(part)
            long = progress is None and time.perf_counter() - started > _QUIET_SECONDS
            if bar is not None:
                bar.update(len(part.status))
            elif progress or long:
                from tqdm import tqdm  # which takes longer to import than a small bootstrap

                made = sum(len(each.status) for each in done)
                bar = tqdm(
                    total=draws, initial=made, unit="draw", disable=False if progress else None
                )
                stack.enter_context(bar)
    return _concatenated(done), scheme


def check_draws(draws: int, size: int) -> None:
    if not 2 <= draws <= (most := min(MOST_DRAWS, _MOST_STORED // max(1, size))):
        raise JaxqrError(f"draws must be a whole number from 2 to {most:,}; got {draws!r}")


def _concatenated(parts: list[Draws]) -> Draws:
    return Draws(*map(np.concatenate, zip(*parts, strict=True)))


def _side_by_side(by_group: Iterator[Iterator[Draws]]) -> Iterator[Draws]:
    """All draws at once, from those of each group of lines."""
    coefficients, status, out_of_reach = zip(
        *(_concatenated(list(own)) for own in by_group), strict=True
    )
    failed = np.max(status, axis=0)
    yield Draws(
        np.where(failed[:, None] == 0, np.hstack(coefficients), np.nan), failed, out_of_reach[0]
    )


def _blocks(plan: Plan, draws: int) -> Iterator[Draws]:
    """On NumPy, unless the run is long and there is an accelerator."""
    problem, shared = plan.problem, plan.shared
    cells = _cells_per_draw(shared)
    threads = min(cores(), _MOST_THREADS) if cells >= _THREADED_CELLS else 1
    most = _THREADED_BLOCK if cells >= _THREADED_CELLS else _SMALL_BLOCK
    size = int(np.clip(_CELLS_PER_BLOCK // cells, _LEAST_BLOCK, most))
    shape = run_block, structure(problem), *(each.slots.shape for each in shared.reduced)
    expected, cost = 0.0, _COMPILE_SECONDS * len(shared.lines)
    for first in range(0, draws, size * threads):
        if programs.compiling_pays(shape, expected, cost, suits_cpu=False):
            yield from _compiled_blocks(plan, size, first, draws)
            return
        started, end = time.perf_counter(), min(first + size * threads, draws)
        numbers = np.split(np.arange(first, end), range(size, end - first, size))
        yield _concatenated(on_all_cores(plan.run, numbers))
        expected = (time.perf_counter() - started) * (draws - end) / (end - first)


def _cells_per_draw(shared: Shared) -> int:
    """About how many numbers the largest of a draw's arrays holds."""
    problem, by_slot = shared.problem, shared.slots.max() / 2
    if problem.steps and shared.multipliers is None:
        by_slot = len(problem.y) * _equations(problem, shared.fit)
    pairs = max(each.near.errors.size for each in shared.reduced)
    return int(max(by_slot, pairs, 4 * problem.X.shape[1] ** 2))


@dataclass(frozen=True)
class _Block:
    size: int

    def __call__(self, shared: Shared, first: Array) -> Draws:
        return run_block(shared, first + np.arange(self.size))


def _compiled_blocks(plan: Plan, size: int, first: int, draws: int) -> Iterator[Draws]:
    from jaxqr.runtime import devices

    firsts = np.arange(first, draws, size)
    batch = min(devices.batch_size(64 * size * _cells_per_draw(plan.shared)), len(firsts))
    run = devices.ShardedMap(_Block(size), plan.shared, batch)
    chunks = np.split(firsts, range(run.width, len(firsts), run.width))
    for chunk, blocks in zip(chunks, run.on_idle_cores(chunks), strict=True):
        found = Draws(*(np.concatenate(part)[: draws - chunk[0]] for part in blocks))
        left = np.flatnonzero(found.status == UNSETTLED)
        for some in np.split(left, range(size, len(left), size)) if left.size else ():
            for part, again in zip(found, plan.run(chunk[0] + some), strict=True):
                part[some] = again
        yield found


def _smoothed_replicates(
    problem: Problem, fit: Estimate, lines: list[Line], count: int
) -> Iterator[Draws]:
    """One by one and to the fit's own tolerance, since a jackknife magnifies their errors."""
    for number in np.arange(count)[:, None]:
        weights, weighted = resample(problem, fit, np.uint64(0), number, REPLICATES)
        data = Data(problem.X, problem.y, problem.taus, weights[:, 0] / weights.sum())
        by_line = []
        for line in lines:
            intercepts, slopes, status = refit(
                problem, fit, line, data.weights, None, fit_tolerance(data)
            )
            intercepts = exact_intercepts(problem, data, intercepts, slopes[None])
            by_line.append((intercepts[:, None], slopes[:, None], status[None]))
        yield as_draws(fit, weighted, *joined(problem, by_line))
