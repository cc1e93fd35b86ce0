"""Empirical likelihood as a weighting step: the weights that meet auxiliary information."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxqr.core.numerics import Array, namespace, pytree
from jaxqr.runtime.records import ByRow
from jaxqr.weighting.calibration import Calibration, Information, calibrate
from jaxqr.weighting.calibration_draws import calibrate_draws
from jaxqr.weighting.steps import Response, Reweighted, Step, outcome


@pytree
@dataclass(frozen=True)
class EmpiricalLikelihood:
    information: ByRow[Information]

    def fit(self, weights: Array) -> Calibration:
        return calibrate(self.information, weights)

    def redo(self, fitted: Calibration, weights: Array, seeds: Array | None) -> Reweighted:
        return calibrate_draws(self.information, fitted, weights, seeds)

    def size(self, fitted: Calibration) -> int:
        return len(fitted.multiplier)

    def linearised(self, fitted: Calibration, before: Array) -> Response:
        xp, weights, information = namespace(fitted.weights), fitted.weights, self.information
        g = information.moments(information.data, fitted.theta)
        # A weight c / (1 + λ'g) responds to λ through g / (1 + λ'g), not through g alone.
        tilt = xp.where(weights > 0, 1 / (1 + g @ fitted.multiplier), 0)
        precision = xp.invert_psd(xp.gram(g, weights * tilt))[0]
        root, outside = information.outside_root(), precision[:, :0]
        if root is not None or information.profiled:
            slope = information.slopes(fitted.theta, weights)
            outside = outside if root is None else slope @ root
        if information.profiled:
            slope = slope @ information.directions()
            held = (xp.arange(slope.shape[1]) < information.penalised) / fitted.rows
            weighted = precision @ slope
            precision = precision - weighted @ xp.solve_psd(
                slope.T @ weighted + xp.diag(held), weighted.T
            )
        return Response(weights[:, None] * g, tilt[:, None] * (g @ precision), outside)


class Aid(NamedTuple):
    """For the reports on auxiliary information, which is always the last step."""

    information: Information
    calibration: Calibration
    before: Array  # the weights that it was applied to


def aid_in(steps: tuple[Step, ...], fitted: tuple[Any, ...], weights: Array) -> Aid | None:
    if not steps or not isinstance(steps[-1], EmpiricalLikelihood):
        return None
    return Aid(steps[-1].information, fitted[-1], outcome(fitted[:-1], weights).weights)


def steps_of(information: Information | None) -> tuple[Step, ...]:
    return () if information is None else (EmpiricalLikelihood(information),)
