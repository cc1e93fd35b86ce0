"""The multiplier bootstrap: exponential weights, of which most are never drawn.

The loss is linear in the units that have no row near the fit, so a draw needs only their weighted
sum of scores. That sum is drawn at once from its normal law. Calibration and strata enter to first
order, as corrections to the units' scores.
"""

from typing import NamedTuple

import numpy as np

from jaxqr.core.numerics import Array, eager, namespace, noise
from jaxqr.estimation.resamples import Sampling
from jaxqr.estimation.survey import unit_codes, units_of, within_strata
from jaxqr.weighting.draws import Response


class Multipliers(NamedTuple):
    units: Array  # those that get a multiplier of their own, and one more that stands for the rest
    influences: Array  # (units, size) on the gradient; 0 for that last one
    root: Array  # (size, size) of the covariance of all else that moves the gradient
    centre: Array  # (size,) the gradient with multipliers of 0

    def draw(self, seeds: Array) -> tuple[Array, Array]:
        """The units' factors, of which the last are 1, and the draws' gradients."""
        factors = noise.quick_exponentials(seeds, self.units)
        factors = namespace(factors).overwrite(factors, -1, 1)
        own = self.influences.T @ factors.astype(self.influences.dtype, copy=False)
        return factors, self.centre[:, None] + own + self.root @ noise.normals(
            seeds, len(self.root)
        )


def unit_totals(values: np.ndarray, clusters: np.ndarray | None) -> np.ndarray:
    """Of values (n, size), whose columns should each be contiguous."""
    if clusters is None:
        return values
    return np.array([np.bincount(clusters, column) for column in values.T], values.dtype).T


def multipliers(
    sampling: Sampling,
    scores: np.ndarray,
    transform: np.ndarray,
    own: np.ndarray,
    response: Response | None,
) -> Multipliers:
    """For the gradient `transform` @ Σ scores, with multipliers for the `own` units."""
    (weights, clusters, survey), dtype = sampling, scores.dtype
    influences, outside = unit_totals(scores, clusters), np.zeros((len(transform), 0))
    gradient = influences.sum(axis=0)
    if response is not None:
        effects = response.response.T.astype(dtype) @ scores
        taken = effects.T @ unit_totals(response.moments.astype(dtype), clusters).T
        influences, outside = influences - taken.T, -effects.T @ response.outside
    if survey is not None and survey.strata is not None:
        sampled = units_of(survey, unit_codes(weights, clusters), weights, len(influences))
        influences = np.where(
            sampled.live[: len(influences), None], within_strata(influences, sampled), 0
        )

    covariance = outside @ outside.T
    if not own.all():
        covariance += eager.gram(influences, (~own).astype(dtype))
    values, axes = np.linalg.eigh(transform @ covariance @ transform.T)
    root = (axes * np.sqrt(values.clip(0))) @ axes.T
    units = np.append(np.flatnonzero(own), 0)
    influences = transform.astype(dtype) @ influences.T.take(units, axis=1).astype(
        dtype, copy=False
    )
    influences[:, -1] = 0
    return Multipliers(units, influences.T, root, transform @ gradient - influences.sum(axis=1))
