"""Exact fits of many rows, through the few that lie near the fit (Portnoy and Koenker 1997).

A pair of a row and a level that is far from a good start stays on its side of the fit. Its loss is
then linear, and adds only a constant to the gradient. So a solver gets the nearest pairs and that
constant, and its answer is checked on all pairs. If the check fails, that answer is the next start.

Plain fits, penalised fits and fits with effects all go this way. Each brings two functions:
`distances(fit)`, of every pair from a fit, and `refit(fit, near)`, which solves and checks.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxqr.core.numerics import Array, eager, namespace
from jaxqr.core.tolerances import tolerances

MOST_ROUNDS = 5
# A solve on some of the pairs that takes longer most likely lacks those that would bound it.
MOST_INTERIOR_STEPS = 60
_WIDENING = 3
# Past this share of the pairs, choosing among them costs more than it saves.
_LARGEST_SHARE = 0.5


class Near(NamedTuple):
    """For each line of the distances, slots for its nearest places."""

    places: Array
    filled: Array

    def mask(self, shape: tuple[int, ...]) -> np.ndarray:
        """Where the distances were one line."""
        mask = np.zeros(shape, bool)
        mask.flat[self.places[self.filled]] = True
        return mask


class Round(NamedTuple):
    fit: Any
    optimal: Array  # for all pairs
    strayed: Array  # so far that the fit is of no use as a start


Distances = Callable[[Any], Array]
Refit = Callable[[Any, Near], Round]


def distances_of(residuals: Array, leverage: Array, scale: Array) -> Array:
    """In scales. A row with leverage moves further when the fit does, so it counts as nearer."""
    return abs(residuals) * (namespace(residuals).rsqrt(leverage) / scale)


def solve_near(
    xp: Any, distances: Distances, refit: Refit, start: Any, size: int, rounds: int = MOST_ROUNDS
) -> Round:
    """Up to so many rounds, each on `size` places of every line. Shapes are fixed, so it traces."""

    def unfinished(state: tuple[Round, Array]) -> Array:
        return ~(state[0].optimal | state[0].strayed) & (state[1] < rounds)

    def next_round(state: tuple[Round, Array]) -> tuple[Round, Array]:
        fit = state[0].fit
        return refit(fit, Near(*xp.nearest_rows(distances(fit), size))), state[1] + 1

    first = Round(start, xp.bool_(False), xp.bool_(False)), xp.int32(0)
    return (next_round(first) if rounds == 1 else xp.while_loop(unfinished, next_round, first))[0]


def solve_widening(distances: Distances, refit: Refit, start: Any, size: int) -> Any:
    """The optimum from ever more pairs, on NumPy. None where it takes nearly all of them.

    The distances are one line. Pairs that are tied with the start come on top of `size`.
    """
    first = distances(start)
    tied = int((first <= tolerances(first.dtype).half_digits).sum())
    while tied + size <= _LARGEST_SHARE * first.size:
        found = solve_near(eager, distances, refit, start, tied + size)
        if found.optimal:
            return found.fit
        size = _WIDENING * (tied + size) - tied
    return None
