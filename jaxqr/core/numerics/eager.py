"""The namespace of NumPy arrays: Python's own loops and branches, and nothing to compile.

Code that cannot raise lets infinities and NaN flow, so callers silence NumPy's warnings.
"""

import builtins
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import Any, TypeVar

import numpy as np
from numpy import ndarray

from jaxqr.core.numerics import sweeps
from jaxqr.core.numerics.eager_draws import (  # noqa: F401
    dots,
    each_draw,
    grams,
    in_pieces,
    iterate_draws,
    least,
    nearest_by_draw,
    redo_draws,
    solve_draws,
    summed,
    tally,
)
from jaxqr.core.numerics.elementwise import (  # noqa: F401
    clip,
    normal_cdf,
    normal_quantile,
    outer_sigmoid,
    rsqrt,
    sigmoid,
    sigmoid_of_gap,
    softplus,
)
from jaxqr.core.numerics.threads import on_all_cores

T = TypeVar("T")
Pass = Callable[[slice], tuple[tuple, tuple]]

# A block's temporaries stay in cache, and its operations outlast a hand-over of Python's lock.
_BLOCK_CELLS, _SMALL_CELLS = 2**20, 2**14
_FEW_CROSSINGS, _FEW_VALUES = 48, 4096
# On more columns BLAS runs threads of its own, and is handed one long block of rows after another.
THREADED_COLUMNS, _GRAM_ROWS = 256, 8192

# glibc returns freed blocks to the system, and a pass then spends a third of its time faulting its
# temporaries back in. Once it has seen a block this large freed, it keeps those that are smaller.
np.empty(2**25 - 2**16, np.uint8)


def __getattr__(name: str) -> Any:
    # NumPy's `sum` and its like must not hide Python's own from the code below.
    found = getattr(np, name)
    return found if hasattr(builtins, name) else globals().setdefault(name, found)


# Loops and branches


def while_loop(unfinished: Callable[[T], Any], step: Callable[[T], T], state: T) -> T:
    while unfinished(state):
        state = step(state)
    return state


def counted_loop(count: int, step: Callable[[Any, T], T], state: T, unroll: bool = False) -> T:
    """`state = step(turn, state)`, `count` times."""
    for turn in range(count):
        state = step(turn, state)
    return state


def iterate(step: Callable[[Any, Any], T], state: Any, data: Any, work: int) -> T:
    """`state = step(state, data)` until `state.done`. A step touches `work` array elements."""
    while not state.done:
        state = step(state, data)
    return state


def choose(condition: Any, if_true: T, if_false: T) -> T:
    """One of two arrays or tuples of arrays, by a scalar."""
    return if_true if condition else if_false


def branch(condition: Any, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """`choose`, where only a traced program has to compute both."""
    return if_true() if condition else if_false()


def skip_unless(needed: Any, compute: Callable[[], T], instead: T) -> T:
    """`compute()`, which itself gives `instead` where it is not needed."""
    return compute() if needed else instead


def redo_unless(ok: Any, result: T, redo: Callable[[T, Any], T], data: Any) -> T:
    """`result` if ok, else `redo(result, data)`, for a fallback too dear to compute always."""
    return result if ok else redo(result, data)


def each(function: Callable[[Any], Any], items: Any, cells: int) -> Any:
    """`function` along the first axis of an array or a tuple of them, its results stacked.

    Told how many array elements a call works on, an accelerator makes several calls at once.
    """
    return _stacked([function(item) for item in _unstacked(items)])


def for_all(function: Callable[[ndarray], T], items: list[ndarray]) -> list[T]:
    """`function` of each of a few arrays of one shape. JAX compiles it once for all of them."""
    return list(map(function, items))


def _unstacked(items: Any) -> list:
    if not isinstance(items, tuple):
        return list(items)
    parts = [None if part is None else _unstacked(part) for part in items]
    count = max(len(part) for part in parts if part is not None)
    return [_like(items, [part and part[i] for part in parts]) for i in range(count)]


def _stacked(results: list) -> Any:
    if not isinstance(results[0], tuple):
        return None if results[0] is None else np.array(results)
    return _like(results[0], [_stacked(list(parts)) for parts in zip(*results, strict=True)])


def _like(model: tuple, parts: list) -> tuple:
    return type(model)(*parts) if hasattr(model, "_fields") else tuple(parts)


def in_blocks(function: Pass, rows: int, cells_per_row: int) -> tuple[tuple, tuple]:
    """One pass over many rows, on all cores.

    `function(block)` returns sums over the block, and arrays whose last axis is the block's rows.
    The sums are added in a fixed order, so the number of cores changes no result.
    """
    count = min(-(-rows * cells_per_row // _BLOCK_CELLS), -(-rows // 256))
    if count <= 1:
        return function(slice(None))
    size = -(-rows // (count + count % 2))

    def run(first: int) -> tuple:
        with np.errstate(all="ignore"):
            sums, parts = function(block := slice(first, first + size))
        for place, part in enumerate(parts):
            if place not in wholes:
                wholes.setdefault(place, np.empty((*part.shape[:-1], rows), part.dtype))
            wholes[place][..., block] = part
        return sums

    wholes: dict[int, ndarray] = {}
    by_block = on_all_cores(run, range(0, rows, size))
    sums = tuple(sum(parts[1:], parts[0]) for parts in zip(*by_block, strict=True))
    return sums, tuple(wholes[place] for place in sorted(wholes))


# Derivatives, of which NumPy has none


def stop_gradient(tree: T) -> T:
    return tree


def implicit_root(condition: Any, solve_linear: Any, root: Any, args: Any, ok: Any) -> Any:
    """The root, or NaN where not `ok`. See `implicit.py`."""
    return void_unless(ok, root)


def void_unless(ok: Any, tree: Any) -> Any:
    """An array or a tuple of them, or NaN in their place."""
    if ok:
        return tree
    return tuple(part * np.nan for part in tree) if isinstance(tree, tuple) else tree * np.nan


# Linear algebra


def over_rows(a: ndarray, b: ndarray) -> ndarray:
    """A product whose inner axis is the rows, and so may be very long."""
    # For a short result `@` keeps Python's lock from other threads, while `dot` copies a slice.
    return a.dot(b) if a.flags.forc and b.flags.forc else a @ b


def gram(X: ndarray, weights: ndarray) -> ndarray:
    """Σ w_i x_i x_i', for weights that are not negative."""
    if X.size <= _SMALL_CELLS:
        return (X.T * weights) @ X

    def in_block(rows: slice) -> tuple[tuple, tuple]:
        scaled = X[rows] * np.sqrt(weights[rows])[:, None]
        return (over_rows(scaled.T, scaled),), ()  # BLAS computes only half of such a product

    if X.shape[1] <= THREADED_COLUMNS:
        return in_blocks(in_block, *X.shape)[0][0]
    blocks = (slice(first, first + _GRAM_ROWS) for first in range(0, len(X), _GRAM_ROWS))
    return reduce(np.add, (in_block(rows)[0][0] for rows in blocks))


def row_squares(X: ndarray, factors: ndarray) -> ndarray:
    """Σ_j factors_j x_ij²."""
    return np.square(X) @ factors


def invert_psd(matrix: ndarray) -> tuple[ndarray, Any]:
    """`sweeps.invert_psd`, by LAPACK where no column has to be skipped."""
    if _has_full_rank(matrix):
        with suppress(np.linalg.LinAlgError):
            return np.linalg.inv(matrix), np.True_
    return sweeps.invert_psd(sys.modules[__name__], matrix)


def solve_psd(matrix: ndarray, rhs: ndarray) -> ndarray:
    """Solve matrix @ x = rhs, with zeros in x for columns that depend on earlier ones."""
    if _has_full_rank(matrix):
        with suppress(np.linalg.LinAlgError):
            return np.linalg.solve(matrix, rhs)
    return sweeps.invert_psd(sys.modules[__name__], matrix)[0] @ rhs


def factorise(matrix: ndarray, ridge: ndarray) -> ndarray:
    """The lower Cholesky factor of matrix + diag(ridge), or NaN."""
    with suppress(np.linalg.LinAlgError):
        return np.linalg.cholesky(matrix + np.diag(ridge))
    return matrix * np.nan


def solve_factorised(factor: ndarray, rhs: ndarray) -> ndarray:
    from scipy.linalg.blas import get_blas_funcs

    solve = get_blas_funcs("trsv", (factor,))
    return solve(factor.T, solve(factor.T, rhs, trans=1))


def pivot_rows(tall: ndarray) -> ndarray:
    """The rows on which Gaussian elimination pivots, one for each column."""
    from scipy.linalg.lapack import get_lapack_funcs

    order = np.arange(len(tall))
    for place, other in enumerate(get_lapack_funcs("getrf", (tall,))(tall)[1]):
        order[place], order[other] = order[other], order[place]
    return order[: tall.shape[1]]


def invert(matrix: ndarray) -> ndarray:
    """The inverse of any square matrix, or NaN."""
    with suppress(np.linalg.LinAlgError):
        return np.linalg.inv(matrix)
    return matrix * np.nan


def in_basis(Z: ndarray, basis: ndarray, others: ndarray) -> tuple[ndarray, ndarray]:
    """The inverse of Z[basis], and Z[others] times it. Z's first rows are the identity."""
    size = len(basis)
    pinned, unit = basis < size, others < size
    loose, dense = others[unit], Z[basis[~pinned]]
    # Only the dense rows need a true inverse, and only on the columns that no unit row holds.
    block, rows = invert(dense[:, loose]), np.empty((len(loose), size), Z.dtype)
    rows[:, ~pinned], rows[:, pinned] = block, -block @ dense[:, basis[pinned]]
    inverse, table = np.zeros((size, size), Z.dtype), np.empty((len(others), size), Z.dtype)
    inverse[loose], inverse[basis[pinned], pinned] = rows, 1
    table[unit], table[~unit] = rows, Z[others[~unit]] @ inverse
    return inverse, table


def solve_within(matrix: ndarray, ridge: Any, chosen: ndarray, rhs: ndarray) -> ndarray:
    """Solve the chosen rows and columns of a positive definite matrix + ridge I; 0 elsewhere."""
    from scipy.linalg.lapack import get_lapack_funcs

    places, result = np.flatnonzero(chosen), np.zeros_like(rhs)
    if len(places):
        block = matrix.take(places, 0).take(places, 1)
        block.flat[:: len(places) + 1] += ridge
        solve = get_lapack_funcs("posv", (block,))
        _, solution, failed = solve(block.T, rhs[places], lower=True, overwrite_a=True)
        result[places] = np.nan if failed else solution
    return result


def sparse_product(vector: ndarray, matrix: ndarray) -> ndarray:
    """vector @ matrix, where most of the vector is 0."""
    rows = vector.nonzero()[0]
    return vector[rows] @ matrix[rows]


def sparse_gram(X: ndarray, weights: ndarray) -> ndarray:
    """`gram`, where many weights are 0 and none is negative."""
    rows = weights.nonzero()[0]
    scaled = X.T.take(rows, 1).T if X.flags.f_contiguous else X[rows]
    scaled *= np.sqrt(weights[rows])[:, None]
    return scaled.T @ scaled


def _has_full_rank(matrix: ndarray) -> bool:
    with suppress(np.linalg.LinAlgError):
        pivots = np.linalg.cholesky(matrix).diagonal() ** 2
        return bool((pivots > sweeps.floors(matrix)).all())
    return False


# Rows


def put(array: ndarray, index: Any, values: Any) -> ndarray:
    """A copy with `values` at `index`."""
    array = array.copy()
    array[index] = values
    return array


def overwrite(fresh: ndarray, index: Any, values: Any) -> ndarray:
    """`put` without the copy, for an array whose old values nothing needs."""
    fresh[index] = values
    return fresh


def zeroed(fresh: ndarray, lines: ndarray, rows: ndarray, chosen: ndarray) -> ndarray:
    """A matrix that nothing else refers to, with zeros at the chosen ones of these places."""
    fresh[lines[chosen], rows[chosen]] = 0
    return fresh


def only_at(place: Any, shape: tuple[int, ...]) -> ndarray:
    """A mask that holds at one flat place."""
    mask = np.zeros(shape, bool)
    mask.flat[place] = True
    return mask


def sorted_with(values: ndarray, weights: ndarray) -> tuple[ndarray, ndarray]:
    """The values in order, and their weights. Values without weight may be left out."""
    if len(values) > _FEW_VALUES:
        values, weights = values[live := weights != 0], weights[live]
        if len(weights) and weights.min() == weights.max():
            return np.sort(values), weights
        if not len(weights):
            return np.full(1, np.nan), np.ones(1)
    order = values.argsort()
    return values[order], weights[order]


def ranks(ordered: ndarray, values: ndarray) -> ndarray:
    """For each value, the first place in `ordered` that is not below it; or else the last place."""
    return ordered[:-1].searchsorted(values)


def group_sums(values: ndarray, groups: ndarray, count: int) -> ndarray:
    """The sum of the rows of `values` in each of `count` groups."""
    if values.ndim == 1:
        return np.bincount(groups, values, count)
    width = values.shape[1]
    places = (groups.astype(np.intp) * width)[:, None] + np.arange(width)
    return np.bincount(places.ravel(), values.ravel(), count * width).reshape(count, width)


def group_count(groups: ndarray) -> int:
    """A number of groups that is large enough for these codes."""
    return int(groups.max()) + 1


def rows_where(mask: ndarray, size: int) -> tuple[ndarray, ndarray]:
    """At most `size` slots for the first rows at which `mask` holds, and which slots are filled."""
    rows = np.flatnonzero(mask)[:size]
    return rows, np.ones(len(rows), bool)


def nearest_rows(distances: ndarray, size: int) -> tuple[ndarray, ndarray]:
    """For each line of `distances`, `size` slots for its least finite ones, and those filled."""
    rows = np.argpartition(distances, size, axis=1)[:, :size]
    return rows, np.take_along_axis(distances, rows, axis=1) < np.inf


def first_reaching(
    crossings: ndarray, masses: ndarray, needed: Any, or_sooner: bool = False
) -> tuple[Any, Any]:
    """The least crossing by which the masses add up to `needed`, or infinity; and its place.

    `or_sooner` allows an earlier crossing, which spares a traced program its loop.
    """
    crossings, masses, count = crossings.ravel(), masses.ravel(), _FEW_CROSSINGS
    while True:
        everything = 4 * count >= len(crossings)
        if everything:
            order = crossings.argsort()
        else:
            order = crossings.argpartition(count)[:count]
            order = order[crossings[order].argsort()]
        rank = masses[order].cumsum().searchsorted(needed)
        if rank < len(order):
            return crossings[order[rank]], order[rank]
        if everything:
            return np.float64(np.inf), order[0]
        count *= 12
