"""How a study fits its regressions: traced, for TOML and Python studies alike.

`host.py` is the one other way, for what cannot be traced.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxqr.core.numerics import namespace
from jaxqr.core.status import Status
from jaxqr.estimation.estimator import estimate_each
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.inference.intervals import bootstrap_covariance, bootstrap_interval
from jaxqr.inference.linearisation import traced_sandwich
from jaxqr.inference.student import critical_value, two_sided
from jaxqr.study import least_squares
from jaxqr.study.config import Estimator, Resampling
from jaxqr.study.draws import estimator_footprint, replicate_draws
from jaxqr.study.outcomes import Outcome
from jaxqr.weighting.calibration import Information
from jaxqr.weighting.chances import InverseChance
from jaxqr.weighting.empirical_likelihood import steps_of
from jaxqr.weighting.steps import Step

_BYTES_PER_DRAWN = 32


@dataclass(frozen=True, eq=False)
class Method:
    """One regression with all its settings. Two are equal if they compile to the same program."""

    estimator: Estimator
    resampling: Resampling
    confidence: float
    weighted: bool = True  # whether it uses a design's weights
    variable: tuple[str, ...] = ()  # the settings that its program takes as `numbers`

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Method) and self._program == other._program

    def __hash__(self) -> int:
        return hash(self._program)

    @cached_property
    def _program(self) -> tuple:
        fixed = self.estimator.model_dump_json(exclude=set(self.variable))
        return fixed, self.resampling, self.confidence, self.weighted, self.variable

    def varying(self, names: Collection[str]) -> "Method":
        """With those of the `names` variable that can be."""
        possible = ["tau"] * (self.estimator.method == "rq")
        possible += ["bandwidth"] * (self.estimator.smoothing == "given")
        return replace(self, variable=tuple(name for name in possible if name in names))

    def numbers(self) -> dict[str, np.ndarray]:
        return {name: np.array(getattr(self.estimator, name), float) for name in self.variable}


class Sample(NamedTuple):
    """Rows of zero weight count for nothing, and must come last if they are to be resampled."""

    X: Array
    y: Array
    weights: Array
    information: Information | None = None
    completeness: InverseChance | None = None  # where some rows are incomplete

    def weighting(self, estimator: Estimator) -> tuple[Array, tuple[Step, ...]]:
        """The base weights and the steps. Unless it is reweighted, it takes the complete cases."""
        aid = steps_of(self.information if estimator.aided else None)
        if self.completeness is None:
            return self.weights, aid
        if estimator.reweighted:
            return self.weights, (self.completeness, *aid)
        return self.weights * self.completeness.outcome, aid


class Errors(NamedTuple):
    """The slopes' default standard errors, with their degrees of freedom, interval and test."""

    std_error: Array
    df: Array
    low: Array
    high: Array
    pvalue: Array


def fit_all(
    methods: Sequence[Method], sample: Sample, key: Array, numbers: Mapping[str, Any] | None = None
) -> list[Outcome]:
    """Each method's slopes and intervals. `numbers` holds the values that are `variable`."""
    problems = [_problem(method, sample, numbers or {}) for method in methods]
    # Methods that differ only in being aided share one compiled solver.
    groups: dict[tuple, list[int]] = {}
    for place, method in enumerate(methods):
        solver = method.estimator.model_dump_json(exclude={"name", "aided", "intervals", "tests"})
        groups.setdefault((solver, method.variable), []).append(place)
    fits: dict[int, Estimate] = {}
    for places in groups.values():
        alike = [problems[place] for place in places]
        if methods[places[0]].estimator.method == "ols":
            found = [least_squares.estimate(problem) for problem in alike]
        else:
            found = estimate_each(alike[0], [problem.steps for problem in alike])
        fits.update(zip(places, found, strict=True))
    return [_outcome(each, problems[at], fits[at], key) for at, each in enumerate(methods)]


def _problem(method: Method, sample: Sample, numbers: Mapping[str, Any]) -> Problem:
    estimator, given = method.estimator, {name: numbers[name] for name in method.variable}
    bandwidth = estimator.bandwidth if estimator.smoothing == "given" else 0.0
    weights, steps = sample.weighting(estimator)
    return Problem(
        sample.X,
        sample.y,
        jnp.asarray(given.get("tau", estimator.taus)),
        weights,
        bandwidth=given.get("bandwidth", bandwidth),
        steps=steps,
        composite=estimator.method == "cqr",
        smoothing=estimator.smoothing,
        kernel=estimator.kernel,
    )


def _outcome(method: Method, problem: Problem, fit: Estimate, key: Array) -> Outcome:
    estimator, p = method.estimator, problem.X.shape[1]
    outcome, errors, drawn = Outcome(fit.coefficients[-p:], status=fit.status), None, None
    if estimator.needs_sandwich:
        covariance, df = _sandwich(problem, fit, estimator.method == "ols")
        std_error, df = jnp.sqrt(jnp.diag(covariance)[-p:]), df[-p:]
        reach = critical_value(df, 1 - method.confidence) * std_error
        ends = outcome.estimate - reach, outcome.estimate + reach
        errors = Errors(std_error, df, *ends, two_sided(outcome.estimate / std_error, df))
    if estimator.bootstrapped:
        draws = replicate_draws(estimator, problem, fit, method.resampling, key)
        drawn, infeasible = draws.coefficients[:, -p:], draws.status == Status.INFEASIBLE
        outcome = outcome._replace(
            infeasible_resamples=(infeasible | draws.out_of_reach).sum(),
            unsolved_resamples=((draws.status != 0) & ~infeasible).sum(),
        )
    return with_inference(method, outcome, errors, drawn)


def _sandwich(problem: Problem, fit: Estimate, ols: bool) -> tuple[Array, Array]:
    """The covariance and the degrees of freedom, as `conf_int` has them."""
    rows, parameters = (fit.weights > 0).sum(), problem.X.shape[1] + 1
    spare = jnp.full(fit.coefficients.shape, jnp.maximum(rows - parameters, 1), float)
    if ols:
        return least_squares.sandwich_covariance(problem, fit), spare
    found = traced_sandwich(problem, fit)
    return found.covariance, found.df


def with_inference(method: Method, outcome: Outcome, errors: Any, drawn: Any) -> Outcome:
    """Add the intervals and tests, from the `Errors` and the slopes of the draws where needed."""
    kinds, slopes, xp = method.estimator.intervals, outcome.estimate, namespace(outcome.estimate)
    if not kinds:
        return outcome
    intervals = [
        (errors.low, errors.high)
        if kind == "sandwich"
        else bootstrap_interval(drawn, slopes, 1 - method.confidence, kind)
        for kind in kinds
    ]
    low, high = map(xp.stack, zip(*intervals, strict=True))
    if method.estimator.tests:
        std_error, pvalue = errors.std_error, errors.pvalue
        if kinds[0] != "sandwich":
            std_error = xp.sqrt(xp.diag(bootstrap_covariance(drawn)))
            pvalue = two_sided(slopes / std_error, errors.df)
        outcome = outcome._replace(std_error=std_error, pvalue=pvalue)
    return outcome._replace(low=low, high=high)


def footprint(methods: Sequence[Method], n: int, p: int, drawn: int) -> tuple[int, int]:
    """Roughly, the bytes that a replicate works through, and those that it holds at once.

    Its design draws `drawn` numbers, and the methods fit n rows of p columns.
    """
    work = memory = _BYTES_PER_DRAWN * drawn
    for method in methods:
        own = estimator_footprint(method.estimator, n, p, method.resampling.draws)
        work, memory = work + own[0], memory + own[1]
    return work, memory
