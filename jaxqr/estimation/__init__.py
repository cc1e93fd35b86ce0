"""The problem, the estimator, calibration and a bootstrap draw. All of it can be traced."""
