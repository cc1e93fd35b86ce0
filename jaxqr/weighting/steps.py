"""A weighting step maps the rows' weights to other weights, and may estimate something on the way.

Its estimate is noise in the fit. So it is made again in every draw, and the rows' influences are
corrected for it. The estimator, the bootstrap and the sandwich know steps only by these functions.
"""

from typing import Any, NamedTuple, Protocol

from jaxqr.core.numerics import Array, namespace
from jaxqr.core.status import first_failure

MOST_LEVERAGE = 0.9  # past this, a correction would only magnify rounding


class Reweighted(NamedTuple):
    """What a step gives. Its own result may add whatever it has estimated."""

    weights: Array  # (n,) or (n, draws), summing to 1 over the rows; NaN unless `status` is OK
    status: Array


class Response(NamedTuple):
    """A step that solves Σ moments = 0, to first order.

    Let row i's weight come in changed by the share d_i, and let e be the standard normal errors of
    outside estimates. It goes out changed by d_i − response_i'(Σ_l d_l moments_l + outside e).
    """

    moments: Array  # (n, r), weighted
    response: Array  # (n, r)
    outside: Array  # (r, m)

    def pull_back(self, rows: Array, left_out: "LeftOut | None") -> tuple[Array, Array]:
        """The influences less their regression on the moments, and the outside noise."""
        xp = namespace(rows, self.moments)
        slopes = self.response.T.astype(rows.dtype) @ rows
        rows = rows - self.moments.astype(rows.dtype) @ slopes
        if left_out is not None:
            leverage = xp.einsum("ij,ij->i", self.response, left_out.totals(self.moments))
            rows = rows / (1 - xp.clip(leverage, 0, MOST_LEVERAGE))[:, None]
        return rows, self.outside.T @ slopes


class LeftOut(NamedTuple):
    """Asks for each residual with its own row, or its cluster, left out of the regression.

    That regression's own error is a large part of what remains.
    """

    clusters: Array | None

    def totals(self, values: Array) -> Array:
        """For each row, the total of its cluster."""
        if self.clusters is None:
            return values
        xp = namespace(values)
        return xp.group_sums(values, self.clusters, xp.group_count(self.clusters))[self.clusters]


class Step(Protocol):
    """A dataclass that JAX can see into. Weights come in on any scale, and 0 must stay 0."""

    def fit(self, weights: Array) -> Any:
        """Like `Reweighted`, and differentiable in the weights."""

    def redo(self, fitted: Any, weights: Array, seeds: Array | None) -> Reweighted:
        """For each column of `weights`. Without `seeds`, outside estimates are held fixed."""

    def linearised(self, fitted: Any, before: Array) -> Any:
        """Something with the `pull_back` of a `Response`. `before` are the weights that came in."""

    def size(self, fitted: Any) -> int:
        """How many equations it solves."""


def weigh(steps: tuple[Step, ...], weights: Array) -> tuple[Any, ...]:
    """Each step's result, in turn."""
    results: list[Any] = []
    for step in steps:
        results.append(step.fit(results[-1].weights if results else weights))
    return tuple(results)


def outcome(results: tuple[Any, ...], weights: Array) -> Reweighted:
    """The last step's weights, or else the given ones; and the first failure."""
    if not results:
        return Reweighted(weights, namespace(weights).zeros(weights.shape[1:], "int32"))
    status = first_failure(*((each.status != 0, each.status) for each in results))
    return Reweighted(results[-1].weights, status)


def redo(
    steps: tuple[Step, ...], fitted: tuple[Any, ...], weights: Array, seeds: Array | None
) -> Reweighted:
    """All steps in each draw. `weights` is rows by draws."""
    results: list[Reweighted] = []
    for step, own in zip(steps, fitted, strict=True):
        results.append(step.redo(own, results[-1].weights if results else weights, seeds))
    return outcome(tuple(results), weights)


def pull_back(
    steps: tuple[Step, ...],
    fitted: tuple[Any, ...],
    weights: Array,
    rows: Array,
    left_out: LeftOut | None = None,
) -> tuple[Array, Array]:
    """From derivatives (n, q) in the logarithms of the last weights to those in the first.

    The second result is a root (m, q) of the covariance that outside estimates add.
    """
    noise, before = [rows[:0]], [weights, *(each.weights for each in fitted)]
    for place in reversed(range(len(steps))):
        response = steps[place].linearised(fitted[place], before[place])
        rows, outside = response.pull_back(rows, left_out)
        noise.append(outside)
    return rows, namespace(rows).concatenate(noise)
