"""A user's own step: any JAX function from columns and weights to weights."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxqr.core.numerics import Array, eager, namespace, pytree
from jaxqr.core.status import Status
from jaxqr.runtime import compiled
from jaxqr.runtime.records import STATIC
from jaxqr.weighting.frozen import Frozen
from jaxqr.weighting.steps import LeftOut, Reweighted


def freeze(function: Any, columns: dict[str, Array], rows: int) -> "CustomStep":
    def as_floats(columns: dict[str, Array], weights: Array) -> Array:
        return jnp.asarray(function(dict(columns), weights), weights.dtype)

    return CustomStep(columns, Frozen(function, as_floats, columns, eager.ones(rows)), rows)


@pytree
@dataclass(frozen=True)
class CustomStep:
    """The function may look across rows, so it never sees padding. Its weights have mean 1."""

    columns: dict[str, Array]
    function: Frozen = field(metadata=STATIC)
    rows: int = field(metadata=STATIC)

    def fit(self, weights: Array) -> Reweighted:
        return _run(_weigh, self, weights)

    def redo(self, fitted: Reweighted, weights: Array, seeds: Array | None) -> Reweighted:
        return _run(_weigh_each, self, weights)

    def size(self, fitted: Reweighted) -> int:
        return 1

    def linearised(self, fitted: Reweighted, before: Array) -> "_Derivative":
        return _Derivative(self, before)


class _Derivative(NamedTuple):
    step: CustomStep
    before: Array

    def pull_back(self, rows: Array, left_out: LeftOut | None) -> tuple[Array, Array]:
        return _run(_pull_back, self.step, self.before, rows).astype(rows.dtype), rows[:0]


def _run(function: Any, step: CustomStep, *arrays: Array) -> Any:
    if namespace(*arrays) is eager:
        return compiled.call(function, (step, *arrays))
    return function(step, *arrays)


def _weigh(step: CustomStep, weights: Array) -> Reweighted:
    own = weights[: step.rows].astype(float)
    found = step.function(step.columns, own / own.mean())
    valid = (found >= 0).all() & (found.sum() > 0) & jnp.isfinite(found).all()
    found = jnp.pad(found / jnp.where(valid, found.sum(), jnp.nan), (0, len(weights) - step.rows))
    return Reweighted(found, jnp.where(valid, 0, jnp.int32(Status.NOT_FINITE)))


def _weigh_each(step: CustomStep, weights: Array) -> Reweighted:
    return jax.vmap(_weigh, (None, -1), -1)(step, weights)


def _pull_back(step: CustomStep, before: Array, rows: Array) -> Array:
    after, gradient = jax.vjp(lambda change: _weigh(step, before * (1 + change))[0], 0 * before)
    per_weight = rows / jnp.where(after > 0, after, 1)[:, None]
    return jax.vmap(gradient, 1, 1)(per_weight)[0]
