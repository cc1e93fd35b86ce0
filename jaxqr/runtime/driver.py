"""The estimator and its bootstrap from the host: NumPy in, NumPy out, always in float64."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from jaxqr.core.data import Data
from jaxqr.core.status import Status
from jaxqr.errors import JaxqrError
from jaxqr.estimation.bootstrap import bootstrap_draw
from jaxqr.estimation.estimator import estimate, exact_intercepts
from jaxqr.estimation.nearby import Nearby, find_nearby
from jaxqr.estimation.problem import Draws, Estimate, Problem
from jaxqr.runtime.batching import batch_size, on_idle_cores, sharded_map
from jaxqr.runtime.blas import one_blas_thread
from jaxqr.runtime.programs import run_compiled
from jaxqr.runtime.staging import pad_rows, stage

MOST_DRAWS = 1_000_000
_MOST_STORED = 250_000_000


def _with_rows(fit: Estimate, resize: Any) -> Estimate:
    calibration = fit.calibration
    if calibration is not None:
        calibration = calibration._replace(weights=resize(calibration.weights))
    return fit._replace(weights=resize(fit.weights), calibration=calibration)


def solve(problem: Problem) -> Estimate:
    """Fit a problem of NumPy arrays. A failure comes back as a status."""
    staged, coordinates = stage(replace(problem, clusters=None))
    fit = run_compiled(estimate, staged, slopes_only=True)
    coefficients = coordinates.to_user(problem, _finished(staged, fit))
    fit = _with_rows(fit, lambda weights: weights[: len(problem.y)])
    return fit._replace(coefficients=coefficients)


def _finished(problem: Problem, fit: Estimate) -> np.ndarray:
    """The coefficients with their exact intercepts: NumPy sorts ten times as fast as XLA."""
    if fit.status != Status.OK:
        return fit.coefficients
    intercepts, slopes = problem.split(fit.coefficients)
    data = Data(problem.X, problem.y, problem.taus, fit.weights)
    with one_blas_thread(problem.X):
        return problem.join(exact_intercepts(problem, data, intercepts, slopes), slopes)


@cache
def _drawer(scheme: str, batch: int) -> Any:
    def draw(shared: Any, index: Any) -> Draws:
        problem, fit, key, nearby = shared
        return bootstrap_draw(problem, fit, key, index, scheme, nearby)

    return sharded_map(draw, batch)


def _draws_at_once(problem: Problem, nearby: Nearby | None) -> int:
    n, p = problem.X.shape
    levels = len(problem.taus) if problem.composite else 1
    solved = n if nearby is None else nearby.rows.shape[1]
    moments = 0 if problem.information is None else 6 * len(problem.information.theta)
    values = n * (2 + moments) + solved * (4 * levels + 4) + min(solved, 32_768) * p
    # Draws share their passes over X, which is worth outgrowing the nearest caches for.
    return min(batch_size(8 * values, cache_bytes=2**25), 100)


def run_bootstrap(
    problem: Problem,
    fit: Estimate,
    draws: int,
    seed: int,
    scheme: str = "pairs",
    progress: bool | None = None,
) -> tuple[Draws, str]:
    """The draws, and the scheme that made them. `progress=None` shows a bar on long runs.

    A resample that loses a rare column has no estimate, and leaving it out would bias the
    intervals. All draws then take exponential weights, which keep every row.
    """
    from tqdm import tqdm

    most = min(MOST_DRAWS, _MOST_STORED // max(1, len(fit.coefficients)))
    if isinstance(draws, bool) or not isinstance(draws, int | np.integer) or not 2 <= draws <= most:
        raise JaxqrError(f"draws must be a whole number from 2 to {most:,}; got {draws!r}")
    staged, coordinates = stage(problem)
    start = _with_rows(fit, lambda weights: pad_rows(weights, len(staged.y), 0))
    start = start._replace(coefficients=coordinates.to_solver(problem, fit.coefficients))
    with one_blas_thread(staged.X):
        nearby = find_nearby(staged, start)

    batch = _draws_at_once(staged, nearby)
    chunk = batch * jax.local_device_count()
    run, parts = _drawer(scheme, batch), []
    with jax.enable_x64(True):
        shared = jax.device_put((staged, start, jax.random.key(seed), nearby))
    chunks = (np.arange(first, min(first + chunk, draws)) for first in range(0, draws, chunk))
    hidden = None if progress is None else not progress
    with tqdm(total=draws, unit="draw", disable=hidden, delay=0 if progress else 5) as bar:
        for part in on_idle_cores(partial(run, shared), chunks):
            if scheme == "pairs" and np.any(part.status == Status.SINGULAR):
                return run_bootstrap(problem, fit, draws, seed, "exponential", progress)
            parts.append(part)
            bar.update(len(part.status))
    result = Draws(*map(np.concatenate, zip(*parts, strict=True)))
    return result._replace(coefficients=coordinates.to_user(problem, result.coefficients)), scheme
