"""experiments/validity/check_sklearn.py runs all of scikit-learn's own checks."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model
from sklearn.metrics import d2_pinball_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import estimator_checks
from sparse_designs import sparse_truth

import jaxqr
from jaxqr.sklearn import CompositeQuantileRegressor, QuantileRegressor

ENGEL = jaxqr.datasets.engel()
X, Y = ENGEL[["income"]], ENGEL["foodexp"]
WEIGHTS = np.random.default_rng(0).uniform(size=len(Y))


def test_equals_scikit_learn_without_its_penalty():
    ours = QuantileRegressor(0.9).fit(X, Y, WEIGHTS)
    theirs = linear_model.QuantileRegressor(quantile=0.9, alpha=0).fit(X, Y, WEIGHTS)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(ours)).predict(X), theirs.predict(X))
    assert ours.score(X, Y) == pytest.approx(d2_pinball_score(Y, theirs.predict(X), alpha=0.9))


def test_a_sparse_full_set_of_dummies_gives_each_group_its_median():
    rich = X > 900
    pipeline = make_pipeline(OneHotEncoder(), QuantileRegressor()).fit(rich, Y)
    assert pipeline[-1].support_.tolist() == [True, False]
    by_group = Y.groupby(rich["income"])
    low, high = (by_group.transform("quantile", interpolation=side) for side in ("lower", "higher"))
    assert ((low - 1e-9 <= pipeline.predict(rich)) & (pipeline.predict(rich) <= high + 1e-9)).all()


def test_a_grid_search_rejects_a_bandwidth_that_biases_the_quantile():
    pipeline = make_pipeline(StandardScaler(), QuantileRegressor(0.9))
    search = GridSearchCV(pipeline, {"quantileregressor__bandwidth": [500.0, 0]}, cv=3).fit(X, Y)
    assert search.best_params_ == {"quantileregressor__bandwidth": 0}
    np.testing.assert_allclose(search.predict(X), 67.35087 + 0.6862995 * X["income"], rtol=1e-6)


def test_the_composite_estimator_is_cqr():
    ours = CompositeQuantileRegressor(3, bandwidth=9).fit(X, Y, WEIGHTS)
    fit = jaxqr.cqr("foodexp ~ income", ENGEL, 3, WEIGHTS, bandwidth=9)
    np.testing.assert_allclose(ours.predict_quantiles(X), fit.predict(ENGEL))
    np.testing.assert_allclose(ours.predict(X), fit.predict(ENGEL).mean(axis=1))


def test_several_levels_are_refused():
    with pytest.raises(jaxqr.JaxqrError, match="give one level"):
        QuantileRegressor([0.1, 0.9]).fit(X, Y)


@pytest.mark.parametrize("estimator", [QuantileRegressor, CompositeQuantileRegressor])
@pytest.mark.parametrize(
    "check",
    [
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_set_params",
        "check_estimators_unfitted",
        "check_estimators_empty_data_messages",
        "check_complex_data",
        "check_requires_y_none",
        "check_fit1d",
    ],
)
def test_passes_the_checks_that_need_no_solve(estimator, check):
    getattr(estimator_checks, check)(estimator.__name__, estimator())


def test_the_lasso_is_scikit_learns_own():
    X, y = sparse_truth(41, 60)
    weights = np.arange(41) % 3 * 1.1
    ours = QuantileRegressor(0.7, penalty="lasso", strength=0.07, standardize=False)
    theirs = linear_model.QuantileRegressor(quantile=0.7, alpha=0.07)
    ours.fit(X, y, weights), theirs.fit(X, y, weights)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-8)
    np.testing.assert_array_equal(ours.support_, ours.coef_ != 0)


def test_free_columns_are_named_as_in_the_frame():
    X, y = sparse_truth(60, 8)
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    estimator = CompositeQuantileRegressor(3, penalty="adaptive", strength="bic", free="h")
    assert frame.columns[estimator.fit(frame, y).support_].tolist() == list("abeh")
    assert estimator.strength_ > 0
