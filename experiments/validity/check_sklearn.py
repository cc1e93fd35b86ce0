"""Run all of scikit-learn's `check_estimator` on both estimators. It mostly compiles."""

import sys
from collections import Counter

from sklearn.utils.estimator_checks import check_estimator

from jaxqr.sklearn import CompositeQuantileRegressor, QuantileRegressor

failed = 0
for estimator in (QuantileRegressor(), CompositeQuantileRegressor()):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    counts = Counter(result["status"] for result in results)
    print(estimator, dict(counts), flush=True)
    for result in results:
        if result["status"] != "passed":
            print(f"  {result['check_name']} {result['status']}: {result['exception']}", flush=True)
    failed += counts["failed"]
sys.exit(failed > 0)
