"""A TOML study's estimators that use some of the columns, and the statistics that judge them.

A penalised path changes its shapes as it goes, so it cannot be traced. `begin` is the traced part
of a replicate, and `finish` adds the penalised fits on the host.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxqr.core.numerics import namespace
from jaxqr.core.status import Status
from jaxqr.errors import JaxqrError
from jaxqr.study import replicate
from jaxqr.study.config import Config
from jaxqr.study.outcomes import Outcome, StudyLayout
from jaxqr.study.untraced import UNTRACED_BYTES, fit_by_api, slopes_of
from jaxqr.weighting.calibration import calibrate


def begin(
    config: Config, shape: replicate.Shape, cell: replicate.Cell, data_key: Array, key: Array
) -> tuple[dict[str, Outcome], tuple]:
    """The outcomes of the estimators without a penalty, and the sample for the others."""
    X, y, weights, information = replicate.draw_sample(config, shape, cell, data_key)
    true_columns, outcomes = np.flatnonzero(config.design.slopes), {}
    for oracle in False, True:
        group = [e for e in config.singles if not e.penalty and bool(e.oracle) == oracle]
        sample = X[:, true_columns] if oracle else X, y, weights, information
        found = replicate.apply(group, config.bootstrap, config.confidence, key, *sample)
        for each, outcome in zip(group, found, strict=True):
            if oracle:
                slopes = jnp.zeros(X.shape[1]).at[true_columns].set(outcome.estimate)
                outcome = outcome._replace(estimate=slopes)
            outcomes[each.label] = outcome
    aided = any(each.aided and each.penalty for each in config.estimators)
    calibration = calibrate(information, weights) if information and aided else None
    return outcomes, (X, y, weights, calibration)


def finish(config: Config, key: Array, known: dict[str, Outcome], sample: tuple) -> list[Outcome]:
    outcomes, unknown = dict(known), np.full(len(config.design.slopes), np.nan)
    for each in (each for each in config.singles if each.penalty):
        (X, y, weights), calibration = map(np.asarray, sample[:3]), sample[3]
        if each.aided and calibration.status:
            outcomes[each.label] = Outcome(unknown, status=calibration.status)
            continue
        rows, shares = weights > 0, np.asarray(calibration.weights) if each.aided else weights
        try:
            fit = fit_by_api(each, key, X[rows], y[rows], weights=shares[rows])
            outcomes[each.label] = Outcome(slopes_of(each, fit))
        except JaxqrError:
            outcomes[each.label] = Outcome(unknown, status=int(Status.NOT_FINITE))
    return [outcomes[each.label] for each in config.singles]


def footprint(config: Config, shape: replicate.Shape) -> tuple[int, int]:
    work, memory = replicate.footprint(config, shape)
    return max(work, UNTRACED_BYTES * any(each.penalty for each in config.estimators)), memory


def with_extras(layout: StudyLayout, config: Config) -> StudyLayout:
    tested = [layout.terms * bool(each.tests) for each in config.singles]
    if any(tested):
        null = [[0.0] * len(layout.terms)] * len(layout.cells)
        layout = layout._replace(null=null, alpha=round(1 - config.confidence, 12))
    elif not config.reported:
        return layout
    extras = [{"std_error": t, "pvalue": t, "statistics": config.reported} for t in tested]
    return layout._replace(extras=extras)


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
            "right_selections": (selected & true).sum(),
            "wrong_selections": (selected & ~true).sum(),
            "true_model": (selected == true).all(),
        }
        return outcome._replace(statistics=xp.array([values[n] for n in config.reported], float))

    return list(map(judged, outcomes, xp.asarray(truth)[law]))
