"""A study's estimator that is aided by whatever sources its design returns.

Sources check their figures and read columns by name, so they cannot be traced. Each replicate goes
through `rq` or `cqr`, on NumPy.
"""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxqr.errors import JaxqrError
from jaxqr.inference.intervals import bootstrap_interval
from jaxqr.study.config import Estimator, Resampling
from jaxqr.study.outcomes import Outcome


def sample_of(data: Any) -> tuple[Any, Any]:
    """X and y, of a design's `(X, y)` or `(X, y, aux)`."""
    parts = data[:2] if isinstance(data, tuple | list) and len(data) in (2, 3) else []
    shapes = [np.shape(part) for part in parts]
    if not shapes or len(shapes[1]) != 1 or shapes[0][:1] != shapes[1]:
        raise JaxqrError("regression needs a design that returns (X, y), of n × p and n values")
    return parts[0], parts[1]


@dataclass(frozen=True)
class AidedRegression:
    estimator: Estimator
    resampling: Resampling
    confidence: float

    def __post_init__(self) -> None:
        if self.estimator.method == "ols":
            raise JaxqrError("'aided' is for 'rq' and 'cqr'; write a function for least squares")

    def __call__(self, key: Array, data: Any) -> Outcome:
        from jaxqr.models.api import cqr, rq

        X, y = (np.asarray(part) if isinstance(part, Array) else part for part in sample_of(data))
        if len(data) < 3:
            raise JaxqrError("an aided regression needs a design that returns (X, y, aux)")
        estimator, alpha = self.estimator, 1 - self.confidence
        method = cqr if estimator.method == "cqr" else rq
        bandwidth = "auto" if estimator.smoothing == "auto" else estimator.bandwidth or 0
        fit = method(
            X,
            y,
            list(estimator.taus),
            aux=data[2],
            bandwidth=bandwidth,
            kernel=estimator.kernel,
        )
        slopes = slice(-fit.problem.X.shape[1], None)
        outcome = Outcome(fit.estimate.coefficients[slopes])
        if not estimator.intervals:
            return outcome
        if not estimator.bootstrapped:
            low, high = fit.uncertainty.interval(alpha)
            return outcome._replace(low=low[slopes], high=high[slopes])
        seed = int(np.asarray(jax.random.key_data(key))[-1])
        draws = fit.bootstrap(self.resampling.draws, seed, self.resampling.scheme, progress=False)
        ends = bootstrap_interval(
            draws.raw.coefficients[:, slopes], outcome.estimate, alpha, estimator.intervals[0]
        )
        return outcome._replace(
            low=ends[0],
            high=ends[1],
            infeasible_resamples=draws.out_of_reach,
            unsolved_resamples=draws.failed - draws.out_of_reach,
        )
