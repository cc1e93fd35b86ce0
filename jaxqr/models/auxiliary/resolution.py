"""From the user's sources of information and the sample's rows to one `Information`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxqr.core.weighted import effective_size
from jaxqr.errors import JaxqrError
from jaxqr.estimation.information import Information
from jaxqr.estimation.moments import StackedMoments
from jaxqr.models.auxiliary.source import Conditions, Source
from jaxqr.models.inputs import frames


class Resolved(NamedTuple):
    information: Information
    moment_names: list[str]
    theta_names: list[str]
    open_moments: np.ndarray  # (r,) True where the moment has an unknown parameter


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
) -> Resolved:
    """Apply `aux` to the sample's complete rows. `clusters` are integer codes."""
    sources, shares = _sources(aux), weights / weights.sum()
    available = frames.column_names(frame)
    for name in columns_of(sources, available):
        if name not in available:
            raise frames.no_such_column(name, available)

    sources = [source.applied_to(frame) for source in sources]
    parts = [source.conditions(frame, shares) for source in sources]
    roots = [_root(source, part, shares) for source, part in zip(sources, parts, strict=True)]
    shared = [source.includes_sample for source in sources]
    independent = [None if ours else root for root, ours in zip(roots, shared, strict=True)]
    weighed = [part for part, root in zip(parts, independent, strict=True) if root is not None]
    rows = None
    if weighed and (clusters is not None or np.ptp(shares) > 0):
        rows = effective_rows(np.hstack([part.values() for part in weighed]), shares, clusters)

    def by_moment(values: list[Any]) -> np.ndarray:
        return np.repeat(values, [len(part.moment_names) for part in parts])

    sizes, unknown = [part.theta.size for part in parts], [part.unknown for part in parts]
    outside_rows = [source.nobs if source.includes_sample else math.inf for source in sources]
    information = Information(
        StackedMoments(tuple(part.moments for part in parts), tuple(sizes)),
        tuple(part.data for part in parts),
        np.concatenate([part.theta for part in parts]),
        independent_root=_joined(independent, sizes),
        shared_root=_joined([r if s else None for r, s in zip(roots, shared, strict=True)], sizes),
        shared_rows=by_moment(outside_rows) if any(shared) else None,
        effective_rows=rows,
        free=tuple(np.flatnonzero(np.repeat(unknown, sizes)).tolist()),
        adjusted=bool(adjusted),
    )
    moment_names = [name for part in parts for name in part.moment_names]
    return Resolved(information, moment_names, _theta_names(parts), by_moment(unknown))


def _sources(aux: Any) -> list[Source]:
    sources = list(aux) if isinstance(aux, list | tuple) else [aux]
    if not sources or not all(isinstance(source, Source) for source in sources):
        raise JaxqrError(
            f"aux must be an ExternalRegression, KnownMeans, KnownQuantiles or Moments, or a list "
            f"of them, but is {aux!r:.80}"
        )
    return sources


def _root(source: Source, part: Conditions, shares: np.ndarray) -> np.ndarray | None:
    if source.includes_sample and source.nobs < len(shares):
        raise JaxqrError(
            f"the {source.nobs:g} outside rows cannot include the sample's {len(shares)}; "
            f"correct nobs, or drop includes_sample"
        )
    if part.root is None and math.isfinite(source.nobs):
        return part.root_from_rows(shares, source.nobs)
    return part.root


def _joined(roots: list[np.ndarray | None], sizes: list[int]) -> np.ndarray | None:
    """The roots down one diagonal, which takes the sources to be independent of each other."""
    starts, total = np.cumsum([0, *sizes]), sum(sizes)
    blocks = [
        np.pad(root, ((start, total - start - len(root)), (0, 0)))
        for root, start in zip(roots, starts[:-1], strict=True)
        if root is not None
    ]
    return np.hstack(blocks) if blocks else None


def effective_rows(g: np.ndarray, shares: np.ndarray, clusters: np.ndarray | None) -> np.ndarray:
    """How many independent rows would give the moments' means their variance (Rao and Scott).

    This is the weight of the sample against an outside estimate.
    """
    g = np.sqrt(shares)[:, None] * (g - shares @ g)
    sizes = np.linalg.norm(g, axis=0)
    basis, spreads, _ = np.linalg.svd(g[:, sizes > 0] / sizes[sizes > 0], full_matrices=False)
    totals = np.sqrt(shares)[:, None] * basis[:, spreads > 1e-9]
    if totals.size == 0:
        return np.asarray(effective_size(shares))
    if clusters is not None:
        totals = np.stack([np.bincount(clusters, column) for column in totals.T], axis=1)
        totals *= math.sqrt(len(totals) / max(len(totals) - 1, 1))
    return np.asarray(1 / max(np.sum(totals**2) / totals.shape[1], 1 / len(shares)))


def _theta_names(parts: list[Conditions]) -> list[str]:
    names = [name for part in parts for name in part.theta_names]
    return [
        f"{name} (aux[{position}])" if names.count(name) > 1 else name
        for position, part in enumerate(parts)
        for name in part.theta_names
    ]
