"""Quantile and composite quantile regression as scikit-learn estimators."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from jaxqr.api import cqr, rq
from jaxqr.errors import JaxqrError
from jaxqr.estimation.options import FOLDS
from jaxqr.results.fit import Fit
from jaxqr.runtime.limits import check_design_size, penalised_width
from jaxqr.runtime.triangular import independent_columns

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.metrics import d2_pinball_score
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("jaxqr.sklearn needs the library scikit-learn; install it") from error

__all__ = ["CompositeQuantileRegressor", "QuantileRegressor"]


class _Linear(RegressorMixin, BaseEstimator):
    coef_: np.ndarray
    intercept_: float
    # These stand in for estimators that were pickled before they had the parameters.
    penalty: str | None = None
    strength: float | str = "cv"
    free: Any = None
    standardize: bool = True
    folds: Any = FOLDS
    seed: int = 0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def predict(self, X: Any) -> np.ndarray:
        """X @ coef_ + intercept_."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)
        return X @ self.coef_ + self.intercept_

    def _solve(self, X: Any, y: Any, weights: Any, intercept: bool, fitter: Callable) -> Fit:
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64, y_numeric=True)
        with penalised_width(self.penalty is not None):
            check_design_size(*X.shape)
        X, folds = X.toarray() if sparse.issparse(X) else X, self.folds
        folds = np.asarray(folds) if np.ndim(folds) else folds
        if weights is not None:
            weights = check_array(weights, ensure_2d=False, dtype=np.float64)
            if weights.shape != y.shape or weights.min() < 0 or not weights.any():
                raise JaxqrError(
                    f"sample_weight must hold {len(y)} weights, none negative and not all zero"
                )
            folds = folds[weights > 0] if np.shape(folds) == y.shape else folds
            X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
        if self.penalty is not None and len(y) == 1:
            raise JaxqrError("1 sample is too few for a penalty; give more rows")
        # One-hot and polynomial transformers make dependent columns as a matter of course.
        support = np.ones(X.shape[1], bool) if self.penalty else independent_columns(X, intercept)
        fit = fitter(
            X if support.all() else X[:, support], y, weights=weights, penalty=self.penalty,
            strength=self.strength, free=self._free_columns(), standardize=self.standardize,
            folds=folds, seed=self.seed,
        )  # fmt: skip
        self.support_, self.coef_ = support, np.zeros(X.shape[1])
        self.coef_[support] = fit.problem.split(fit.estimate.coefficients)[1][0]
        self.bandwidth_, self.strength_ = fit.bandwidth, fit.strength if self.penalty else 0.0
        if self.penalty:
            self.support_ = np.isin(fit.sample.design.terms, fit.selected)
        return fit

    def _free_columns(self) -> Any:
        """`free`, with positions in place of the names of a frame's columns."""
        if self.free is None:
            return None
        places = {name: place for place, name in enumerate(getattr(self, "feature_names_in_", []))}
        wanted = list(self.free) if np.ndim(self.free) else [self.free]
        for name in (each for each in wanted if isinstance(each, str) and each not in places):
            raise JaxqrError(f"free names {name!r}, and X has no such column; give its position")
        return [places[each] if isinstance(each, str) else each for each in wanted]


class QuantileRegressor(_Linear):
    """Linear regression of the quantile at level `tau`, by `jaxqr.rq`.

    `bandwidth` is 0 for the exact fit, or "auto" or a number in the units of y for a smoothed one.
    There is no penalty by default. `penalty` and the parameters after it are those of `jaxqr.rq`.

    Attributes:
        coef_, intercept_: The fitted line.
        support_: False for each column that depends on those before it, or that a penalty leaves
            out. Its coefficient is 0.
        bandwidth_, strength_: The bandwidth and the penalty's strength that were used.
    """

    def __init__(
        self,
        tau: float = 0.5,
        *,
        bandwidth: float | str = 0,
        kernel: str = "logistic",
        fit_intercept: bool = True,
        penalty: str | None = None,
        strength: float | str = "cv",
        free: Any = None,
        standardize: bool = True,
        folds: Any = FOLDS,
        seed: int = 0,
    ) -> None:
        self.tau = tau
        self.bandwidth = bandwidth
        self.kernel = kernel
        self.fit_intercept = fit_intercept
        self.penalty, self.strength, self.free = penalty, strength, free
        self.standardize, self.folds, self.seed = standardize, folds, seed

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if np.ndim(self.tau):
            raise JaxqrError(f"tau is {self.tau!r}; give one level, and an estimator for each")
        intercept = bool(self.fit_intercept)
        fitter = partial(
            rq, tau=self.tau, bandwidth=self.bandwidth, kernel=self.kernel, intercept=intercept
        )
        fit = self._solve(X, y, sample_weight, intercept, fitter)
        self.intercept_ = float(fit.intercepts.iloc[0])
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the check loss at `tau` that is explained. R² would favour the mean."""
        return d2_pinball_score(y, self.predict(X), sample_weight=sample_weight, alpha=self.tau)


class CompositeQuantileRegressor(_Linear):
    """Linear regression with slopes shared by many quantile levels, by `jaxqr.cqr`.

    `levels` is a list, or a count K for the levels k / (K + 1). `score` is R².

    Attributes:
        coef_: The slopes.
        levels_, intercepts_: The levels in increasing order, and the intercept at each.
        intercept_: The mean of `intercepts_`, so that `predict` gives a robust conditional mean.
        support_, bandwidth_, strength_: As for `QuantileRegressor`.
    """

    def __init__(
        self,
        levels: int | Sequence[float] = 19,
        *,
        bandwidth: float | str = "auto",
        kernel: str = "logistic",
        penalty: str | None = None,
        strength: float | str = "cv",
        free: Any = None,
        standardize: bool = True,
        folds: Any = FOLDS,
        seed: int = 0,
    ) -> None:
        self.levels = levels
        self.bandwidth = bandwidth
        self.kernel = kernel
        self.penalty, self.strength, self.free = penalty, strength, free
        self.standardize, self.folds, self.seed = standardize, folds, seed

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        fitter = partial(cqr, levels=self.levels, bandwidth=self.bandwidth, kernel=self.kernel)
        fit = self._solve(X, y, sample_weight, True, fitter)
        self.levels_, self.intercepts_ = fit.taus, fit.intercepts.to_numpy(copy=True)
        self.intercept_ = float(self.intercepts_.mean())
        return self

    def predict_quantiles(self, X: Any) -> np.ndarray:
        """Rows of X by `levels_`."""
        return self.predict(X)[:, None] + (self.intercepts_ - self.intercept_)
