"""What `rq` and `cqr` return for `y ~ x | firm`."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from jaxqr.core.numerics import eager
from jaxqr.errors import JaxqrError
from jaxqr.estimation.driver import Solution
from jaxqr.estimation.effects import driver
from jaxqr.estimation.effects.driver import Absorbed, Arranged
from jaxqr.estimation.problem import Draws, Problem
from jaxqr.inference.effects.covariance import effects_sandwich
from jaxqr.inference.effects.curvature import extra_zeros
from jaxqr.inference.residuals import pseudo_r_squared
from jaxqr.inference.sandwich.assembly import Sandwich
from jaxqr.inputs.sample import Sample
from jaxqr.results import refusals
from jaxqr.results.effects.naming import factor_levels, factor_name
from jaxqr.results.fit import Fit
from jaxqr.results.layout import Layout
from jaxqr.results.uncertainty import Settings, Uncertainty, assess

_NO_INTERCEPT_ERRORS = (
    "the intercepts are quantiles of residuals from estimated effects, which shrinks them by more "
    "than a standard error would show"
)


class EffectsFit(Fit):
    """A fit with an effect for each level of a factor. `params` holds the slopes alone."""

    def __init__(
        self,
        sample: Sample,
        problem: Problem,
        arranged: Arranged,
        absorbed: Absorbed,
        settings: Settings,
        several: bool,
    ) -> None:
        assert sample.absorption is not None
        self.sample, self._codes = replace(sample, absorption=None), sample.absorption.codes
        self.problem, self.estimate, self._effects = problem, absorbed.estimate, absorbed.effects.T
        self._settings, self._theta_names = settings, []
        self.layout = Layout(sample.design.terms, problem.taus, problem.composite, several)
        vars(self).update(_arranged=arranged, _absorbed=absorbed)

    @cached_property
    def _arranged(self) -> Arranged:
        return driver.arrange(self.problem, self._codes)

    @cached_property
    def _absorbed(self) -> Absorbed:
        return driver.fit_effects(self.problem, self._arranged)

    @property
    def solution(self) -> Solution:  # type: ignore[override]
        """Whatever works on the columns alone would leave the effects out."""
        self._refuse("this")

    def _refuse(self, what: str) -> NoReturn:
        raise JaxqrError(
            f"{what} is not available with the effects of {factor_name(self.sample.design)!r}; "
            f"if the factor has few enough levels, write it as a term"
        )

    # The estimate

    @property
    def effects(self) -> pd.Series | pd.DataFrame:
        """Each level's effect, or levels by τ. In `cqr` they average 0 over the weighted rows."""
        levels = factor_levels(self.sample.design)
        if self.problem.composite:
            return pd.Series(self._effects[:, 0], levels, copy=True)
        return self.layout.by_level(self._effects.copy(), levels)

    def _effects_at(self, data: Any) -> np.ndarray:
        design: Any = self.sample.design
        return (
            self._effects[self._codes] if data is None else design.effects_at(data, self._effects)
        )

    @property
    def _qualifier(self) -> str:
        return f", {len(self._effects):,} effects of {factor_name(self.sample.design)}"

    @property
    def _shares_explained(self) -> np.ndarray:
        problem, shares = self.problem, []
        intercepts, slopes = problem.split(self.estimate.coefficients)
        for line, taus in enumerate(driver.shared_levels(problem)):
            fitted = problem.X @ slopes[line] + self._effects[self._codes, line]
            whole = replace(problem, X=fitted[:, None], taus=taus, composite=True)
            coefficients = np.append(intercepts[: len(taus)], 1)
            shares.append(pseudo_r_squared(whole, coefficients, self.estimate.weights))
        return np.concatenate(shares)

    # Inference

    @cached_property
    def uncertainty(self) -> Uncertainty:
        problem, levels = self.problem, len(self.taus) * self.problem.composite
        absorbed, p = self._absorbed, problem.X.shape[1]
        ties = np.array([extra_zeros(absorbed.panel, line) for line in absorbed.lines])
        ties = ties.repeat(levels) // levels if levels else ties
        spare = self.nobs - len(self._effects) - p
        reasons = refusals.beside_effects(problem, ties, spare)
        reasons[:levels] = [reason or _NO_INTERCEPT_ERRORS for reason in reasons[:levels]]
        problem = replace(problem, y=problem.y - self._effects[self._codes, 0])
        unstaged: Any = Solution(problem, self.estimate, *3 * [None])  # type: ignore[arg-type]
        return assess(
            unstaged, self.se, lambda: self._sandwich, lambda: self._own_draws, (ties, reasons)
        )

    @cached_property
    def _sandwich(self) -> Sandwich:
        return effects_sandwich(self.problem, self._absorbed)

    def _draws(
        self, count: int, seed: int, scheme: str, progress: bool | None
    ) -> tuple[Draws, str]:
        if self.problem.design.crossed is not None:
            self._refuse("a bootstrap of two sets of clusters")
        return driver.bootstrap(
            self.problem, self._arranged, self._absorbed, count, seed, scheme, progress
        )

    def influence(self) -> NoReturn:
        self._refuse("influence()")

    # Prediction and plots

    def predict(
        self,
        data: Any = None,
        *,
        interval: bool = False,
        alpha: float = 0.05,
        rearrange: bool = True,
    ) -> pd.Series | pd.DataFrame:
        """As `Fit.predict`. Each row's level must be one that the fit saw."""
        if interval:
            self._refuse("an interval for a prediction")
        return super().predict(data, rearrange=rearrange)

    @property
    def _least_squares_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Less their groups' means, so that least squares has the same effects."""
        both, weights = np.column_stack([self.sample.y, self.sample.X]), self.estimate.weights
        count = len(self._effects)
        means = eager.group_sums(both * weights[:, None], self._codes, count)
        means /= eager.group_sums(weights, self._codes, count)[:, None]
        both += self.problem.composite * (weights @ both) - means[self._codes]
        return both[:, 1:], both[:, 0]
