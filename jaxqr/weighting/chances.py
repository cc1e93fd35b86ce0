"""Weights by the inverse of a chance that a logit estimates: of being complete, or treated.

With the outcome D, its chance e and the log odds η, a row's weight is multiplied by

    "complete"   D / e                       (Sherwood, Wang and Zhou 2013)
    "all"        D / e + (1 − D) / (1 − e)   (Firpo 2007)
    "treated"    D + (1 − D) e / (1 − e)

Each is a constant plus a term in exp(−η) where D = 1, or in exp(η) where D = 0.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from jaxqr.core.numerics import Array, namespace, pytree, sweeps
from jaxqr.core.status import Status, first_failure
from jaxqr.runtime.records import STATIC, ByRow
from jaxqr.weighting.steps import Response, Reweighted

Target = Literal["complete", "all", "treated"]

# A separated group's chance falls by a factor of e in each step, until its part in Newton's
# decrement is this small. It is then far below the chance that counts as separation.
_DECREMENT, _MOST_STEPS, _SEPARATED = 1e-15, 60, 1e-8
_LONGEST_STEP = 4  # in the mean square of the log odds
_FARTHEST = 100  # log odds, within which no weight overflows


class Chances(NamedTuple):
    weights: Array
    status: Array
    coefficients: Array  # of the logit


class _Newton(NamedTuple):
    coefficients: Array  # (q, draws)
    steps: Array
    done: Array


@pytree
@dataclass(frozen=True)
class InverseChance:
    design: ByRow[Array]  # (n, q), well conditioned, with any intercept
    outcome: ByRow[Array]  # 0 or 1
    target: Target = field(metadata=STATIC)

    def fit(self, weights: Array) -> Chances:
        xp, shares = namespace(weights, self.design), weights / weights.sum()
        given = self.design, self.outcome, shares
        design, outcome, fixed = xp.stop_gradient(given)
        found = _logit(design, outcome, fixed[:, None], 0 * design[0])
        coefficients = xp.implicit_root(_score, None, found.coefficients[:, 0], given, True)
        weighted, status = self._weighted(shares[:, None], coefficients[:, None], found.steps)
        return Chances(weighted[:, 0], status[0], coefficients)

    def redo(self, fitted: Chances, weights: Array, seeds: Array | None) -> Reweighted:
        shares = weights / weights.sum(axis=0, keepdims=True)
        found = _logit(self.design, self.outcome, shares, fitted.coefficients)
        return self._weighted(shares, found.coefficients, found.steps)

    def size(self, fitted: Chances) -> int:
        return self.design.shape[1]

    def linearised(self, fitted: Chances, before: Array) -> Response:
        xp, shares = namespace(fitted.weights), before / before.sum()
        odds = self.design @ fitted.coefficients
        chances, (constant, varying) = xp.sigmoid(odds), self._factors(odds[:, None])
        falls = (2 * self.outcome - 1) * (varying / (constant + varying + (varying == 0)))[:, 0]
        inverse = xp.invert_psd(xp.gram(self.design, shares * chances * xp.sigmoid(-odds)))[0]
        return Response(
            self.design * (shares * (self.outcome - chances))[:, None],
            (self.design @ inverse) * falls[:, None],
            inverse[:, :0],
        )

    def needed_chances(self, odds: Array) -> Array:
        """Each row's chance of an outcome by which others would stand for it."""
        sides = {"complete": odds, "all": -abs(odds), "treated": -odds}
        return namespace(odds).sigmoid(sides[self.target])

    def _factors(self, odds: Array) -> tuple[Array, Array]:
        xp, one = namespace(odds), self.outcome[:, None]
        constant = 0 * one + 1 if self.target == "all" else one
        varies = {"complete": one, "all": constant, "treated": 1 - one}[self.target]
        return constant, varies * xp.exp(xp.minimum((1 - 2 * one) * odds, _FARTHEST))

    def _weighted(self, shares: Array, coefficients: Array, steps: Array) -> Reweighted:
        xp, odds = namespace(shares), self.design @ coefficients
        status = first_failure(
            (((self.needed_chances(odds) < _SEPARATED) & (shares > 0)).any(0), Status.SINGULAR),
            (steps >= _MOST_STEPS, Status.OUT_OF_STEPS),
        )
        weights = shares * xp.add(*self._factors(odds))
        return Reweighted(weights / xp.where(status == 0, weights.sum(0), xp.nan)[None], status)


def _score(coefficients: Array, given: tuple[Array, Array, Array]) -> Array:
    design, outcome, shares = given
    return (shares * (outcome - namespace(design, shares).sigmoid(design @ coefficients))) @ design


def _logit(design: Array, outcome: Array, shares: Array, start: Array) -> _Newton:
    """Newton's method, for each column of `shares`."""
    xp = namespace(design, shares)

    def step(state: _Newton, given: tuple[Array]) -> _Newton:
        (shares,), chances = given, xp.sigmoid(design @ state.coefficients)
        gradient = design.T @ (shares * (outcome[:, None] - chances))
        hessian = xp.grams(design, shares * chances * (1 - chances))
        move = sweeps.solve_draws(xp, hessian, gradient[:, None])[:, 0]
        length = xp.sqrt((move**2).sum(axis=0))
        done = ~((move * gradient).sum(axis=0) > _DECREMENT) | (state.steps + 1 >= _MOST_STEPS)
        move = move / xp.maximum(length / _LONGEST_STEP, 1)[None]
        return _Newton(state.coefficients + move, state.steps + 1, done)

    steps = xp.zeros(shares.shape[1], xp.int32)
    first = _Newton(start[:, None] + 0 * shares[:1], steps, steps > 0)
    return xp.iterate_draws(step, first, (shares,))
