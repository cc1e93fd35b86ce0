"""The bootstrap of any solution: as one matrix where the draws share their columns."""

from collections.abc import Iterator

import numpy as np

from jaxqr.estimation.bootstrap import as_draws, resample
from jaxqr.estimation.effects.driver import fit_effects
from jaxqr.estimation.problem import Draws
from jaxqr.estimation.resampling import gather_draws, run_bootstrap, without_multipliers
from jaxqr.estimation.solution import Solution


def refit_draws(
    solution: Solution,
    draws: int,
    seed: int,
    scheme: str,
    progress: bool | None = None,
    slopes_only: bool = False,
) -> tuple[Draws, str]:
    """As `gather_draws`. With effects, every draw has its own, and is fitted alone."""
    problem, fit = solution.problem, solution.estimate
    if problem.factor is None:
        return run_bootstrap(solution.staged, draws, seed, scheme, progress, slopes_only)

    def parts(scheme: str) -> Iterator[Draws]:
        for number in np.arange(draws)[:, None]:
            with np.errstate(all="ignore"):
                weights, weighted = resample(problem, fit, np.uint64(seed), number, scheme)
            found = fit_effects(problem, solution.arranged, weights[:, 0], solution.absorbed)
            coefficients, status = found.estimate.coefficients, found.estimate.status
            yield as_draws(fit, weighted, coefficients[:, None], status[None])

    return gather_draws(parts, draws, len(fit.coefficients), without_multipliers(scheme), progress)
