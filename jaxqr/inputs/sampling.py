"""How the rows were drawn: the arguments that say so, as columns and then as codes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.estimation.sampling import Sampling, cosine_count
from jaxqr.inputs import frames
from jaxqr.inputs.periods import period_codes
from jaxqr.inputs.replicates import TYPES, ReplicateWeights

_MOST_NAMES = 5  # a longer list of strings holds the rows' labels
_FEWEST_PERIODS = 12  # for two cosines, and two blocks in a draw


class SamplingColumns(NamedTuple):
    weights: pd.Series | None
    clusters: list[pd.Series]
    strata: pd.Series | None
    replicates: list[pd.Series]
    method: ReplicateWeights | None
    subset: pd.Series | None
    time: pd.Series | None
    event: pd.Series | None

    @property
    def required(self) -> list[pd.Series]:
        """A row that lacks a value in one of these is dropped."""
        given = self.weights, *self.clusters, self.strata, self.time
        return [each for each in given if each is not None]

    def clustered_by_default(self, factor: list[pd.Series]) -> "SamplingColumns":
        """With the levels of the `factor` after a bar as clusters, unless there are others."""
        if self.clusters or self.method or (labels := _combined(factor)) is None:
            return self
        return self._replace(clusters=[labels])

    def coded(self, kept: np.ndarray | slice) -> Sampling:
        """Of the kept rows."""
        if self.method is not None:
            weights = None if self.weights is None else frames.numbers(self.weights)[kept]
            return self.method.sampling([each.iloc[kept] for each in self.replicates], weights)
        if self.time is not None and not self.clusters:
            return _in_time(self.time.iloc[kept], self.strata is not None)
        if self.strata is not None:
            return _stratified(self.strata, self.clusters[0] if self.clusters else None, kept)
        codes = [_cluster_codes(column.iloc[kept]) for column in self.clusters]
        if len(codes) < 2:
            return Sampling(codes[0] if codes else None)
        cells, (coarser, finer) = _intersections(*codes), sorted(codes, key=np.max)
        if cells.max() == finer.max():  # nested, so the coarser clusters hold all the dependence
            return Sampling(coarser)
        return Sampling(codes[0], crossed=codes[1], cells=cells, df=np.float64(coarser.max()))


class SamplingArguments:
    """The arguments of `rq` and `cqr` that describe the sample. Each is a name or an array."""

    def __init__(
        self,
        weights: Any,
        cluster: Any,
        strata: Any = None,
        replicate_weights: Any = None,
        subset: Any = None,
        time: Any = None,
        event: Any = None,
    ) -> None:
        self.weights, self.clusters, self.subset = weights, _listed(cluster), subset
        self.strata, self.replicates, self.time = _listed(strata), replicate_weights, time
        self.event = event
        if len(self.clusters) > 2:
            raise JaxqrError(f"cluster has {len(self.clusters)} columns; give one or two")
        if len(self.clusters) == 2 and self.strata:
            raise JaxqrError("strata take one cluster column: the first-stage units within them")
        if replicate_weights is None:
            return
        if not isinstance(replicate_weights, ReplicateWeights):
            raise JaxqrError(
                f"replicate weights need the method that made them: pass "
                f"jaxqr.ReplicateWeights(columns, type), with a type of {', '.join(TYPES)}"
            )
        if self.clusters or self.strata:
            raise JaxqrError("replicate weights already hold the strata and clusters; drop those")

    def names(self, available: Sequence[str]) -> list[str]:
        """The data's columns that the arguments name."""
        given = (self.weights, *self.clusters, *self.strata, self.subset, self.time, self.event)
        return [name for name in given if isinstance(name, str)] + self._replicates(available)

    def _replicates(self, available: Sequence[str]) -> list[str]:
        return self.replicates.columns(available, self.weights) if self.replicates else []

    def columns(
        self, named: Mapping[str, pd.Series], labels: pd.Index, labelled: bool
    ) -> SamplingColumns:
        def column(value: Any, name: str) -> pd.Series:
            if not isinstance(value, str):
                return frames.vector(value, name, len(labels), labels if labelled else None)
            if value not in named:
                raise JaxqrError(f"with X and y as arrays, {name} must be an array too, not a name")
            return named[value]

        replicates = [column(name, "replicate_weights") for name in self._replicates(list(named))]
        if self.replicates and not replicates:
            replicates = self.replicates.as_columns(labels, labelled)
        return SamplingColumns(
            None if self.weights is None else column(self.weights, "weights"),
            [column(each, "cluster") for each in self.clusters],
            _combined([column(each, "strata") for each in self.strata]),
            replicates,
            self.replicates,
            None if self.subset is None else column(self.subset, "subset"),
            None if self.time is None else column(self.time, "time"),
            None if self.event is None else column(self.event, "event"),
        )


def _listed(cluster: Any) -> list[Any]:
    """The columns of an argument that may hold several."""
    if cluster is None:
        return []
    if isinstance(cluster, pd.DataFrame):
        return [column for _, column in cluster.items()]
    if isinstance(cluster, np.ndarray) and cluster.ndim == 2 and cluster.shape[1] == 2:
        return list(cluster.T)
    few = isinstance(cluster, list | tuple) and len(cluster) <= _MOST_NAMES
    columns = few and all(isinstance(each, str) or np.ndim(each) for each in cluster)
    return list(cluster) if columns else [cluster]


def _combined(columns: list[pd.Series]) -> pd.Series | None:
    """One label for each combination of theirs; missing where any of theirs is."""
    if len(columns) < 2:
        return columns[0] if columns else None
    name = " and ".join(str(column.name) for column in columns)
    labels = pd.Series(pd.MultiIndex.from_arrays(columns).to_flat_index(), name=name)
    return labels.mask(np.any([column.isna() for column in columns], axis=0))


def _cluster_codes(column: pd.Series) -> np.ndarray:
    codes, distinct = pd.factorize(column)
    if len(distinct) < 2:
        raise JaxqrError(
            f"column {column.name!r} puts all rows in one cluster; standard errors need several"
        )
    return codes.astype(np.int32)


def _intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return pd.factorize(first.astype(np.int64) * (int(second.max()) + 1) + second)[0].astype("i4")


def _in_time(column: pd.Series, stratified: bool) -> Sampling:
    """Gaps are closed, which leaves the errors valid."""
    if stratified:
        raise JaxqrError(
            "strata= takes the rows as independent draws, and time= as dependent; name the "
            "units that were drawn in cluster=, or leave one of them out"
        )
    times, periods = np.unique(period_codes(column), return_inverse=True)
    if len(times) < _FEWEST_PERIODS:
        raise JaxqrError(
            f"errors that allow for serial dependence need {_FEWEST_PERIODS} periods, and the time "
            f"{column.name!r} has {len(times)}; in a panel, name its units in cluster="
        )
    return Sampling(periods=periods.astype(np.int32), df=np.float64(cosine_count(len(times))))


def _stratified(column: pd.Series, cluster: pd.Series | None, kept: np.ndarray | slice) -> Sampling:
    """Surveys number their clusters afresh in each stratum, so labels count within a stratum.

    A unit whose rows all leave the fit stays in its stratum: how many do so is left to chance.
    """
    drawn, labels = pd.factorize(column)
    units, known = np.arange(len(drawn)), drawn >= 0
    if cluster is not None:
        within = pd.factorize(cluster)[0]
        units, known = _intersections(drawn, within + 1), known & (within >= 0)

    def count_units(rows: np.ndarray | slice) -> np.ndarray:
        firsts = np.unique(units[rows], return_index=True)[1]
        return np.bincount(drawn[rows][firsts], minlength=len(labels))

    strata, used = pd.factorize(drawn[kept])
    sampled, present = count_units(known)[used], count_units(kept)[used]
    if faults := labels[used[sampled == 1]].tolist():
        others = f" (and so have {len(faults) - 1} other strata)" * (len(faults) > 1)
        raise JaxqrError(
            f"stratum {faults[0]!r} of {column.name!r} has a single "
            f"{'row' if cluster is None else 'cluster'}{others}, which cannot show its variance; "
            f"merge it with a similar stratum. If the data are part of a larger sample, pass all "
            f"of it and choose the rows with subset="
        )
    if present.sum() < 2:
        raise JaxqrError("the rows that are used lie in one cluster; standard errors need several")
    absent = np.arange(len(used), dtype=np.int32).repeat(sampled - present)
    df = min(present.sum() - 1, np.minimum(present, sampled - 1).sum())
    clusters = None if cluster is None else pd.factorize(units[kept])[0].astype(np.int32)
    return Sampling(clusters, strata.astype(np.int32), absent, df=np.float64(df))
