"""The bootstrap of one replicate, traced."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxqr.estimation.bootstrap import bootstrap_draws
from jaxqr.estimation.problem import Draws, Estimate, Problem
from jaxqr.study import least_squares
from jaxqr.study.config import Estimator, Resampling

# The draws of one replicate are made in blocks of about this many bytes.
BLOCK_BYTES = 2**25
# The simplex method holds several arrays of all rows at all levels, where Newton's holds one.
_SIMPLEX_COPIES, _EXACT_DRAW_COPIES = 3, 1.5
# As much as a core's batch of replicates. One with draws then runs alone on a CPU, and its float32
# sums round alike whatever the chunks and the cores.
_LEAST_BYTES_WITH_DRAWS = 2**22


def replicate_draws(
    estimator: Estimator, problem: Problem, fit: Estimate, bootstrap: Resampling, key: Array
) -> Draws:
    """The draws' intercepts are left smoothed, since a study reports only slopes."""
    ols = estimator.method == "ols"
    draw = least_squares.bootstrap_draws if ols else bootstrap_draws
    high, low = jax.random.key_data(key).astype(jnp.uint64)[:2]
    return _in_blocks(
        partial(draw, problem, fit, high << 32 | low, scheme=bootstrap.scheme),
        bootstrap.draws,
        _draw_bytes(estimator, *problem.X.shape),
    )


def estimator_footprint(estimator: Estimator, n: int, p: int, draws: int) -> tuple[int, int]:
    """Roughly, the bytes that a fit and any draws work through, and those held at once."""
    fit, exact = _draw_bytes(estimator, n, p), estimator.smoothing == "exact"
    work, memory = 4 * fit, fit * (_SIMPLEX_COPIES if exact else 1)
    if not estimator.bootstrapped:
        return work, memory
    block = int(fit * _block(draws, fit) * (_EXACT_DRAW_COPIES if exact else 1))
    return work + fit * draws, max(memory + block, _LEAST_BYTES_WITH_DRAWS)


def _draw_bytes(estimator: Estimator, n: int, p: int) -> int:
    return 8 * n * (len(estimator.taus) + 2 * p + 6)


def _block(draws: int, draw_bytes: int) -> int:
    blocks = min(draws, -(-draws * draw_bytes // BLOCK_BYTES))
    return -(-draws // blocks)


def _in_blocks(resample: Callable[[Array], Draws], draws: int, draw_bytes: int) -> Draws:
    block = _block(draws, draw_bytes)
    if block == draws:
        return resample(jnp.arange(draws))
    blocks = lax.map(resample, jnp.arange(draws + -draws % block).reshape(-1, block))
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:])[:draws], blocks)
