"""Run all of scikit-learn's `check_estimator` on both estimators."""

import sys
from collections import Counter

from sklearn.utils.estimator_checks import check_estimator

from jaxqr.sklearn import CompositeQuantileRegressor, QuantileRegressor

failed = 0
for estimator in (
    QuantileRegressor(),
    CompositeQuantileRegressor(),
    QuantileRegressor(penalty="lasso", strength=0.01),
    CompositeQuantileRegressor(bandwidth=0.1, penalty="lasso", strength=0.01),
):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    counts = Counter(result["status"] for result in results)
    print(estimator, dict(counts), flush=True)
    for result in results:
        if result["status"] != "passed":
            print(f"  {result['check_name']} {result['status']}: {result['exception']}", flush=True)
    failed += counts["failed"]
sys.exit(failed > 0)
