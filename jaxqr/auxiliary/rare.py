"""Levels of an outside regression that the sample holds too few rows of.

A level's equation sums over its own rows. If those all lie on one side of the published fit, no
weights can meet it. The other equations still hold without those rows.
"""

from dataclasses import replace

import numpy as np

from jaxqr.auxiliary.families import Regression, maximum_likelihood
from jaxqr.auxiliary.source import Conditions
from jaxqr.weighting.moments import RegressionMoments

# More rows than this, or more than this share in all, would not be one-sided by chance.
_MOST_ROWS, _MOST_SHARE = 25, 0.1


def are_few(counts: np.ndarray, rows: int) -> np.ndarray:
    return (counts <= _MOST_ROWS) & (counts <= _MOST_SHARE * rows)


def usable(rows: Regression, family: str, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the rows and of the coefficients to keep. `given` is NaN for the unpublished."""
    Z, everything = rows.Z, (np.ones(len(rows.y), bool), np.ones(len(given), bool))
    members = Z != 0
    counts = members.sum(axis=0)
    rare = are_few(counts, len(Z))
    if not rare.any():
        return everything

    def without(lost: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        left = ~members[:, rare & lost].any(axis=1)
        return left, members[left].any(axis=0)

    def throughout(condition: np.ndarray) -> np.ndarray:
        return (condition | ~members).all(axis=0)

    # These have no finite estimate, or fit exactly, whatever the other coefficients are.
    lost = counts == 1
    if family in ("logit", "probit", "poisson"):
        lost |= throughout(rows.y[:, None] == 0)
    if family in ("logit", "probit"):
        lost |= throughout(rows.y[:, None] == 1)

    left, columns = without(lost)
    if left.mean() < 1 - _MOST_SHARE:
        return everything
    model = "linear" if family == "quantile" else family
    try:
        theta = maximum_likelihood(rows.part(left, columns), model, given[columns])
    except np.linalg.LinAlgError:  # the caller names the dependent columns
        theta = None
    if theta is not None:
        with np.errstate(all="ignore"):
            g = Z * RegressionMoments(model).scores(rows.y, Z[:, columns] @ theta)[0][:, None]
        lost |= ~np.isnan(given) & (throughout(g > 0) | throughout(g < 0))

    left, columns = without(lost)
    enough_left = left.mean() >= 1 - _MOST_SHARE and not np.isnan(given[columns]).all()
    # A level that the sample lacks altogether is no trouble, unless it has to be estimated.
    needed = not left.all() or family == "quantile" or np.isnan(given[~columns]).any()
    return (left, columns) if enough_left and needed else everything


def on_all_rows(conditions: Conditions, used: np.ndarray, left_out: list[str]) -> Conditions:
    """From conditions on the `used` rows. In the others, every moment is 0."""

    def filled(values: np.ndarray) -> np.ndarray:
        whole = np.zeros((len(used), *values.shape[1:]))
        whole[used] = values
        return whole

    note = (
        f"The outside regression is used without {', '.join(left_out)}: the sample has too few "
        f"such rows ({np.sum(~used)}) to meet their equations. They stay in the fit."
    )
    return replace(conditions, data=tuple(map(filled, conditions.data)), notes=(note,))
