"""What `rq` and `cqr` return. The work is done in the modules that it calls."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxqr.core.data import weigh_levels
from jaxqr.errors import JaxqrError
from jaxqr.inference.wald import WaldTest
from jaxqr.report.summary import Summary
from jaxqr.results import hypotheses, prediction, process
from jaxqr.results.fitted import Fitted
from jaxqr.results.notes import notes_on
from jaxqr.results.summary import summarise
from jaxqr.results.uncertainty import Uncertainty
from jaxqr.runtime.limits import check_size
from jaxqr.storage import writing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxqr.results.diagnostics import AuxTest


class Fit(Fitted):
    """A quantile or composite quantile regression. Inference is computed when first asked for.

    Where no sound standard error exists, whatever needs one raises a `JaxqrError` with the
    reason, while `summary` and `tidy` show the coefficients and state it.
    """

    def __repr__(self) -> str:
        name = "cqr" if self.problem.composite else "rq"
        levels = f"{len(self.taus)} levels" if len(self.taus) > 1 else f"tau = {self.taus[0]:g}"
        return f"<{name} fit of {self.sample.design.formula!r}, {levels}, {self.nobs:,} rows>"

    # The estimate

    @property
    def params(self) -> pd.Series | pd.DataFrame:
        """Coefficients by term, or terms by τ for a list of levels. For `cqr`, the slopes."""
        return self.layout.like_params(self.estimate.coefficients)

    @property
    def intercepts(self) -> pd.Series:
        """The intercept at each level."""
        intercepts = self.problem.split(self.estimate.coefficients)[0]
        return pd.Series(intercepts, self.layout.levels, copy=True)

    @property
    def effects(self) -> pd.Series | pd.DataFrame | None:
        """The effects of the factor after a bar in the formula; None without one."""
        return None

    @property
    def level_weights(self) -> pd.Series | None:
        """Each level's share in the loss of `cqr`; None for `rq`."""
        if not self.problem.composite:
            return None
        shares = weigh_levels(self.problem.level_weights, np.full(len(self.taus), 1.0))
        return pd.Series(shares / shares.sum(), self.layout.levels)

    @property
    def weights(self) -> pd.Series:
        """The weights fitted with, after any auxiliary information. They sum to 1."""
        return pd.Series(self.estimate.weights, self.sample.labels, copy=True)

    @property
    def fittedvalues(self) -> pd.Series | pd.DataFrame:
        """The fitted quantiles of the rows used, not rearranged."""
        return self.predict(rearrange=False)

    @property
    def resid(self) -> pd.Series | pd.DataFrame:
        """y less `fittedvalues`. For `cqr`, y − x'β, whose quantiles are the `intercepts`."""
        X, labels = prediction.design_rows(self, None)
        y = self.sample.y[:, None] - self._effects_at(None)
        if self.problem.composite:
            return pd.Series(y[:, 0] - X @ self.params.to_numpy(), labels)
        return self.layout.by_level(y - prediction.quantiles(self, X), labels)

    # Inference

    @property
    def bse(self) -> pd.Series | pd.DataFrame:
        """Standard errors, in the shape of `params`."""
        return self.layout.like_params(self._certain.errors)

    @property
    def df(self) -> pd.Series | pd.DataFrame:
        """Each coefficient's degrees of freedom in Student's t, in the shape of `params`."""
        return self.layout.like_params(self._certain.df)

    @property
    def tvalues(self) -> pd.Series | pd.DataFrame:
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series | pd.DataFrame:
        """Two-sided p-values of `tvalues`, by Student's t."""
        return self.layout.like_params(self._certain.pvalues)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals by Student's t, or percentile intervals with `se="boot"`."""
        return self.layout.interval(*self._certain.interval(alpha))

    def cov_params(self) -> pd.DataFrame:
        """The covariance of `params`, joint across levels."""
        return self.layout.square(self.uncertainty.require(self.layout.reported))

    def wald_test(self, hypothesis: Any, values: Any = None, tau: float | None = None) -> WaldTest:
        """Test linear restrictions, at every level at once unless `tau` picks one.

        `hypothesis` is text such as "a = 0, b = 2 * c", a list of terms that are all zero, or a
        matrix R for `R @ params == values`. A formula's term, such as "C(region)", stands for all
        its columns. To compare levels, put them in brackets: "a[0.9] = a[0.1]".
        """
        groups = self.sample.design.groups
        return hypotheses.linear(self.layout, self.uncertainty, groups, hypothesis, values, tau)

    def bands(self, terms: str | Sequence[str] | None = None, alpha: float = 0.05) -> pd.DataFrame:
        """For each coefficient, a band that holds at all the fit's levels at once.

        The columns are `term`, `tau`, `estimate`, `conf_low` and `conf_high`.
        """
        return process.bands(self, terms, alpha)

    def process_test(
        self, terms: str | Sequence[str] | None = None, null: str = "constant"
    ) -> process.ProcessTest:
        """Test that the slopes, or the named terms, are "constant" in τ or "zero" at every level.

        The nulls "positive" and "negative" allow zero: a small p-value shows the other sign at some
        level. Unlike a Wald test, this one takes any number of levels.
        """
        return process.process_test(self, terms, null)

    # Auxiliary information

    @property
    def theta(self) -> pd.Series | None:
        """The auxiliary parameters at which the weights were solved; None without `aux`."""
        if self.estimate.calibration is None:
            return None
        return pd.Series(self.estimate.calibration.theta, self._theta_names, copy=True)

    @cached_property
    def aux_test(self) -> "AuxTest | None":
        """The test that the sample agrees with the auxiliary information; None without `aux`."""
        if self.problem.information is None:
            return None
        from jaxqr.results.diagnostics import aux_test

        return aux_test(self.solution)

    # Derivatives

    def influence(self) -> pd.DataFrame:
        """Rows by coefficients: dropping a row moves `params` by about minus its influence.

        It is the derivative in the logarithm of the row's weight. An exact fit moves in jumps, so
        its influence is that of a smoothed fit, which averages over them.
        """
        from jaxqr.inference.influence import row_influence

        labels = self.layout.labels
        check_size(self.nobs, len(labels), "the influence", "fit fewer levels at a time")
        values = row_influence(self.solution, self.layout.reported)
        return pd.DataFrame(values, self.sample.labels, labels)

    def sensitivity(self) -> pd.DataFrame:
        """Outside values by coefficients: if a value is δ higher, `params` move by δ times its row.

        As with `influence`, an exact fit answers for a smoothed one.
        """
        from jaxqr.inference.influence import outside_sensitivity

        information = self.problem.information
        free = () if information is None else information.free
        given = [j for j in range(len(self._theta_names)) if j not in free]
        if not given:
            raise JaxqrError("the fit rests on no outside value; give one with aux=")
        values = outside_sensitivity(self.solution, self.layout.reported)[given]
        return pd.DataFrame(values, [self._theta_names[j] for j in given], self.layout.labels)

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
        stand side by side, with their standard errors in brackets.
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
        """
        from jaxqr.results.plots import plot_fit

        return plot_fit(self, kind, data, alpha, terms, uniform)

    def save(self, path: str | os.PathLike) -> None:
        """Store the fit with its data, in a form that every later release's `jaxqr.load` opens."""
        writing.save(self, path)

    @property
    def _certain(self) -> Uncertainty:
        self.uncertainty.require(self.layout.reported)
        return self.uncertainty
