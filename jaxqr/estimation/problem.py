"""What is to be estimated, and what comes back."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxqr.core.numerics import Array, namespace, pytree
from jaxqr.estimation.options import Smoothing
from jaxqr.estimation.sampling import INDEPENDENT, Sampling
from jaxqr.runtime.records import STATIC, ByRow, ZeroPadded
from jaxqr.weighting.steps import Step


@pytree
@dataclass(frozen=True)
class Problem:
    """One regression. Rows of zero weight count for nothing, so they serve as padding.

    Coefficients travel as one flat vector, and covariances follow its order: `[b_1 … b_K, β]`
    for a composite fit, `[b_1, β_1, b_2, β_2, …]` for separate levels.
    """

    X: ByRow[Array]  # (n, p), without an intercept column
    y: ByRow[Array]
    taus: Array  # (K,), increasing
    weights: ZeroPadded[Array]  # the base weights, on any scale
    bandwidth: Array = 0.0  # read only where `smoothing` is "given"
    sampling: ByRow[Sampling] = INDEPENDENT
    steps: ByRow[tuple[Step, ...]] = ()  # from the base weights to those that are fitted with
    level_weights: Array | None = None  # (K,) of a composite fit, with mean 1
    composite: bool = field(default=False, metadata=STATIC)
    intercept: bool = field(default=True, metadata=STATIC)
    smoothing: Smoothing = field(default="exact", metadata=STATIC)
    kernel: str = field(default="logistic", metadata=STATIC)
    # A promise that X's columns lie around 0, which spares the solvers a copy of X.
    centred: bool = field(default=False, metadata=STATIC)
    factor: ByRow[Array | None] = None  # codes of a factor whose levels each have an effect
    observed: ByRow[Array | None] = None  # False where y is censored
    left_censored: bool = field(default=False, metadata=STATIC)

    def split(self, coefficients: Array) -> tuple[Array, Array]:
        """Intercepts (…, K) and slopes (…, K, p) of flat coefficients (…, size)."""
        xp = namespace(coefficients)
        lead, levels, p = coefficients.shape[:-1], self.taus.shape[0], self.X.shape[1]
        if self.composite:
            slopes = xp.broadcast_to(coefficients[..., None, levels:], (*lead, levels, p))
            return coefficients[..., :levels], slopes
        table = coefficients.reshape(*lead, levels, p + self.intercept)
        if self.intercept:
            return table[..., 0], table[..., 1:]
        return xp.zeros((*lead, levels), table.dtype), table

    def join(self, intercepts: Array, slopes: Array) -> Array:
        """The inverse of `split`."""
        xp = namespace(slopes)
        if self.composite:
            return xp.concat([intercepts, slopes[..., 0, :]], axis=-1)
        table = xp.concat([intercepts[..., None], slopes], axis=-1) if self.intercept else slopes
        return table.reshape(*table.shape[:-2], table.shape[-2] * table.shape[-1])


class Estimate(NamedTuple):
    coefficients: Array  # flat; NaN unless `status` is OK
    weights: Array  # (n,) the weights that were fitted with, summing to 1
    bandwidth: Array  # 0 for an exact fit
    scale: Array  # a robust scale of the residuals
    unique: Array  # (K,) False where an exact optimum may be one of many
    status: Array
    steps: tuple[Any, ...] = ()  # the result of each of the problem's
    # (K,) the intercepts that the smoothed composite loss chose, less the exact ones reported
    smoothing_shifts: Array = 0.0
    effects: Array | None = None  # (levels of the factor, K), or one column for a composite fit


class Draws(NamedTuple):
    coefficients: Array  # (draws, size); NaN where `status` is not OK
    status: Array  # (draws,)
    out_of_reach: Array  # (draws,) True where the resample had no empirical likelihood weights
