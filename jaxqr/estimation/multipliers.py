"""The multiplier bootstrap: exponential weights, of which most are never drawn.

The loss is linear in the units that have no row near the fit, so a draw needs only their weighted
sum of scores. That sum is drawn at once from its normal law. Weighting steps and strata enter to
first order, as corrections to the units' scores.
"""

from typing import NamedTuple

import numpy as np

from jaxqr.core.numerics import Array, eager, namespace, noise
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.estimation.strata import within_strata
from jaxqr.weighting.steps import pull_back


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
    problem: Problem, fit: Estimate, scores: np.ndarray, transform: np.ndarray, own: np.ndarray
) -> Multipliers:
    """For the gradient `transform` @ Σ scores, with multipliers for the `own` units."""
    sampling, dtype, gradient = problem.sampling, scores.dtype, scores.sum(axis=0, dtype=float)
    scores, outside = pull_back(problem.steps, fit.steps, problem.weights, scores)
    influences = unit_totals(scores, sampling.clusters)
    if sampling.strata is not None:
        sampled = sampling.stratified(problem.weights)
        influences = np.where(
            sampled.live[: len(influences), None], within_strata(influences, sampled), 0
        )

    covariance = outside.T @ outside.astype(float)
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
