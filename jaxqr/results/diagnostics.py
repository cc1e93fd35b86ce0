"""What auxiliary information did to a fit, in numbers and words, or why it could not be met."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxqr.auxiliary.resolution import Resolved
from jaxqr.core.el import solve_el
from jaxqr.core.status import Status
from jaxqr.core.weighted import effective_size
from jaxqr.errors import JaxqrError
from jaxqr.estimation.driver import Solution
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.inference.agreement import agreement_test
from jaxqr.runtime import programs
from jaxqr.weighting.calibration import Information, calibrate

_MOST_FIGURES = 12


class AuxTest(NamedTuple):
    """The χ² test that the sample comes from a population in which the information is true."""

    statistic: float  # the likelihood ratio
    df: int
    pvalue: float  # of the ratio after its correction for heavy tails

    def row(self) -> tuple[str, str]:
        """A label and a value for a summary."""
        test = f"χ²({self.df}) = {self.statistic:.3g}, p = {self.pvalue:.3g}"
        return "Test of the information", test if self.df else "nothing to test"


def aux_test(solution: Solution) -> AuxTest:
    from scipy.special import chdtrc

    found = programs.run(agreement_test, solution.staged, solution.staged_estimate)
    statistic, factor, df = (np.asarray(value).item() for value in found)
    return AuxTest(statistic, df, float(chdtrc(df, statistic / factor)) if df else 1.0)


@dataclass(frozen=True)
class Diagnostics:
    test: AuxTest
    nobs: int
    effective_rows: float  # Kish's count for the calibrated weights
    largest_weight: float
    # Each slope's sandwich variance over the unaided fit's: terms by τ, or one column if composite.
    variance_ratio: pd.DataFrame
    notes: list[str]
    exact: tuple[str, ...] = ()  # the figures that were taken to have no error

    def rows(self) -> list[tuple[str, str]]:
        """Labels and values for a summary."""
        times_even = self.largest_weight * self.nobs
        rows = [
            self.test.row(),
            ("Effective sample size", f"{self.effective_rows:.1f} of {self.nobs}"),
            ("Largest weight", f"{self.largest_weight:.3g} ({times_even:.1f} × the mean)"),
        ]
        if self.exact:
            more = len(self.exact) - _MOST_FIGURES
            shown_figures = "; ".join(self.exact[:_MOST_FIGURES])
            rows.append(("Taken as exact", shown_figures + f"; and {more} more" * (more > 0)))
        for term, ratios in self.variance_ratio.iterrows():
            shown = ["unknown" if np.isnan(ratio) else f"{ratio:.3g}" for ratio in ratios]
            if len(shown) > 9:
                shown = [f"{ratios.min():.3g} to {ratios.max():.3g} across τ"]
            rows.append((f"Variance over unaided, {term}", ", ".join(shown)))
        return rows


def diagnose(
    solution: Solution, terms: list[str], ratios: np.ndarray, figures: list[str]
) -> Diagnostics:
    """What the information did to a fit. `terms` name the slopes, and `figures` name θ."""
    problem, fit = solution.problem, solution.estimate
    assert problem.information is not None
    slopes = problem.split(ratios)[1]
    table = pd.DataFrame(slopes.T, index=terms, columns=problem.taus)
    if problem.composite:
        table = pd.DataFrame({"composite": slopes[0]}, index=terms)

    test, weights = aux_test(solution), np.asarray(fit.weights)
    shares = problem.weights / problem.weights.sum()
    notes = []
    if test.pvalue < 0.05:
        notes.append(
            f"The sample contradicts the auxiliary information (p = {test.pvalue:.2g}). Unless you "
            f"mean to reweight a skewed sample, check the targets: wrong ones bias the estimates."
        )
    if problem.information.adjusted:
        notes.append("Adjusted empirical likelihood: the weights only approach the targets.")
    if effective_size(weights) < effective_size(shares) / 2:
        notes.append(
            "Meeting the information puts most of the weight on a few rows, so the intervals may "
            "be too narrow; use fewer targets or more rows."
        )
    if gain := _lack_of_gain(problem, problem.information, fit, test, table.to_numpy()):
        notes.append(gain)
    root, free = problem.information.outside_root(), problem.information.free
    exact = [
        name
        for j, name in enumerate(figures)
        if j not in free and (root is None or not root[j].any())
    ]
    return Diagnostics(
        test, len(weights), effective_size(weights), weights.max(), table, notes, tuple(exact)
    )


def _lack_of_gain(
    problem: Problem, information: Information, fit: Estimate, test: AuxTest, ratios: np.ndarray
) -> str | None:
    assert fit.calibration is not None
    if test.df == 0:
        reason = (
            "there are as many unknown parameters as moments"
            if information.free
            else "it says nothing that the sample does not"
        )
        return f"The information cannot help: {reason}, so the weights are unchanged."
    if not ratios.size:
        return None
    g = information.moments(information.data, fit.calibration.theta)
    g, X = g - g.mean(axis=0), problem.X - problem.X.mean(axis=0)
    basis, _ = np.linalg.qr(X)
    if np.all(np.abs(g - basis @ (basis.T @ g)).max(axis=0) <= 1e-7 * np.abs(g).max(axis=0)):
        return (
            "Known means of the regressors alone cannot help the slopes of a correct model. They "
            "serve to reweight a skewed sample; to gain precision, add information on the response."
        )
    if np.all(ratios > 0.95):
        return "The information does not help here: no slope's variance falls by more than 5%."
    return None


def infeasible_error(resolved: Resolved, problem: Problem) -> JaxqrError:
    """Why calibration failed, naming a smallest set of moments that no weights can meet."""
    information, names = resolved.information, np.array(resolved.moment_names)
    remedy = (
        "Check the targets and their units, or use fewer of them; adjusted=True gives weights "
        "that only approach them"
    )
    g, settled = information.moments(information.data, information.theta), ~resolved.open_moments
    low, high = g.min(axis=0), g.max(axis=0)
    one_sided = settled & (low * np.sign(high) >= 0) & (np.abs(low) + np.abs(high) > 0)
    if one_sided.any() and not information.adjusted:
        j = one_sided.argmax()
        return JaxqrError(
            f"{names[j]} is out of the sample's reach: every row lies on one side of its target "
            f"(by {low[j]:.4g} to {high[j]:.4g}), so no weights can meet it. {remedy}"
        )

    with np.errstate(all="ignore"):

        def unreachable(chosen: np.ndarray) -> bool:
            return bool(solve_el(g * chosen, problem.weights).status != Status.OK)

        if not information.adjusted and unreachable(settled):
            for j in np.flatnonzero(settled)[::-1]:
                settled[j] = False
                settled[j] = not unreachable(settled)
            return JaxqrError(
                f"no weights on these {len(g)} rows can meet {_listed(names[settled])} at once: "
                f"together they are out of the sample's reach. {remedy}"
            )
        status = Status(int(calibrate(information, problem.weights).status))

    unknown = _listed([resolved.theta_names[j] for j in information.free] or ["θ"])
    if status == Status.SINGULAR and resolved.guessed:
        return JaxqrError(
            f"the moments do not identify {unknown}: their slopes in θ are zero or dependent. Add "
            f"moments, fix a parameter or change start=; g must be differentiable in an unknown θ"
        )
    if information.free and not resolved.guessed:
        return JaxqrError(
            f"no weights on these {len(g)} rows can meet the published coefficients, whatever "
            f"the values of {unknown}. {remedy}"
        )
    involved = _listed(names[resolved.open_moments] if information.free else names)
    return JaxqrError(
        f"no value of {unknown} was found at which weights can meet {involved}. Check the "
        f"moments, or change start=; adjusted=True gives weights that only approach them"
    )


def _listed(names: np.ndarray | list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
