"""The smoothed study in NumPy alone, with all of a replicate's draws solved as one array.

It separates what smoothing gains from what JAX gains. Its arguments and output are `study.R`'s.
"""

import json
import multiprocessing
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np

N, DRAWS = 5000, 200
TAUS = np.arange(1, 20) / 20
ROOT = np.linalg.cholesky([[1, 0.6], [0.6, 1]]).T


def el_weights(g: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights of every draw by damped Newton steps on the dual, and which draws have any."""
    base = counts / counts.sum(axis=1, keepdims=True)
    g = g * (counts > 0)[..., None]
    z, live = np.ones_like(base), np.arange(len(base))
    for _ in range(30):
        scaled = g[live] / z[live, :, None]
        weighted = (scaled * base[live, :, None]).mT
        gradient = weighted.sum(axis=2, keepdims=True)
        move = np.linalg.solve(weighted @ scaled + 1e-300 * np.eye(3), gradient)
        change = (scaled @ move)[..., 0]
        z[live] *= 1 + change / np.maximum(-change.min(axis=1, keepdims=True) / 0.9, 1)
        live = live[((gradient * move).sum(axis=(1, 2)) > 1e-12) & (z[live].max(axis=1) < 1e7)]
        if not len(live):
            break
    return base / z, np.abs((base / z).sum(axis=1) - 1) < 1e-6


def newton_step(X, y, w, h, at):
    """The descent direction and the Newton step of each draw, with the intercepts eliminated."""
    # One exponential a row serves all the levels.
    rows = np.exp(np.clip((y - (X @ at[:, -2:, None])[..., 0]) / h, -350, 350))
    below = rows[:, :, None] * np.exp(np.clip(-at[:, None, :-2] / h, -350, 350))
    below += 1
    np.reciprocal(below, out=below)
    design = (np.concatenate([np.ones_like(X[..., :1]), X], axis=2) * w[..., None]).mT
    score = design.sum(axis=2, keepdims=True) * TAUS - design @ below
    by_level, by_slope = score[:, 0], score[:, 1:].sum(axis=2)
    below *= 1 - below
    curvature = design @ below / h
    # The added term keeps a level with no residual nearby from leaping.
    diagonal = curvature[:, 0] + np.abs(by_level) / (4 * h) + 1e-12
    cross = curvature[:, 1:]
    shares = cross / diagonal[:, None]
    reduced = (design[:, 1:] * (below @ np.ones(len(TAUS)))[:, None]) @ X / h - shares @ cross.mT
    slopes = np.linalg.solve(reduced, by_slope[..., None] - shares @ by_level[..., None])
    intercepts = (by_level - (cross.mT @ slopes)[..., 0]) / diagonal
    return np.hstack([by_level, by_slope]), np.hstack([intercepts, slopes[..., 0]])


def fit(X, y, w, h, start):
    """`[intercepts, slopes]` for each row of `w`. Draws leave the array as they converge."""
    # Rows of zero weight move to the end, and what all draws can spare is cut off.
    kept = np.argsort(w == 0, axis=1, kind="stable")[:, : (w > 0).sum(axis=1).max()]
    X, y, w = X[kept], y[kept], np.take_along_axis(w, kept, axis=1)
    at, live = np.tile(start, (len(w), 1)), np.arange(len(w))
    descent, step = newton_step(X, y, w, h, at)
    for _ in range(200):
        gain = (descent * step).sum(axis=1)
        done = gain < 1e-7 * h
        at[live[done]] += step[done]
        live, descent, step, gain = live[~done], descent[~done], step[~done], gain[~done]
        if not len(live):
            return at
        next_descent, next_step = newton_step(X[live], y[live], w[live], h, at[live] + step)
        # A step that ends on a steep climb overshot, and is halved.
        taken = (next_descent * step).sum(axis=1) > -gain / 2
        at[live[taken]] += step[taken]
        descent = np.where(taken[:, None], next_descent, descent)
        step = np.where(taken[:, None], next_step, step / 2)
    raise RuntimeError("a draw did not converge")


def one_replicate(seed: int, error: str, n: int) -> dict:
    rng = np.random.default_rng(seed)
    Z = np.column_stack([np.ones(N), rng.standard_normal((N, 2)) @ ROOT])
    y = Z @ [0, 1, 2] + (rng.standard_normal(N) if error == "normal" else rng.standard_t(2, N))
    bread = np.linalg.inv(Z.T @ Z)
    phi = bread @ (y @ Z)
    scores = Z * (y - Z @ phi)[:, None]
    spread = np.linalg.cholesky(bread @ scores.T @ scores @ bread).T
    Z, X, y = Z[:n], Z[:n, 1:], y[:n]

    residuals = y - X @ phi[1:]
    scale = np.median(np.abs(residuals - np.median(residuals))) / 0.6745
    h = scale * ((2 + np.log(n)) / n) ** 0.4 / 4
    # The first row is the sample itself, and the rest are its draws.
    counts = np.vstack([np.ones(n), rng.multinomial(n, np.full(n, 1 / n), DRAWS)])
    phis = np.vstack([phi, phi + rng.standard_normal((DRAWS, 3)) @ spread])
    g = Z * (y - phis @ Z.T)[..., None]
    w, solved = el_weights(g, counts)
    if not solved[0]:
        return {"solved": 0}
    start = np.concatenate([np.quantile(residuals, TAUS), phi[1:]])
    plain, aided = fit(X, y, np.stack([np.full(n, 1 / n), w[0]]), h, start)
    g, w = g[solved][1:], w[solved][1:]
    draws = fit(X, y, w, h, aided)
    return {
        "plain": plain[-2:],
        "aided": aided[-2:],
        "interval": np.quantile(draws[:, -2:], [0.025, 0.975], axis=0),
        "solved": len(draws),
        "sample": {"X": X, "y": y, "g": g[0], "w": w[0], "bandwidth": h, "fit": draws[0]},
    }


if __name__ == "__main__":
    cells = product(["normal", "t2"], [30, 60, 100], range(int(sys.argv[1])))
    jobs = [(seed, error, n) for seed, (error, n, _) in enumerate(cells)]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        start = time.perf_counter()
        results = pool.starmap(one_replicate, jobs, chunksize=1)
        seconds = time.perf_counter() - start
    report = {
        "seconds": seconds,
        "solved": np.mean([result["solved"] for result in results]) / DRAWS,
        "samples": [result["sample"] for result in results if result["solved"]],
    }
    Path(sys.argv[2]).write_text(json.dumps(report, default=lambda array: array.tolist()))
