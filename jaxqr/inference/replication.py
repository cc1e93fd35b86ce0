"""The covariance from refits on a survey's replicate weights."""

import numpy as np

from jaxqr.core.status import Status
from jaxqr.errors import JaxqrError
from jaxqr.estimation.driver import Solution
from jaxqr.estimation.resamples import REPLICATES
from jaxqr.estimation.resampling import run_bootstrap
from jaxqr.estimation.survey import replicate_deviations


def replicate_covariance(solution: Solution) -> np.ndarray:
    """Each replicate is calibrated afresh. It leaves out the noise of any outside estimate."""
    survey = solution.problem.survey
    assert survey is not None and survey.scales is not None  # noqa: PT018
    refits = run_bootstrap(solution, len(survey.scales), 0, REPLICATES)[0]
    # The replicates that fail are those that move the fit most, so none can be left out.
    if (failed := np.flatnonzero(refits.status)).size:
        lost = refits.status[failed[0]] == Status.SINGULAR
        cause = "it loses a rare column" if lost else Status(int(refits.status[failed[0]])).remedy
        if not survey.replicates[:, failed[0]].any():  # type: ignore[index]
            cause = "it gives no weight to any row that is used"
        raise JaxqrError(
            f"{failed.size} of {len(refits.status)} replicates have no fit, first number "
            f"{failed[0] + 1}: {cause}; se='sandwich' uses the same weights without refitting"
        )
    deviations = replicate_deviations(refits.coefficients - solution.estimate.coefficients, survey)
    return deviations.T @ deviations
