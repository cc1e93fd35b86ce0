"""The real coverage and the real gain: many samples from populations that are all at hand.

jaxqr does not ship them. populations.R exports them from R's survey, survival and quantreg.
"""

from functools import cache

import numpy as np
import pandas as pd
from running import coverage, generator, intervals, marked, show

import jaxqr

MODELS = {
    "schools": "api00 ~ meals + ell + np.log(enroll) + stype",
    "serum": "kappa ~ age + sex + creatinine + mgus",
    "temperatures": "today ~ yesterday + I(yesterday**2)",
}
COLUMNS = {
    "schools": ["api00", "meals", "ell", "enroll", "stype", "dnum"],
    "serum": ["kappa", "age", "sex", "creatinine", "mgus"],
    "temperatures": ["today", "yesterday"],
}
# The population, and how many rows are drawn; or clusters, where a column is named.
SAMPLINGS = [
    ("schools", 300, None),
    ("schools", 100, "dnum"),
    ("serum", 1000, None),
    ("temperatures", 300, None),
]
LEVELS = [0.1, 0.5, 0.9]
GAIN_FORMULA, GAIN_ROWS = "api00 ~ meals + ell", 100


@cache
def _population(folder, name):
    return pd.read_csv(folder / f"{name}.csv", usecols=COLUMNS[name]).dropna(ignore_index=True)


def _slopes(name, rows, bandwidth="auto", **options):
    fits = (
        jaxqr.rq(MODELS[name], rows, LEVELS, **options),
        jaxqr.cqr(MODELS[name], rows, bandwidth=bandwidth, **options),
    )
    terms = list(fits[1].params.index)
    return np.vstack([intervals(lambda fit=fit: fit, terms) for fit in fits])


def replicate(folder, name, size, unit, stream):
    """Drawn with replacement, so that the population's own fit is the truth."""
    everyone, rng = _population(folder, name), generator(name, size, stream)
    if unit is None:
        return _slopes(name, everyone.iloc[rng.integers(len(everyone), size=size)])
    members = list(everyone.groupby(unit).indices.values())
    drawn = [members[each] for each in rng.integers(len(members), size=size)]
    clusters = np.repeat(np.arange(size), list(map(len, drawn)))
    return _slopes(name, everyone.iloc[np.concatenate(drawn)], cluster=clusters)


def populations(run, options):
    def row(name, size, unit):
        truth = _slopes(name, _population(options.folder, name), bandwidth=0)[:, 0]
        results = run(replicate, options.folder, name, size, unit)
        rates = np.reshape(
            [coverage(results[:, j], value) for j, value in enumerate(truth)], (4, -1)
        )
        ranges = (" to ".join(marked(end, 0.92, 0.98) for end in (min(r), max(r))) for r in rates)
        return [name, f"{size} {'districts' if unit else 'rows'}", rates.shape[1], *ranges]

    header = ["population", "sample", "slopes", *(f"τ = {tau}" for tau in LEVELS), "cqr"]
    show("Least and greatest coverage among the slopes", header, (row(*each) for each in SAMPLINGS))


@cache
def _sources(folder):
    schools = _population(folder, "schools").assign(
        band=lambda rows: np.digitize(rows.meals, [33, 67])
    )
    everyone = {"nobs": len(schools), "includes_sample": True}
    by_band = schools.groupby("band")[["api00", "meals"]].mean().to_dict()
    return schools, {
        "none": None,
        "least squares on all schools": jaxqr.ExternalRegression.fit(GAIN_FORMULA, schools),
        "mean score and meals in three bands of meals": jaxqr.KnownMeans(
            by_band, by="band", **everyone
        ),
        "means of the regressors": jaxqr.KnownMeans(schools[["meals", "ell"]].mean(), **everyone),
    }


def gain_replicate(folder, source, stream):
    schools, sources = _sources(folder)
    sample = schools.iloc[generator("gain", stream).choice(len(schools), GAIN_ROWS, replace=False)]
    return intervals(lambda: jaxqr.cqr(GAIN_FORMULA, sample, aux=sources[source]), ["meals", "ell"])


def gain(run, options):
    schools, sources = _sources(options.folder)
    truth = jaxqr.cqr(GAIN_FORMULA, schools, bandwidth=0).params.to_numpy()
    results = {source: run(gain_replicate, options.folder, source) for source in sources}
    errors = {
        source: np.nanmean((each[:, :, 0] - truth) ** 2, axis=0) for source, each in results.items()
    }
    rows = (
        [source, *(f"{ratio:.2f}" for ratio in errors[source] / errors["none"])]
        + [marked(coverage(results[source][:, j], truth[j]), 0.92, 0.98) for j in range(2)]
        for source in sources
    )
    header = ["information", "MSE over unaided, meals", "ell", "coverage, meals", "ell"]
    show(f"cqr on {GAIN_ROWS} schools; the exact slopes of all are {truth.round(3)}", header, rows)
