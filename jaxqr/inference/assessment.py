"""A fit's uncertainty by the chosen method. Each part is computed when it is first needed."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from jaxqr.core.status import Status
from jaxqr.core.weighted import effective_size
from jaxqr.errors import JaxqrError
from jaxqr.estimation.refits import refit_draws
from jaxqr.estimation.resamples import REPLICATES
from jaxqr.estimation.sampling import Sampling, replicate_deviations
from jaxqr.estimation.solution import Solution
from jaxqr.inference import refusals
from jaxqr.inference.classical import classical_covariance
from jaxqr.inference.intervals import bootstrap_covariance
from jaxqr.inference.linearisation import Linearisation, residual_df
from jaxqr.inference.methods import CLASSICAL, Settings
from jaxqr.inference.resamples import FailedRefits, Resamples
from jaxqr.inference.short_panels import short_panel_bias
from jaxqr.inference.ties import Ties, levels_beside_effects, levels_of, ties_of
from jaxqr.inference.uncertainty import Uncertainty

# Chosen by simulation: the rows a coefficient, times the share of its variance that aid leaves.
_FEWEST_ROWS_LEFT = 5
_TIED_ROUNDINGS = 100  # times the solvers' noise, within which draws are the same tied value


class Assessment:
    def __init__(self, solution: Solution, settings: Settings) -> None:
        self.solution, self.settings = solution, settings
        self.linearisation = Linearisation(solution)

    @cached_property
    def ties(self) -> Ties:
        solution = self.solution
        if solution.problem.factor is not None:
            return ties_of(solution, levels_beside_effects(solution))
        return ties_of(solution, levels_of(self.linearisation.conditioned, solution.problem.y))

    @cached_property
    def method(self) -> str:
        """By default the sandwich, or the bootstrap where the estimate is far from normal."""
        if self.settings.method is not None:
            return self.settings.method
        return "boot" if self.ties.are_material or self._is_small_and_aided() else "sandwich"

    def _is_small_and_aided(self) -> bool:
        """Terms that are of second order in an unaided fit are then most of what is left."""
        problem, aid = self.solution.problem, self.solution.aid
        if aid is None or any(refusals.beforehand(self.solution, "sandwich", self.ties)):
            return False
        rows = effective_size(aid.before) / (problem.X.shape[1] + 1)
        return bool((rows * self.linearisation.variance_ratio < _FEWEST_ROWS_LEFT).any())

    @cached_property
    def own_draws(self) -> Resamples:
        return self._resample(self.settings.draws, self.settings.seed, "auto", None, False)

    def resample(self, draws: int, seed: int, scheme: str, progress: bool | None) -> Resamples:
        """The intercepts of a smoothed composite fit stay smoothed, since no user sees them."""
        return self._resample(draws, seed, scheme, progress, slopes_only=True)

    def _resample(
        self, draws: int, seed: int, scheme: str, progress: bool | None, slopes_only: bool
    ) -> Resamples:
        sampling, estimate = self.solution.problem.sampling, self.solution.estimate.coefficients
        if sampling.replicates is not None:
            raise JaxqrError(
                "resampling would ignore the design behind the replicate weights; the fit's own "
                "standard errors come from those"
            )
        raw, used = refit_draws(self.solution, draws, seed, scheme, progress, slopes_only)
        if drawn_as := _drawn_as(sampling, used):
            scale = np.sqrt(self.linearisation.excess_in_draws(drawn_as))
            raw = raw._replace(coefficients=estimate + (raw.coefficients - estimate) / scale)
        unit = sampling.resampled_units
        return Resamples(raw, used, scheme, unit, estimate, self.linearisation.unsupported)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        solution, coefficients = self.solution, self.solution.estimate.coefficients
        reasons = refusals.beforehand(solution, self.method, self.ties)
        if not all(reasons):
            reasons = _with_reason(reasons, self.linearisation.unsupported, refusals.ONE_CLUSTER)
        if all(reasons):
            return Uncertainty.lacking(coefficients, reasons)
        try:
            found = self._by_method(reasons)
        except FailedRefits as error:
            return Uncertainty.lacking(coefficients, [str(error)] * len(reasons))
        if found.draws is None:
            found = self._without_false_certainty(found)
        if solution.problem.factor is None:
            return found
        bias, unknown = short_panel_bias(solution)
        return replace(found, bias=bias, unknown_bias=unknown)

    def _by_method(self, reasons: list[str]) -> Uncertainty:
        problem, coefficients = self.solution.problem, self.solution.estimate.coefficients
        count, name = problem.sampling.independent_units or (self.solution.rows, "rows")
        size, method = len(coefficients), self.method
        most, endless = np.full(size, max(residual_df(self.solution), 1.0)), np.full(size, np.inf)
        plain = Uncertainty(
            coefficients, reasons, np.eye(size), np.eye(0), most, endless, f"{count:,} {name}"
        )
        if method in CLASSICAL:
            covariance = classical_covariance(self.solution, method)
            return replace(plain, inner_covariance=covariance, hotelling=False)
        if method == "boot" and problem.sampling.is_simple:
            return self._from_draws(replace(plain, unit_df=endless))
        covariance, unit_df, density_df = self.linearisation.sandwich
        linear = replace(
            plain,
            loadings=self.linearisation.loadings(),
            inner_covariance=covariance,
            unit_df=unit_df,
            density_df=density_df,
        )
        if method == "sandwich":
            return linear
        # Draws and refits take from the sandwich only how many units inform each coefficient.
        linear = _finite(linear)
        if method == "boot":
            df = replace(linear, density_df=np.inf * unit_df).marginals.df
            return self._from_draws(replace(plain, unit_df=df))
        # Refits see each density afresh, so that noise adds to the noise of having few units.
        df = 1 / (1 / most + 1 / linear.marginals.df)
        return replace(plain, inner_covariance=self._replicate_covariance(), density_df=df)

    def _from_draws(self, found: Uncertainty) -> Uncertainty:
        draws = self.own_draws.solved()
        if self.ties.are_material:
            # Draws that end on one tied value are equal, and an interval may end there.
            digits = -np.log10(_TIED_ROUNDINGS * refusals.rounding_in(self.solution))
            draws = np.column_stack(list(map(np.round, draws.T, np.ceil(digits).astype(int)))) + 0.0
        return replace(found, inner_covariance=bootstrap_covariance(draws - draws[:1]), draws=draws)

    def _replicate_covariance(self) -> np.ndarray:
        """The replicates vary the sample alone, so the noise of outside estimates is added."""
        solution, sampling = self.solution, self.solution.problem.sampling
        factors = np.asarray(sampling.replicates)
        refits = refit_draws(solution, factors.shape[1], 0, REPLICATES)[0]
        # The replicates that fail are those that move the fit most, so none can be left out.
        if (failed := np.flatnonzero(refits.status)).size:
            status = Status(int(refits.status[failed[0]]))
            cause = "it loses a rare column" if status == Status.SINGULAR else status.remedy
            cause = (
                cause
                if factors[:, failed[0]].any()
                else "it gives no weight to any row that is used"
            )
            raise FailedRefits(
                f"{failed.size} of {len(refits.status)} replicates have no fit, first number "
                f"{failed[0] + 1}: {cause}; se='sandwich' uses the same weights without refitting"
            )
        rows = replicate_deviations(refits.coefficients - solution.estimate.coefficients, sampling)
        rows = np.vstack([rows, self.linearisation.outside_noise()])
        return rows.T @ rows

    def _without_false_certainty(self, found: Uncertainty) -> Uncertainty:
        """A variance that is missing, or only rounding, shows that nothing really varied."""
        unknown = ~np.isfinite(found.inner_covariance.diagonal())
        found = _finite(found)
        lacking = (found.loadings[:, unknown] != 0).any(axis=1)
        lacking |= ~(found.marginals.errors > refusals.rounding_in(self.solution))
        if not lacking.any():
            return found
        reasons = [
            reason
            or (refusals.no_variance(self.solution.problem, self.method, j) if lacking[j] else "")
            for j, reason in enumerate(found.reasons)
        ]
        return replace(found, reasons=reasons)


def _finite(found: Uncertainty) -> Uncertainty:
    """With harmless numbers in place of those that are missing."""
    return replace(
        found,
        inner_covariance=np.nan_to_num(found.inner_covariance, posinf=0, neginf=0),
        unit_df=np.fmax(found.unit_df, 1),
        density_df=np.fmax(found.density_df, 1),
    )


def _with_reason(reasons: list[str], where: np.ndarray, new: str) -> list[str]:
    return [reason or new * bool(applies) for reason, applies in zip(reasons, where, strict=True)]


def _drawn_as(sampling: Sampling, scheme: str) -> list[Sampling]:
    """The designs whose variances the draws add up, where they cannot mimic the real one.

    Drawing two sets of clusters counts each row's own noise three times, and exponential weights
    do not keep to strata. The sandwich measures the excess, and its densities cancel.
    """
    if sampling.crossed is not None:
        return [Sampling(codes) for codes in (sampling.clusters, sampling.crossed, sampling.cells)]
    return [Sampling(sampling.clusters)] * (sampling.strata is not None and scheme == "exponential")
