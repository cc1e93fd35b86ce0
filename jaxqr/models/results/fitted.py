"""What a fit holds, and the inference on which its notes, reports and predictions draw."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.inference.residuals import pseudo_r_squared
from jaxqr.inference.wald import WaldTest
from jaxqr.models import arguments
from jaxqr.models.inputs.sample import Sample
from jaxqr.models.inputs.terms import chosen_columns
from jaxqr.models.results import hypotheses
from jaxqr.models.results.layout import Layout
from jaxqr.models.results.resampling import SCHEMES, Bootstrap
from jaxqr.models.results.uncertainty import Settings, Uncertainty, assess
from jaxqr.runtime import driver
from jaxqr.runtime.limits import SANDWICH_COPIES, check_size

if TYPE_CHECKING:
    from jaxqr.models.results.diagnostics import Diagnostics


class Fitted:
    """The base of `Fit`. The modules that `Fit` calls take this, and so need not import it."""

    def __init__(
        self,
        sample: Sample,
        problem: Problem,
        estimate: Estimate,
        settings: Settings,
        several: bool,
        theta_names: list[str],
    ) -> None:
        self.sample, self.problem, self.estimate = sample, problem, estimate
        self._settings, self._theta_names = settings, theta_names
        terms = sample.design.terms if problem.composite else sample.terms
        self.layout = Layout(terms, problem.taus, problem.composite, several)

    @property
    def taus(self) -> np.ndarray:
        """The levels, in increasing order."""
        return np.array(self.problem.taus)

    @property
    def nobs(self) -> int:
        """How many rows were used."""
        return len(self.sample.y)

    @property
    def bandwidth(self) -> float:
        """The smoothing bandwidth in the units of y; 0 for an exact fit."""
        return float(self.estimate.bandwidth)

    @cached_property
    def prsquared(self) -> float | pd.Series:
        """Koenker and Machado's pseudo-R², by level for a list of levels in `rq`."""
        shares = pseudo_r_squared(self._intact, self.estimate.coefficients, self.estimate.weights)
        if self.layout.several and not self.problem.composite:
            return pd.Series(shares, self.layout.levels)
        return float(shares[0])

    @property
    def se(self) -> str:
        """The method behind the standard errors."""
        return str(self._settings.method)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        _, draws, seed = self._settings
        return assess(self._intact, self.estimate, self.se, lambda: self.bootstrap(draws, seed))

    @property
    def df_resid(self) -> int:
        """The degrees of freedom of t tests: rows less parameters, or clusters less one."""
        if self.problem.clusters is None:
            return self.nobs - len(self.sample.terms)
        return int(self.problem.clusters.max())

    def equal_slopes_test(self, terms: str | Sequence[str] | None = None) -> WaldTest:
        """Test that the slopes, or the named ones, are the same at all levels: R's `anova.rq`."""
        rows = self.nobs if self.problem.clusters is None else None
        slopes = chosen_columns(terms, self.sample.design.terms, self.sample.design.groups)
        return hypotheses.equal_slopes(self.layout, self.uncertainty, slopes, rows)

    def bootstrap(
        self, draws: int = 200, seed: int = 0, scheme: str = "pairs", progress: bool | None = None
    ) -> Bootstrap:
        """Fit again on resampled rows ("pairs") or with random "exponential" weights.

        Clusters are drawn whole. Every draw solves the auxiliary weights again and redraws any
        outside estimate. Long runs show a progress bar unless `progress` is False.
        """
        raw, used = driver.run_bootstrap(
            self._intact,
            self.estimate,
            arguments.whole_number(draws, "draws", least=2),
            arguments.whole_number(seed, "seed", least=0),
            arguments.one_of(scheme, "scheme", SCHEMES),
            progress,
        )
        clustered = self.problem.clusters is not None
        return Bootstrap(raw, used, scheme, clustered, self.layout, self.estimate.coefficients)

    @cached_property
    def diagnostics(self) -> "Diagnostics | None":
        """What the auxiliary information did to the weights and variances; None without `aux`."""
        if self.problem.information is None:
            return None
        from jaxqr.models.results.diagnostics import diagnose

        columns = SANDWICH_COPIES * len(self.estimate.coefficients)
        check_size(self.nobs, columns, "the diagnostics", "fit fewer levels at a time")
        return diagnose(self._intact, self.estimate, self.sample.design.terms)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row a coefficient. The slopes of `cqr` belong to all levels, so their `tau` is NaN.

        If a standard error is missing, a column `note` says why.
        """
        table = self.layout.all_labels() | statistics(self.uncertainty, alpha)
        if any(self.uncertainty.reasons):
            table["note"] = self.uncertainty.reasons
        return pd.DataFrame(table)

    @property
    def _intact(self) -> Problem:
        self.sample.check_unchanged()
        return self.problem


def statistics(uncertainty: Uncertainty, alpha: float) -> dict[str, np.ndarray]:
    """The numeric columns of `tidy`."""
    low, high = uncertainty.interval(alpha)
    errors = uncertainty.errors
    return {
        "estimate": uncertainty.coefficients,
        "std_error": errors,
        "statistic": uncertainty.coefficients / errors,
        "p_value": uncertainty.pvalues,
        "conf_low": low,
        "conf_high": high,
    }
