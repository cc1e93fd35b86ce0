"""Coverage of the default intervals where the outcome has a floor, counts or heaps."""

from functools import cache

import numpy as np
from populations import model_of
from running import (
    BOOTSTRAPPED,
    coverage,
    generator,
    intervals,
    marked,
    refused,
    show,
    slope_names,
)

import jaxqr

LEVELS, COMPOSITE_LEVELS, ROWS, SIMULATED_ROWS = (0.25, 0.5, 0.75), 9, 750, 200_000
SLOPES = [0.5, 0.3, -0.3]


def _floor(rng, X):
    return X, np.maximum(0, 0.35 + X @ SLOPES + rng.normal(size=len(X)))


def _counts(rng, X):
    return X, rng.poisson(np.exp(1 + X @ SLOPES / 2))


def _counts_on_dummies(rng, X):
    return _counts(rng, 2.0 * (X > 0))


def _heaps(rng, X):
    """Half of the answers are rounded to a multiple of 10, and the rest to a whole number."""
    y, step = 40 + 5 * X @ SLOPES + 8 * rng.normal(size=len(X)), rng.choice([1, 10], len(X))
    return X, step * np.round(y / step)


SIMULATED = {
    "39% at a floor": _floor,
    "Poisson counts": _counts,
    "counts on dummies": _counts_on_dummies,
    "half rounded to tens": _heaps,
}
REAL = {
    "Mroz's hours": ("PSID1976", "hours ~ education + experience + age + youngkids"),
    "weeks worked": ("Fertility2", "work ~ morekids + age + afam"),
    "doctor visits": ("NMES1988", "visits ~ chronic + school + insurance"),
    "weeks of benefit": ("injury", "durat ~ afchnge + highearn + age"),
    "cigarettes a day": ("smoke", "cigs ~ educ + age + restaurn"),
    "hormone receptors": ("rotterdam", "pgr ~ age + grade + nodes"),
}


@cache
def population(name):
    if name in REAL:
        return model_of(*REAL[name])[:2]
    rng = generator(name)
    return SIMULATED[name](rng, rng.normal(size=(SIMULATED_ROWS, len(SLOPES))))


def _fit(X, y, tau, **options):
    """A `tau` of None stands for `cqr`."""
    return jaxqr.rq(X, y, tau) if tau else jaxqr.cqr(X, y, COMPOSITE_LEVELS, **options)


def replicate(name, tau, stream):
    X, y = population(name)
    drawn = generator(name, stream).integers(len(y), size=ROWS)
    return intervals(lambda: _fit(X[drawn], y[drawn], tau), slope_names(X.shape[1]))


def ties(run, options):
    def cell(name, tau):
        X, y = population(name)
        truth = _fit(X, y, tau, bandwidth=0).params.to_numpy()[-X.shape[1] :]
        results = run(replicate, name, tau, times=0.2 if tau else 0.06)
        least, share = marked(coverage(results, truth).min(), high=1), refused(results)
        by_draws = f" ({np.nanmean(results[..., BOOTSTRAPPED]):.0%})"
        return least + by_draws + f" [{share:.0%}]" * bool(share)

    rows = ([name, *(cell(name, tau) for tau in (*LEVELS, None))] for name in SIMULATED | REAL)
    header = ["outcome", *(f"τ = {tau}" for tau in LEVELS), "cqr"]
    show("Least coverage among the slopes (share of samples that took the bootstrap)", header, rows)
