"""An exact penalised fit on some of the columns, through the pairs near its start."""

from typing import Any, NamedTuple

import numpy as np

from jaxqr.core.data import Data
from jaxqr.core.numerics import eager
from jaxqr.core.solvers import reduction
from jaxqr.core.solvers.penalised import exact, smoothed
from jaxqr.core.tolerances import tolerances
from jaxqr.estimation.penalised.interior import Answer, Part, solve_by_interior_point
from jaxqr.estimation.penalised.solved import Solved, failure, score_sums
from jaxqr.runtime.limits import check_size

# In play are this multiple of the pairs that the last solve needed, two a coefficient, and these.
_PAIRS_MARGIN, _SPARE_PAIRS = 1.3, 400
_FEWEST_OF_A_LEVEL = 16  # in play, however sparse the residuals are there
# A fit has strayed if it crosses more pairs out of play than this share of those in play.
_MOST_CROSSED = 0.1
_LEVELS_FOR_INTERIOR_POINT = 2  # one level is faster by pivots
_SMALL = tolerances(np.dtype(float))
_TIED = _SMALL.half_digits
# Past this multiple of the pairs in play, a composite fit may start from smoothed ones.
_MANY_PAIRS, _MOST_SMOOTHED_STEPS = 16, 25
# Their bandwidths, in the units of the standard y, and the tolerance of a mere start.
_BANDWIDTH, _NARROW_BANDWIDTH, _SHARP_BANDWIDTH, _ROUGH = 1e-3, 1e-4, 1e-6, 1e-5


class _Fit(NamedTuple):
    solved: Solved
    residuals: np.ndarray  # (K, n)
    scores: Any = None  # (K, n), of a fit that was solved for

    @property
    def tied(self) -> np.ndarray:
        return abs(self.residuals) <= _TIED


class OnColumns:
    """The problem in which only the `kept` coefficients may leave 0. They include intercepts."""

    def __init__(self, data: Data, costs: np.ndarray, kept: np.ndarray) -> None:
        slopes = kept[len(data.taus) :]
        self._whole, self._columns, self._costs = data, np.flatnonzero(kept), costs[kept]
        self._data = data if slopes.all() else data._replace(X=data.X.T[slopes].T)

    def solve(self, start: Solved) -> Solved:
        first, found = self._fit(start), None
        size = int(_PAIRS_MARGIN * start.pairs_needed) + 2 * len(self._costs) + _SPARE_PAIRS
        if len(first.residuals) > 1 and first.residuals.size > _MANY_PAIRS * size:
            first, found = self._approach(first, size)
        found = found or reduction.solve_widening(_distances, self._refit, first, size)
        found = found or self._solve_on(np.ones(first.residuals.shape, bool), first)
        if found is None:
            raise failure()
        distances = abs(first.residuals)
        furthest = distances.max(where=found.residuals * first.residuals < 0, initial=0)
        return found.solved._replace(
            gradients=abs(score_sums(self._whole, found.scores)),
            pairs_needed=int(((distances > _TIED) & (distances <= furthest)).sum()),
            jumps=len(distances) == 1 or found.tied.sum() > size,
        )

    def with_ties_shared(self, solved: Solved) -> Solved:
        """Ties leave the gradient open, and pivots settle it by the order of the rows. Here all
        the tied pairs are treated alike."""
        fit = self._fit(solved)
        if fit.tied.sum() <= (self._costs == 0).sum():
            return solved
        part, scores = self._part(_with_each_level(fit.tied, fit), fit)
        found = solve_by_interior_point(part, solved.coefficients[self._columns])
        if found is None:
            return solved
        scores.flat[part.pairs] = found.scores
        return solved._replace(gradients=abs(score_sums(self._whole, scores)))

    def _approach(self, start: _Fit, size: int) -> tuple[_Fit, _Fit | None]:
        """For a composite fit of many pairs: the best start, and the optimum if it is at hand.

        Across thousands of pairs, tied or not, the interior point method can take a hundred steps
        where a smoothed fit takes ten.
        """
        held_by_ties = start.tied.sum() > size
        if not held_by_ties:
            found = reduction.solve_near(eager, _distances, self._refit, start, size)
            if found.optimal:
                return start, found.fit
        rough, converged = self._smoothed(start, _BANDWIDTH)
        if not (converged and held_by_ties):
            return rough if converged else start, None
        # If the ties still hold the fit, a far sharper one has scores for them that prove it.
        sharp, _ = self._smoothed(start, _SHARP_BANDWIDTH, _SMALL.certificate)
        if self._is_optimal(unmoved := start._replace(scores=sharp.scores)):
            return start, unmoved
        return self._smoothed(rough, _NARROW_BANDWIDTH)[0], None

    def _fit(self, solved: Solved) -> _Fit:
        data = self._data
        intercepts, slopes = np.split(solved.coefficients[self._columns], [len(data.taus)])
        residuals = (data.y - data.X @ slopes) - intercepts[:, None]
        return _Fit(solved, residuals)

    def _smoothed(
        self, start: _Fit, bandwidth: float, tolerance: float = _ROUGH
    ) -> tuple[_Fit, bool]:
        """And whether it converged."""
        data, coefficients = self._data, start.solved.coefficients.copy()
        task = smoothed.Task(data, self._costs, np.float64(bandwidth), tolerance)
        first = coefficients[self._columns]
        search = smoothed.minimise(task, "logistic", first, most_steps=_MOST_SMOOTHED_STEPS)
        coefficients[self._columns] = search.point.coefficients
        scores = (data.taus[:, None] - search.point.cdf) * data.pair_weights
        fit = self._fit(start.solved._replace(coefficients=coefficients))
        return fit._replace(scores=scores), bool(search.certified)

    def _is_optimal(self, fit: _Fit) -> bool:
        data, coefficients = self._data, fit.solved.coefficients[self._columns]
        loss = exact.loss_of(data, self._costs, *np.divmod(np.arange(fit.scores.size), len(data.y)))
        sums = score_sums(data, fit.scores)
        own = np.clip(-sums, -self._costs, self._costs)
        residuals, scores = np.append(-coefficients, fit.residuals), np.append(own, fit.scores)
        return loss.is_least(coefficients, residuals, scores, sums + own, len(data.taus))

    def _refit(self, start: _Fit, near: reduction.Near) -> reduction.Round:
        in_play = _with_each_level(near.mask(start.residuals.shape), start)
        if (fit := self._solve_on(in_play, start)) is None:
            return reduction.Round(start, optimal=np.False_, strayed=np.True_)
        other_side = np.where(start.residuals > 0, fit.residuals < 0, fit.residuals > 0)
        crossed = (other_side & ~in_play).sum()
        return reduction.Round(fit, crossed == 0, crossed > _MOST_CROSSED * in_play.sum())

    def _part(self, in_play: np.ndarray, fit: _Fit) -> tuple[Part, np.ndarray]:
        """And the scores of the other pairs, by their side of the fit."""
        data = self._data
        scores = np.where(in_play, 0, data.taus[:, None] - (fit.residuals <= 0)) * data.pair_weights
        return Part(data, self._costs, np.flatnonzero(in_play), score_sums(data, scores)), scores

    def _solve_on(self, in_play: np.ndarray, start: _Fit) -> _Fit | None:
        """The optimum if the other pairs kept their sides. There may be none."""
        (part, scores), columns, last = self._part(in_play, start), self._columns, start.solved
        remedy = "smooth it, with bandwidth='auto'"
        check_size(len(part.pairs), 2 * len(columns), "the exact penalised fit", remedy)
        found = None
        if len(self._data.taus) >= _LEVELS_FOR_INTERIOR_POINT:
            found = solve_by_interior_point(part, last.coefficients[columns])
            if found is None and not in_play.all():
                return None
        if found is None:
            basis = columns.searchsorted(last.unpinned), part.pairs.searchsorted(last.pairs)
            found = _solve_by_pivots(part, *basis)
        elif not found.certified:
            found = _solve_by_pivots(part, found.unpinned, found.through)
        if not found.certified:
            return None
        coefficients = np.zeros_like(last.coefficients)
        coefficients[columns], scores.flat[part.pairs] = found.coefficients, found.scores
        basis = columns[found.unpinned], part.pairs[found.through]
        return self._fit(Solved(coefficients, last.gradients, *basis))._replace(scores=scores)


def _distances(fit: _Fit) -> np.ndarray:
    return abs(fit.residuals).reshape(1, -1)


def _with_each_level(in_play: np.ndarray, fit: _Fit) -> np.ndarray:
    """With the fit's basis, and enough pairs to hold each intercept."""
    in_play.flat[fit.solved.pairs] = True
    for level in np.flatnonzero(in_play.sum(axis=1) < _FEWEST_OF_A_LEVEL):
        in_play[level, abs(fit.residuals[level]).argsort()[:_FEWEST_OF_A_LEVEL]] = True
    return in_play


def _solve_by_pivots(part: Part, unpinned: np.ndarray, through: np.ndarray) -> Answer:
    """From the vertex at which these coefficients are fixed by these pairs."""
    (level, row), size = np.divmod(part.pairs, len(part.data.y)), len(part.costs)
    program = exact.program_of(part.data, part.costs, level, row, part.outside)
    basic = np.arange(size + len(row)) < size
    basic[unpinned], basic[size + through] = False, True
    vertex = exact.solve_program(program, np.flatnonzero(basic), np.flatnonzero(~basic))
    basis = vertex.others[vertex.others < size], vertex.basis[vertex.basis >= size] - size
    return Answer(vertex.coefficients, vertex.scores[size:], vertex.certified, *basis)
