"""What is to be estimated, and what comes back."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import jax

from jaxqr.estimation.information import Calibration, Information

# NumPy arrays on the host, JAX arrays under a transform.
Values = Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """One regression. Rows of zero weight count for nothing, so they serve as padding.

    Coefficients travel as one flat vector, and covariances follow its order: `[b_1 … b_K, β]`
    for a composite fit, `[b_1, β_1, b_2, β_2, …]` for separate levels.
    """

    X: Values  # (n, p), without an intercept column
    y: Values  # (n,)
    taus: Values  # (K,), increasing
    weights: Values  # (n,) base weights, on any scale
    bandwidth: Values = 0.0  # read only where `smoothing` is "given"
    clusters: Values | None = None  # (n,) integer codes 0 … G − 1
    information: Information | None = None
    composite: bool = field(default=False, metadata={"static": True})
    intercept: bool = field(default=True, metadata={"static": True})
    smoothing: Literal["exact", "auto", "given"] = field(default="exact", metadata={"static": True})
    kernel: str = field(default="logistic", metadata={"static": True})
    # A promise that X's columns lie around 0, which spares the solvers a copy of X.
    centred: bool = field(default=False, metadata={"static": True})

    def split(self, coefficients: Values) -> tuple[Values, Values]:
        """Intercepts (…, K) and slopes (…, K, p) of flat coefficients (…, size)."""
        xp = coefficients.__array_namespace__()
        lead, levels, p = coefficients.shape[:-1], self.taus.shape[0], self.X.shape[1]
        if self.composite:
            slopes = xp.broadcast_to(coefficients[..., None, levels:], (*lead, levels, p))
            return coefficients[..., :levels], slopes
        table = coefficients.reshape(*lead, levels, p + self.intercept)
        if self.intercept:
            return table[..., 0], table[..., 1:]
        return xp.zeros_like(table[..., 0]), table

    def join(self, intercepts: Values, slopes: Values) -> Values:
        """The inverse of `split`."""
        xp = slopes.__array_namespace__()
        if self.composite:
            return xp.concat([intercepts, slopes[..., 0, :]], axis=-1)
        table = xp.concat([intercepts[..., None], slopes], axis=-1) if self.intercept else slopes
        return table.reshape(*table.shape[:-2], table.shape[-2] * table.shape[-1])


class Estimate(NamedTuple):
    coefficients: Values  # flat; NaN unless `status` is OK
    weights: Values  # (n,) the weights that were fitted with, summing to 1
    bandwidth: Values  # 0 for an exact fit
    scale: Values  # a robust scale of the residuals
    unique: Values  # (K,) False where an exact optimum may be one of many
    status: Values
    calibration: Calibration | None


class Draws(NamedTuple):
    coefficients: Values  # (draws, size); NaN where `status` is not OK
    status: Values  # (draws,)
    out_of_reach: Values  # (draws,) True where the resample had no empirical likelihood weights
