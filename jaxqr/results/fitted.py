"""What a fit holds, and the inference on which its notes, reports and predictions draw."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.estimation.driver import Solution
from jaxqr.estimation.options import SCHEMES
from jaxqr.estimation.problem import Draws
from jaxqr.estimation.resampling import run_bootstrap
from jaxqr.inference.methods import draws_scale, is_grouped, residual_df, solution_sandwich
from jaxqr.inference.residuals import pseudo_r_squared
from jaxqr.inference.sandwich.assembly import Sandwich
from jaxqr.inference.wald import WaldTest
from jaxqr.inputs import arguments
from jaxqr.inputs.sample import Sample
from jaxqr.inputs.terms import chosen_columns
from jaxqr.results import hypotheses
from jaxqr.results.layout import Layout
from jaxqr.results.refusals import sandwich_vectors
from jaxqr.results.resampling import Bootstrap
from jaxqr.results.uncertainty import Settings, Uncertainty, assess
from jaxqr.runtime.limits import check_size
from jaxqr.storage.format import Stored

if TYPE_CHECKING:
    from jaxqr.results.diagnostics import Diagnostics


class Fitted(Stored):
    """The base of `Fit`. The modules that `Fit` calls take this, and so need not import it."""

    def __init__(
        self,
        sample: Sample,
        solution: Solution,
        settings: Settings,
        several: bool,
        theta_names: list[str],
    ) -> None:
        self.sample, self.solution = sample, solution
        problem = self.problem = solution.problem
        self.estimate = solution.estimate
        self._settings, self._theta_names = settings, theta_names
        terms = sample.design.terms if problem.composite else sample.terms
        self.layout = Layout(terms, problem.taus, problem.composite, several)

    @property
    def _qualifier(self) -> str:
        """What reports add to the name of the method."""
        return "" if self.problem.level_weights is None else ", weighted levels"

    @property
    def _usual_terms(self) -> list[str]:
        """Those that reports show unless they are told which."""
        return self.layout.terms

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
        shares = self._shares_explained
        if self.layout.several and not self.problem.composite:
            return pd.Series(shares, self.layout.levels)
        return float(shares[0])

    @property
    def _shares_explained(self) -> np.ndarray:
        return pseudo_r_squared(self.problem, self.estimate.coefficients, self.estimate.weights)

    @property
    def _least_squares_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """X and y for the least squares that plots compare with."""
        return self.sample.X, self.sample.y

    def _effects_at(self, data: Any) -> np.ndarray:
        """What a large factor adds to the quantiles of some rows, or of the fit's own."""
        return np.zeros((1, 1))

    @property
    def se(self) -> str:
        """The method behind the standard errors."""
        return str(self._settings.method)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        return assess(self.solution, self.se, lambda: self._sandwich, lambda: self._own_draws)

    @cached_property
    def _own_draws(self) -> Bootstrap:
        return self.bootstrap(self._settings.draws, self._settings.seed)

    @property
    def df_resid(self) -> int:
        """Rows less parameters, or clusters less strata. No coefficient's `df` is higher."""
        return residual_df(self.problem)

    def equal_slopes_test(self, terms: str | Sequence[str] | None = None) -> WaldTest:
        """Test that the slopes, or the named ones, are the same at all levels: R's `anova.rq`."""
        rows = None if is_grouped(self.problem) else self.nobs
        slopes = chosen_columns(terms, self.sample.design.terms, self.sample.design.groups)
        return hypotheses.equal_slopes(self.layout, self.uncertainty, slopes, rows)

    def bootstrap(
        self, draws: int = 200, seed: int = 0, scheme: str = "auto", progress: bool | None = None
    ) -> Bootstrap:
        """Fit again on resampled rows ("pairs"), or with random "exponential" weights.

        "multiplier" draws such weights only near the fit, and the other rows' summed scores from
        their normal law. "auto" takes it on many rows, and otherwise "pairs".

        Clusters are drawn whole, and within their strata. Every draw solves the auxiliary weights
        again and redraws any outside estimate. Long runs show a progress bar unless `progress` is
        False.
        """
        if self.problem.design.replicates is not None:
            raise JaxqrError(
                "resampling would ignore the design behind the replicate weights; the fit's own "
                "standard errors come from those"
            )
        raw, used = self._draws(
            arguments.whole_number(draws, "draws", least=2),
            arguments.whole_number(seed, "seed", least=0),
            arguments.one_of(scheme, "scheme", SCHEMES),
            progress,
        )
        clustered = self.problem.clusters is not None
        coefficients = self.estimate.coefficients
        unsupported = self._sandwich.unsupported if clustered else np.zeros(len(coefficients), bool)
        if self.problem.survey is not None:
            scale = draws_scale(self.solution, used, self._sandwich)
            raw = raw._replace(
                coefficients=coefficients + (raw.coefficients - coefficients) * scale
            )
        return Bootstrap(raw, used, scheme, clustered, self.layout, coefficients, unsupported)

    def _draws(
        self, count: int, seed: int, scheme: str, progress: bool | None
    ) -> tuple[Draws, str]:
        slopes_only = self.se != "boot"  # only the fit's own draws show intercepts
        return run_bootstrap(self.solution, count, seed, scheme, progress, slopes_only)

    @cached_property
    def _sandwich(self) -> Sandwich:
        check_size(
            self.nobs, sandwich_vectors(self.solution), "the sandwich", "fit fewer levels at a time"
        )
        return solution_sandwich(self.solution)

    @cached_property
    def diagnostics(self) -> "Diagnostics | None":
        """What the auxiliary information did to the weights and variances; None without `aux`."""
        if self.problem.information is None:
            return None
        from jaxqr.results.diagnostics import diagnose

        terms, ratios = self.sample.design.terms, self._sandwich.variance_ratio
        return diagnose(self.solution, terms, ratios, self._theta_names)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row a coefficient. The slopes of `cqr` belong to all levels, so their `tau` is NaN.

        If a standard error is missing, a column `note` says why.
        """
        table = self.layout.all_labels() | statistics(self.uncertainty, alpha)
        if any(self.uncertainty.reasons):
            table["note"] = self.uncertainty.reasons
        return pd.DataFrame(table)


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
