"""The statistics by which a TOML study judges an estimate of all the slopes."""

from typing import Any

import numpy as np
from jax import Array

from jaxqr.core.numerics import namespace
from jaxqr.study.config import Config
from jaxqr.study.outcomes import Outcome


def with_statistics(
    config: Config, outcomes: list[Outcome], truth: np.ndarray, law: Any
) -> list[Outcome]:
    """`truth` is by law, estimator and term."""
    if not config.reported:
        return outcomes
    xp, covariance = namespace(law), config.design.x_covariance

    def judged(outcome: Outcome, slopes: Array) -> Outcome:
        estimate = xp.asarray(outcome.estimate)
        error, selected, true = estimate - slopes, estimate != 0, slopes != 0
        values = {
            "model_error": error @ covariance @ error,
            "relative_bias": error @ slopes / (slopes @ slopes),
            "right_selections": (selected & true).sum(),
            "wrong_selections": (selected & ~true).sum(),
            "true_model": (selected == true).all(),
        }
        return outcome._replace(statistics=xp.array([values[n] for n in config.reported], float))

    return list(map(judged, outcomes, xp.asarray(truth)[law]))
