"""Do NumPy and the compiled programs agree? 500 random problems, with ties and many optima.

python experiments/validity/both_ways.py
"""

import os

import numpy as np

import jaxqr

KINDS = [
    "exact rq",
    "exact cqr",
    "smoothed cqr",
    "smoothed rq",
    "aided exact rq",
    "aided smoothed cqr",
]
SIZES = {100: 65, 5000: 19}  # and how many problems of each kind have about that many rows


def allowed(kind):
    """Of y's spread for an exact fit, and in standard errors for a smoothed one."""
    return 1e-9 if "exact" in kind else 1e-3


def draw(kind, size, seed):
    rng = np.random.default_rng([seed, size])
    n = 20 * int(rng.integers(4, 7) if size == 100 else rng.integers(235, 255))
    X = rng.normal(size=(n, 2))
    X = X.round() if rng.random() < 0.5 else X
    y = X.sum(axis=1) + rng.standard_t(3, n)
    y = y.round(rng.integers(2)) if "exact" in kind and rng.random() < 0.5 else y
    options = {"weights": [None, 1 + rng.poisson(1, n), rng.lognormal(size=n)][rng.integers(3)]}
    if "aided" in kind:
        options["aux"] = jaxqr.ExternalRegression("y ~ x1 + x2", [0, 1, 1], nobs=3 * n)
    options["bandwidth"] = 0 if "exact" in kind else "auto"
    if "cqr" in kind:
        return lambda: jaxqr.cqr(X, y, 9, **options)
    tau = rng.choice([0.1, 0.25, 0.5, 0.9])
    return lambda: jaxqr.rq(X, y, tau, **options)


def gap(kind, size, seed):
    make = draw(kind, size, seed)
    os.environ["JAXQR_COMPILE"] = "always"
    compiled = make().estimate.coefficients
    os.environ["JAXQR_COMPILE"] = "never"
    fit = make()
    unit = 1 if "exact" in kind else fit.tidy()["std_error"].to_numpy()
    return np.max(np.abs(fit.estimate.coefficients - compiled) / unit)


if __name__ == "__main__":
    for kind in KINDS:
        gaps = [gap(kind, size, seed) for size, count in SIZES.items() for seed in range(count)]
        print(f"{kind:20}{len(gaps)} problems, largest gap {max(gaps):.1e} of {allowed(kind):g}")
