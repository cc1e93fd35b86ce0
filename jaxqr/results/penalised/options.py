"""Checks of a penalty's options."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.estimation.options import FOLDS, PENALTIES
from jaxqr.estimation.penalised.choice import random_folds
from jaxqr.estimation.penalised.penalties import Penalty
from jaxqr.estimation.problem import Problem
from jaxqr.inputs import arguments, frames
from jaxqr.inputs.sample import Sample, require_full_rank
from jaxqr.inputs.terms import chosen_columns
from jaxqr.results.penalised.design import on_columns

RULES = ("cv", "bic")
DEFAULT_COUNT = 50
_MOST_STRENGTHS = 10_000


class Request(NamedTuple):
    """What the caller asked for, before the columns are known."""

    kind: Any
    free: Any
    standardize: bool
    strengths: np.ndarray | int  # those of the path, or their count
    strength: float | str | None = None  # which fit to take from it; None for the path itself
    folds: Any = None

    @classmethod
    def for_path(cls, kind: Any, strengths: Any, free: Any, standardize: bool) -> "Request":
        kind = arguments.one_of(kind, "penalty", PENALTIES)
        return cls(kind, free, standardize, _strengths_or_count(strengths))

    def penalty(self, sample: Sample) -> Penalty:
        terms = sample.design.terms
        free = _free_columns(self.free, sample)
        if free.all():
            cause = "free= names every column" if terms else "the model has no slopes"
            raise JaxqrError(f"there is nothing to penalise: {cause}; leave the penalty out")
        if free.any():
            require_full_rank(on_columns(sample, free))
        return Penalty(self.kind, free, bool(self.standardize))


def request_of(
    kind: Any, strength: Any, free: Any, standardize: bool, folds: Any
) -> Request | None:
    """Of `rq` or `cqr`."""
    strength, has_folds = strength_or_rule(strength), bool(np.ndim(folds) or folds != FOLDS)
    if kind is None:
        given = {
            "strength": strength != "cv", "free": free is not None,
            "standardize": not standardize, "folds": has_folds,
        }  # fmt: skip
        for name in filter(given.get, given):
            raise JaxqrError(f"{name}= belongs to a penalty; give one, such as penalty='lasso'")
        return None
    if has_folds and strength != "cv":
        raise JaxqrError("folds= belongs to strength='cv'; leave one of them out")
    strengths = None if isinstance(strength, str) else [strength]
    request = Request.for_path(kind, strengths, free, standardize)
    return request._replace(strength=strength, folds=folds)


def _free_columns(free: Any, sample: Sample) -> np.ndarray:
    terms = sample.design.terms
    wanted = [] if free is None else list(free) if np.ndim(free) else [free]
    if wanted and all(isinstance(each, bool | np.bool_) for each in wanted):
        if len(wanted) != len(terms):
            raise JaxqrError(f"free has {len(wanted)} flags, and the model {len(terms)} columns")
        return np.array(wanted)
    mask = np.zeros(len(terms), bool)
    for each in wanted:
        if isinstance(each, str):
            mask |= np.isin(terms, chosen_columns(each, sample.terms, sample.design.groups))
        elif isinstance(each, Integral) and 0 <= int(each) < len(terms):
            mask[int(each)] = True
        else:
            raise JaxqrError(
                f"free takes terms' names, or positions from 0 to {len(terms) - 1}, not {each!r}"
            )
    return mask


def strength_or_rule(value: Any) -> float | str:
    if isinstance(value, str) and value in RULES:
        return value
    if arguments.is_number(value) and 0 <= value < np.inf:
        return float(value)
    raise JaxqrError(f"strength must be 'cv', 'bic' or a number from 0 up, not {value!r}")


def _strengths_or_count(value: Any) -> np.ndarray | int:
    """Distinct strengths in decreasing order, or how many to choose."""
    if value is None:
        return DEFAULT_COUNT
    if isinstance(value, Integral):
        strengths: Any = arguments.whole_number(value, "strengths, as a count,", least=2)
    else:
        try:
            strengths = np.atleast_1d(np.asarray(value, dtype=np.float64))
        except (TypeError, ValueError):
            strengths = np.zeros(0)
        if strengths.ndim != 1 or not strengths.size or not np.isfinite(strengths).all():
            raise JaxqrError(f"strengths must be a count or a list of numbers, not {value!r:.80}")
        if strengths.min() < 0:
            raise JaxqrError(f"strengths cannot be negative, but one is {strengths.min():g}")
        strengths = np.unique(strengths)[::-1].copy()
    if (count := len(strengths) if np.ndim(strengths) else strengths) > _MOST_STRENGTHS:
        raise JaxqrError(
            f"{count:,} strengths are past the limit of {_MOST_STRENGTHS:,}; use fewer"
        )
    return strengths


def fold_codes(folds: Any, seed: Any, sample: Sample, problem: Problem) -> np.ndarray:
    """Each row's fold, from a count or from a label for each row."""
    clusters, crossed = problem.sampling.clusters, problem.sampling.crossed
    if isinstance(folds, str):
        raise JaxqrError(f"folds takes a count or the rows' labels, such as data[{folds!r}]")
    if not np.ndim(folds):
        count = arguments.whole_number(folds, "folds", least=2)
        if crossed is not None or problem.sampling.replicates is not None:
            cause = "two crossed sets of clusters" if crossed is not None else "replicate weights"
            raise JaxqrError(
                f"with {cause}, random folds would split rows that depend on each other; give "
                f"folds a label for each row, or choose the strength by 'bic'"
            )
        codes, name = problem.sampling.drawn_together, "periods" if clusters is None else "clusters"
        units, name = (len(sample.y), "rows") if codes is None else (codes.max() + 1, name)
        if count > units:
            raise JaxqrError(f"{count} folds need as many {name}, and there are {units}; use fewer")
        return random_folds(problem, count, arguments.whole_number(seed, "seed", least=0))
    kept = sample.rows.kept
    if isinstance(folds, pd.Series) and sample.labels.is_unique and folds.index.is_unique:
        folds = folds.reindex(sample.labels) if sample.labels.isin(folds.index).all() else folds
    if not isinstance(kept, slice) and len(folds) == len(kept):
        folds = np.asarray(folds)[kept]
    codes, distinct = pd.factorize(frames.vector(folds, "folds", len(sample.y), None))
    if codes.min() < 0 or len(distinct) < 2:
        raise JaxqrError("folds must give every row a label, and use at least two labels")
    sets = [each[: len(codes)] for each in (clusters, crossed) if each is not None]
    if sets and all(pd.Series(codes).groupby(each).nunique().max() > 1 for each in sets):
        raise JaxqrError("folds splits a cluster; give all rows of a cluster the same fold")
    return sample.filled(codes)
