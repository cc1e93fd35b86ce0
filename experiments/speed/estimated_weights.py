"""The time of censored fits beside R's `crq`, and of reweighted fits.

    python experiments/speed/estimated_weights.py [--rscript Rscript]

Each timing has a process of its own, and starts once the data are made. R takes two minutes.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxqr

LEVELS, REPEATS = [0.25, 0.5, 0.75], 3
CRQ = """
suppressMessages({library(quantreg); library(survival)})
rows <- read.csv(commandArgs(TRUE)[1])
seconds <- system.time({
  fit <- crq(Surv(y, seen) ~ ., data = rows, method = "Portnoy")
  found <- summary(fit, taus = c(0.25, 0.5, 0.75))
})[["elapsed"]]
cat(seconds, sapply(found, function(level) level$coefficients[, 1]))
"""


def regression(n, p):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(n, p)), columns=[f"x{j}" for j in range(p)])
    return rows.assign(y=rows.sum(axis=1) / p**0.5 + rng.standard_t(5, n)), rng


def censored_rows(n, p):
    """About a quarter of them, at limits that follow x."""
    rows, rng = regression(n, p)
    limit = 1.5 + rows.x0 / 2 + 1.5 * rng.normal(size=n)
    return rows.assign(y=np.minimum(rows.y, limit), seen=1 * (rows.y <= limit))


def censored(n, p):
    rows = censored_rows(int(n), int(p))
    return lambda: jaxqr.rq("y ~ . - seen", rows, LEVELS, event="seen").summary()


def reweighted(method, step):
    rows, rng = regression(10**5, 10)
    others = " + ".join(rows.columns[1:-1])
    if step == "Missing":
        rows["x0"] = rows.x0.where(rng.random(len(rows)) < expit(2 + rows.y / 2))
        reweight = jaxqr.Missing(f"y + {others}")
    else:
        rows["x0"] = 1 * (rng.random(len(rows)) < expit(rows.x1))
        reweight = jaxqr.Propensity(f"x0 ~ {others}") if step == "Propensity" else None
    return lambda: getattr(jaxqr, method)("y ~ .", rows, reweight=reweight).summary()


def seconds(task, *arguments):
    """The median among a few new processes."""
    command = [sys.executable, __file__, "--task", task.__name__, *map(str, arguments)]
    return np.median([float(subprocess.check_output(command)) for _ in range(REPEATS)])


def race_crq(rscript, ours):
    rows = censored_rows(5000, 20)
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(path := Path(folder, "rows.csv"), index=False)
        printed = subprocess.check_output([rscript, "-e", CRQ, path], text=True)
    theirs, *coefficients = map(float, printed.split())
    fit = jaxqr.rq("y ~ . - seen", rows, LEVELS, event="seen").tidy()
    gap = np.max(abs(fit.estimate - coefficients) / fit.std_error)
    print(f"crq: {theirs:.1f} s, {theirs / ours:.0f} times ours; {gap:.2f} standard errors apart")


def main(rscript):
    small, large = seconds(censored, 5000, 20), seconds(censored, 50_000, 10)
    print(f"censored, 5,000 × 20: {small:.2f} s; 50,000 × 10: {large / small:.1f} times that")
    for method in ("rq", "cqr"):
        plain = seconds(reweighted, method, "plain")
        for step in ("Missing", "Propensity"):
            ratio = seconds(reweighted, method, step) / plain
            print(f"{method} with {step}: {ratio:.1f} times the plain {plain:.2f} s", flush=True)
    if rscript:
        race_crq(rscript, small)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", help="R's executable; without it there is no rival")
    parser.add_argument("--task", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.task:
        work, start = globals()[options.task[0]](*options.task[1:]), time.perf_counter()
        str(work())
        print(time.perf_counter() - start)
    else:
        main(options.rscript)
