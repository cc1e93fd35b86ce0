"""Empirical likelihood weights, by Newton's method on the dual.

Maximising Σ c_i log w_i subject to Σ w_i = 1 and Σ w_i g_i = 0 gives w_i = c_i / (Σc · z_i) with
z_i = 1 + λ'g_i, where λ maximises the concave dual Σ c_i log z_i (Owen 2001).

A Newton step changes each z_i by a share x_i, with Σ c_i x_i = Σ c_i x_i². As log(1 + x) exceeds
x − 0.88 x² for x ≥ −0.6, a step cut so that no z_i loses more than 60% raises the dual. So the loop
needs no line search, takes no logarithm, and never leaves the domain. A step with no x_i below 0
is a plane that separates 0 from the g_i: it proves that no weights exist.

The draws of a bootstrap are solved together, as a last axis on every array.
"""

from typing import NamedTuple

from jaxqr.core.numerics import Array, namespace, sweeps
from jaxqr.core.status import Status, first_failure
from jaxqr.core.tolerances import tolerances

_MOST_STEPS = 200
_LARGEST_LOSS = 0.6
_LEAST_STARTING_DENOMINATOR = 0.01
# `solve_psd` skips a moment that the others explain but for this share, in float64.
_REDUNDANT = 2.0**-22
# Powers of epsilon: a decrement that has converged, and a z_i that only the hull's edge gives.
_CONVERGED_POWER, _EDGE_POWER = 0.85, -0.33


class ELWeights(NamedTuple):
    weights: Array  # (n,), summing to 1
    multiplier: Array  # λ
    statistic: Array  # 2 Σ c_i log(1 + λ'g_i)
    status: Array
    steps: Array


_Data = tuple[Array, Array]  # the moments (r, n), and base weights that sum to 1


class _State(NamedTuple):
    multiplier: Array
    steps: Array
    converged: Array
    done: Array


def solve_el(g: Array, counts: Array, start: Array | None = None) -> ELWeights:
    """The weights nearest to `counts` under which the rows of g, which is (n, r), average 0."""
    xp = namespace(g, counts)
    # As (r, n), since vector instructions want the long axis last.
    data = g.T, counts / counts.sum()
    multiplier, status, steps = _solve(*xp.stop_gradient((data, start)))
    multiplier = xp.implicit_root(_imbalance, _solve_linear, multiplier, data, status == 0)
    z = _denominators(multiplier, data)
    weights, statistic = data[1] / z, 2 * xp.over_rows(counts, xp.log(z))
    return ELWeights(weights / weights.sum(), multiplier, statistic, status, steps)


def solve_el_draws(moments: Array, counts: Array, start: Array) -> ELWeights:
    """`solve_el` for counts (n, draws) and moments (r, n, draws or 1), with no derivatives."""
    xp, data = namespace(moments, counts), (moments, counts / counts.sum(axis=0, keepdims=True))
    multiplier, status, steps = _solve(data, start)
    weights = data[1] / _denominators(multiplier, data)
    total = xp.where(status == 0, weights.sum(axis=0), xp.nan)
    return ELWeights(weights / total[None], multiplier, None, status, steps)


def _by_row(coefficients: Array, moments: Array) -> Array:
    """Σ_j coefficients_j g_ij."""
    if moments.ndim == 2:
        return coefficients @ moments
    if moments.shape[2] == 1:
        return moments[:, :, 0].T @ coefficients
    return namespace(moments).dots(moments, coefficients[:, None], 0)


def _sums(moments: Array, weights: Array) -> Array:
    """Σ_i w_i g_i."""
    if moments.ndim == 2:
        return namespace(moments, weights).over_rows(moments, weights)
    if moments.shape[2] == 1:
        return moments[:, :, 0] @ weights
    return namespace(moments).dots(moments, weights[None], 1)


def solve_gram(moments: Array, weights: Array, rhs: Array) -> Array:
    """(Σ_i w_i g_i g_i')⁻¹ rhs, skipping redundant moments. For draws, rhs is (r, c, draws)."""
    xp = namespace(moments, weights)
    if moments.ndim == 2:
        return xp.solve_psd(xp.gram(moments.T, weights), rhs)
    rows = moments[:, :, 0].T if moments.shape[2] == 1 else moments
    return sweeps.solve_draws(xp, xp.grams(rows, weights), rhs)


def _denominators(multiplier: Array, data: _Data) -> Array:
    # A row without weight may lie outside the dual's domain.
    z = 1 + _by_row(multiplier, data[0])
    return namespace(z, data[1]).where((data[1] == 0) & (z <= 0), 1, z)


def _imbalance(multiplier: Array, data: _Data) -> Array:
    return _sums(data[0], data[1] / _denominators(multiplier, data))


def _solve_linear(multiplier: Array, data: _Data, rhs: Array) -> Array:
    return -solve_gram(data[0], data[1] / _denominators(multiplier, data) ** 2, rhs)


def _step(state: _State, data: tuple[Array, Array, Array]) -> _State:
    """`live` is 0 for a row without weight, which must never bound a step."""
    moments, shares, live = data
    xp, small = namespace(moments), tolerances(shares.dtype)
    inverse_z = live / (1 + _by_row(state.multiplier, moments) * live)
    weights = shares * inverse_z
    imbalance = _sums(moments, weights)
    rhs = imbalance if shares.ndim == 1 else imbalance[:, None]
    direction = solve_gram(moments, weights * inverse_z, rhs).reshape(imbalance.shape)
    loss = -(_by_row(direction, moments) * inverse_z).min(axis=0)
    # Σ c x², which is about the share of the imbalance that this step leaves.
    decrement = (direction * imbalance).sum(axis=0)
    converged = (decrement <= small.rounding**_CONVERGED_POWER) & (loss <= small.quarter_digits)
    separated = loss <= small.negligible * xp.sqrt(decrement)
    length = _LARGEST_LOSS / xp.maximum(loss, _LARGEST_LOSS)
    done = converged | separated | xp.isnan(loss) | (state.steps + 1 >= _MOST_STEPS)
    return _State(state.multiplier + length[None] * direction, state.steps + 1, converged, done)


def _solve(data: _Data, start: Array | None) -> tuple[Array, Array, Array]:
    (moments, shares), xp = data, namespace(*data)
    draws = shares.shape[1:]
    multiplier, no = xp.zeros((len(moments), *draws), shares.dtype), xp.zeros(draws, bool)
    if start is not None:
        start = xp.asarray(start, shares.dtype) + multiplier
        inside = _denominators(start, data).min(axis=0) > _LEAST_STARTING_DENOMINATOR
        multiplier = xp.where(inside[None], start, multiplier)
    state = _State(multiplier, no.astype(xp.int32), no, no)
    given = moments, shares, (shares > 0).astype(shares.dtype)
    if draws:
        state = xp.iterate_draws(_step, state, given)
    else:
        state = xp.iterate(_step, state, given, work=2 * moments.size + 4 * shares.size)
    return state.multiplier, _status(state, data), state.steps


def _status(state: _State, data: _Data) -> Array:
    """Only the weights themselves can tell success: the steps also shrink as λ runs off."""
    (moments, shares), xp, small = data, namespace(*data), tolerances(data[1].dtype)
    z, sizes = _denominators(state.multiplier, data), abs(moments)
    weights = shares / z
    # Convergence vouches for all but the skipped moments, such as a total kept in single precision.
    allowed = xp.maximum(small.constraint, _REDUNDANT * state.converged.astype(z.dtype))
    balanced = (abs(_sums(moments, weights)) <= allowed[None] * _sums(sizes, weights)).all(axis=0)
    solved = balanced & (abs(weights.sum(axis=0) - 1) <= small.constraint)
    # The root of a negative weight is NaN, so one product tests every input.
    valid = xp.isfinite(_sums(sizes, xp.sqrt(shares))).all(axis=0)
    # With 0 on the hull's edge, λ grows until rounding stalls it.
    unfinished = (state.steps >= _MOST_STEPS) & (z.max(axis=0) < small.rounding**_EDGE_POWER)
    return first_failure(
        (~valid, Status.NOT_FINITE),
        (~solved & unfinished, Status.OUT_OF_STEPS),
        (~solved, Status.INFEASIBLE),
    )
