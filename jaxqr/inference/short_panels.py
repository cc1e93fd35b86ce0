"""How far the effects of short units may have biased the slopes.

An effect is a quantile of its unit's T rows, and those tell levels apart only to about 1 / T. So
the slopes belong to some level near τ, and not to τ itself. Let Δ be the change in the slopes from
τ − 1/T to τ + 1/T. It is 0 where the regressors only shift the errors, and then there is no bias.
Otherwise the true slopes lie about ((2τ − 1) / m ± 1/4) Δ from the estimate, where a unit has
m = T min(τ, 1 − τ) rows beyond τ. The first part draws outer levels towards the centre. The second
is half a step of 1 / T either way, and holds what skewness does.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxqr.core.data import weigh_levels
from jaxqr.core.tolerances import tolerances
from jaxqr.estimation.effects.driver import fit_effects
from jaxqr.estimation.solution import Solution

_FEWEST_ROWS = 3  # with two, every level has the same slopes
_HALF_STEP = 1 / 4  # of Δ, which spans two steps


class Bias(NamedTuple):
    """The true coefficients lie near estimate + centre + t @ spans, for some t in [−1, 1]."""

    centre: np.ndarray  # (q,)
    spans: np.ndarray  # (lines, q)

    def combined(self, matrix: np.ndarray) -> "Bias":
        return Bias(matrix @ self.centre, self.spans @ matrix.T)


def short_panel_bias(solution: Solution) -> tuple[Bias, list[str]]:
    """The bias, and for each coefficient the reason why it is unknown, or ""."""
    problem, fit = solution.problem, solution.absorbed
    sizes, p, taus = fit.panel.groups.sizes, problem.X.shape[1], problem.taus
    if problem.composite:
        taus = weigh_levels(problem.level_weights, taus).mean(keepdims=True)
    rows, size = round(sizes.mean()), len(fit.estimate.coefficients)
    beyond = rows * np.minimum(taus, 1 - taus)
    known = (beyond >= 1 - tolerances(np.float64).half_digits) & (rows >= _FEWEST_ROWS)
    centre, spans, reasons = np.zeros(size), np.zeros((len(taus), size)), [""] * size
    for line, tau in enumerate(taus):
        own = slice(size - (len(taus) - line) * p, size - (len(taus) - line - 1) * p)
        if not known[line]:
            reasons[own] = [_too_short(tau, rows)] * p
            continue
        levels = np.clip(tau + np.array([-1, 1]) / rows, 0.5 / rows, 1 - 0.5 / rows)
        near = replace(problem, taus=levels, composite=False, intercept=False, level_weights=None)
        lower, upper = fit_effects(
            near, solution.arranged, fit.estimate.weights
        ).estimate.coefficients.reshape(2, p)
        outward = (2 * tau - 1) / beyond[line]
        least, most = min(outward - _HALF_STEP, 0), max(outward + _HALF_STEP, 0)
        centre[own], spans[line, own] = np.outer([most + least, most - least], upper - lower) / 2
    return Bias(centre, spans), reasons


def _too_short(tau: float, rows: int) -> str:
    if rows < _FEWEST_ROWS:
        return (
            f"a unit typically has {rows} rows, and it takes {_FEWEST_ROWS} to show how far the "
            f"effects bias the slopes; if the regressors only shift the errors, there is no bias "
            f"and the standard errors serve"
        )
    least = np.ceil(1000 / rows) / 1000
    return (
        f"at tau = {tau:g} a typical unit of {rows} rows has none beyond the fit, so the slopes "
        f"may be biased by any amount; levels from {least:g} to {1 - least:g} would serve"
    )
