"""What auxiliary information did to a fit, in numbers and words."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxqr.core.weighted import effective_size
from jaxqr.estimation.solution import Solution
from jaxqr.inference.agreement import AuxTest
from jaxqr.inputs.sample import Sample
from jaxqr.weighting.empirical_likelihood import Aid

_MOST_FIGURES = 12


def test_row(test: AuxTest) -> tuple[str, str]:
    """A label and a value for a summary."""
    result = f"χ²({test.df}) = {test.statistic:.3g}, p = {test.pvalue:.3g}"
    return "Test of the information", result if test.df else "nothing to test"


def weight_rows(effective: float, largest: float, rows: int) -> list[tuple[str, str]]:
    return [
        ("Effective sample size", f"{effective:.1f} of {rows}"),
        ("Largest weight", f"{largest:.3g} ({largest * rows:.1f} × the mean)"),
    ]


@dataclass(frozen=True)
class Diagnostics:
    test: AuxTest
    nobs: int
    effective_rows: float  # Kish's count for the calibrated weights
    largest_weight: float
    # Each slope's sandwich variance over the unaided fit's: terms by τ, or one column if composite.
    variance_ratio: pd.DataFrame
    notes: list[str]
    exact: tuple[str, ...]  # the figures that were taken to have no error

    def rows(self) -> list[tuple[str, str]]:
        """Labels and values for a summary."""
        rows = [
            test_row(self.test),
            *weight_rows(self.effective_rows, self.largest_weight, self.nobs),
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


def diagnose(sample: Sample, solution: Solution, test: AuxTest, ratios: np.ndarray) -> Diagnostics:
    problem, fit = solution.problem, solution.estimate
    terms, figures = sample.design.terms, sample.theta_names
    aid = solution.aid
    assert aid is not None
    slopes = problem.split(ratios)[1]
    table = pd.DataFrame(slopes.T, index=terms, columns=problem.taus)
    if problem.composite:
        table = pd.DataFrame({"composite": slopes[0]}, index=terms)

    weights = np.asarray(fit.weights)
    shares = aid.before
    notes = []
    if test.pvalue < 0.05:
        notes.append(
            f"The sample contradicts the auxiliary information (p = {test.pvalue:.2g}). Unless you "
            f"mean to reweight a skewed sample, check the targets: wrong ones bias the estimates."
        )
    if aid.information.adjusted:
        notes.append("Adjusted empirical likelihood: the weights only approach the targets.")
    if effective_size(weights) < effective_size(shares) / 2:
        notes.append(
            "Meeting the information puts most of the weight on a few rows, so the intervals may "
            "be too narrow; use fewer targets or more rows."
        )
    if gain := _lack_of_gain(sample.X, aid, test, table.to_numpy()):
        notes.append(gain)
    root, free = aid.information.outside_root(), aid.information.free
    exact = [
        name
        for j, name in enumerate(figures)
        if j not in free and (root is None or not root[j].any())
    ]
    return Diagnostics(
        test, len(sample.y), effective_size(weights), weights.max(), table, notes, tuple(exact)
    )


def _lack_of_gain(X: np.ndarray, aid: Aid, test: AuxTest, ratios: np.ndarray) -> str | None:
    information = aid.information
    if test.df == 0:
        reason = (
            "there are as many unknown parameters as moments"
            if information.free
            else "it says nothing that the sample does not"
        )
        return f"The information cannot help: {reason}, so the weights are unchanged."
    if not ratios.size:
        return None
    g = information.moments(information.data, aid.calibration.theta)[: len(X)]
    g, X = g - g.mean(axis=0), X - X.mean(axis=0)
    basis, _ = np.linalg.qr(X)
    if np.all(np.abs(g - basis @ (basis.T @ g)).max(axis=0) <= 1e-7 * np.abs(g).max(axis=0)):
        return (
            "Known means of the regressors alone cannot help the slopes of a correct model. They "
            "serve to reweight a skewed sample; to gain precision, add information on the response."
        )
    if np.all(ratios > 0.95):
        return "The information does not help here: no slope's variance falls by more than 5%."
    return None
