"""One block of draws on the pairs near a fit. `plan.py` finds what the blocks share.

A draw's weight on a row is the row's base weight times the factor in its slot. Rows of one cluster
share a slot, so a block of clustered draws never has a line for every row.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from jaxqr.core.numerics import Array, namespace, noise, pytree
from jaxqr.core.solvers.draws.near import Near, solve_near
from jaxqr.core.status import Status
from jaxqr.core.weighted import weighted_quantiles
from jaxqr.estimation.bootstrap import Solved, as_draws, joined, resample
from jaxqr.estimation.lines import Line
from jaxqr.estimation.multipliers import Multipliers
from jaxqr.estimation.problem import Draws, Estimate, Problem
from jaxqr.estimation.resamples import unit_factors

UNSETTLED = Status.OUT_OF_STEPS


class Reduced(NamedTuple):
    """One line's near pairs."""

    near: Near
    slots: Array  # (K or 1, m)
    weights: Array  # (K or 1, m, 1)

    def given(self, factors: Array, gradient: Array) -> tuple[Near, Array, Array]:
        """The first arguments of the solvers."""
        xp, dtype = namespace(factors), self.weights.dtype
        weights = xp.take(factors.astype(dtype, copy=False), self.slots, axis=0)
        return self.near, weights * self.weights, gradient.astype(dtype)


class Factors(NamedTuple):
    factors: Array  # (slots, draws)
    gradients: Array  # (lines, K + p, draws) at the fit
    status: Array  # of the weighting


@pytree
@dataclass(frozen=True)
class Shared:
    problem: Problem
    fit: Estimate
    seed: Array
    lines: list[Line]
    reduced: list[Reduced]
    base: Array  # (n,) weights
    slots: Array  # (n,)
    # The gradients are transform @ totals' @ factors, but for what the `multipliers` add.
    totals: Array  # (units, size)
    transform: Array
    multipliers: Multipliers | None
    scheme: str = field(metadata={"static": True})
    effort: int = field(metadata={"static": True})
    exact_intercepts: bool = field(metadata={"static": True})

    def draw(self, numbers: Array) -> Factors:
        status = namespace(numbers).zeros(len(numbers), "int32")
        if self.multipliers is not None:
            factors, gradients = self.multipliers.draw(noise.draw_seed(self.seed, numbers))
        else:
            problem, which = self.problem, (self.seed, numbers, self.scheme)
            if problem.steps:
                factors, status = resample(problem, self.fit, *which)
            else:
                factors = unit_factors(problem.weights, problem.sampling, *which)
            factors = factors.astype(self.totals.dtype, copy=False)
            gradients = self.transform @ (self.totals.T @ factors)
        return Factors(factors, gradients.reshape(len(self.lines), -1, len(numbers)), status)


# (a line's place, the block, its moves, which are settled) -> the line's solution
Finish = Callable[[int, Factors, Array, Array], Solved]


def run_block(shared: Shared, numbers: Array, finish: Finish | None = None) -> Draws:
    """Without `finish` it can be traced, and a draw that it does not settle is `UNSETTLED`."""
    xp, drawn, by_line = namespace(numbers, shared.base), shared.draw(numbers), []
    for place, (line, reduced) in enumerate(zip(shared.lines, shared.reduced, strict=True)):
        given = reduced.given(drawn.factors, drawn.gradients[place])
        move, settled = solve_near(*given, shared.problem.kernel, shared.effort)
        if finish is None:
            by_line.append((*line.moved(move), xp.int32(UNSETTLED) * ~settled))
        else:
            by_line.append(finish(place, drawn, move, settled))
    if shared.exact_intercepts:
        by_line = [(_quantiles(shared, drawn, by_line[0][1]), *by_line[0][1:])]
    return as_draws(shared.fit, drawn.status, *joined(shared.problem, by_line))


def _quantiles(shared: Shared, drawn: Factors, slopes: Array) -> Array:
    """A composite draw's exact intercepts: the levels at which its gradient in them is 0."""
    (line,), problem, xp = shared.lines, shared.problem, namespace(slopes)
    levels = len(line.taus)
    unweigh = 1 / line.weigh(xp.ones(levels))

    def one(factors: Array, gradient: Array, slopes: Array) -> Array:
        factors = factors[shared.slots]
        weights, taus = shared.base * factors, line.taus
        if shared.multipliers is not None:
            offset = gradient[:levels] - factors @ shared.totals[:, :levels]
            taus = taus - offset * unweigh / weights.sum()
        return weighted_quantiles(problem.y - problem.X @ slopes, weights / weights.sum(), taus)

    return xp.each_draw(one, drawn.factors, drawn.gradients[0], slopes)
