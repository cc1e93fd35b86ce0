"""What auxiliary information adds to the time of `cqr`: n = 100,000, p = r = 10, θ known.

    python experiments/speed/aided_cost.py

Calls are warm, run from NumPy arrays to the slopes, and take turns, so that all see the same load.
"""

import time

import jax.numpy as jnp
import numpy as np

import jaxqr

ROWS, COLUMNS, ROUNDS = 100_000, 10, 15


def normal_equations(columns, theta):
    X = jnp.stack([columns[f"x{j + 1}"] for j in range(COLUMNS)], axis=1)
    return X * (columns["y"] - X @ theta)[:, None]


def main():
    rng = np.random.default_rng(0)
    X, slopes = rng.normal(size=(ROWS, COLUMNS)), np.ones(COLUMNS)
    y = X @ slopes + rng.standard_t(3, ROWS)
    names = [f"x{j + 1}" for j in range(COLUMNS)]
    kinds = {
        "none": None,
        "KnownMeans": jaxqr.KnownMeans(dict.fromkeys([*names[1:], "y"], 0.0)),
        "Moments": jaxqr.Moments(normal_equations, theta=slopes),
        "ExternalRegression": jaxqr.ExternalRegression(
            f"y ~ {' + '.join(names)} - 1", slopes, nobs=np.inf
        ),
    }
    seconds = {name: [] for name in kinds}
    for _ in range(ROUNDS + 1):
        for name, aux in kinds.items():
            start = time.perf_counter()
            found = jaxqr.cqr(X, y, aux=aux).params
            seconds[name].append(time.perf_counter() - start)
            assert np.abs(found - slopes).max() < 0.03

    print("| information | median seconds | over unaided |\n| --- | --- | --- |")
    for name, times in seconds.items():
        median = np.median(times[1:])
        print(f"| {name} | {median:.3f} | {median / np.median(seconds['none'][1:]):.2f} |")


if __name__ == "__main__":
    main()
