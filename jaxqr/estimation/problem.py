"""What is to be estimated, and what comes back."""

from dataclasses import dataclass, field
from typing import NamedTuple

from jaxqr.core.numerics import Array, namespace, pytree
from jaxqr.estimation.options import Smoothing
from jaxqr.estimation.survey import Survey
from jaxqr.weighting.calibration import Calibration, Information


@pytree
@dataclass(frozen=True)
class Problem:
    """One regression. Rows of zero weight count for nothing, so they serve as padding.

    Coefficients travel as one flat vector, and covariances follow its order: `[b_1 … b_K, β]`
    for a composite fit, `[b_1, β_1, b_2, β_2, …]` for separate levels.
    """

    X: Array  # (n, p), without an intercept column
    y: Array  # (n,)
    taus: Array  # (K,), increasing
    weights: Array  # (n,) base weights, on any scale
    bandwidth: Array = 0.0  # read only where `smoothing` is "given"
    clusters: Array | None = None  # (n,) integer codes 0 … G − 1
    information: Information | None = None
    level_weights: Array | None = None  # (K,) of a composite fit, with mean 1
    composite: bool = field(default=False, metadata={"static": True})
    intercept: bool = field(default=True, metadata={"static": True})
    smoothing: Smoothing = field(default="exact", metadata={"static": True})
    kernel: str = field(default="logistic", metadata={"static": True})
    # A promise that X's columns lie around 0, which spares the solvers a copy of X.
    centred: bool = field(default=False, metadata={"static": True})
    survey: Survey | None = None
    factor: Array | None = None  # (n,) codes of a factor whose levels each have an effect

    @property
    def sampling(self) -> Survey:
        return self.design._replace(clusters=self.clusters)

    @property
    def design(self) -> Survey:
        """The `survey`, or one with nothing in it."""
        return self.survey or Survey()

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
    calibration: Calibration | None
    # (K,) the intercepts that the smoothed composite loss chose, less the exact ones reported
    smoothing_shifts: Array = 0.0
    effects: Array | None = None  # (levels of the factor, K), or one column for a composite fit


class Draws(NamedTuple):
    coefficients: Array  # (draws, size); NaN where `status` is not OK
    status: Array  # (draws,)
    out_of_reach: Array  # (draws,) True where the resample had no empirical likelihood weights
