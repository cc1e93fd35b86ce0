"""One replicate of a TOML study, traced: draw the data, fit each estimator, make its intervals.

The sample size, the outside size and the error law are runtime values, so that one program serves
many cells. Rows past them have zero weight.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxqr.core.status import Status
from jaxqr.estimation.estimator import estimate_each
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.inference.intervals import bootstrap_covariance, bootstrap_interval
from jaxqr.inference.sandwich.assembly import sandwich
from jaxqr.inference.student import critical_value, two_sided
from jaxqr.study import least_squares
from jaxqr.study.config import Config, Estimator, Population, Resampling
from jaxqr.study.draws import estimator_footprint, replicate_draws
from jaxqr.study.outcomes import Outcome
from jaxqr.weighting.calibration import Information, regression_information


class Cell(NamedTuple):
    law: Any  # its place in the design's list
    n: Any
    N: Any  # 0 without outside information


class Shape(NamedTuple):
    """The largest sizes among a program's cells."""

    n: int
    N: int


def replicate(
    config: Config, shape: Shape, cell: Cell, data_key: Array, key: Array
) -> list[Outcome]:
    sample = draw_sample(config, shape, cell, data_key)
    return apply(config.singles, config.bootstrap, config.confidence, key, *sample)


def draw_sample(
    config: Config, shape: Shape, cell: Cell, key: Array
) -> tuple[Array, Array, Array, Information | None]:
    """X, y, the weights that mask the padding, and the outside information."""
    outside = config.outside
    first_outside = 0 if outside is None or outside.includes_sample else shape.n
    rows = max(shape.n, first_outside + shape.N)
    all_X, all_y = draw_rows(config.design, cell.law, rows, key)
    X, y, weights = all_X[: shape.n], all_y[: shape.n], _first(cell.n, shape.n)

    information = None
    if outside is not None:
        coef, cov = least_squares.solve(
            all_X[first_outside:], all_y[first_outside:], _first(cell.N, shape.N)
        )
        information = regression_information(
            least_squares.with_intercept(X),
            y,
            coef,
            None if outside.hold_fixed else cov,
            includes_sample=outside.includes_sample,
        )
    return X, y, weights, information


def draw_rows(design: Population, law: Any, rows: int, key: Array) -> tuple[Array, Array]:
    """X and y from one random call. A 64-bit word makes two columns of X, or the error."""
    p = len(design.slopes)
    words = jax.random.bits(key, (rows, (p + 1) // 2 + 1), jnp.uint64)
    U, V = ((half.astype(float) + 0.5) / 2**32 for half in (words >> 32, words & (2**32 - 1)))

    angle, radius = 2 * np.pi * U[:, 1:], jnp.sqrt(-2 * jnp.log(V[:, 1:]))
    normals = jnp.concat([radius * jnp.cos(angle), radius * jnp.sin(angle)], axis=1)[:, :p]
    X = normals @ np.linalg.cholesky(design.x_covariance).T

    errors = [
        each.draw(U[:, 0], V[:, 0])
        * (each.scale * jnp.exp(each.spread * normals[:, 0]) if each.spread else each.scale)
        for each in design.errors
    ]
    return X, design.intercept + X @ np.array(design.slopes) + lax.select_n(law, *errors)


def apply(
    estimators: list[Estimator],
    bootstrap: Resampling,
    confidence: float,
    key: Array,
    X: Array,
    y: Array,
    weights: Array,
    information: Information | None = None,
) -> list[Outcome]:
    """Each estimator's slopes and intervals."""
    problems = [
        Problem(
            X,
            y,
            jnp.asarray(each.taus),
            weights,
            bandwidth=each.bandwidth if each.smoothing == "given" else 0.0,
            information=information if each.aided else None,
            composite=each.method == "cqr",
            smoothing=each.smoothing,
            kernel=each.kernel,
        )
        for each in estimators
    ]
    # Estimators that differ only in being aided share one compiled solver.
    groups: dict[str, list[int]] = {}
    for place, each in enumerate(estimators):
        solver = each.model_dump_json(exclude={"name", "aided", "intervals", "tests"})
        groups.setdefault(solver, []).append(place)
    fits: dict[int, Estimate] = {}
    for places in groups.values():
        alike = [problems[place] for place in places]
        if estimators[places[0]].method == "ols":
            found = [least_squares.estimate(problem) for problem in alike]
        else:
            found = estimate_each(alike[0], [problem.information for problem in alike])
        fits.update(zip(places, found, strict=True))
    return [
        _outcome(each, problems[place], fits[place], bootstrap, confidence, key)
        for place, each in enumerate(estimators)
    ]


def _outcome(
    estimator: Estimator,
    problem: Problem,
    fit: Estimate,
    bootstrap: Resampling,
    confidence: float,
    key: Array,
) -> Outcome:
    ols, p = estimator.method == "ols", problem.X.shape[1]
    slopes = fit.coefficients[-p:]
    outcome = Outcome(slopes, status=fit.status)

    if estimator.bootstrapped:
        draws = replicate_draws(estimator, problem, fit, bootstrap, key)
        infeasible = draws.out_of_reach | (draws.status == Status.INFEASIBLE)
        outcome = outcome._replace(
            infeasible_resamples=infeasible.sum(),
            unsolved_resamples=((draws.status != 0) & (draws.status != Status.INFEASIBLE)).sum(),
        )

    def interval(kind: str) -> tuple[Array, Array]:
        if kind != "sandwich":
            return bootstrap_interval(draws.coefficients[:, -p:], slopes, 1 - confidence, kind)
        covariance, df = _sandwich(problem, fit, ols)
        reach = critical_value(df[-p:], 1 - confidence) * jnp.sqrt(jnp.diag(covariance)[-p:])
        return slopes - reach, slopes + reach

    if not estimator.intervals:
        return outcome
    low, high = map(jnp.stack, zip(*map(interval, estimator.intervals), strict=True))
    if estimator.tests:
        covariance, df = _sandwich(problem, fit, ols)
        if estimator.intervals[0] != "sandwich":
            covariance = bootstrap_covariance(draws.coefficients[:, -p:])
        errors = jnp.sqrt(jnp.diag(covariance)[-p:])
        outcome = outcome._replace(std_error=errors, pvalue=two_sided(slopes / errors, df[-p:]))
    return outcome._replace(low=low, high=high)


def _sandwich(problem: Problem, fit: Estimate, ols: bool) -> tuple[Array, Array]:
    """The covariance and the degrees of freedom, as `conf_int` has them."""
    rows, parameters = (problem.weights > 0).sum(), problem.X.shape[1] + 1
    spare = jnp.full(fit.coefficients.shape, jnp.maximum(rows - parameters, 1), float)
    if ols:
        return least_squares.sandwich_covariance(problem, fit), spare
    found = sandwich(problem, fit)
    return found.covariance, jnp.minimum(found.df, spare)


def footprint(config: Config, shape: Shape) -> tuple[int, int]:
    """Roughly, the bytes that a replicate works through, and those that it holds at once."""
    p, draws = len(config.design.slopes), config.bootstrap.draws
    work = memory = 32 * (shape.n + shape.N) * (p + 1)
    for each in config.singles:
        own_work, own_memory = estimator_footprint(each, shape.n, p, draws)
        work, memory = work + own_work, memory + own_memory
    return work, memory


def _first(count: Any, rows: int) -> Array:
    return (jnp.arange(rows) < count).astype(float)
