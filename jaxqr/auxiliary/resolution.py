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
from jaxqr.core.weighted import effective_size
from jaxqr.errors import JaxqrError
from jaxqr.estimation.survey import Survey, covariance_of_sum
from jaxqr.inputs import frames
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
    clusters: np.ndarray | None = None,
    adjusted: bool = False,
    survey: Survey | None = None,
) -> Resolved:
    """Apply `aux` to the sample's complete rows. `clusters` are integer codes."""
    sources, shares = _sources(aux), weights / weights.sum()
    available = frames.column_names(frame)
    for name in columns_of(sources, available):
        if name not in available:
            raise frames.no_such_column(name, available)

    sources = [source.applied_to(frame) for source in sources]
    parts = [source.conditions(frame, shares) for source in sources]
    independent, shared = outside_roots(sources, parts, shares)
    sizes, free = [part.theta.size for part in parts], np.concatenate([p.free for p in parts])
    stacked = StackedMoments(tuple(part.moments for part in parts), tuple(sizes))
    information = Information(
        stacked,
        tuple(part.data for part in parts),
        np.concatenate([part.theta for part in parts]),
        independent_root=independent,
        shared_root=shared,
        free=tuple(np.flatnonzero(free).tolist()),
        adjusted=bool(adjusted),
    )

    def by_moment(values: list[Any]) -> np.ndarray:
        counts = [len(part.moment_names) for part in parts]
        return np.concatenate(list(map(np.broadcast_to, values, counts)))

    kept = distinct_moments(information, parts, shares)
    if not kept.all():
        fewer = replace(stacked, kept=tuple(np.flatnonzero(kept).tolist()))
        information = replace(information, moments=fewer)
    if any(source.includes_sample for source in sources):
        rows = [source.nobs if source.includes_sample else math.inf for source in sources]
        rows_by_moment = by_moment(rows) * by_moment([part.oversampling for part in parts])
        information = replace(information, shared_rows=rows_by_moment[kept])
    if independent is not None and (clusters is not None or survey or np.ptp(shares) > 0):
        blocks = np.split(independent, np.cumsum(sizes)[:-1])
        weighed = [part for part, block in zip(parts, blocks, strict=True) if block.any()] or parts
        g = np.hstack([part.values() for part in weighed])
        information = replace(
            information, effective_rows=effective_rows(g, shares, clusters, survey)
        )
    names = list(compress((name for part in parts for name in part.moment_names), kept))
    open_moments = by_moment([part.free.any() for part in parts])[kept]
    guessed = not free.any() or any(part.free.all() and part.free.any() for part in parts)
    notes = tuple(note for part in parts for note in part.notes)
    return Resolved(information, names, _theta_names(parts), open_moments, guessed, notes)


def _sources(aux: Any) -> list[Source]:
    sources = list(aux) if isinstance(aux, list | tuple) else [aux]
    if not sources or not all(isinstance(source, Source) for source in sources):
        raise JaxqrError(
            f"aux must be an ExternalRegression, KnownMeans, KnownQuantiles or Moments, or a list "
            f"of them, but is {aux!r:.80}"
        )
    return sources


def effective_rows(
    g: np.ndarray, shares: np.ndarray, clusters: np.ndarray | None, survey: Survey | None
) -> np.ndarray:
    """How many independent rows would give the moments' means their variance (Rao and Scott).

    This is the weight of the sample against an outside estimate.
    """
    g = g - shares @ g
    sizes, spreads, axes = principal_axes(g, shares)
    totals = shares[:, None] * (g @ (axes / spreads / sizes[:, None]))
    if totals.size == 0:
        return np.asarray(effective_size(shares))
    variance = covariance_of_sum(totals, shares, clusters, survey).diagonal().mean()
    return np.asarray(1 / max(variance, 1 / len(shares)))


def _theta_names(parts: list[Conditions]) -> list[str]:
    names = [name for part in parts for name in part.theta_names]
    return [
        f"{name} (aux[{position}])" if names.count(name) > 1 else name
        for position, part in enumerate(parts)
        for name in part.theta_names
    ]
