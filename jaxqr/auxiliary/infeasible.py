"""Why no weights could meet the auxiliary information."""

import numpy as np

from jaxqr.auxiliary.resolution import Resolved
from jaxqr.core.el import solve_el
from jaxqr.core.status import Status
from jaxqr.errors import JaxqrError
from jaxqr.weighting.calibration import calibrate


def infeasible_error(resolved: Resolved, weights: np.ndarray) -> JaxqrError:
    """Why calibration failed, naming a smallest set of moments that no weights can meet."""
    information, names = resolved.information, np.array(resolved.moment_names)
    remedy = (
        "Check the targets and their units, or use fewer of them; adjusted=True gives weights "
        "that only approach them"
    )
    g, settled = information.moments(information.data, information.theta), ~resolved.open_moments
    low, high = g.min(axis=0), g.max(axis=0)
    one_sided = settled & (low * np.sign(high) >= 0) & (np.abs(low) + np.abs(high) > 0)
    if one_sided.any() and not information.adjusted:
        j = one_sided.argmax()
        return JaxqrError(
            f"{names[j]} is out of the sample's reach: every row lies on one side of its target "
            f"(by {low[j]:.4g} to {high[j]:.4g}), so no weights can meet it. {remedy}"
        )

    with np.errstate(all="ignore"):

        def unreachable(chosen: np.ndarray) -> bool:
            return bool(solve_el(g * chosen, weights).status != Status.OK)

        if not information.adjusted and unreachable(settled):
            for j in np.flatnonzero(settled)[::-1]:
                settled[j] = False
                settled[j] = not unreachable(settled)
            return JaxqrError(
                f"no weights on these {len(g)} rows can meet {_listed(names[settled])} at once: "
                f"together they are out of the sample's reach. {remedy}"
            )
        status = Status(int(calibrate(information, weights).status))

    unknown = _listed([resolved.theta_names[j] for j in information.free] or ["θ"])
    if status == Status.SINGULAR and resolved.guessed:
        return JaxqrError(
            f"the moments do not identify {unknown}: their slopes in θ are zero or dependent. Add "
            f"moments, fix a parameter or change start=; g must be differentiable in an unknown θ"
        )
    if information.free and not resolved.guessed:
        return JaxqrError(
            f"no weights on these {len(g)} rows can meet the published coefficients, whatever "
            f"the values of {unknown}. {remedy}"
        )
    involved = _listed(names[resolved.open_moments] if information.free else names)
    return JaxqrError(
        f"no value of {unknown} was found at which weights can meet {involved}. Check the "
        f"moments, or change start=; adjusted=True gives weights that only approach them"
    )


def _listed(names: np.ndarray | list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
