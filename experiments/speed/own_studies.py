"""What a study written in Python costs: six cells against one, and aided fits against TOML's.

    python experiments/speed/own_studies.py [--replicates R]

Each study runs in a new process, and is timed from its call to its results, compiling included.
"""

import argparse
import json
import subprocess
import sys
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxqr
from jaxqr import core, study

EFFECTS = [0, 0.1, 0.2, 0.3, 0.4, 0.5]
BANDWIDTHS = [0.05, 0.1, 0.2, 0.4, 0.8, 1.6]
OUTSIDE_ROWS, SLOPES = 5000, np.array([1.0, 2.0])


def small_effect(key, effect=0.3):
    x, u = jax.random.normal(key, (2, 100))
    return x[:, None], effect * x + u


def power_curve(cells, replicates):
    test = study.regression("rq", interval="sandwich", tests=True)
    grid = {"effect": EFFECTS[:cells]}
    return study.simulate(
        small_effect, {"rq": test}, lambda effect: [effect], grid=grid, replicates=replicates
    )


def bandwidth_grid(cells, replicates):
    def smoothed(key, data, bandwidth):
        return core.fit_smoothed(*data, 0.5, bandwidth).slopes

    grid = {"bandwidth": BANDWIDTHS[:cells]}
    return study.simulate(small_effect, {"own": smoothed}, [0.3], grid=grid, replicates=replicates)


def population(key, error):
    """As in paper.toml. Student's t with 2 degrees of freedom comes from its quantile function."""
    x_key, u_key = jax.random.split(key)
    X = jax.random.normal(x_key, (OUTSIDE_ROWS, 2)) @ np.linalg.cholesky([[1, 0.6], [0.6, 1]]).T
    if error == "normal":
        return X, X @ SLOPES + jax.random.normal(u_key, (OUTSIDE_ROWS,))
    p = jax.random.uniform(u_key, (OUTSIDE_ROWS,))
    return X, X @ SLOPES + (2 * p - 1) / jnp.sqrt(2 * p * (1 - p))


def fitted_outside(X, y):
    everyone = {"x1": X[:, 0], "x2": X[:, 1], "y": y}
    return jaxqr.ExternalRegression.fit("y ~ x1 + x2", everyone)


def published_coefficients(X, y):
    coef = jnp.linalg.lstsq(jnp.column_stack([jnp.ones(len(y)), X]), y)[0]
    return jaxqr.ExternalRegression("y ~ x1 + x2", coef, nobs=len(y), includes_sample=True)


def known_means(X, y):
    return jaxqr.KnownMeans({"x1": 0, "x2": 0, "y": 0})


def paper_in_python(source, replicates):
    def design(key, error, n):
        X, y = population(key, error)
        return X[:n], y[:n], source(X, y)

    estimators = {
        "cqr": study.regression("cqr"),
        "cqrel": study.regression("cqr", aided=True, interval="percentile"),
    }
    grid = {"error": ["normal", "t2"], "n": [30, 60, 100]}
    return study.simulate(design, estimators, SLOPES, grid=grid, replicates=replicates)


# The first of each group is what the others are compared with, and the number is their target.
GROUPS = [
    (1.5, {f"power curve, {n} of 6 cells": partial(power_curve, n) for n in (1, 6)}),
    (1.5, {f"bandwidth grid, {n} of 6 cells": partial(bandwidth_grid, n) for n in (1, 6)}),
    (
        2,
        {
            "paper.toml": lambda replicates: study.run("paper", replicates=replicates),
            "in Python, ExternalRegression.fit": partial(paper_in_python, fitted_outside),
            "in Python, coef and nobs": partial(paper_in_python, published_coefficients),
            "in Python, known means": partial(paper_in_python, known_means),
        },
    ),
]
STUDIES = {name: run for _, group in GROUPS for name, run in group.items()}


def measure(name, replicates):
    wall, cpu = time.perf_counter(), time.process_time()
    results = STUDIES[name](replicates)
    assert results.record["not_compiled"] is None, results.record["not_compiled"]
    print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu]))


def in_new_process(name, replicates):
    call = [sys.executable, __file__, "--only", name, "--replicates", str(replicates)]
    return json.loads(subprocess.run(call, stdout=subprocess.PIPE, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=500)
    parser.add_argument("--only", choices=STUDIES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        return measure(options.only, options.replicates)
    print("| study | wall s | CPU s | ratio, wall | ratio, CPU | target |\n|:--" + "|--:" * 5 + "|")
    for target, group in GROUPS:
        times = np.array([in_new_process(name, options.replicates) for name in group])
        for name, (wall, cpu), ratios in zip(group, times, times / times[0], strict=True):
            compared = f"{ratios[0]:.2f} | {ratios[1]:.2f} | {target:g}"
            print(f"| {name} | {wall:.1f} | {cpu:.1f} | {compared} |", flush=True)


if __name__ == "__main__":
    main()
