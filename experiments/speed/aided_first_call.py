"""The first call of an aided fit with its summary: 3,000 rows, 8 regressors, each built-in source.

    python experiments/speed/aided_first_call.py

Each timing has a process of its own. It starts once pandas and jaxqr are imported and the data are
made, and so counts stating the source and every import that the fit brings about.
"""

import subprocess
import sys
import time

import numpy as np
import pandas as pd

import jaxqr

ROWS, NAMES = 3000, [f"x{j}" for j in range(1, 9)]
TERMS = " + ".join(NAMES)


def regression(response, slope, **options):
    coef, se = {"Intercept": 0} | dict.fromkeys(NAMES, slope), [0.02] * (len(NAMES) + 1)
    return jaxqr.ExternalRegression(f"{response} ~ {TERMS}", coef, se=se, **options)


SOURCES = {
    "linear": lambda: regression("y", 1),
    "two slopes": lambda: jaxqr.ExternalRegression(f"y ~ {TERMS}", {"x1": 1, "x2": 1}, nobs=9000),
    "logit": lambda: regression("ill", 0.85, family="logit"),
    "probit": lambda: regression("ill", 0.5, family="probit"),
    "poisson": lambda: regression("visits", 0.1, family="poisson"),
    "quantile": lambda: regression("y", 1, family="quantile"),
    "counts": lambda: jaxqr.KnownMeans(
        {("sex", "region"): dict.fromkeys(np.ndindex(2, 5), 100)}, population=1000
    ),
    "means": lambda: jaxqr.KnownMeans(
        {"y": dict.fromkeys(np.ndindex(2, 5), 0)}, by=["sex", "region"], nobs=9000
    ),
    "quantiles": lambda: jaxqr.KnownQuantiles(
        "y", {k: {0.25: -2.02, 0.5: 0, 0.75: 2.02} for k in range(5)}, by="region", nobs=9000
    ),
}


def first_call(estimator, source):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(ROWS, len(NAMES))), columns=NAMES)
    index = rows.sum(axis=1)
    rows = rows.assign(
        y=index + rng.normal(size=ROWS),
        ill=index + 2 * rng.normal(size=ROWS) > 0,
        visits=rng.poisson(np.exp(index / 10)),
        sex=rng.integers(2, size=ROWS),
        region=rng.integers(5, size=ROWS),
    )
    start = time.perf_counter()
    str(getattr(jaxqr, estimator)(f"y ~ {TERMS}", rows, aux=SOURCES[source]()).summary())
    return time.perf_counter() - start


def main():
    print("| source | `rq`, seconds | `cqr` |\n| --- | --- | --- |")
    for source in SOURCES:
        commands = ([sys.executable, __file__, estimator, source] for estimator in ("rq", "cqr"))
        seconds = (float(subprocess.check_output(command)) for command in commands)
        print(f"| {source} | {' | '.join(f'{each:.2f}' for each in seconds)} |", flush=True)


if __name__ == "__main__":
    print(first_call(*sys.argv[1:])) if sys.argv[1:] else main()
