"""One replicate of a TOML study: draw the data, and apply the estimators.

The sample size, the outside size and the error law are runtime values, so that one program serves
many cells. Rows past them have zero weight.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxqr.errors import JaxqrError
from jaxqr.study import least_squares
from jaxqr.study.config import Config, Population
from jaxqr.study.fitting import Method, Sample, fit_all
from jaxqr.study.host import fit_on_host
from jaxqr.study.outcomes import Outcome
from jaxqr.weighting.calibration import regression_information
from jaxqr.weighting.chances import InverseChance
from jaxqr.weighting.steps import outcome, weigh


class Cell(NamedTuple):
    law: Any  # its place in the design's list
    n: Any
    N: Any  # 0 without outside information


class Shape(NamedTuple):
    """The largest sizes among a program's cells."""

    n: int
    N: int


def methods_of(config: Config) -> list[Method]:
    return [Method(each, config.bootstrap, config.confidence) for each in config.singles]


def traced_part(
    config: Config, shape: Shape, cell: Cell, data_key: Array, key: Array
) -> tuple[dict[str, Outcome], Sample]:
    """The outcomes of the estimators without a penalty, by name, and the sample."""
    sample, outcomes = draw_sample(config, shape, cell, data_key), {}
    methods = [each for each in methods_of(config) if not each.estimator.penalty]
    plain = [each for each in methods if not each.estimator.oracle]
    for method, found in zip(plain, fit_all(plain, sample, key), strict=True):
        outcomes[method.estimator.label] = found

    oracles = [each for each in methods if each.estimator.oracle]
    columns = np.flatnonzero(config.design.slopes)
    told = sample._replace(X=sample.X[:, columns])
    for method, found in zip(oracles, fit_all(oracles, told, key), strict=True):
        slopes = jnp.zeros(sample.X.shape[1]).at[columns].set(found.estimate)
        outcomes[method.estimator.label] = found._replace(estimate=slopes)
    return outcomes, sample


def penalised(method: Method, key: Array, sample: Sample) -> Outcome:
    """On the host, from a sample of NumPy arrays."""
    base, steps = sample.weighting(method.estimator)
    with np.errstate(all="ignore"):
        weights, status = outcome(weigh(steps, base), base)
    (X, y), rows = sample[:2], weights > 0
    failed = Outcome(np.full(X.shape[1], np.nan))
    if status:
        return failed._replace(status=status)
    try:
        return fit_on_host(method, key, X[rows], y[rows], weights[rows])[0]
    except JaxqrError:
        return failed


def draw_sample(config: Config, shape: Shape, cell: Cell, key: Array) -> Sample:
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
    if config.missing is None:
        return Sample(X, y, weights, information)
    odds = config.missing.intercept + config.missing.slope * y
    complete = jax.random.logistic(jax.random.fold_in(key, 1), y.shape) < odds
    design = least_squares.with_intercept(((y - y.mean()) / y.std())[:, None])
    return Sample(X, y, weights, information, InverseChance(design, 1.0 * complete, "complete"))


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


def _first(count: Any, rows: int) -> Array:
    return (jnp.arange(rows) < count).astype(float)
