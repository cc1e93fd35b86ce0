"""What `rq` and `cqr` return. The work is done in the modules that it calls."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxqr.core.data import weigh_levels
from jaxqr.errors import JaxqrError
from jaxqr.estimation.options import SCHEMES
from jaxqr.estimation.solution import Solution
from jaxqr.inference import agreement
from jaxqr.inference.assessment import Assessment
from jaxqr.inference.linearisation import residual_df
from jaxqr.inference.methods import Settings
from jaxqr.inference.residuals import pseudo_r_squared
from jaxqr.inference.uncertainty import Uncertainty
from jaxqr.inference.wald import WaldTest
from jaxqr.inputs import arguments
from jaxqr.inputs.effects import factor_levels
from jaxqr.inputs.sample import Sample
from jaxqr.inputs.terms import chosen_columns
from jaxqr.report.summary import Summary
from jaxqr.results import hypotheses, prediction, process
from jaxqr.results.diagnostics import Diagnostics, diagnose
from jaxqr.results.estimates import Estimates
from jaxqr.results.layout import Layout
from jaxqr.results.notes import notes_on
from jaxqr.results.penalised.selection import NO_ERRORS, Selection
from jaxqr.results.quantities import Quantities, derive
from jaxqr.results.resampling import Bootstrap
from jaxqr.results.summary import summarise
from jaxqr.runtime.limits import check_size
from jaxqr.storage import writing
from jaxqr.storage.format import Stored

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Fit(Estimates, Stored):
    """A quantile or composite quantile regression. Inference is computed when first asked for.

    Its parts are the `sample` with its labels, the `solution`, the `assessment` of its errors, and
    the `selection` that a penalty made, if there was one.
    """

    def __init__(
        self,
        sample: Sample,
        solution: Solution,
        settings: Settings,
        several: bool,
        selection: Selection | None = None,
    ) -> None:
        self.sample, self.solution, self.selection = sample, solution, selection
        self.problem, self.estimate = solution.problem, solution.estimate
        self.assessment, composite = Assessment(solution, settings), solution.problem.composite
        terms = sample.design.terms if composite else sample.terms
        self.layout = Layout(terms, self.problem.taus, composite, several)

    def __repr__(self) -> str:
        name = "cqr" if self.problem.composite else "rq"
        levels = f"{len(self.taus)} levels" if len(self.taus) > 1 else f"tau = {self.taus[0]:g}"
        about = f"{levels}, {self.nobs:,} rows" + ", after selection" * self.sample.after_selection
        if self.selection is not None:
            about += f", {self.selection.name}, {self.selection.count}"
        return f"<{name} fit of {self.sample.design.formula!r}, {about}>"

    # The estimate

    @property
    def coefficients(self) -> np.ndarray:
        return self.estimate.coefficients

    @property
    def term_columns(self) -> Mapping[str, list[str]]:
        return self.sample.design.groups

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
        shares = pseudo_r_squared(self.problem, self.estimate)
        return pd.Series(shares, self.layout.levels) if self.layout.by_levels else float(shares[0])

    @property
    def intercepts(self) -> pd.Series:
        """The intercept at each level."""
        intercepts = self.problem.split(self.estimate.coefficients)[0]
        return pd.Series(intercepts, self.layout.levels, copy=True)

    @property
    def effects(self) -> pd.Series | pd.DataFrame | None:
        """Of the factor after a bar: by level, or levels by τ. In `cqr` they average 0."""
        if (effects := self.estimate.effects) is None:
            return None
        levels = factor_levels(self.sample.design)
        if self.problem.composite:
            return pd.Series(effects[:, 0], levels, copy=True)
        return self.layout.by_level(effects.copy(), levels)

    @property
    def level_weights(self) -> pd.Series | None:
        """Each level's share in the loss of `cqr`; None for `rq`."""
        if not self.problem.composite:
            return None
        shares = weigh_levels(self.problem.level_weights, np.full(len(self.taus), 1.0))
        return pd.Series(shares / shares.sum(), self.layout.levels)

    @property
    def weights(self) -> pd.Series:
        """The weights fitted with, after any `reweight` and `aux`. They sum to 1."""
        return pd.Series(self.estimate.weights[: self.nobs], self.sample.labels, copy=True)

    @property
    def fittedvalues(self) -> pd.Series | pd.DataFrame:
        """The fitted quantiles of the rows used, not rearranged."""
        return self.predict(rearrange=False)

    @property
    def resid(self) -> pd.Series | pd.DataFrame:
        """y less `fittedvalues`. For `cqr`, y − x'β, whose quantiles are the `intercepts`."""
        X, labels = prediction.design_rows(self, None)
        y = self.sample.y[:, None] - prediction.effects_at(self, None)
        if self.problem.composite:
            return pd.Series(y[:, 0] - X @ self.params.to_numpy(), labels)
        return self.layout.by_level(y - prediction.quantiles(self, X), labels)

    # Inference

    @property
    def uncertainty(self) -> Uncertainty:
        if self.selection is not None:
            return Uncertainty.lacking(self.coefficients, [NO_ERRORS] * len(self.coefficients))
        return self.assessment.uncertainty

    @property
    def se(self) -> str:
        """The method behind the standard errors."""
        return self.assessment.method if self.selection is None else "none"

    @property
    def df(self) -> pd.Series | pd.DataFrame:
        """Each coefficient's degrees of freedom in Student's t, in the shape of `params`."""
        return self.layout.like_params(np.minimum(self._marginals().df, max(self.df_resid, 1)))

    @property
    def df_resid(self) -> int:
        """Rows less parameters, or clusters less strata. No coefficient's `df` is higher."""
        self._require_no_penalty()
        return residual_df(self.solution)

    def equal_slopes_test(self, terms: str | Sequence[str] | None = None) -> WaldTest:
        """Test that the slopes, or the named ones, are the same at all levels: R's `anova.rq`."""
        self._require_no_penalty()
        slopes = chosen_columns(terms, self.sample.design.terms, self.term_columns)
        return hypotheses.equal_slopes(self.layout, self.uncertainty, slopes, self.nobs)

    def derive(self, function: Callable[[Any], Any]) -> Quantities:
        """Any JAX function of the coefficients, with its errors, intervals and tests.

        It reads `params[term]`, or `params[term, tau]`; `params[:, tau]` goes with the columns of
        `design_matrix`. It returns a number, an array or a dict of those. Where the fit's errors
        come from draws it is applied to each, and otherwise the delta method gives them.
        """
        return derive(self, self, function)

    def bootstrap(
        self, draws: int = 200, seed: int = 0, scheme: str = "auto", progress: bool | None = None
    ) -> Bootstrap:
        """Fit again on resampled rows ("pairs"), or with random "exponential" weights.

        "multiplier" draws such weights only near the fit, and the other rows' summed scores from
        their normal law. "auto" takes it on many rows, and otherwise "pairs".

        Clusters are drawn whole and within their strata, and periods of time in blocks. Every draw
        solves the auxiliary weights again and redraws any outside estimate. Long runs show a
        progress bar unless `progress` is False.
        """
        self._require_no_penalty()
        resamples = self.assessment.resample(
            arguments.whole_number(draws, "draws", least=2),
            arguments.whole_number(seed, "seed", least=0),
            arguments.one_of(scheme, "scheme", SCHEMES),
            progress,
        )
        return Bootstrap(resamples, self.layout)

    def bands(self, terms: str | Sequence[str] | None = None, alpha: float = 0.05) -> pd.DataFrame:
        """For each coefficient, a band that holds at all the fit's levels at once.

        The columns are `term`, `tau`, `estimate`, `conf_low` and `conf_high`.
        """
        self._require_no_penalty()
        return process.bands(self, terms, alpha)

    def process_test(
        self, terms: str | Sequence[str] | None = None, null: str = "constant"
    ) -> process.ProcessTest:
        """Test that the slopes, or the named terms, are "constant" in τ or "zero" at every level.

        The nulls "positive" and "negative" allow zero: a small p-value shows the other sign at some
        level. Unlike a Wald test, this one takes any number of levels.
        """
        self._require_no_penalty()
        return process.process_test(self, terms, null)

    # Auxiliary information

    @property
    def theta(self) -> pd.Series | None:
        """The auxiliary parameters at which the weights were solved; None without `aux`."""
        if (aid := self.solution.aid) is None:
            return None
        return pd.Series(aid.calibration.theta, self.sample.theta_names, copy=True)

    @cached_property
    def aux_test(self) -> agreement.AuxTest | None:
        """The test that the sample agrees with the auxiliary information; None without `aux`."""
        return agreement.aux_test(self.problem, self.estimate) if self.solution.aid else None

    @cached_property
    def diagnostics(self) -> Diagnostics | None:
        """What `aux` did to the weights and the variances; None without it, or under a penalty."""
        if self.aux_test is None or self.selection is not None:
            return None
        ratios = self.assessment.linearisation.variance_ratio
        return diagnose(self.sample, self.solution, self.aux_test, ratios)

    # A penalty. Without one, these are None.

    @property
    def penalty(self) -> str | None:
        return self.selection.penalty.kind if self.selection else None

    @property
    def strength(self) -> float | pd.Series | None:
        """λ, by level for a list of levels in `rq`."""
        return self.selection.strength(self.layout) if self.selection else None

    @property
    def chosen_by(self) -> str | None:
        """The rule that chose the strength, "cv" or "bic"; None where it was given."""
        return self.selection.rule if self.selection else None

    @property
    def path(self) -> Any:
        """The path that the fit lies on, or for a list of levels in `rq` a dict of them by τ."""
        return self.selection.path(self.layout) if self.selection else None

    @property
    def l1(self) -> pd.Series | pd.DataFrame | None:
        """The weight on each |β_j| under which the fit is optimal: the `l1` of the core."""
        return self.selection.l1(self.layout) if self.selection else None

    @property
    def selected(self) -> list[str] | None:
        """The columns that go free, or whose slope is not 0 at some level."""
        return self.selection.selected if self.selection else None

    def refit(self) -> "Fit":
        """The unpenalised fit of the `selected` columns, marked as after selection."""
        if self.selection is None:
            raise JaxqrError("refit() takes a penalty away, and this fit has none")
        sample, solution = self.selection.without_penalty()
        return Fit(sample, solution, self.assessment.settings, self.layout.several)

    def _require_no_penalty(self) -> None:
        if self.selection is not None:
            raise JaxqrError(f"a penalised fit has no inference: {NO_ERRORS}")

    # Derivatives

    def influence(self) -> pd.DataFrame:
        """Rows by coefficients: dropping a row moves `params` by about minus its influence.

        It is the derivative in the logarithm of the row's weight. An exact fit moves in jumps, so
        its influence is that of a smoothed fit, which averages over them. With `Missing`, the
        incomplete rows come last.
        """
        from jaxqr.inference.influence import row_influence

        self._require_no_penalty()
        labels = self.layout.labels
        check_size(self.nobs, len(labels), "the influence", "fit fewer levels at a time")
        values = row_influence(self.solution, self.layout.reported)
        rows, more = self.sample.labels, self.sample.incomplete_labels
        return pd.DataFrame(values, rows if more is None else rows.append(more), labels)

    def sensitivity(self) -> pd.DataFrame:
        """Outside values by coefficients: if a value is δ higher, `params` move by δ times its row.

        As with `influence`, an exact fit answers for a smoothed one.
        """
        from jaxqr.inference.influence import outside_sensitivity

        self._require_no_penalty()
        aid = self.solution.aid
        free = aid.information.free if aid else ()
        given = [j for j in range(len(self.sample.theta_names)) if j not in free]
        if not given:
            raise JaxqrError("the fit rests on no outside value; give one with aux=")
        values = outside_sensitivity(self.solution, self.layout.reported)[given]
        return pd.DataFrame(values, [self.sample.theta_names[j] for j in given], self.layout.labels)

    # Prediction

    def predict(
        self,
        data: Any = None,
        *,
        interval: bool = False,
        alpha: float = 0.05,
        rearrange: bool = True,
    ) -> pd.Series | pd.DataFrame:
        """Conditional quantiles of new rows, or of the fit's own; rows by τ for several levels.

        Each row is sorted so that its quantiles never cross, unless `rearrange` is False. With
        `interval`, the columns are `estimate`, `conf_low` and `conf_high`: a confidence interval
        for the quantile itself. A row with a missing value gives NaN.
        """
        return prediction.predict(self, data, interval, alpha, rearrange)

    def design_matrix(self, data: Any = None) -> pd.DataFrame:
        """The regressors of new rows, or of the fit's own, with a column for any intercept."""
        return prediction.design_matrix(self, data)

    def cdf(self, data: Any = None, values: Any = None) -> pd.DataFrame:
        """P(y ≤ value | x): rows of `data` by `values`, which default to a grid.

        It needs a grid of levels. Beyond the outermost ones it assumes exponential tails.
        """
        return prediction.conditional(self, data, values, density=False)

    def density(self, data: Any = None, values: Any = None) -> pd.DataFrame:
        """The conditional density of y: the smoothed slope of `cdf`, in the same shape."""
        return prediction.conditional(self, data, values, density=True)

    # Reports

    @property
    def notes(self) -> list[str]:
        """The cautions that `summary` ends with."""
        return notes_on(self)

    def summary(self, alpha: float = 0.05, *, terms: str | Sequence[str] | None = None) -> Summary:
        """A report that prints as text, and shows as a table in a notebook.

        `terms` picks coefficients, or a formula's terms such as "C(region)". More than five levels
        stand side by side, with their standard errors in brackets. A penalised fit shows those
        that it `selected`.
        """
        return summarise(self, alpha, terms)

    def plot(
        self,
        kind: str | None = None,
        data: Any = None,
        alpha: float = 0.05,
        *,
        terms: str | Sequence[str] | None = None,
        uniform: bool = False,
    ) -> "Figure":
        """Draw the "coefficients", the fitted "lines", the "density" at `data`, or the "weights".

        The default is "lines" for a single slope on one regressor, and else "coefficients",
        of which `terms` picks some as in `summary`. With `uniform`, they also show `bands`.
        A penalised fit draws its "path" by default, and has no "lines".
        """
        from jaxqr.results.plots import plot_fit

        return plot_fit(self, kind, data, alpha, terms, uniform)

    def save(self, path: str | os.PathLike) -> None:
        """Store the fit with its data, in a form that every later release's `jaxqr.load` opens."""
        writing.save(self, path)
