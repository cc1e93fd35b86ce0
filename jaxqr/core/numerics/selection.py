"""Picking among many rows, in fixed shapes and without XLA's slow sort."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxqr.core.numerics.meshes import while_loop
from jaxqr.core.numerics.rows import spread_rows

_FEW_ROWS = 2048
# A cut-off is the 45th least distance in a subsample that holds 64 of the nearest rows.
_SAMPLED, _CUTOFF_RANK = 64, 45
_LONGEST_EXTRAPOLATION = 1e3


def rows_where(mask: Array, size: int) -> tuple[Array, Array]:
    """The first `size` positions at which `mask` holds, and which of those slots are filled.

    `jnp.nonzero` takes a running sum over every row, which is slow. Here it runs over words of 32
    rows, and a binary search on the bits finds each row within its word.
    """
    padded = jnp.pad(mask, (0, -mask.shape[0] % 32)).reshape(-1, 32).astype(jnp.uint32)
    words = (padded << jnp.arange(32, dtype=jnp.uint32)[None, :]).sum(axis=1, dtype=jnp.uint32)
    counts = lax.population_count(words).astype(jnp.int32)
    ends = jnp.cumsum(counts)
    slots = jnp.arange(size, dtype=jnp.int32)
    word = jnp.minimum(jnp.cumsum(jnp.zeros_like(slots).at[ends].add(1)), words.shape[0] - 1)
    bits, rank = words[word], (slots - (ends - counts)[word]).astype(jnp.uint32)
    bit = jnp.zeros_like(bits)
    for stride in (16, 8, 4, 2, 1):
        below = lax.population_count(bits & ((np.uint32(1) << (bit + stride)) - 1))
        bit = jnp.where(below <= rank, bit + stride, bit)
    filled = slots < ends[-1]
    return jnp.where(filled, 32 * word + bit.astype(jnp.int32), 0), filled


def nearest_rows(distances: Array, size: int) -> tuple[Array, Array]:
    """Among many rows only about 0.7 of the slots are filled, by a cut-off from a subsample."""
    n = distances.shape[1]

    def nearest(line: Array) -> tuple[Array, Array]:
        if n <= _FEW_ROWS or size < _SAMPLED:
            rows = lax.top_k(-line.astype(jnp.float32), size)[1]
            return rows, jnp.isfinite(line[rows])
        sample = line[spread_rows(n, _SAMPLED * n // size)]
        cutoff = -lax.top_k(-sample.astype(jnp.float32), _CUTOFF_RANK)[0][-1]
        return rows_where((line <= cutoff.astype(sample.dtype)) & jnp.isfinite(line), size)

    return jax.vmap(nearest)(distances)


class _Bracket(NamedTuple):
    short: Array  # the first crossing that may be the answer
    long: Array  # the last
    guess: Array
    closed: Array


def first_reaching(
    crossings: Array, masses: Array, needed: Array, or_sooner: bool = False
) -> tuple[Array, Array]:
    """Probes extrapolate until one passes the answer, and then bisect."""

    def probe(bracket: _Bracket) -> _Bracket:
        short, long, guess, _ = bracket
        trial = jnp.maximum(short, guess)
        passed = crossings <= trial
        # One pass for three answers: the mass, and the crossings on either side of the trial.
        mass, before, after = lax.reduce(
            (
                jnp.where(passed, masses, 0),
                jnp.where(passed, crossings, 0),
                jnp.where(passed, jnp.inf, crossings),
            ),
            (zero, zero, zero + jnp.inf),
            lambda a, b: (a[0] + b[0], jnp.maximum(a[1], b[1]), jnp.minimum(a[2], b[2])),
            tuple(range(crossings.ndim)),
        )
        enough = (mass >= needed) & (mass > 0)
        short, long = jnp.where(enough, short, after), jnp.where(enough, before, long)
        ahead = trial * jnp.minimum(needed / mass, _LONGEST_EXTRAPOLATION)
        middle = jnp.sqrt(short) * jnp.sqrt(long)
        guess = jnp.where(jnp.isinf(long), ahead, jnp.where(middle < long, middle, 0))
        return _Bracket(short, long, guess, ~(short < long) | jnp.isnan(guess))

    zero = jnp.zeros((), needed.dtype)
    first = _Bracket(crossings.min(), zero + jnp.inf, zero, jnp.array(False))
    if or_sooner:
        second = probe(first)
        length = jnp.where(second.closed, second.long, probe(second).short)
    else:
        length = while_loop(lambda bracket: ~bracket.closed, probe, first).long
    places = jnp.arange(crossings.size, dtype=jnp.int32).reshape(crossings.shape)
    return length, jnp.where(crossings == length, places, 0).max()
