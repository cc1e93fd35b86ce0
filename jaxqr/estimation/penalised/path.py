"""A penalised problem's answers along a sequence of strengths."""

from concurrent.futures import CancelledError
from dataclasses import replace
from functools import cached_property
from itertools import chain
from statistics import NormalDist
from threading import Event
from typing import NamedTuple

import numpy as np

from jaxqr.core.data import Data
from jaxqr.core.numerics import eager
from jaxqr.core.numerics.rows import ALL_ROWS_COUNT
from jaxqr.core.pilot import bandwidth_rule
from jaxqr.core.solvers.level_weights import is_idle
from jaxqr.core.solvers.penalised.scaling import column_units
from jaxqr.core.tolerances import tolerances
from jaxqr.core.weighted import effective_size, robust_scale, weighted_quantiles
from jaxqr.errors import JaxqrError
from jaxqr.estimation.estimator import exact_intercepts
from jaxqr.estimation.options import smoothing_of
from jaxqr.estimation.penalised.columns import standardised
from jaxqr.estimation.penalised.lasso import Lasso, is_penalised
from jaxqr.estimation.penalised.penalties import Penalty
from jaxqr.estimation.penalised.solved import Solved
from jaxqr.estimation.problem import Problem
from jaxqr.runtime.limits import MAX_COLUMNS
from jaxqr.runtime.triangular import combinations, first_dependence, independent_columns

_ROWS_PER_COLUMN = 2  # with fewer, an unpenalised fit is too noisy to go by
# A pilot lets in by chance this share of the idle columns, or of the rows if those are fewer.
_IDLE_SHARE = 0.05
_MOST_REWEIGHTINGS, _SETTLED_SHARES = 5, 1e-3
# A default path ends at the lesser of these shares of its first strength and the gradient's noise.
_TALL_ENDS, _WIDE_ENDS = (0.01, 0.1), (0.05, 0.5)
# With more columns than rows it ends no lower than this share of the strength that saturates it.
_SATURATED_END = 0.4
_TIED = tolerances(np.dtype(float)).negligible


class Trace(NamedTuple):
    """In the user's units, with a row for each strength."""

    strengths: np.ndarray  # (S,) decreasing
    intercepts: np.ndarray  # (S, K)
    slopes: np.ndarray  # (S, p)
    l1: np.ndarray  # (S, p) the weight on each |β_j| under which the fit is optimal
    bandwidth: float

    def at(self, place: int) -> "Trace":
        strengths, intercepts, slopes, l1 = (part[place : place + 1] for part in self[:4])
        return Trace(strengths, intercepts, slopes, l1, self.bandwidth)


class Pilot(NamedTuple):
    scale: float  # of the residuals, in the units of y
    columns: int  # how many it uses
    tied: bool  # whether half of the weight lies on it


class Tracer:
    """A problem of one level, or a composite one. Its auxiliary information is in its weights."""

    def __init__(self, problem: Problem, penalty: Penalty) -> None:
        self.problem, self.penalty = problem, penalty
        weights = problem.weights / problem.weights.sum()
        self.given = Data(problem.X, problem.y, problem.taus, weights)
        active, self.levels = self.given, np.ones(len(problem.taus), bool)
        if problem.level_weights is not None:
            self.levels = ~is_idle(problem.level_weights)
            shares = problem.level_weights[self.levels]
            active = active._replace(
                taus=problem.taus[self.levels], level_weights=shares / shares.mean()
            )
        self.data, self.scaling = standardised(active, problem.intercept)
        self.rows = float(effective_size(weights))
        self.wide = self.rows < _ROWS_PER_COLUMN * (problem.X.shape[1] + 1)

    @cached_property
    def _basis(self) -> np.ndarray:
        """The free columns that these rows tell apart. A fold's rows may not tell them all."""
        free = self.penalty.free
        return eager.put(
            free, free, independent_columns(self.given.X[:, free], self.problem.intercept)
        )

    @cached_property
    def _held(self) -> np.ndarray:
        """The columns that stay at 0, since the intercept and the free columns explain them."""
        held, X = np.isinf(self.scaling.units), self.given.X
        if self._basis.any():
            held = held | combinations(X[:, self._basis], self.problem.intercept, X)[0]
        return held & ~self._basis

    def unknown_directions(self, new_X: np.ndarray) -> np.ndarray:
        """As columns, how the free coefficients can move the fit of new rows and not of these."""
        X, intercept, lost = self.given.X, self.problem.intercept, self.penalty.free & ~self._basis
        if not lost.any():
            return new_X[:, lost]
        multiples = combinations(X[:, self._basis], intercept, X[:, lost])[1]
        known = np.hstack([np.ones((len(new_X), int(intercept))), new_X[:, self._basis]])
        return new_X[:, lost] - known @ multiples

    def _factors(self, standardize: bool) -> np.ndarray:
        """The lasso's s_j in standard units: 0 for a free column, infinite for one that is held."""
        factors = 1 / self.scaling.units
        if standardize and self.problem.intercept:
            factors = np.ones(len(factors))
        elif standardize:
            # A constant column has no deviation, and goes free as an intercept would.
            factors = np.nan_to_num(column_units(self.data.X, self.data.weights, True)[1], posinf=0)
        return np.where(self._held, np.inf, np.where(self.penalty.free, 0, factors))

    def _light_fit(self, lasso: Lasso) -> Solved:
        """At the strength that lets in by chance only a small share of the idle columns."""
        rows, p = effective_size(lasso.data.weights), len(lasso.factors)
        chance = min(_IDLE_SHARE, _IDLE_SHARE * rows / p)
        return lasso.descend(-NormalDist().inv_cdf(chance / 2) * lasso.noise, lasso.first).solved

    @cached_property
    def pilot(self) -> Pilot:
        """From a light lasso at the median, which exists however many the columns are."""
        data = self.data._replace(taus=np.full(1, 0.5), level_weights=None)
        if len(data.y) > ALL_ROWS_COUNT:
            rows = _evenly_ranked(self.problem, ALL_ROWS_COUNT)
            X, weights = np.asfortranarray(data.X[rows]), data.weights[rows]
            data = data._replace(X=X, y=data.y[rows], weights=weights / weights.sum())
        solved = self._light_fit(Lasso(data, self.problem.intercept, self._factors(True), 0, ""))
        residuals = data.y - data.X @ solved.coefficients[1:] - solved.coefficients[0]
        residuals[abs(residuals) < _TIED] = 0
        scale = float(robust_scale(residuals, data.weights) * self.scaling.scale)
        columns = int(np.count_nonzero(solved.coefficients[1:]))
        # An exact fit passes through the rows of its basis, ties or none.
        rest = np.ones(len(residuals), bool)
        rest[solved.pairs] = False
        on_fit = data.weights[rest] @ (residuals[rest] == 0)
        return Pilot(scale, columns, bool(on_fit >= data.weights[rest].sum() / 2))

    @cached_property
    def bandwidth(self) -> float:
        if self.problem.smoothing != "auto":
            return float(self.problem.bandwidth) * (self.problem.smoothing == "given")
        used = self.data._replace(X=self.data.X[:, : self.pilot.columns])
        return 0.0 if self.pilot.tied else float(bandwidth_rule(self.pilot.scale, used))

    @property
    def with_bandwidth(self) -> Problem:
        """The problem with its bandwidth chosen."""
        width = self.bandwidth
        return replace(self.problem, bandwidth=width, smoothing=smoothing_of(width))

    def _lasso_with(self, factors: np.ndarray) -> Lasso:
        width = self.bandwidth / self.scaling.scale
        return Lasso(self.data, self.problem.intercept, factors, width, self.problem.kernel)

    @cached_property
    def lasso(self) -> Lasso:
        factors = self._factors(self.penalty.standardize)
        if self.penalty.kind != "adaptive":
            return self._lasso_with(factors)
        plain = self._lasso_with(self._factors(True))
        solved = (
            plain.descend(0, plain.first).solved if self._has_plain_fit else self._light_fit(plain)
        )
        sizes = factors * abs(plain.slopes(solved)) * self.scaling.scale
        return self._lasso_with(np.where(is_penalised(factors), factors / sizes**2, factors))

    def _unpenalised(self) -> Lasso:
        """Without a penalty, nothing else would keep a dependent column from fitting rounding."""
        usable = np.isfinite(self.lasso.factors)
        usable[usable] = independent_columns(self.given.X[:, usable], self.problem.intercept)
        return self._lasso_with(np.where(usable, self.lasso.factors, np.inf))

    @property
    def _has_plain_fit(self) -> bool:
        """Whether an unpenalised fit is worth going by."""
        varied = ~self._held
        if self.wide or not 0 < varied.sum() <= MAX_COLUMNS:
            return False
        return not first_dependence(self.given.X[:, varied], self.problem.intercept)

    def default_strengths(self, count: int) -> np.ndarray:
        """From where the first slope enters to where noise alone would let most of them in."""
        lasso, ends = self.lasso, _WIDE_ENDS if self.wide else _TALL_ENDS
        plain = self._factors(self.penalty.standardize)
        plain = plain[is_penalised(plain)]
        noise = lasso.noise / (plain.max() if len(plain) else 1)
        if self.penalty.kind == "adaptive":
            # The weight of a slope that is one standard error from 0.
            noise *= np.square(self.pilot.scale) / self.rows
        first = lasso.first.strength or noise
        last = min(ends[0] * first, ends[1] * noise)
        if self.penalty.kind != "adaptive" and len(plain) > self.rows:
            # Here noise alone lets in a column for each row. Further on, fits only interpolate.
            saturating = -NormalDist().inv_cdf(self.rows / len(plain) / 2) * noise
            last = max(last, _SATURATED_END * min(saturating, first))
        if not 0 < last <= first < np.inf:
            raise JaxqrError("the penalty's strengths are out of range in these units; rescale y")
        return np.geomspace(first, last, count)

    def trace(self, strengths: np.ndarray, ended: Event | None = None) -> Trace:
        """`strengths` decrease. Another thread may stop the work, by setting `ended`."""
        lasso, point, found, weights = self.lasso, self.lasso.first, [], []
        reweighted: list[Solved] = []
        for strength in strengths:
            if ended is not None and ended.is_set():
                raise CancelledError
            if strength == 0:
                lasso = self._unpenalised()
                point = lasso.first
            point = lasso.descend(strength, point)
            solved, penalties = point.solved, lasso.penalties(strength)
            if self.penalty.concave and strength > 0:
                solved, penalties = self._reweight(strength, solved, reweighted)
            found.append(solved.coefficients)
            weights.append(penalties)
        fitted, slopes = self.scaling.to_user(np.array(found))
        intercepts = np.array(list(map(self._intercepts, fitted, slopes)))
        l1 = np.array(weights) * self.scaling.units
        return Trace(strengths, intercepts, slopes + 0.0, l1, self.bandwidth)

    def _intercepts(self, fitted: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """As in an unpenalised fit, a level without weight gets its quantile of the residuals."""
        given = self.given
        if not self.levels.all():
            every = weighted_quantiles(given.y - given.X @ slopes, given.weights, given.taus)
            fitted = eager.put(every, self.levels, fitted)
        return exact_intercepts(self.with_bandwidth, given, fitted, slopes[None])

    def _reweight(
        self, strength: float, solved: Solved, starts: list[Solved]
    ) -> tuple[Solved, np.ndarray]:
        """`starts` holds each turn's answer at the last strength, and is brought up to date."""
        lasso = self.lasso
        plain, used = lasso.penalties(strength), np.ones(len(lasso.factors))
        unit = strength * self.pilot.scale / self.scaling.scale
        for turn in range(_MOST_REWEIGHTINGS):
            slopes = abs(lasso.slopes(solved))
            shares = self.penalty.shares(np.where(slopes > 0, lasso.factors * slopes / unit, 0))
            if abs(shares - used).max() < _SETTLED_SHARES:
                break
            used = shares
            solved = lasso.solve(plain * used, starts[turn] if turn < len(starts) else solved)
            starts[turn : turn + 1] = [solved]
        return solved, plain * used


def _evenly_ranked(problem: Problem, size: int) -> np.ndarray:
    """A subsample that the order of the rows does not change: those at the middles of `size` equal
    runs of their ranks. They are ranked by y, and among ties by each column and by weight."""
    n, ranks = len(problem.y), np.unique(problem.y, return_inverse=True)[1]
    for column in chain(problem.X.T, [problem.weights]):
        if ranks.max() == n - 1:
            break
        own = np.unique(column, return_inverse=True)[1]
        ranks = np.unique(ranks * n + own, return_inverse=True)[1]
    return ranks.argsort()[(2 * np.arange(size) + 1) * n // (2 * size)]
