"""Each kind of published source: coverage, harm and the size of `aux_test`.

Every replicate draws a sample of n rows and, apart from it, the N rows behind the publication. Both
come with replacement from one population, whose own exact fit is the truth.
"""

from functools import cache

import numpy as np
import pandas as pd
from populations import rows_of
from running import coverage, covers, generator, intervals, marked, show, span, squared_error

import jaxqr
from jaxqr import ExternalRegression, KnownMeans, KnownQuantiles

FORMULA, SLOPES, CELLS = "y ~ x1 + x2", ["x1", "x2"], ["sex", "region"]
ROWS, OUTSIDE_ROWS, ESTIMATORS = 200, 4000, (jaxqr.rq, jaxqr.cqr)
POPULATIONS, SIMULATED_ROWS = ("simulated", "schools", "serum"), 1_000_000
MOST_MSE = 1.03

GAIN_FORMULA, GAIN_SLOPES, GAIN_ROWS = "api00 ~ meals + ell", ["meals", "ell"], 100


def _simulated():
    """The errors are skewed, and their spread grows with x1."""
    rng, n = generator("published"), SIMULATED_ROWS
    x1, noise = rng.uniform(0, 4, n), rng.normal(size=(3, n))
    x2, sex = 0.5 * x1 + noise[0], rng.integers(2, size=n)
    y = x1 + x2 + sex / 2 + (0.7 + 0.15 * x1) * (rng.gamma(6, size=n) - 6) / 6**0.5
    years = rng.uniform(0.5, 3, n)
    return pd.DataFrame({"y": y, "x1": x1, "x2": x2, "sex": sex, "years": years}).assign(
        region=np.digitize(x1 + noise[1] / 2, [1.4, 2.6]),
        ill=y + 2 * noise[2] > 3.5,
        visits=rng.poisson(np.exp(0.3 * y - 0.5)),
        events=rng.poisson(years * np.exp(0.3 * y - 2)),
    )


@cache
def population(name):
    """Real columns take the names of the simulated ones whose part they play."""
    if name == "simulated":
        return _simulated()
    rows = rows_of(name)
    if name == "schools":
        columns = {"y": rows.api00, "x1": rows.meals, "x2": rows.ell, "sex": rows.stype == "E"}
        columns |= {"region": np.digitize(rows.meals, [33, 67]), "ill": rows.api99 < 630}
        columns["visits"] = rows["grad.sch"]
        columns |= {"years": rows["api.stu"], "events": rows["api.stu"] * rows["not.hsg"] // 100}
    else:
        columns = {"y": np.log(rows.kappa), "x1": rows.age, "x2": np.log(rows.creatinine)}
        columns |= {"sex": rows.sex, "region": np.digitize(rows.age, [58, 70]), "ill": rows.death}
        columns["visits"] = rows["flc.grp"]
        columns |= {"years": rows.futime + 1, "events": rows.death}
    return pd.DataFrame(columns).dropna(ignore_index=True)


def printed(fitted, terms=slice(None)):
    """Coefficients and errors as a journal has them: the errors to two digits, the rest alike."""
    errors = pd.Series(np.sqrt(np.diag(fitted.cov)), fitted.coef.index)[terms]
    places = (1 - np.floor(np.log10(errors))).astype(int)
    return [{t: round(each[t], places[t]) for t in errors.index} for each in (fitted.coef, errors)]


def _classical(rows, coef):
    """With the errors that most programs print, which are not robust."""
    Z = np.column_stack([np.ones(len(rows)), rows[SLOPES]])
    variance = np.sum((rows.y.to_numpy() - Z @ coef.to_numpy()) ** 2) / (len(Z) - len(coef))
    errors = np.sqrt(variance * np.linalg.inv(Z.T @ Z).diagonal())
    return ExternalRegression(FORMULA, coef, se=errors, nobs=len(rows))


def _regressions(rows):
    def fitted(response, **model):
        return ExternalRegression.fit(f"{response} ~ x1 + x2", rows, includes_sample=False, **model)

    def table(fit, terms=slice(None), **more):
        coef, se = printed(fit, terms)
        model = {"family": fit.family, "exposure": fit.exposure}
        return ExternalRegression(fit.formula, coef, se=se, **model, **more)

    linear, logit = fitted("y"), fitted("ill", family="logit")
    margins = 1.96 * np.sqrt(np.diag(logit.cov))[1:]
    ends = np.exp(logit.coef[SLOPES].to_numpy()[:, None] + np.outer(margins, [-1, 1]))
    ratios = {"ci": ends, "family": "logit", "exponentiated": True}
    poisson, upper = fitted("visits", family="poisson"), fitted("y", family="quantile", tau=0.75)
    survey = {"nobs": len(rows), "survey": "one"}
    return {
        "least squares, full covariance": (3, linear),
        "least squares, `se=` alone": (3, table(linear)),
        "least squares, classical `se=` and `nobs=`": (3, _classical(rows, linear.coef)),
        "one of its slopes": (1, table(linear, ["x1"])),
        "two odds ratios, `ci=`": (
            2,
            ExternalRegression(logit.formula, np.exp(logit.coef[SLOPES]), **ratios),
        ),
        "probit, `se=`": (3, table(fitted("ill", family="probit"))),
        "Poisson, `nobs=`": (
            3,
            ExternalRegression(poisson.formula, poisson.coef, nobs=len(rows), family="poisson"),
        ),
        "a rate's slope, `exposure=`": (
            1,
            table(fitted("events", family="poisson", exposure="years"), ["x1"]),
        ),
        "median regression, `se=`": (3, table(fitted("y", family="quantile"))),
        "two slopes at τ = 0.75, `nobs=`": (
            2,
            ExternalRegression(
                FORMULA, upper.coef[SLOPES], nobs=len(rows), family="quantile", tau=0.75
            ),
        ),
        "two slopes and three means of one survey": (
            5,
            [
                table(linear, SLOPES, **survey),
                KnownMeans({"y": rows.groupby("region").y.mean()}, by="region", **survey),
            ],
        ),
    }


def _tables(rows):
    cells, everyone = rows.groupby(CELLS).y, 1e6
    counts = {"sex": rows.groupby(["region", "sex"]).size() * everyone / len(rows)}
    totals = {"y": rows.groupby("region").y.sum() * everyone / len(rows)}
    weighted_up = {"by": "region", "population": everyone, "nobs": len(rows)}
    regions = rows.groupby("region").y
    quartiles, sizes = regions.quantile([0.25, 0.75]), regions.size()
    # As agencies find them: from the quantiles at the ends of a 95% interval for the share.
    margins = regions.apply(lambda y: np.ptp(y.quantile(0.5 + np.array([-1, 1]) / len(y) ** 0.5)))
    return {
        "counts in six cells, and three totals": (8, KnownMeans(counts | totals, **weighted_up)),
        "means in six cells, `se=`": (
            cells.ngroups,
            KnownMeans({"y": cells.mean()}, by=CELLS, se={"y": cells.sem()}),
        ),
        "two quartiles in three groups": (
            6,
            KnownQuantiles("y", quartiles, by="region", nobs=sizes),
        ),
        "three medians, `se=`": (
            3,
            KnownQuantiles("y", {0.5: regions.median()}, by="region", se={0.5: margins / 4}),
        ),
    }


def sources(rows):
    """By name, the degrees of freedom that the test should have, and the source."""
    return _regressions(rows) | _tables(rows)


def _outcome(sample, aux=None, df=0):
    """By estimator and slope, `intervals` and the test's p-value, which is 0 without weights."""
    try:
        fits = [estimator(FORMULA, sample, aux=aux) for estimator in ESTIMATORS]
    except jaxqr.JaxqrError:
        return np.tile([np.nan] * 5 + [0], (len(ESTIMATORS) * len(SLOPES), 1))
    test = fits[0].aux_test
    assert test is None or test.df == df
    found = np.vstack([intervals(lambda fit=fit: fit, SLOPES) for fit in fits])
    return np.column_stack([found, np.full(len(found), test.pvalue if test else 1)])


def replicate(name, stream):
    """By source, of which the first is none."""
    everyone, rng = population(name), generator("published", name, stream)

    def draw(size):
        return everyone.take(rng.integers(len(everyone), size=size)).reset_index(drop=True)

    sample, figures = draw(ROWS), sources(draw(OUTSIDE_ROWS)).values()
    return [_outcome(sample), *(_outcome(sample, aux, df) for df, aux in figures)]


def _truth(name):
    fits = (estimator(FORMULA, population(name), bandwidth=0) for estimator in ESTIMATORS)
    return np.concatenate([fit.params[SLOPES] for fit in fits])


def published(run, options):
    found = np.concatenate([run(replicate, name, times=0.15) for name in POPULATIONS], axis=2)
    truth = np.concatenate([_truth(name) for name in POPULATIONS])

    def row(name, results):
        rates, errors = coverage(results, truth), squared_error(results, truth)
        unaided = np.isfinite(errors) * squared_error(found[:, 0], truth)
        ratios = span(np.nansum(errors, axis=0) / unaided.sum(axis=0), 0, MOST_MSE)
        rejected = marked(np.mean(results[..., -1] < 0.05), 0.02, 0.08)
        return [name, marked(rates.mean()), marked(rates.min()), ratios, rejected]

    names = sources(population("simulated")[:OUTSIDE_ROWS])
    header = ["source", "mean coverage", "least", "MSE over unaided", "test rejects"]
    show("Each kind of source", header, map(row, names, found.swapaxes(0, 1)[1:]))


@cache
def _on_schools():
    schools = rows_of("schools")[["api00", *GAIN_SLOPES]].dropna(ignore_index=True)
    schools["band"] = np.digitize(schools.meals, [33, 67])
    everyone = {"nobs": len(schools), "includes_sample": True}
    by_band = schools.groupby("band")[["api00", "meals"]].mean().to_dict()
    return schools, {
        "none": None,
        "least squares on all schools": ExternalRegression.fit(GAIN_FORMULA, schools),
        "mean score and meals in three bands of meals": KnownMeans(by_band, by="band", **everyone),
        "means of the regressors": KnownMeans(schools[GAIN_SLOPES].mean(), **everyone),
    }


def gain_replicate(source, stream):
    schools, known = _on_schools()
    sample = schools.iloc[generator("gain", stream).choice(len(schools), GAIN_ROWS, replace=False)]
    return intervals(lambda: jaxqr.cqr(GAIN_FORMULA, sample, aux=known[source]), GAIN_SLOPES)


def gain(run, options):
    schools, known = _on_schools()
    truth = jaxqr.cqr(GAIN_FORMULA, schools, bandwidth=0).params.to_numpy()
    results = {source: run(gain_replicate, source, times=0.5) for source in known}
    errors = {source: np.nanmean(squared_error(x, truth), axis=0) for source, x in results.items()}
    rows = (
        [source, *(f"{x:.2f}" for x in errors[source] / errors["none"]), covers(found, truth)]
        for source, found in results.items()
    )
    header = ["information", "MSE over unaided, meals", "ell", "coverage"]
    show(f"cqr on {GAIN_ROWS} schools", header, rows)
