"""Bootstrap draws, as row weights: shapes stay fixed, and each draw starts from the fit."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import custom_vmap

from jaxqr.core.data import Start, as_data
from jaxqr.core.numerics.arrays import full_precision
from jaxqr.core.status import first_failure
from jaxqr.errors import JaxqrError
from jaxqr.estimation.estimator import WORKING_TOLERANCE, exact_intercepts, fit_levels
from jaxqr.estimation.information import calibrate_draw
from jaxqr.estimation.nearby import Nearby
from jaxqr.estimation.problem import Draws, Estimate, Problem

SCHEMES = ("pairs", "exponential")


def _splitmix(seed: Array, positions: Array) -> Array:
    """Words of the SplitMix64 stream (Steele, Lea and Flood 2014). Needs 64-bit mode.

    JAX's own generator would take longer to resample the rows than the solver takes to fit them.
    """
    bits = seed + (positions.astype(jnp.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> 31


@custom_vmap
def _tally(picks: Array) -> Array:
    """How often each of n places is among the n picks."""
    return jnp.zeros_like(picks).at[picks].add(1, mode="drop", wrap_negative_indices=False)


@_tally.def_vmap
def _tally_end_to_end(size: int, _: list[bool], picks: Array) -> tuple[Array, bool]:
    """One long tally: a batched scatter would first write out a pair of indices for each pick."""
    offsets = picks.shape[1] * jnp.arange(size, dtype=picks.dtype)[:, None]
    places = jnp.where(picks < picks.shape[1], picks + offsets, picks.size)
    return _tally(places.ravel()).reshape(picks.shape), True


def draw_weights(problem: Problem, seed: Array, scheme: str) -> Array:
    """The base weights times one draw's counts, or times its exponential weights."""
    if scheme not in SCHEMES:
        raise JaxqrError(f"unknown bootstrap scheme {scheme!r}; choose {' or '.join(SCHEMES)}")
    positions = jnp.arange(problem.y.shape[0], dtype=jnp.int32)
    uniform = ((_splitmix(seed, positions) >> 12).astype(jnp.int64) + 0.5) / 2.0**52
    if scheme == "exponential":
        factors = -jnp.log(uniform)
    else:
        unit_of_row = positions if problem.clusters is None else problem.clusters
        units = jnp.where(problem.weights > 0, unit_of_row, 0).max() + 1
        # Padding rows pick a place past the end, which is not counted.
        factors = _tally(
            jnp.where(positions < units, uniform * units, positions.size).astype(jnp.int32)
        )
    return problem.weights * (factors if problem.clusters is None else factors[problem.clusters])


def draw_seed(key: Array, index: Array) -> Array:
    """Draw number `index` depends on nothing else, so chunks and devices change no result."""
    high, low = jax.random.key_data(key).astype(jnp.uint64)[:2]
    return _splitmix(_splitmix(high << 32 | low, jnp.uint64(0)), index)


def resample(
    problem: Problem, fit: Estimate, key: Array, index: Array, scheme: str
) -> tuple[Array, Array, Array]:
    """One draw's weights, calibrated afresh; that calibration's status; and its `out_of_reach`."""
    seed = draw_seed(key, index)
    weights = draw_weights(problem, seed, scheme)
    if problem.information is None or fit.calibration is None:
        return weights, jnp.int32(0), jnp.array(False)
    own_key = jax.random.wrap_key_data(jnp.stack([seed >> 32, seed]).astype(jnp.uint32))
    calibration = calibrate_draw(problem.information, weights, fit.calibration, own_key)
    return calibration.weights, calibration.status, calibration.out_of_reach


@full_precision
def bootstrap_draw(
    problem: Problem,
    fit: Estimate,
    key: Array,
    index: Array,
    scheme: str = "pairs",
    nearby: Nearby | None = None,
    slopes_only: bool = False,
) -> Draws:
    """Refit on resample number `index`, with the bandwidth held fixed. Padding must come last.

    `slopes_only` is as in `estimate`.
    """
    weights, calibrated, out_of_reach = resample(problem, fit, key, index, scheme)
    data = as_data(problem.X, problem.y, problem.taus, weights)
    centre = fit.weights @ data.X if problem.intercept else None
    start = Start(problem.split(fit.coefficients)[1], fit.scale, centre)
    refit, _ = fit_levels(problem, data, fit.bandwidth, start, WORKING_TOLERANCE, nearby)
    if not slopes_only:
        refit = refit._replace(intercepts=exact_intercepts(problem, data, *refit[:2]))
    status = first_failure(
        (fit.status != 0, fit.status), (calibrated != 0, calibrated), (True, refit.status)
    )
    coefficients = jnp.where(status == 0, problem.join(refit.intercepts, refit.slopes), jnp.nan)
    return Draws(coefficients, status, out_of_reach)


def bootstrap_draws(
    problem: Problem, fit: Estimate, key: Array, indices: Array, scheme: str = "pairs"
) -> Draws:
    """`bootstrap_draw` for each of `indices`, side by side, for those who read the slopes only."""
    draw = partial(bootstrap_draw, problem, fit, key, scheme=scheme, slopes_only=True)
    return jax.vmap(draw)(indices)
