"""A study's estimators that cannot be traced. Each replicate goes through `rq` or `cqr`, on NumPy.

Sources of information check their figures and read columns by name, and a penalised path changes
its shapes as it goes.
"""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxqr.errors import JaxqrError
from jaxqr.estimation.options import FOLDS
from jaxqr.inference.intervals import bootstrap_covariance, bootstrap_interval
from jaxqr.inference.student import two_sided
from jaxqr.study.config import Estimator, Resampling
from jaxqr.study.outcomes import Outcome

UNTRACED_BYTES = 2**24  # what an untraced replicate counts for: it puts 32 of them in a chunk


def sample_of(data: Any) -> tuple[Any, Any]:
    """X and y, of a design's `(X, y)` or `(formula, frame)`. Either may have `aux` as a third."""
    parts = data[:2] if isinstance(data, tuple | list) and len(data) in (2, 3) else []
    if parts and isinstance(parts[0], str):
        from jaxqr.inputs.formula.plan import build

        return build(*parts)[:2]
    shapes = [np.shape(part) for part in parts]
    if not shapes or len(shapes[1]) != 1 or shapes[0][:1] != shapes[1]:
        raise JaxqrError("regression needs a design that returns (X, y), of n × p and n values")
    return parts[0], parts[1]


def _seed(key: Array) -> int:
    return int(np.asarray(jax.random.key_data(key))[-1])


def fit_by_api(estimator: Estimator, key: Array, X: Any, y: Any, **options: Any) -> Any:
    from jaxqr.api import cqr, rq

    if estimator.penalty:
        options["strength"] = "cv" if estimator.strength is None else estimator.strength
        options |= {"penalty": estimator.penalty, "folds": estimator.folds or FOLDS}
    method = cqr if estimator.method == "cqr" else rq
    bandwidth = "auto" if estimator.smoothing == "auto" else estimator.bandwidth or 0
    options |= {"bandwidth": bandwidth, "kernel": estimator.kernel, "seed": _seed(key)}
    return method(X, y, list(estimator.taus), **options)


def slopes_of(estimator: Estimator, fit: Any) -> np.ndarray:
    slopes = fit.estimate.coefficients[-fit.problem.X.shape[1] :].copy()
    if estimator.refit and (count := np.count_nonzero(slopes)):
        slopes[slopes != 0] = fit.refit().estimate.coefficients[-count:]
    return slopes


@dataclass(frozen=True)
class UntracedRegression:
    estimator: Estimator
    resampling: Resampling
    confidence: float

    def __post_init__(self) -> None:
        if self.estimator.method == "ols":
            raise JaxqrError("'aided' is for 'rq' and 'cqr'; write a function for least squares")

    def __call__(self, key: Array, data: Any) -> Outcome:
        # A formula stays one, so that the sources can read the frame's other columns.
        by_formula = isinstance(data, tuple | list) and len(data) > 1 and isinstance(data[0], str)
        given = data[:2] if by_formula else sample_of(data)
        X, y = (np.asarray(part) if isinstance(part, Array) else part for part in given)
        estimator = self.estimator
        if estimator.aided and len(data) < 3:
            raise JaxqrError("an aided regression needs a design that returns (X, y, aux)")
        fit = fit_by_api(estimator, key, X, y, aux=data[2] if estimator.aided else None)
        outcome = Outcome(slopes_of(estimator, fit))
        if not estimator.intervals:
            return outcome
        slopes, alpha = slice(-len(outcome.estimate), None), 1 - self.confidence
        if estimator.bootstrapped:
            count, scheme = self.resampling.draws, self.resampling.scheme
            draws = fit.bootstrap(count, _seed(key), scheme, progress=False)
            drawn = draws.raw.coefficients[:, slopes]
            low, high = bootstrap_interval(drawn, outcome.estimate, alpha, estimator.intervals[0])
            errors = np.sqrt(np.diag(bootstrap_covariance(drawn)))
            outcome = outcome._replace(
                infeasible_resamples=draws.out_of_reach,
                unsolved_resamples=draws.failed - draws.out_of_reach,
            )
        else:
            low, high = (end[slopes] for end in fit.uncertainty.interval(alpha))
            errors = fit.uncertainty.errors[slopes]
        if estimator.tests:
            pvalues = two_sided(outcome.estimate / errors, fit.uncertainty.df[slopes])
            outcome = outcome._replace(std_error=errors, pvalue=pvalues)
        return outcome._replace(low=low, high=high)
