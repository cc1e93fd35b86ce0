"""From the user's sources of information and the sample's rows to one `Information`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxqr.auxiliary.precision import outside_roots
from jaxqr.auxiliary.redundancy import distinct_moments
from jaxqr.auxiliary.source import Conditions, Source, principal_axes
from jaxqr.core.numerics import namespace
from jaxqr.core.weighted import effective_size
from jaxqr.errors import JaxqrError
from jaxqr.estimation.sampling import INDEPENDENT, Sampling, covariance_of_sum
from jaxqr.inputs import frames
from jaxqr.runtime.records import padded
from jaxqr.weighting.calibration import Information
from jaxqr.weighting.moments import StackedMoments


class Resolved(NamedTuple):
    information: Information
    moment_names: list[str]
    theta_names: list[str]
    open_moments: np.ndarray  # (r,) True where the moment has an unknown parameter
    guessed: bool = True  # whether the user gave a starting value for any
    notes: tuple[str, ...] = ()


def columns_of(aux: Any, available: Sequence[str] = ()) -> list[str]:
    """The columns that `aux`, one source or a list, needs of the `available` ones."""
    names = [name for source in _sources(aux) for name in source.columns(available)]
    return list(dict.fromkeys(names))


def resolve(
    aux: Any,
    frame: pd.DataFrame,
    weights: np.ndarray,
    sampling: Sampling = INDEPENDENT,
    adjusted: bool = False,
) -> Resolved:
    """Apply `aux` to the sample's complete rows."""
    sources, shares = _sources(aux), weights / weights.sum()
    available = frames.column_names(frame)
    for name in columns_of(sources, available):
        if name not in available:
            raise frames.no_such_column(name, available)

    sources = [source.applied_to(frame) for source in sources]
    parts = [source.conditions(frame, shares) for source in sources]
    for source in sources:
        if source.includes_sample and source.nobs < len(shares):
            raise JaxqrError(
                f"the {source.nobs:g} outside rows cannot include the sample's {len(shares)}; "
                f"correct nobs, or drop includes_sample"
            )
    alike = sampling.is_simple and np.ptp(shares) == 0
    information = information_of(sources, parts, shares, alike, sampling)
    information = replace(information, adjusted=bool(adjusted))

    kept = distinct_moments(information, parts, shares)
    if not kept.all():
        rows = information.shared_rows
        information = replace(
            information,
            moments=_stacked(parts, tuple(np.flatnonzero(kept).tolist())),
            shared_rows=None if rows is None else rows[kept],
        )
    names = list(compress((name for part in parts for name in part.moment_names), kept))
    open_moments = _by_moment([part.free.any() for part in parts], parts)[kept]
    guessed = not information.free or any(part.free.all() and part.free.any() for part in parts)
    notes = tuple(note for part in parts for note in part.notes)
    return Resolved(information, names, _theta_names(parts), open_moments, guessed, notes)


def information_of(
    sources: Sequence[Any],
    parts: list[Conditions],
    shares: np.ndarray,
    rows_alike: bool,
    sampling: Sampling = INDEPENDENT,
) -> Information:
    """From the sources' conditions, traced or not. Rows are alike if independent and unweighted."""
    xp, (independent, shared) = namespace(shares), outside_roots(sources, parts, shares)
    information = Information(
        _stacked(parts),
        tuple(part.data for part in parts),
        xp.concatenate([part.theta for part in parts]),
        independent_root=independent,
        shared_root=shared,
        free=tuple(np.flatnonzero(np.concatenate([part.free for part in parts])).tolist()),
    )
    if any(source.includes_sample for source in sources):
        rows = [
            (source.nobs if source.includes_sample else math.inf) * part.oversampling
            for source, part in zip(sources, parts, strict=True)
        ]
        information = replace(information, shared_rows=_by_moment(rows, parts))
    if independent is not None and not rows_alike:
        weighed = [
            part.values()
            for source, part in zip(sources, parts, strict=True)
            if _is_estimated(source, part) and not source.includes_sample
        ]
        worth = effective_rows(xp.hstack(weighed), shares, sampling)
        information = replace(information, effective_rows=worth)
    return information


def _is_estimated(source: Source, part: Conditions) -> bool:
    rounded = part.spans is not None and bool(part.spans.any())
    return source.counted or part.root is not None or part.errors is not None or rounded


def _stacked(parts: list[Conditions], kept: tuple[int, ...] | None = None) -> StackedMoments:
    sizes = tuple(part.theta.size for part in parts)
    return StackedMoments(tuple(part.moments for part in parts), sizes, kept)


def _by_moment(values: list[Any], parts: list[Conditions]) -> np.ndarray:
    """From a value for each source."""
    xp, counts = namespace(*values), [len(part.moment_names) for part in parts]
    return xp.concatenate(list(map(xp.broadcast_to, values, counts)))


def _sources(aux: Any) -> list[Source]:
    sources = list(aux) if isinstance(aux, list | tuple) else [aux]
    if not sources or not all(isinstance(source, Source) for source in sources):
        raise JaxqrError(
            f"aux must be an ExternalRegression, KnownMeans, KnownQuantiles or Moments, or a list "
            f"of them, but is {aux!r:.80}"
        )
    return sources


def effective_rows(g: np.ndarray, shares: np.ndarray, sampling: Sampling) -> np.ndarray:
    """How many independent rows would give the moments' means their variance (Rao and Scott).

    This is the weight of the sample against an outside estimate.
    """
    g = g - shares @ g
    sizes, spreads, axes = principal_axes(g, shares)
    totals = shares[:, None] * (g @ (axes / spreads / sizes[:, None]))
    if totals.size == 0:
        return np.asarray(effective_size(shares))
    totals = padded(totals, sampling.rows or len(totals), 0)  # for rows that are incomplete
    variance = covariance_of_sum(totals, sampling).diagonal().mean()
    xp = namespace(variance)
    return xp.asarray(1 / xp.maximum(variance, 1 / (shares > 0).sum()))


def _theta_names(parts: list[Conditions]) -> list[str]:
    names = [name for part in parts for name in part.theta_names]
    return [
        f"{name} (aux[{position}])" if names.count(name) > 1 else name
        for position, part in enumerate(parts)
        for name in part.theta_names
    ]
