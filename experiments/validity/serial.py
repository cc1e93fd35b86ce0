"""Coverage with `time=` in growth-at-risk designs.

The regressor is AR(1) with the coefficient 0.9. Each outcome sums the shocks of the next few
periods, so that neighbours overlap, and its spread grows with the regressor.
"""

from typing import NamedTuple

import numpy as np
from running import covers, generator, intervals, show
from scipy import signal, special

import jaxqr

PERSISTENCE, GROWTH, BURN_IN, LEVELS = 0.9, 0.25, 100, [0.05, 0.25, 0.5]
TRUTH = np.append(1 + GROWTH * special.ndtri(LEVELS), 1)


class Series(NamedTuple):
    n: int
    overlap: int
    gaps: bool = False


SERIES = [Series(200, 1), Series(200, 4), Series(200, 4, True), Series(200, 12)]
SERIES += [Series(2000, 4), Series(2000, 4, True), Series(2000, 12)]


def _rows(series, rng):
    """In random order. Gaps take a fifth of the periods in one run, and as many singly."""
    span = series.n * 5 // 3 if series.gaps else series.n
    shocks = rng.normal(size=BURN_IN + span) * np.sqrt(1 - PERSISTENCE**2)
    x = np.maximum(signal.lfilter([1], [1, -PERSISTENCE], shocks)[BURN_IN:], -3)
    ahead = np.full(series.overlap, series.overlap**-0.5)
    y = x + (1 + GROWTH * x) * np.convolve(rng.normal(size=span + len(ahead) - 1), ahead, "valid")
    times = np.delete(np.arange(span), np.arange(span // 5 * series.gaps) + span // 2)
    times = rng.choice(times, series.n, replace=False)
    return x[times, None], y[times], times


def replicate(series, errors, stream):
    X, y, times = _rows(series, generator(series, stream))
    options = {} if errors == "independent" else {"time": times, "se": errors}
    separate = intervals(lambda: jaxqr.rq(X, y, LEVELS, **options), ["x1"], len(LEVELS))
    return [*separate, *intervals(lambda: jaxqr.cqr(X, y, **options), ["x1"])]


def serial(run, options):
    def row(series):
        least = 0.88 if series.n < 2000 else 0.92
        without = covers(run(replicate, series, "independent", times=0.1), TRUTH, 0)
        sandwich = run(replicate, series, "sandwich", times=0.5)
        cells = (covers(sandwich[:, k], truth, least) for k, truth in enumerate(TRUTH))
        draws = covers(run(replicate, series, "boot", times=0.12), TRUTH, least)
        return [f"{series.n:,}" + ", gaps" * series.gaps, series.overlap, *cells, draws, without]

    header = ["n", "overlap", *(f"τ = {tau}" for tau in LEVELS), "cqr", "boot", "no `time`"]
    show("Coverage of the slope", header, map(row, SERIES))
