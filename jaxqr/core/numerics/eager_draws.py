"""The primitives of `eager` for arrays whose last axis is the draws of a bootstrap."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy import ndarray

T = TypeVar("T")

# Dropping the finished draws copies the others, which pays once no more than this share is left.
_WORTH_COPYING = 0.75
# For fewer draws, or more columns, the rows' outer products cost more than they save.
_FEWEST_SHARING, _MOST_COLUMNS_SHARING = 3, 64
_PLACE_BITS = 32
_CELLS_IN_CACHE = 2**15


def iterate_draws(step: Callable[[Any, Any], T], state: Any, data: Any, dear: bool = False) -> T:
    """`state = step(state, data)` until each draw is `done`, whose state is then kept.

    Every array in the two nests has the draws as its last axis, or in `data` an axis of 1 there.
    `dear` says that a traced program should rather compile the step twice than take it in vain.
    """
    results, waiting = _mapped(np.array, state), ~state.done
    numbers = np.arange(len(waiting))
    while waiting.any():
        if waiting.mean() <= _WORTH_COPYING:
            state, data, numbers, waiting = _some((state, data, numbers, waiting), waiting)
        state = step(state, data)
        if (finished := waiting & state.done).any():
            for result, part in zip(results, _some(state, finished), strict=True):
                result[..., numbers[finished]] = part
            waiting = waiting & ~finished
    return results


def _mapped(function: Callable[[ndarray], ndarray], nest: Any) -> Any:
    if not isinstance(nest, tuple):
        return None if nest is None else function(nest)
    parts = [_mapped(function, part) for part in nest]
    return type(nest)(*parts) if hasattr(nest, "_fields") else tuple(parts)


def _some(nest: Any, chosen: ndarray) -> Any:
    places = np.flatnonzero(chosen)
    return _mapped(lambda a: a.take(places, axis=-1) if a.shape[-1] > 1 else a, nest)


def each_draw(function: Callable[..., Any], *arrays: ndarray) -> Any:
    """`function` of each draw's part of the arrays. It gives an array, or a tuple of arrays."""
    results = [function(*(a[..., draw] for a in arrays)) for draw in range(arrays[0].shape[-1])]
    if isinstance(results[0], tuple):
        return tuple(np.moveaxis(np.array(parts), 0, -1) for parts in zip(*results, strict=True))
    return np.moveaxis(np.array(results), 0, -1)


def redo_draws(ok: ndarray, results: tuple, redo: Callable, shared: tuple, by_draw: tuple) -> tuple:
    """`results`, with `redo(*shared, *its part of by_draw)` for each draw that is not `ok`."""
    results = _mapped(np.array, results)
    for draw in np.flatnonzero(~ok):
        own = [array[..., draw].copy() for array in by_draw]
        for result, part in zip(results, redo(*shared, *own), strict=True):
            result[..., draw] = part
    return results


def dots(a: ndarray, b: ndarray, axis: int) -> ndarray:
    """(a * b).sum(axis), for arrays with equally many axes."""
    axes = list(range(a.ndim))
    return np.einsum(a, axes, b, axes, axes[:axis] + axes[axis + 1 :])


def summed(array: ndarray, axis: int) -> ndarray:
    return array.sum(axis)


def least(array: ndarray) -> ndarray:
    """Each draw's minimum."""
    return array.reshape(-1, array.shape[-1]).min(axis=0)


def grams(X: ndarray, weights: ndarray) -> ndarray:
    """Σ w_i x_i x_i' as (p, p, draws), for weights (m, draws) that are not negative.

    X is (m, p), or (p, m, draws) where each draw has rows of its own.
    """
    if X.ndim == 3:
        own = np.multiply(X.transpose(2, 0, 1), np.sqrt(weights).T[:, None, :].copy(), order="C")
        return (own @ own.mT).transpose(1, 2, 0)  # BLAS computes only half of such a product
    columns = np.ascontiguousarray(X.T)
    if weights.shape[1] < _FEWEST_SHARING or len(columns) > _MOST_COLUMNS_SHARING:
        return np.stack([(columns * own) @ columns.T for own in weights.T.copy()], axis=-1)
    first, second, places = triangle(len(columns))
    return ((columns[first] * columns[second]) @ weights)[places]


@cache
def triangle(size: int) -> tuple[ndarray, ndarray, ndarray]:
    """The rows and columns of a lower triangle, and each entry's place in it, as (size, size)."""
    rows, columns = np.tril_indices(size)
    places = np.zeros((size, size), int)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return rows, columns, places


def solve_draws(matrices: ndarray, rhs: ndarray) -> ndarray:
    """Solve positive definite matrices (p, p, draws) for (p, c, draws). NaN for a singular one."""
    with suppress(np.linalg.LinAlgError):
        found = np.linalg.solve(matrices.transpose(2, 0, 1), rhs.transpose(2, 0, 1))
        return np.ascontiguousarray(found.transpose(1, 2, 0))
    singular = np.linalg.slogdet(matrices.transpose(2, 0, 1)).sign == 0
    return solve_draws(np.where(singular, np.nan, matrices), rhs)


def nearest_by_draw(distances: ndarray, size: int) -> ndarray:
    """The places of the `size` least of some distances (K, m, draws), along their middle axis."""
    # Selecting among numbers that carry their places is four times as fast as `argpartition`.
    keys = distances.astype(np.float32, copy=False).view(np.int32).astype(np.int64)
    keys <<= _PLACE_BITS
    keys |= np.arange(distances.shape[1])[:, None]
    keys.partition(size - 1, axis=1)
    return keys[:, :size] & 2**_PLACE_BITS - 1


def tally(picks: ndarray, size: int) -> ndarray:
    """How often each line of `picks` holds each number below `size`. None is above `size`."""
    places = picks + (size + 1) * np.arange(len(picks))[:, None]
    return np.bincount(places.ravel(), minlength=len(picks) * (size + 1)).reshape(-1, size + 1)[
        :, :-1
    ]


def in_pieces(function: Callable[[ndarray], ndarray], items: ndarray, cells: int) -> ndarray:
    """`function(items)`, which has `cells` numbers for each item, in pieces that stay in cache."""
    size = max(_CELLS_IN_CACHE // cells, 1)
    first = function(items[:size])
    if len(items) <= size:
        return first
    whole = np.empty((len(items), *first.shape[1:]), first.dtype)
    whole[:size] = first
    for start in range(size, len(items), size):
        whole[start : start + size] = function(items[start : start + size])
    return whole
