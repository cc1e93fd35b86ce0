"""Auxiliary information as moment conditions, and the row weights that meet them."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from jaxqr.core.el import solve_el
from jaxqr.core.numerics import Array, namespace, pytree
from jaxqr.core.profile import MomentFunction, slopes, solve_profile
from jaxqr.core.status import Status, first_failure
from jaxqr.core.weighted import effective_size
from jaxqr.runtime.records import STATIC, ByRow
from jaxqr.weighting.moments import AdjustedMoments, RegressionMoments


@pytree
@dataclass(frozen=True)
class Information:
    """The conditions E g(Z, θ) = 0, and what is known of θ.

    A coordinate of θ is known exactly unless `free`, `independent_root` or `shared_root` covers
    it. A root is a (d, m) matrix L whose L L' is the covariance of an outside estimate.
    """

    # It must compare equal between calls, or jit recompiles.
    moments: MomentFunction = field(metadata=STATIC)
    data: ByRow[Any]
    theta: Any  # (d,) known values, outside estimates and starting guesses
    independent_root: Any = None  # an estimate from other rows: weighed by its precision
    shared_root: Any = None  # an estimate from rows that include ours: plugged in
    shared_rows: Any = None  # (r,) how many rows that was, by moment; inf for the other moments
    effective_rows: Any = None  # how many independent rows ours are worth; None: Kish's count
    free: tuple[int, ...] = field(default=(), metadata=STATIC)  # unknown coordinates
    adjusted: bool = field(default=False, metadata=STATIC)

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
        unknown = np.eye(self.theta.shape[0], dtype=self.theta.dtype)[:, list(self.free)]
        if self.independent_root is None:
            return unknown
        return namespace(self.independent_root).concatenate(
            [self.independent_root, unknown], axis=1
        )

    def outside_root(self) -> Array | None:
        """A root of the covariance of all the outside estimates, if there are any."""
        roots = [root for root in (self.independent_root, self.shared_root) if root is not None]
        return namespace(*roots).concatenate(roots, axis=1) if roots else None

    def slopes(self, theta: Array, weights: Array) -> Array:
        """Σ w_i ∂g_i/∂θ."""
        return slopes(self.moments, self.data, theta, weights)


class Calibration(NamedTuple):
    weights: Any  # (n,) summing to 1; NaN unless `status` is OK
    theta: Any  # (d,)
    multiplier: Any  # (r,)
    shift: Any  # how far θ moved along `Information.directions`
    statistic: Any  # −2 log of the likelihood ratio on `rows` rows, with θ's penalty
    rows: Any  # how many independent rows the sample counted for
    status: Any


def calibrate(information: Information, weights: Array) -> Calibration:
    """Empirical likelihood weights, with θ profiled where it is not known.

    The base `weights` may have any scale. The result is differentiable in them and in every
    array of `information`.
    """
    rows = information.effective_rows
    return _calibrate(information, weights, effective_size(weights) if rows is None else rows, None)


def calibrate_draw(
    information: Information, weights: Array, fitted: Calibration, theta: Array
) -> Calibration:
    """`calibrate` for one bootstrap draw, in which the outside figures are `theta`."""
    return _calibrate(replace(information, theta=theta), weights, fitted.rows, fitted.multiplier)


def _calibrate(
    information: Information, weights: Array, rows: Array, multiplier: Array | None
) -> Calibration:
    xp, counts = namespace(weights, information.theta), weights * (rows / weights.sum())
    moments, data, theta = information.moments, information.data, xp.asarray(information.theta)
    if information.adjusted:
        moments, data = AdjustedMoments(moments), (data, counts)
        counts = xp.append(counts, xp.ones_like(counts[0]))

    shift, searched = xp.zeros_like(theta[:0]), xp.int32(Status.OK)
    if information.profiled:
        theta, shift, multiplier, searched, _ = solve_profile(
            moments, data, theta, counts, information.directions(), information.penalised
        )
    solution = solve_el(moments(data, theta), counts, multiplier)
    status = first_failure((searched != 0, searched), (solution.status != 0, solution.status))

    calibrated = solution.weights
    if information.adjusted:
        calibrated = calibrated[:-1] / calibrated[:-1].sum()
    return Calibration(
        weights=calibrated,
        theta=theta,
        multiplier=solution.multiplier,
        shift=shift,
        statistic=solution.statistic + xp.sum(shift[: information.penalised] ** 2),
        rows=rows,
        status=status,
    )


def regression_information(
    Z: Array, y: Array, coef: Array, cov: Array | None, *, includes_sample: bool
) -> Information:
    """Least-squares coefficients of `y` on `Z`, intercept column included, known from outside.

    `cov` is their covariance, positive definite; None takes them as exact.
    """
    information = Information(RegressionMoments(), (Z, Z, y), coef)
    if cov is None:
        return information
    root = namespace(cov).linalg.cholesky(cov)
    if includes_sample:
        return replace(information, shared_root=root)
    return replace(information, independent_root=root)
