"""Known means, shares and quantiles. Each is the mean of some value over some of the rows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxqr.core.weighted import effective_size
from jaxqr.errors import JaxqrError
from jaxqr.estimation.moments import MeanMoments
from jaxqr.models.auxiliary.source import Conditions, Source, finite_column, finite_number
from jaxqr.models.inputs import frames

# How far a share that is published as a whole percentage may be from the truth.
_ROUNDING = 0.005


class _Mean(NamedTuple):
    name: str
    description: str
    target: float
    values: np.ndarray
    members: np.ndarray | None = None


class KnownMeans(Source):
    """Population means of columns, shares of a factor's levels, or means within subgroups.

    >>> means = KnownMeans({"meals": 48.0, "type": {"high": 0.12, "middle": 0.16}})
    >>> by_type = KnownMeans({"score": {"high": 621.0, "middle": 634.5}}, by="type")

    The targets are exact unless `nobs`, the size of the whole outside sample, or `cov` is given.
    `cov` follows the order of the targets, or is a DataFrame labelled like `fit.theta`.
    `includes_sample` says that our rows are among the `nobs`.
    """

    def __init__(
        self,
        means: Mapping[str, Any],
        *,
        by: str | None = None,
        cov: Any = None,
        nobs: float | None = None,
        includes_sample: bool = False,
    ) -> None:
        super().__init__(cov, nobs, includes_sample)
        self.by = by
        self.means: dict[str, Any] = {}
        for key, target in _items(means, "KnownMeans", '{"age": 41.5}'):
            name = str(key)
            if by is None and not hasattr(target, "items"):
                self.means[name] = finite_number(target, f"the mean of {name!r}")
                continue
            self.means[name] = {
                level: finite_number(value, f"the target of {name!r} at {level!r}")
                for level, value in _items(target, f"the target of {name!r}", '{"north": 0.4}')
            }
            if by is None:
                _check_shares(name, list(self.means[name].values()))

    def __repr__(self) -> str:
        return f"KnownMeans({self.means}, by={self.by!r}, nobs={self.nobs})"

    def columns(self, available: Sequence[str]) -> list[str]:
        return [*self.means, *([] if self.by is None else [self.by])]

    def conditions(self, frame: pd.DataFrame, shares: np.ndarray) -> Conditions:
        means: list[_Mean] = []
        listed: list[str] = []
        for name, target in self.means.items():
            if self.by is not None:
                found = list(_subgroup_means(frame, name, self.by, target))
            elif isinstance(target, dict):
                found = _shares(frame[name], target)
            else:
                found = [_Mean(name, f"the mean of {name}", target, finite_column(frame, name))]
            listed += [mean.name for mean in found]
            # The last of a full set of shares follows from the others.
            complete = self.by is None and isinstance(target, dict) and _covers(found)
            means += found[:-1] if complete and len(found) > 1 else found
        return _conditions(means, self.given_root(listed, [mean.name for mean in means]))


class KnownQuantiles(Source):
    """Population quantiles of one column, as a dict from probability to value.

    >>> median = KnownQuantiles("score", {0.5: 667.0})

    θ is the probability at each value. `nobs` and `includes_sample` are as for `KnownMeans`.
    """

    def __init__(
        self,
        column: str,
        quantiles: Mapping[float, float],
        *,
        nobs: float | None = None,
        includes_sample: bool = False,
    ) -> None:
        super().__init__(None, nobs, includes_sample)
        self.column = column
        pairs = sorted(
            (finite_number(level, "a probability"), finite_number(value, f"the {level} quantile"))
            for level, value in _items(quantiles, "KnownQuantiles", "{0.5: 667.0}")
        )
        levels, values = np.array(pairs).T
        if levels[0] <= 0 or levels[-1] >= 1:
            raise JaxqrError(
                f"the probabilities of {column!r} are {levels.tolist()}; each key must lie "
                f"strictly between 0 and 1, as in {{0.5: 667.0}}"
            )
        if (np.diff(values) <= 0).any():
            raise JaxqrError(
                f"the quantiles of {column!r}, {values.tolist()}, must rise with their "
                f"probabilities; correct them, or keep one of those that are equal"
            )
        self.quantiles = dict(pairs)

    def __repr__(self) -> str:
        return f"KnownQuantiles({self.column!r}, {self.quantiles}, nobs={self.nobs})"

    def columns(self, available: Sequence[str]) -> list[str]:
        return [self.column]

    def conditions(self, frame: pd.DataFrame, shares: np.ndarray) -> Conditions:
        values, rows, means = finite_column(frame, self.column), effective_size(shares), []
        for level, quantile in self.quantiles.items():
            # Rows at the quantile count half. That is off by up to half their share, which must
            # stay under half a standard error.
            tied = values == quantile
            if tied.sum() > 3 and shares @ tied > math.sqrt(level * (1 - level) / rows):
                raise JaxqrError(
                    f"{tied.sum()} rows of {self.column!r} equal its {level:g} quantile, "
                    f"{quantile:g}, so the quantile does not say what share lies below it; add a "
                    f"column for {self.column} <= {quantile:g} and give its share to KnownMeans"
                )
            name = f"P({self.column} <= {quantile:.12g})"
            description = f"the {level:g} quantile of {self.column}"
            means.append(_Mean(name, description, level, (values < quantile) + tied / 2))
        return _conditions(means, None)


def _items(mapping: Any, what: str, example: str) -> list[tuple[Any, Any]]:
    if not hasattr(mapping, "items") or not (items := list(mapping.items())):
        raise JaxqrError(f"{what} needs a dict or Series with an entry, such as {example}")
    return items


def _check_shares(name: str, shares: list[float]) -> None:
    if min(shares) < 0 or sum(shares) > 1 + _ROUNDING * len(shares):
        raise JaxqrError(
            f"the shares of {name!r} must not be negative nor sum to more than 1, but are "
            f"{shares}; give proportions, or pass by= for means within subgroups"
        )


def _rows_at(column: pd.Series, level: Any) -> np.ndarray:
    """Which rows have a level. A level may be given as text, as the keys of a TOML file are."""
    if isinstance(level, str):
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.astype(object).infer_objects()
        if pd.api.types.is_bool_dtype(column):
            level = {"true": True, "false": False}.get(level.lower(), level)
        elif frames.holds_numbers(column):
            level = pd.to_numeric(level, errors="coerce")
    return column.isin([level]).to_numpy(dtype=np.float64)


def _absent(column: pd.Series, level: Any, remedy: str) -> JaxqrError:
    seen = ", ".join(map(repr, column.drop_duplicates().tolist()[:20]))
    return JaxqrError(
        f"no row of the sample has {column.name} = {level!r}, only {seen}; "
        f"correct the level's name, or {remedy}"
    )


def _subgroup_means(frame: pd.DataFrame, name: str, by: str, targets: dict) -> Iterator[_Mean]:
    values = finite_column(frame, name)
    for level, target in targets.items():
        if not (members := _rows_at(frame[by], level)).any():
            raise _absent(frame[by], level, "leave its mean out")
        description = f"the mean of {name} where {by} = {level}"
        yield _Mean(f"{name}[{by}={level}]", description, target, values, members)


def _shares(column: pd.Series, targets: dict) -> list[_Mean]:
    means = []
    for level, share in targets.items():
        if not (values := _rows_at(column, level)).any() and share > 0:
            raise _absent(column, level, "merge it with another level")
        description = f"the share of {column.name} = {level}"
        means.append(_Mean(f"{column.name}[{level}]", description, share, values))
    if not _covers(means):
        return means
    total = sum(targets.values())
    if total < 1 - _ROUNDING * len(means):
        raise JaxqrError(
            f"the shares of {column.name!r} cover every row of the sample but sum to {total:g}; "
            f"make them sum to 1, merging any level that the sample lacks with another"
        )
    return [mean._replace(target=mean.target / total) for mean in means]


def _covers(shares: list[_Mean]) -> bool:
    return bool(np.all(sum(mean.values for mean in shares)))


def _conditions(means: list[_Mean], root: np.ndarray | None) -> Conditions:
    values = np.stack([mean.values for mean in means], axis=1)
    groups = [mean.members for mean in means if mean.members is not None]
    members = np.stack(groups, axis=1) if groups else None
    return Conditions(
        MeanMoments(),
        (values, members),
        np.array([mean.target for mean in means]),
        [mean.description for mean in means],
        [mean.name for mean in means],
        root,
    )
