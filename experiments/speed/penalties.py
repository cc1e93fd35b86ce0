"""Race lasso paths against R's conquer and against HiGHS with warm starts.

    python experiments/speed/penalties.py smoothed --rscript Rscript
    python experiments/speed/penalties.py exact        # needs highspy
    python experiments/speed/penalties.py composite

Both sides get the same data and the same 50 strengths at τ = 0.5. The last column gives each
side's largest excess over the better objective of the two, along the path.
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtr

import jaxqr

# Rows, columns, and the last strength as a share of the first.
SHAPES = {"wide": (500, 1000, 0.05), "tall": (5000, 500, 0.01)}
STRENGTHS, SIGNALS, REPEATS = 50, 10, 2

CONQUER = """
arguments <- commandArgs(TRUE)
read <- function(name) readBin(file.path(arguments[1], name), "double", 1e8)
y <- read("y"); X <- matrix(read("X"), length(y), byrow = TRUE)
# conquer's deviations have the divisor n - 1.
strengths <- rev(read("strengths")) * sqrt(1 - 1 / length(y))
fit <- list(path = conquer::conquer.reg, cv = conquer::conquer.cv.reg)[[arguments[2]]]
seconds <- system.time(found <- fit(X, y, strengths))[3]
writeBin(unname(c(seconds, found$bandwidth, found$coeff)), file.path(arguments[1], "result"))
"""


def design(n: int, p: int, end: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Columns with correlation 0.5^|j − k|, ten slopes of 1, t3 errors; and the strengths."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    for j in range(1, p):
        X[:, j] = 0.5 * X[:, j - 1] + 0.75**0.5 * X[:, j]
    y = X[:, : 3 * SIGNALS : 3].sum(axis=1) + rng.standard_t(3, n)
    first = abs((0.5 - (y < np.median(y))) @ (X - X.mean(axis=0)) / X.std(axis=0)).max() / n
    return X, y, first * np.geomspace(1, end, STRENGTHS)


def timed(run: Callable[[], Any]) -> tuple[float, float, Any]:
    """The first call's seconds, the best of the later ones, and the result."""
    seconds = []
    for _ in range(1 + REPEATS):
        started = time.perf_counter()
        result = run()
        seconds.append(time.perf_counter() - started)
    return seconds[0], min(seconds[1:]), result


def objectives(
    X: np.ndarray, y: np.ndarray, strengths: np.ndarray, params: np.ndarray, bandwidth: float
) -> np.ndarray:
    """`params` are terms by strengths. The kernel is Gaussian."""
    residuals = y[:, None] - params[0] - X @ params[1:]
    losses = abs(residuals) / 2
    if bandwidth:
        u = abs(residuals) / bandwidth
        losses += bandwidth * (np.exp(-u * u / 2) / np.sqrt(2 * np.pi) - u * ndtr(-u))
    return losses.mean(axis=0) + strengths * (X.std(axis=0) @ abs(params[1:]))


def conquer(rscript: str, X: np.ndarray, y: np.ndarray, strengths: np.ndarray) -> tuple:
    """Seconds for the path and for cross-validation, the bandwidth, and the coefficients."""
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {"X": X, "y": y, "strengths": strengths}.items():
            values.tofile(Path(folder, name))
        Path(folder, "race.R").write_text(CONQUER)

        def run(task: str, threads: dict[str, str]) -> np.ndarray:
            command = [rscript, f"{folder}/race.R", folder, task]
            subprocess.run(command, env=os.environ | threads, check=True)
            return np.fromfile(Path(folder, "result"))

        # BLAS's threads can slow R down, so it races with the better of both settings.
        settings = [{"OPENBLAS_NUM_THREADS": "1"}, {}]
        runs = [(run("path", threads), threads) for threads in settings]
        path, threads = min(runs, key=lambda each: each[0][0])
        return path[0], run("cv", threads)[0], path[1], path[2:].reshape(STRENGTHS, -1)[::-1].T


def highs(X: np.ndarray, y: np.ndarray, strengths: np.ndarray) -> tuple[float, np.ndarray]:
    """The dual program, in which a new strength changes only the bounds of the rows."""
    import highspy

    (n, p), started, solver = X.shape, time.perf_counter(), highspy.Highs()
    solver.setOptionValue("output_flag", False)
    matrix = sparse.csr_array(np.vstack([np.ones(n), X.T]))
    solver.addVars(n, np.full(n, -0.5), np.full(n, 0.5))
    solver.changeColsCost(n, np.arange(n, dtype=np.int32), -y)
    zeros, sizes, params = np.zeros(p + 1), np.append(0, n * X.std(axis=0)), []
    solver.addRows(p + 1, zeros, zeros, matrix.nnz, matrix.indptr, matrix.indices, matrix.data)
    for bounds in np.outer(strengths, sizes):
        solver.changeRowsBounds(p + 1, np.arange(p + 1, dtype=np.int32), -bounds, bounds)
        solver.run()
        params.append(-np.array(solver.getSolution().row_dual))
    return time.perf_counter() - started, np.array(params).T


def report(task: str, ours: tuple, theirs: float, values: list[np.ndarray] | None = None) -> None:
    line = f"{task:38}{ours[0]:8.3f}{ours[1]:8.3f}{theirs:8.3f}{theirs / ours[1]:7.2f}"
    if values:
        excess = (np.array(values) / np.min(values, axis=0) - 1).max(axis=1)
        line += f"   {excess[0]:.0e}, {excess[1]:.0e}"
    print(line, flush=True)


def race(kind: str, shape: str, rscript: str, end: float | None) -> None:
    n, p, usual_end = SHAPES[shape]
    X, y, strengths = design(n, p, end or usual_end)
    path, name = partial(jaxqr.path, X, y, strengths=strengths), f"{n} x {p}"
    score = partial(objectives, X, y, strengths)
    if kind == "exact":
        ours, (seconds, params) = timed(path), highs(X, y, strengths)
        values = [score(each, 0) for each in (ours[2].params.to_numpy(), params)]
        report(f"{name} exact, HiGHS", ours, seconds, values)
    elif kind == "smoothed":
        seconds, validation, bandwidth, params = conquer(rscript, X, y, strengths)
        path = partial(path, bandwidth=bandwidth, kernel="gaussian")
        ours = timed(path)
        values = [score(each, bandwidth) for each in (ours[2].params.to_numpy(), params)]
        report(f"{name} smoothed, conquer", ours, seconds, values)
        report(f"{name} 5 folds, conquer", timed(lambda: path().select("cv")), validation)
    else:
        for label, bandwidth in (("smoothed", "auto"), ("exact", 0)):
            one = timed(partial(path, bandwidth=bandwidth))[1]
            # The same share of its own first strength, since nine levels have smaller gradients.
            first = jaxqr.path(X, y, levels=9, bandwidth=bandwidth, strengths=2).strengths[0]
            own = strengths * first / strengths[0]
            nine = timed(partial(path, levels=9, bandwidth=bandwidth, strengths=own))
            report(f"{name} {label} K = 9, K = 1", nine, one)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", choices=["smoothed", "exact", "composite"])
    parser.add_argument("--shape", choices=list(SHAPES))
    parser.add_argument("--end", type=float, help="the last strength, as a share of the first")
    parser.add_argument("--rscript", default="Rscript")
    options = parser.parse_args()
    print(f"{'seconds':38}{'first':>8}{'warm':>8}{'rival':>8}{'ratio':>7}   excess: ours, rival's")
    for shape in [options.shape] if options.shape else SHAPES:
        race(options.kind, shape, options.rscript, options.end)


if __name__ == "__main__":
    main()
