"""`infer` round `core.fit_smoothed`, beside the built-in bootstrap of the same fit.

    python experiments/speed/own_estimators.py [ROWS ...] [--cpu]

Times are the best of five warm calls, and that of the first call at each shape. From 5,000 rows
the built-in default draws multipliers near the fit alone; "pairs" takes those of `infer`.
"""

import argparse
import time
from functools import partial

import jax.numpy as jnp
import numpy as np

import jaxqr
from jaxqr import core

SHAPES = [(235, 1, 1), (1000, 3, 9), (3000, 8, 1), (10_000, 10, 1), (100_000, 10, 1)]


def seconds(clock, call, repeats=5):
    def once():
        started = clock()
        call()
        return clock() - started

    return min(once() for _ in range(repeats))


def smoothed(columns, weights, taus, bandwidth):
    return core.fit_smoothed(columns["X"], columns["y"], taus, bandwidth, weights)


def least_squares(columns, weights):
    Z = jnp.column_stack([jnp.ones_like(weights), columns["X"]])
    return jnp.linalg.solve((Z.T * weights) @ Z, (Z.T * weights) @ columns["y"])


def race(clock, n, p, levels):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    data = {"X": X, "y": X.sum(axis=1) + rng.standard_t(3, n)}
    fitter = partial(jaxqr.cqr, levels=levels) if levels > 1 else jaxqr.rq
    fit = fitter(*data.values(), bandwidth="auto")
    estimator = partial(smoothed, taus=fit.taus, bandwidth=fit.bandwidth)
    calls = {
        "infer": lambda: jaxqr.infer(estimator, data).bse,
        "built-in": lambda: fit.bootstrap(200).bse,
        "pairs": lambda: fit.bootstrap(200, scheme="pairs").bse,
        "influence": lambda: jaxqr.infer(estimator, data, se="influence").bse,
        "least squares": lambda: jaxqr.infer(least_squares, data).bse,
    }
    first = {name: seconds(clock, call, 1) for name, call in calls.items()}
    warm = {name: seconds(clock, call) for name, call in calls.items()}
    ratios = f"{warm['infer'] / warm['built-in']:.1f} and {warm['infer'] / warm['pairs']:.1f}"
    print(f"{n:,} x {p}, {levels} levels: {ratios} times the built-in default and pairs")
    for name in calls:
        print(f"  {name:14} first {first[name]:7.3f} s   warm {warm[name]:7.4f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("rows", nargs="*", type=int)
    parser.add_argument("--cpu", action="store_true", help="count CPU time in place of wall time")
    options = parser.parse_args()
    for shape in SHAPES:
        if shape[0] in options.rows or not options.rows:
            race(time.process_time if options.cpu else time.perf_counter, *shape)
