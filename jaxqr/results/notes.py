"""Cautions about a fit, in sentences."""

import numpy as np

from jaxqr.results.fitted import Fitted

_FEW_TAIL_ROWS = 5
_FEW_CLUSTERS = 20
_FEW_LEVEL_ROWS = 10


def notes_on(fit: Fitted) -> list[str]:
    problem, uncertainty, taus = fit.problem, fit.uncertainty, fit.taus
    notes = [*fit.sample.design.notes, *fit.sample.notes]
    if (ambiguous := ~np.asarray(fit.estimate.unique)).any():
        where = "" if problem.composite else f" at {_levels(taus[ambiguous])}"
        notes.append(
            f"The optimum{where} may not be unique: this is one of many that fit equally well."
        )
    reasons = list(dict.fromkeys(filter(None, uncertainty.reasons)))
    notes += [f"No standard errors: {reason}." for reason in reasons[:3]]
    if len(reasons) > 3:
        notes.append("tidy() gives the reasons at the other levels.")
    if not all(uncertainty.reasons):
        notes += _rough_errors(fit)
    return notes + ([] if fit.diagnostics is None else list(fit.diagnostics.notes))


def _rough_errors(fit: Fitted) -> list[str]:
    problem, taus, notes = fit.problem, fit.taus, []
    shown = ~np.isnan(fit.uncertainty.errors)
    shown = shown[: len(taus)] if problem.composite else shown.reshape(len(taus), -1).any(axis=1)
    ties = fit.uncertainty.ties
    if (tied := shown & (ties > max(2, fit.nobs / 20))).any():
        notes.append(
            f"Many residuals are zero at {_levels(taus[tied])}. Standard errors assume a "
            f"continuous outcome, so read them as rough."
        )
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
            f"too small by this method; use the default."
        )
    count, units = fit.uncertainty.units
    if units != "rows" and count < _FEW_CLUSTERS:
        notes.append(f"With only {count} {units}, the standard errors are rough.")
    if problem.design.deletes_few_rows:
        notes.append(
            "The replicates delete single rows, and quantiles move in jumps. So refits "
            "(se='replicate', as in R's withReplicates) give erratic errors, and the default is "
            "the sandwich on the same weights."
        )
    return notes


def _rare_columns(fit: Fitted) -> list[str]:
    """Columns that are zero in almost every row, or one."""
    X = fit.problem.X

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
