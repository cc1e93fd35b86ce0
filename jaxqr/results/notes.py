"""Cautions about a fit, in sentences."""

from typing import TYPE_CHECKING

import numpy as np

from jaxqr.estimation.sampling import Sampling
from jaxqr.inference.ties import MOST_TIED
from jaxqr.inference.uncertainty import Uncertainty
from jaxqr.inputs.effects import default_clusters_note
from jaxqr.results.estimates import ON_A_TIE

if TYPE_CHECKING:
    from jaxqr.results.fit import Fit

_FEW_TAIL_ROWS = 5
_FEW_CLUSTERS = 20
_FEW_LEVEL_ROWS = 10


AFTER_SELECTION = (
    "After selection: a penalised fit chose these terms on the same rows. The standard errors "
    "ignore that choice, so p-values are too small and intervals too narrow, above all for weak "
    "effects."
)
_MOST_REASONS = 3


def notes_on(fit: "Fit") -> list[str]:
    problem, sample, uncertainty = fit.problem, fit.sample, fit.uncertainty
    notes = [AFTER_SELECTION] * sample.after_selection + [*sample.design.notes, *sample.notes]
    if fit.selection is not None:
        return notes + fit.selection.notes
    if problem.factor is not None:
        notes += default_clusters_note(sample)
    if (ambiguous := ~np.asarray(fit.estimate.unique)).any():
        where = "" if problem.composite else f" at {_levels(fit.taus[ambiguous])}"
        notes.append(
            f"The optimum{where} may not be unique: this is one of many that fit equally well."
        )
    notes += on_lacking(uncertainty)
    if not all(uncertainty.reasons):
        notes += _on_the_method(fit) + _rough_errors(fit)
    return notes + ([] if fit.diagnostics is None else list(fit.diagnostics.notes))


def on_lacking(uncertainty: Uncertainty) -> list[str]:
    pairs = zip(uncertainty.reasons, uncertainty.interval_reasons, strict=True)
    notes = [f"No {'standard errors' if own else 'intervals'}: {why}." for own, why in pairs if why]
    notes = list(dict.fromkeys(notes))
    more = ["tidy() gives the reasons at the other levels."] * (len(notes) > _MOST_REASONS)
    return notes[:_MOST_REASONS] + more


def on_few_units(sampling: Sampling) -> list[str]:
    count, units = sampling.independent_units or (0, "rows")
    few = units in ("clusters", "replicates") and count < _FEW_CLUSTERS
    return [f"With only {count} {units}, the standard errors are rough."] * few


def _on_the_method(fit: "Fit") -> list[str]:
    assessment, notes = fit.assessment, []
    if (tied := assessment.ties.share > MOST_TIED).any():
        where = f"Many rows near the fit at {_levels(fit.taus[tied])} have the same outcome"
        if fit.se != "boot":
            notes.append(f"{where}. These errors assume a continuous one, so read them as rough.")
        elif assessment.settings.method is None:
            notes.append(f"{where}, so the intervals are percentiles of the bootstrap.")
    elif fit.se == "boot" and assessment.settings.method is None:
        notes.append(
            "The information leaves too little variance for a normal law to hold on so few rows, "
            "so the intervals are percentiles of the bootstrap."
        )
    if (still := np.flatnonzero(fit.uncertainty.marginals.errors == 0)).size:
        terms = list(dict.fromkeys(np.array(fit.layout.all_labels()["term"])[still]))
        more = " and others" * (len(terms) > 6)
        notes.append(f"For {', '.join(terms[:6])}{more}, {ON_A_TIE}.")
    return notes


def _rough_errors(fit: "Fit") -> list[str]:
    problem, taus, notes = fit.problem, fit.taus, []
    shown = ~np.isnan(fit.uncertainty.marginals.errors)
    shown = shown[: len(taus)] if problem.composite else shown.reshape(len(taus), -1).any(axis=1)
    thin = shown & (fit.nobs * np.minimum(taus, 1 - taus) < _FEW_TAIL_ROWS)
    if thin.any() and not problem.composite:
        notes.append(
            f"Fewer than {_FEW_TAIL_ROWS} rows lie beyond {_levels(taus[thin])}, so the "
            f"standard errors there are rough."
        )
    if fit.se != "sandwich" and (rare := _rare_columns(fit)):
        notes.append(
            f"Fewer than {_FEW_LEVEL_ROWS} rows inform {', '.join(rare[:6])}"
            f"{' and others' * (len(rare) > 6)}. Standard errors of so rare a level can be far "
            f"too small by this method; use se='sandwich'."
        )
    notes += on_few_units(problem.sampling)
    if problem.sampling.deletes_few_rows:
        notes.append(
            "The replicates delete single rows, and quantiles move in jumps. So refits "
            "(se='replicate', as in R's withReplicates) give erratic errors, and the default is "
            "the sandwich on the same weights."
        )
    return notes


def _rare_columns(fit: "Fit") -> list[str]:
    """Columns that are zero in almost every row, or one."""
    X = fit.sample.X

    def others(block: np.ndarray) -> np.ndarray:
        return np.minimum(np.sum(block != 0, axis=0), np.sum(block != 1, axis=0))

    # The first rows clear most columns, which saves two passes over a large X.
    suspects = np.flatnonzero(others(X[: 100 * _FEW_LEVEL_ROWS]) < _FEW_LEVEL_ROWS)
    counts = others(X[:, suspects])
    rare = (counts > 0) & (counts < min(_FEW_LEVEL_ROWS, fit.nobs / 4))
    return [fit.sample.design.terms[j] for j in suspects[rare]]


def _levels(taus: np.ndarray) -> str:
    more = f" and {len(taus) - 6} more levels" if len(taus) > 6 else ""
    return "tau = " + ", ".join(f"{tau:g}" for tau in taus[:6]) + more
