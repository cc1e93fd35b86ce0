"""The namespace of JAX's arrays. `eager` says what each primitive does."""

import math
import sys
from collections.abc import Callable
from operator import itemgetter
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve
from jax.scipy.special import ndtri

from jaxqr.core.numerics import RECORDS, implicit, lanes, meshes, selection, sums, sweeps
from jaxqr.core.numerics.traced_draws import (  # noqa: F401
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

T = TypeVar("T")

# An accelerator works on so many array elements at once before its memory becomes a concern.
_CELLS_AT_ONCE = 2**26
# To so many columns, sweeps take fewer kernels than a library's factorisation.
_FEW_COLUMNS = 4
_LARGEST_POWER = 60

while_loop, stop_gradient, jacobian = meshes.while_loop, lax.stop_gradient, jax.jacfwd
iterate, choose, redo_unless = lanes.iterate, lanes.choose, lanes.redo_unless
implicit_root, void_unless = implicit.implicit_root, implicit.void_unless
full_precision = implicit.full_precision
over_rows, gram, row_squares = sums.over_rows, sums.gram, sums.row_squares
rows_where, nearest_rows = selection.rows_where, selection.nearest_rows
first_reaching = selection.first_reaching
rsqrt, sigmoid, softplus, normal_quantile = lax.rsqrt, jax.nn.sigmoid, jax.nn.softplus, ndtri

register = jax.tree_util.register_dataclass
for record in RECORDS:
    register(record)


def __getattr__(name: str) -> Any:
    return getattr(jnp, name)


def counted_loop(count: int, step: Callable[[Any, T], T], state: T, unroll: bool = False) -> T:
    first = meshes.ready_for(lambda state: step(jnp.int32(0), state), state)
    return lax.fori_loop(0, count, step, first, unroll=unroll)


def for_accelerator() -> bool:
    """Whether what is being traced will run on one. Only the speed may depend on this."""
    chosen = jax.default_device.value
    return (getattr(chosen, "platform", chosen) or jax.default_backend()) != "cpu"


def side_by_side(count: int, cells: int) -> int:
    """How many of `count` tasks, of so many array elements each, `each` runs at once."""
    return min(max(_CELLS_AT_ONCE // max(cells, 1), 1), count) if for_accelerator() else 1


def each(function: Callable[[Any], T], items: Any, cells: int) -> T:
    batch = side_by_side(jax.tree.leaves(items)[0].shape[0], cells)
    return lax.map(function, items, batch_size=batch if batch > 1 else None)


def for_all(function: Callable[[Array], T], items: list[Array]) -> list[T]:
    results = lax.map(function, jnp.stack(items))
    return [jax.tree.map(itemgetter(place), results) for place in range(len(items))]


def branch(condition: Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    return choose(condition, if_true(), if_false())


def skip_unless(needed: Array, compute: Callable[[], T], instead: T) -> T:
    return compute()


def in_blocks(function: Callable[[slice], T], rows: int, cells_per_row: int) -> T:
    return function(slice(None))


def invert_psd(matrix: Array) -> tuple[Array, Array]:
    matrix = jnp.asarray(matrix)
    if matrix.shape[0] <= _FEW_COLUMNS or not for_accelerator():
        return _swept(matrix)
    inverse = _by_cholesky(matrix)
    return inverse, (inverse.diagonal() > 0).all()


def _swept(matrix: Array) -> tuple[Array, Array]:
    return sweeps.invert_psd(sys.modules[__name__], matrix)


@jax.custom_jvp
def _by_cholesky(matrix: Array) -> Array:
    """A few kernels, where sweeps take three for each column. They remain for a lack of rank."""
    factor = jnp.linalg.cholesky(matrix)
    inverse = cho_solve((factor, True), jnp.eye(len(matrix), dtype=matrix.dtype))
    full_rank = (factor.diagonal() ** 2 > sweeps.floors(matrix)).all()
    return redo_unless(full_rank, inverse, lambda _, matrix: _swept(matrix)[0], matrix)


@full_precision()
def _change_of_inverse(change: Array, inverse: Array, _: Array) -> Array:
    return -inverse @ change @ inverse


_by_cholesky.defjvps(_change_of_inverse)


def solve_psd(matrix: Array, rhs: Array) -> Array:
    return invert_psd(matrix)[0] @ rhs


def in_basis(Z: Array, basis: Array, others: Array) -> tuple[Array, Array]:
    inverse = invert(Z[basis])
    return inverse, Z[others] @ inverse


def solve_within(matrix: Array, ridge: Array, chosen: Array, rhs: Array) -> Array:
    block = jnp.where(chosen[:, None] & chosen[None, :], matrix, 0)
    block += jnp.diag(jnp.where(chosen, ridge, 1))
    return cho_solve((jnp.linalg.cholesky(block), True), jnp.where(chosen, rhs, 0))


def factorise(matrix: Array, ridge: Array) -> Array:
    return jnp.linalg.cholesky(matrix + jnp.diag(ridge))


def solve_factorised(factor: Array, rhs: Array) -> Array:
    return cho_solve((factor, True), rhs)


def pivot_rows(tall: Array) -> Array:
    return lax.linalg.lu(tall)[2][: tall.shape[1]]


def put(array: Array, index: Any, values: Any) -> Array:
    return jnp.asarray(array).at[index].set(values, mode="drop")


overwrite, invert, sparse_product, sparse_gram = put, jnp.linalg.inv, over_rows, gram


def zeroed(fresh: Array, lines: Array, rows: Array, chosen: Array) -> Array:
    return fresh.at[lines, jnp.where(chosen, rows, fresh.shape[1])].set(0, mode="drop")


def only_at(place: Array, shape: tuple[int, ...]) -> Array:
    return jnp.arange(math.prod(shape), dtype=place.dtype).reshape(shape) == place


def take(array: Array, rows: Array, axis: int) -> Array:
    return jnp.take(array, rows, axis, mode="clip")


def sorted_with(values: Array, weights: Array) -> tuple[Array, Array]:
    order = jnp.argsort(values)
    return values[order], weights[order]


def ranks(ordered: Array, values: Array) -> Array:
    return (ordered[None, :-1] < values[:, None]).sum(axis=1, dtype=jnp.int32)


def group_sums(values: Array, groups: Array, count: int) -> Array:
    return jax.ops.segment_sum(values, groups, num_segments=count)


def group_count(groups: Array) -> int:
    return groups.shape[0]


def normal_cdf(u: Array) -> Array:
    return lax.erfc(-u * 0.5**0.5) / 2


def outer_sigmoid(a: Array, b: Array) -> Array:
    return sigmoid_of_gap(a[:, None], b[None, :])


def sigmoid_of_gap(a: Array, b: Array) -> Array:
    crossed = math.prod(jnp.broadcast_shapes(a.shape, b.shape)) > max(a.size, b.size)
    return 1 / (1 + (_outer_exp(-a, b) if crossed else jnp.exp(b - a)))


def _outer_exp(a: Array, b: Array) -> Array:
    """exp(a + b) from the exponentials of a and b before they are broadcast, saturating at 2^±60.

    exp(a)·exp(b) would overflow, so each factor is split into a mantissa and a power of two, and
    the powers are added.
    """
    info = jnp.finfo(a.dtype)

    def split(u: Array) -> tuple[Array, Array]:
        u = jnp.clip(u * math.log2(math.e), -info.max, info.max)
        power = jnp.floor(u)
        return jnp.exp2(u - power), power

    # The barrier keeps XLA from fusing the exponentials back into the K × n loop.
    (a_mantissa, a_power), (b_mantissa, b_power) = lax.optimization_barrier((split(a), split(b)))
    power = a_power + b_power
    # Unlike `clip`, each of these is one instruction. NaN still comes through the mantissas.
    power = jnp.where(power > -_LARGEST_POWER, power, -_LARGEST_POWER)
    power = jnp.where(power < _LARGEST_POWER, power, _LARGEST_POWER)
    # This sum holds the biased power in its last bits, which a shift makes a float's exponent.
    bits = lax.bitcast_convert_type(power + (2**info.nmant + info.maxexp - 1.0), f"int{info.bits}")
    scale = lax.bitcast_convert_type(bits << info.nmant, a.dtype)
    return a_mantissa * b_mantissa * scale
