"""The uncertainty of a user's estimator, from its draws or from its influences."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from jaxqr.core.numerics import noise
from jaxqr.errors import JaxqrError
from jaxqr.estimation.own import OwnEstimator
from jaxqr.estimation.sampling import Sampling, two_way
from jaxqr.inference.intervals import bootstrap_covariance
from jaxqr.inference.refusals import ONE_CLUSTER
from jaxqr.inference.sandwich import Influences, Sandwich, sandwich
from jaxqr.inference.uncertainty import Uncertainty
from jaxqr.runtime.limits import check_size

_ROUNDING = 64 * np.finfo(float).eps  # of an estimate
_TIED_DIGITS = 9  # below a standard error, to which draws are rounded
# The derivative is compared with so many finite differences, which change each weight by this
# share. It is refused where it misses them by more than half of what it predicts.
_PROBES, _PROBE_SIZE, _MOST_MISSED = 8, 0.2, 0.5
# One cluster holds most of the rows' squared influences, and yet its total is about 0.
_FEWEST_DF, _VANISHED = 1.5, 0.01

_NEVER_VARIES = (
    "every draw gives the same value, so the estimator ignores its weights or sits on a tied "
    "value; each sum over rows must be weighted"
)
_NO_SLOPE = (
    "its derivative in the weights is 0, so the estimator either ignores them or is exact and "
    "moves in jumps, as a sample quantile or core.fit_exact does; for those, use se='boot'"
)
_JUMPS = (
    "its derivative misses much of how it moves with the weights, so a part of the estimator is "
    "exact or too little smoothed; use se='boot'"
)
_NOT_FINITE = "its derivative in the weights is not finite; use se='boot'"


def by_draws(
    estimator: OwnEstimator, estimates: np.ndarray, sampling: Sampling, count: int, seed: int
) -> tuple[Uncertainty, np.ndarray]:
    """And which draws failed. Two sets of clusters take draws of each, and of their cells."""
    sets = sampling.clusters, sampling.crossed, sampling.cells
    designs = [sampling] if sampling.crossed is None else [Sampling(codes) for codes in sets]
    drawn = np.stack([estimator.draws(each, count, seed) for each in designs])
    failed = ~np.isfinite(drawn).all(axis=2)
    if 2 * failed.sum(axis=1).max() >= count - 1:
        reason = (
            f"{failed.sum():,} of {failed.size:,} bootstrap draws failed, which leaves too few; a "
            f"resample gives some rows no weight, and se='influence' takes no resamples"
        )
        return Uncertainty.lacking(estimates, [reason] * len(estimates)), failed

    solved = [own[~lost] for own, lost in zip(drawn, failed, strict=True)]
    covariances = [bootstrap_covariance(own - estimates) for own in solved]
    errors = np.sqrt(covariances[0].diagonal())
    varies = errors > _ROUNDING * abs(estimates)
    reasons = np.where(varies, "", _NEVER_VARIES)
    df = np.full(len(estimates), np.inf if sampling.df is None else sampling.df)
    if sampling.clusters is not None:
        df, alone = _of_clusters(estimator, sampling, len(estimates))
        reasons = np.where(alone, ONE_CLUSTER, reasons)
    if sampling.crossed is not None:
        return _uncertainty(estimates, reasons, two_way(*covariances), df, sampling), failed
    found = _uncertainty(estimates, reasons, covariances[0], df, sampling)
    # Draws that end on one tied value are equal, and an interval may end there.
    digits = _TIED_DIGITS - np.log10(np.where(varies, errors, 1)).astype(int)
    draws = np.column_stack(list(map(np.round, solved[0].T, digits))) + 0.0
    return replace(found, draws=draws), failed


def _of_clusters(
    estimator: OwnEstimator, sampling: Sampling, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each estimate's degrees of freedom, and whether it rests on one cluster.

    The influences show which clusters inform it. Without them, it is taken to be like a mean.
    """
    rows = np.zeros((len(estimator.weights), size))
    with suppress(JaxqrError):
        rows = _influences(estimator, size)
    rows = _or_of_a_mean(rows, estimator.weights)
    df = _sandwich(rows, sampling).df
    return df, _on_one_cluster(rows, df, sampling)


def by_influence(estimator: OwnEstimator, estimates: np.ndarray, sampling: Sampling) -> Uncertainty:
    rows = _influences(estimator, len(estimates))
    sizes = np.sqrt(np.einsum("ij,ij->j", rows, rows))
    flat, jumps = sizes <= _ROUNDING * abs(estimates), _jumps(estimator, rows, sizes)
    rows = _or_of_a_mean(rows, estimator.weights)
    found = _sandwich(_centred(rows, sampling), sampling)
    reasons = np.select(
        [~np.isfinite(sizes), flat, jumps, _on_one_cluster(rows, found.df, sampling)],
        [_NOT_FINITE, _NO_SLOPE, _JUMPS, ONE_CLUSTER],
        "",
    )
    return _uncertainty(estimates, reasons, found.covariance, found.df, sampling)


def _influences(estimator: OwnEstimator, size: int) -> np.ndarray:
    check_size(len(estimator.weights), size, "the influences", "return fewer estimates")
    return estimator.influences()


def _jumps(estimator: OwnEstimator, rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """An exact step inside a smooth estimator would otherwise give errors that are too small."""
    missed, weights = [], estimator.weights
    for probe in np.arange(_PROBES, dtype=np.uint64)[:, None]:
        signs = np.sign(noise.uniforms(noise.draw_seed(probe, probe), np.arange(len(rows))) - 0.5)
        up, down = (estimator.at(weights * (1 + way * _PROBE_SIZE * signs))[0] for way in (1, -1))
        missed.append((up - down) / (2 * _PROBE_SIZE) - signs @ rows)
    return np.nansum(np.square(missed), axis=0) > _PROBES * (_MOST_MISSED * sizes) ** 2


def _or_of_a_mean(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Where an estimate has no influences, ones of the size that a mean's have stand in."""
    usable = np.isfinite(rows).all(axis=0) & rows.any(axis=0)
    return rows if usable.all() else np.where(usable, rows, weights[:, None] / weights.sum())


def _centred(rows: np.ndarray, sampling: Sampling) -> np.ndarray:
    """The influences of a total do not sum to 0. Strata and periods centre them by themselves."""
    if sampling.strata is not None or sampling.periods is not None:
        return rows
    if sampling.clusters is None or sampling.crossed is not None:
        return rows - rows.mean(axis=0)
    sizes = np.bincount(sampling.clusters)
    return rows - rows.sum(axis=0) / (len(sizes) * sizes[sampling.clusters])[:, None]


def _sandwich(rows: np.ndarray, sampling: Sampling) -> Sandwich:
    units, size = sampling.independent_units or (len(rows), ""), rows.shape[1]
    most_df = units[0] - 1 if sampling.df is None else sampling.df
    return sandwich(Influences(rows, rows[:0], np.full(size, np.inf)), sampling, most_df)


def _on_one_cluster(rows: np.ndarray, df: np.ndarray, sampling: Sampling) -> np.ndarray:
    found = np.zeros(len(df), bool)
    for codes in sampling.cluster_sets:
        for j in np.flatnonzero(df < _FEWEST_DF):
            own = rows[codes == np.bincount(codes, rows[:, j] ** 2).argmax(), j]
            found[j] |= own.sum() ** 2 < _VANISHED * own @ own
    return found


def _uncertainty(
    estimates: np.ndarray,
    reasons: np.ndarray,
    covariance: np.ndarray,
    df: np.ndarray,
    sampling: Sampling,
) -> Uncertainty:
    units = "{:,} {}".format(*sampling.independent_units) if sampling.independent_units else "rows"
    endless = np.full(len(estimates), np.inf)
    return Uncertainty(
        estimates, reasons.tolist(), np.eye(len(estimates)), covariance, df, endless, units
    )
