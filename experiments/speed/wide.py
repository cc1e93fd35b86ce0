"""Race exact fits of wide designs, and of one large factor, against R's interior point methods.

    python experiments/speed/wide.py dense --rscript Rscript
    python experiments/speed/wide.py factor --rscript Rscript

R is handed its matrix ready-made, and races with BLAS on one thread and on all. Our time is that of
the whole call to `rq`, formula and checks included, each size in a process of its own.
"""

import argparse
import multiprocessing
import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import jaxqr

DENSE = [(5000, 500, 0), (10_000, 1000, 0)]  # rows, slopes and levels
FACTOR = [(4360, 10, 545), (10**5, 10, 10**4), (10**6, 10, 10**5)]
REPEATS = 3

QUANTREG = """
suppressMessages(library(quantreg))
arguments <- commandArgs(TRUE)
read <- function(name) readBin(file.path(arguments[1], name), "double", 2e7)
y <- read("y"); g <- read("g"); n <- length(y)
X <- matrix(read("X"), n, byrow = TRUE); p <- ncol(X)
if (length(g)) {
  columns <- cbind(g, matrix(max(g) + 1:p, n, p, byrow = TRUE))
  A <- new("matrix.csr", ra = as.vector(t(cbind(1, X))), ja = as.integer(t(columns)),
           ia = as.integer(1 + (0:n) * (p + 1)), dimension = as.integer(c(n, max(g) + p)))
  run <- function() rq.fit.sfn(A, y, 0.5)
} else {
  A <- cbind(1, X)
  run <- function() rq.fit(A, y, 0.5, method = "fn")
}
seconds <- system.time(fit <- run())[3]
if (seconds < 3) seconds <- min(seconds, system.time(run())[3])
cat(seconds, sprintf("%.17g", sum(abs(fit$residuals)) / 2))
"""


def sample(n, p, levels):
    """t3 errors. A factor is unbalanced and shuffled, and its effects are correlated with X."""
    rng = np.random.default_rng(0)
    X, y, g = rng.normal(size=(n, p)), rng.standard_t(3, n), np.zeros(0, int)
    if levels:
        g = rng.permutation(np.append(np.arange(levels), rng.integers(0, levels, n - levels)))
        effects = rng.normal(size=levels)[g]
        X += effects[:, None] / 2
        y += effects
    return X, y + X @ rng.normal(size=p), g


def ours(shape, factor):
    """The first call's seconds, the best later one's, the loss, and the peak memory in MiB."""
    rq, (X, y, g) = jaxqr.rq, sample(*shape)
    arguments = X, y
    if factor:
        frame = pd.DataFrame(X).add_prefix("x")
        arguments = f"y ~ {' + '.join(frame)} {factor}", frame.assign(y=y, firm=g)
        del X, frame
    seconds, fit = [], None
    for _ in range(1 + REPEATS):
        started, fit = time.perf_counter(), None
        fit = rq(*arguments)
        seconds.append(time.perf_counter() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return seconds[0], min(seconds[1:]), abs(fit.resid).sum() / 2, peak


def rival(shape, rscript, threads):
    X, y, g = sample(*shape)
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {"X": X, "y": y, "g": g + 1.0}.items():
            values.tofile(Path(folder, name))
        (script := Path(folder, "rival.R")).write_text(QUANTREG, encoding="utf-8")
        settings = os.environ | {"OPENBLAS_NUM_THREADS": str(threads)}
        printed = subprocess.check_output([rscript, script, folder], env=settings, text=True)
    return tuple(map(float, printed.split()))


def main():
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("table", choices=["dense", "factor"])
    parser.add_argument("--rscript", help="without it, only jaxqr is timed")
    parser.add_argument("--most-rows", type=int, default=10**5, help="on which R is run")
    options = parser.parse_args()
    print("| rows | slopes | levels | written | first | warm | MiB | R | ratio | loss / R's − 1 |")
    for shape in DENSE if options.table == "dense" else FACTOR:
        theirs = least = np.nan
        if options.rscript and shape[0] <= options.most_rows:
            theirs, least = min(rival(shape, options.rscript, n) for n in (1, os.cpu_count()))
        for factor in ["| firm", "+ C(firm)"] if shape[2] else [""]:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                first, warm, loss, peak = pool.apply(ours, (shape, factor))
            print(
                f"| {shape[0]:,} | {shape[1]:,} | {shape[2]:,} | {factor} | {first:.3f} s "
                f"| {warm:.3f} s | {peak:.0f} | {theirs:.2f} s | {theirs / warm:.1f}× "
                f"| {loss / least - 1:.0e} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
