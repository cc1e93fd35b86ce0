"""The bootstrap of any solution: as one matrix where the draws share their columns."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from jaxqr.core.numerics.threads import on_all_cores
from jaxqr.estimation.bootstrap import as_draws, resample
from jaxqr.estimation.censoring import censored_draws
from jaxqr.estimation.effects.driver import fit_effects
from jaxqr.estimation.problem import Draws
from jaxqr.estimation.resampling import gather_draws, run_bootstrap, without_multipliers
from jaxqr.estimation.solution import Solution
from jaxqr.machine import cores
from jaxqr.runtime.blas import quietly

_CELLS_PER_BLOCK, _MOST_BLOCK = 2**20, 100


def refit_draws(
    solution: Solution,
    draws: int,
    seed: int,
    scheme: str,
    progress: bool | None = None,
    slopes_only: bool = False,
) -> tuple[Draws, str]:
    """As `gather_draws`."""
    problem = solution.problem
    if problem.factor is None and problem.observed is None:
        return run_bootstrap(solution.staged, draws, seed, scheme, progress, slopes_only)
    parts = partial(_censored if problem.factor is None else _with_effects, solution, draws, seed)
    size = len(solution.estimate.coefficients)
    return gather_draws(parts, draws, size, without_multipliers(scheme), progress)


def _with_effects(solution: Solution, draws: int, seed: int, scheme: str) -> Iterator[Draws]:
    """Every draw has its own, and is fitted alone."""
    problem, fit = solution.problem, solution.estimate
    for number in np.arange(draws)[:, None]:
        with np.errstate(all="ignore"):
            weights, weighted = resample(problem, fit, np.uint64(seed), number, scheme)
        found = fit_effects(problem, solution.arranged, weights[:, 0], solution.absorbed).estimate
        yield as_draws(fit, weighted, found.coefficients[:, None], found.status[None])


def _censored(solution: Solution, draws: int, seed: int, scheme: str) -> Iterator[Draws]:
    (problem, fit, coordinates), stages = solution.staged, solution.stages

    def block(numbers: np.ndarray) -> Draws:
        with np.errstate(all="ignore"):  # each thread has its own setting
            weights, weighted = resample(problem, fit, np.uint64(seed), numbers, scheme)
            found = as_draws(fit, weighted, *censored_draws(problem, fit, stages, weights))
        return found._replace(coefficients=coordinates.to_user(problem, found.coefficients))

    size = min(max(_CELLS_PER_BLOCK // len(problem.y), 1), _MOST_BLOCK)
    blocks = np.split(np.arange(draws), range(size, draws, size))
    with quietly(problem.X):
        for first in range(0, len(blocks), cores()):
            yield from on_all_cores(block, blocks[first : first + cores()])
