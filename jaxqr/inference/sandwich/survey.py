"""What strata or replicate weights make of the totals of the sampled units' effects."""

from typing import NamedTuple

from jaxqr.core.numerics import Array, namespace
from jaxqr.core.tolerances import tolerances
from jaxqr.estimation.problem import Problem
from jaxqr.estimation.survey import (
    Survey,
    Units,
    across_replicates,
    unit_codes,
    units_of,
    within_strata,
)
from jaxqr.inference.sandwich.clusters import Clusters


class Contrasts(NamedTuple):
    """A linear map from the units' totals to rows whose products sum to the design's variance."""

    survey: Survey
    groups: Clusters  # the units: clusters, or else rows
    units: Units | None  # with strata

    def __call__(self, totals: Array) -> Array:
        if self.units is None:
            return across_replicates(totals, self.survey)
        return within_strata(totals, self.units)

    def design_effects(self, totals: Array) -> Array:
        """Each column's variance over that of independent units."""
        tiny = tolerances(totals.dtype).underflow
        return ((self(totals) ** 2).sum(axis=0) + tiny) / ((totals**2).sum(axis=0) + tiny)

    def noise(self, contrasts: Array) -> Array:
        """The relative variance that estimating the strata's means adds to each sum of squares."""
        if self.units is None:
            return 0 * contrasts[0]
        xp, (stratum, _, peers) = namespace(contrasts), (u[: len(contrasts)] for u in self.units)
        squares = contrasts**2
        shares = squares / (squares.sum(axis=0) + tolerances(squares.dtype).underflow)[None, :]
        by_stratum = xp.group_sums(shares, stratum, shares.shape[0])[stratum]
        return 2 / (peers * (peers + 1)) @ (shares * by_stratum)


def contrasts_of(problem: Problem) -> Contrasts | None:
    survey = problem.survey
    if survey is None or (survey.strata is None and survey.replicates is None):
        return None
    codes = unit_codes(problem.weights, problem.clusters)
    groups = Clusters(codes, namespace(codes).group_count(codes))
    if survey.strata is None:
        return Contrasts(survey, groups, None)
    return Contrasts(survey, groups, units_of(survey, codes, problem.weights, groups.slots))
