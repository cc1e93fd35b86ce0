"""Auxiliary information as moment conditions, and the row weights that meet them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxqr.core.el import el_weights
from jaxqr.core.profile import profile_theta
from jaxqr.core.status import Status, first_failure


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Information:
    """The conditions E g(Z, θ) = 0, and what is known of θ.

    A coordinate of θ is known exactly unless `free`, `independent_root` or `shared_root` covers
    it. A root is a (d, m) matrix L whose L L' is the covariance of an outside estimate.
    """

    # (data, theta) -> (n, r), row by row. It must compare equal between calls, or jit recompiles.
    moments: Callable[[Any, Any], Array] = field(metadata={"static": True})
    data: Any  # a pytree whose every leaf has n rows
    theta: Any  # (d,) known values, outside estimates and starting guesses
    independent_root: Any = None  # an estimate from other rows: weighed by its precision
    shared_root: Any = None  # an estimate from rows that include ours: plugged in
    shared_rows: Any = None  # (r,) how many rows that was, by moment; inf for the other moments
    effective_rows: Any = None  # how many independent rows ours are worth; None: Kish's count
    free: tuple[int, ...] = field(default=(), metadata={"static": True})  # unknown coordinates
    adjusted: bool = field(default=False, metadata={"static": True})

    @property
    def penalised(self) -> int:
        """How many of the `directions`, the first ones, an outside estimate holds back."""
        return 0 if self.independent_root is None else self.independent_root.shape[1]

    @property
    def profiled(self) -> bool:
        """Whether the sample has a say in θ."""
        return self.penalised + len(self.free) > 0

    def directions(self) -> Array:
        """The columns along which the sample may move θ: `theta + directions @ shift`."""
        theta = jnp.asarray(self.theta)
        unknown = jnp.eye(theta.shape[0], dtype=theta.dtype)[:, jnp.array(self.free, dtype=int)]
        if self.independent_root is None:
            return unknown
        return jnp.concatenate([self.independent_root, unknown], axis=1)

    def outside_root(self) -> Array | None:
        """A root of the covariance of all the outside estimates, if there are any."""
        roots = [root for root in (self.independent_root, self.shared_root) if root is not None]
        return jnp.concatenate(roots, axis=1) if roots else None


class Calibration(NamedTuple):
    weights: Any  # (n,) summing to 1; NaN unless `status` is OK
    theta: Any  # (d,)
    multiplier: Any  # (r,)
    shift: Any  # how far θ moved along `Information.directions`
    statistic: Any  # −2 log of the likelihood ratio on `rows` rows, with θ's penalty
    rows: Any  # how many independent rows the sample counted for
    status: Any
    out_of_reach: Any  # True where no weights on the given rows met the moments


def kish_rows(weights: Any) -> Any:
    """Kish's effective sample size, (Σw)² / Σw²."""
    return 1 / ((weights / weights.sum()) ** 2).sum()


def calibrate(information: Information, weights: Array) -> Calibration:
    """Empirical likelihood weights, with θ profiled where it is not known.

    The base `weights` may have any scale. The result is differentiable in them and in every
    array of `information`.
    """
    rows = information.effective_rows
    return _calibrate(information, weights, kish_rows(weights) if rows is None else rows, None)


def calibrate_draw(
    information: Information, weights: Array, fitted: Calibration, key: Array
) -> Calibration:
    """`calibrate` for one bootstrap draw, whose `weights` are base weights times counts.

    Every outside estimate is drawn afresh, so that its noise reaches the intervals. A draw that
    cannot reach the moments fails and is left out: the draws that barely reach them lean on few
    rows and are spread widely enough to keep the coverage (docs/coverage.md).
    """
    theta = jnp.asarray(information.theta)
    if information.free:
        free = jnp.array(information.free)
        theta = theta.at[free].set(jnp.asarray(fitted.theta)[free])
    root = information.outside_root()
    if root is not None:
        theta = theta + root @ jax.random.normal(key, root.shape[1:], theta.dtype)
    return _calibrate(replace(information, theta=theta), weights, fitted.rows, fitted.multiplier)


def _calibrate(
    information: Information, weights: Array, rows: Array, multiplier: Array | None
) -> Calibration:
    counts = weights * (rows / weights.sum())
    moments, data, theta = information.moments, information.data, jnp.asarray(information.theta)
    if information.adjusted:
        moments, data = partial(_with_pseudo_row, moments), (data, counts)
        counts = jnp.append(counts, jnp.ones_like(counts[0]))

    shift, searched = jnp.zeros_like(theta[:0]), jnp.int32(Status.OK)
    if information.profiled:
        theta, shift, multiplier, searched, _ = profile_theta(
            moments, data, theta, counts, information.directions(), information.penalised
        )
    solution = el_weights(moments(data, theta), counts, start=multiplier)
    status = first_failure((searched != 0, searched), (solution.status != 0, solution.status))

    calibrated = solution.weights
    if information.adjusted:
        calibrated = calibrated[:-1] / calibrated[:-1].sum()
    return Calibration(
        weights=calibrated,
        theta=theta,
        multiplier=solution.multiplier,
        shift=shift,
        statistic=solution.statistic + jnp.sum(shift[: information.penalised] ** 2),
        rows=rows,
        status=status,
        out_of_reach=status == Status.INFEASIBLE,
    )


def _with_pseudo_row(moments: Callable, data: tuple[Any, Array], theta: Array) -> Array:
    """Chen, Variyath and Abraham's extra point, which puts 0 inside the convex hull."""
    columns, counts = data
    g, rows = moments(columns, theta), counts.sum()
    return jnp.vstack([g, -jnp.maximum(1, jnp.log(rows) / 2) * (counts @ g) / rows])


def regression_moments(data: tuple[Array, Array, Array], theta: Array) -> Array:
    """The normal equations of least squares. The instruments span the design's columns."""
    instruments, design, y = data
    return instruments * (y - design @ theta)[:, None]


def regression_information(
    Z: Array, y: Array, coef: Array, cov: Array | None, *, includes_sample: bool
) -> Information:
    """Least-squares coefficients of `y` on `Z`, intercept column included, known from outside.

    `cov` is their covariance, positive definite; None takes them as exact.
    """
    information = Information(regression_moments, (Z, Z, y), coef)
    if cov is None:
        return information
    root = jnp.linalg.cholesky(cov)
    if includes_sample:
        return replace(information, shared_root=root)
    return replace(information, independent_root=root)
