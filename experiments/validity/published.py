"""Each kind of published source: coverage, harm and the size of `aux_test`.

Every replicate draws a sample of n rows and, apart from it, the N rows behind the publication. Both
come with replacement from one population, whose own exact fit is the truth. The larger n has half
as many replicates.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from running import generator, marked, show

import jaxqr
from jaxqr import ExternalRegression, KnownMeans, KnownQuantiles

FORMULA, SLOPES, CELLS = "y ~ x1 + x2", ["x1", "x2"], ["sex", "region"]
SIZES, SHARES = (200, 2000), (0.5, 20)  # n, and N over n
ESTIMATORS = {"rq": jaxqr.rq, "cqr": jaxqr.cqr}
POPULATIONS, SIMULATED_ROWS = ("simulated", "schools", "serum"), 1_000_000
COVERAGE, SIZE, MOST_MSE = (0.92, 0.98), (0.03, 0.08), 1.03
FULL, ERRORS_ALONE = "least squares, full covariance", "least squares, `se=` alone"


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
def population(folder, name):
    """Real columns take the names of the simulated ones whose part they play."""
    if name == "simulated":
        return _simulated()
    rows = pd.read_csv(folder / f"{name}.csv")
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
        FULL: (3, linear),
        ERRORS_ALONE: (3, table(linear)),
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


def _outcome(estimator, sample, aux, df=0):
    """The slopes and their intervals' ends; the test's p-value; whether its degrees are `df`."""
    try:
        fit = estimator(FORMULA, sample, aux=aux)
    except jaxqr.JaxqrError:
        return [np.nan] * 6 + [0, 1]
    test = (fit.aux_test.pvalue, fit.aux_test.df == df) if aux else (1, 1)
    found = np.array([fit.estimate.coefficients, *fit.uncertainty.marginals.interval(0.05)])
    return [*found[:, -len(SLOPES) :].ravel(), *test]


def replicate(folder, name, n, stream):
    """By N, source (the first is none) and estimator."""
    everyone, rng = population(folder, name), generator("published", name, n, stream)

    def draw(size):
        return everyone.take(rng.integers(len(everyone), size=int(size))).reset_index(drop=True)

    sample = draw(n)
    unaided = [_outcome(each, sample, None) for each in ESTIMATORS.values()]

    def aided(rows):
        try:
            found = sources(rows).values()
        except jaxqr.JaxqrError:  # such a survey could not have published all its figures
            return aided(draw(len(rows)))
        return [[_outcome(e, sample, aux, df) for e in ESTIMATORS.values()] for df, aux in found]

    return [[unaided, *aided(draw(share * n))] for share in SHARES]


@cache
def truth(folder, name):
    fits = (each(FORMULA, population(folder, name), bandwidth=0) for each in ESTIMATORS.values())
    return np.array([fit.params[SLOPES] for fit in fits])


class Case(NamedTuple):
    """One population, n and N. All is by source, and then by estimator and slope."""

    coverage: np.ndarray
    mse_ratio: np.ndarray  # over the unaided, in the samples that were not refused
    mse_ratio_error: np.ndarray  # of the Monte Carlo
    rejected: np.ndarray  # by source alone, like the next two
    refused: np.ndarray
    wrong_df: np.ndarray

    @classmethod
    def of(cls, found, true):
        unaided, found = (found[:, 0, :, :2] - true) ** 2, found[:, 1:]
        errors = (found[..., :2] - true) ** 2
        solved = np.isfinite(errors)
        errors, unaided = np.where(solved, errors, 0), unaided[:, None] * solved
        ratio = errors.sum(axis=0) / unaided.sum(axis=0)
        return cls(
            ((found[..., 2:4] <= true) & (true <= found[..., 4:6])).sum(axis=0)
            / solved.sum(axis=0),
            ratio,
            np.linalg.norm(errors - ratio * unaided, axis=0) / unaided.sum(axis=0),
            np.mean(found[:, :, 0, 6] < 0.05, axis=0),
            1 - solved.mean(axis=(0, 2, 3)),
            1 - found[..., 7].mean(axis=(0, 2)),
        )


def _span(values, low, high, digits):
    return "–".join(marked(end, low, high, digits) for end in (np.min(values), np.max(values)))


def report(title, names, cases):
    """`cases` are by n and N."""

    def cell(case, j):
        figures = [
            _span(case.coverage[j], *COVERAGE, 3),
            marked(case.mse_ratio[j].max(), 0, MOST_MSE, 2),
            marked(case.rejected[j], *SIZE),
        ]
        figures += [f"{case.refused[j]:.1%} refused"] * bool(case.refused[j])
        return "; ".join(
            figures + [f"**wrong df in {case.wrong_df[j]:.1%}**"] * bool(case.wrong_df[j])
        )

    header = [f"n = {n:,}, N = {int(n * share):,}" for n, share in product(SIZES, SHARES)]
    rows = ([name, *(cell(case, j) for case in cases)] for j, name in enumerate(names))
    show(f"{title}: coverage; greatest MSE over the unaided; rejections", ["source", *header], rows)


def extremes(names, cases):
    """Over all populations, sizes, estimators and slopes."""
    found = Case(*map(np.array, zip(*cases, strict=True)))
    few, many = (found.mse_ratio[first :: len(SHARES)] for first in range(len(SHARES)))
    rows = (
        [
            name,
            _span(found.coverage[:, j], *COVERAGE, 2),
            *(_span(ratios[:, j], 0, MOST_MSE, 2) for ratios in (few, many)),
            _span(found.rejected[:, j], *SIZE, 3),
        ]
        for j, name in enumerate(names)
    )
    header = ["source", "coverage", "MSE over unaided, N = n/2", "N = 20n", "test rejects"]
    show("Least and greatest", header, rows)

    def counts(values, low, high):
        values = np.round(values, 3)
        return [values.size, np.sum(values < low), np.sum(values > high)]

    alone, full = (found.mse_ratio[:, names.index(each)] for each in (ERRORS_ALONE, FULL))
    rows = [
        ["coverage", *counts(found.coverage, *COVERAGE)],
        ["MSE over unaided", *counts(found.mse_ratio, 0, MOST_MSE)],
        [
            "the same, less two errors",
            *counts(found.mse_ratio - 2 * found.mse_ratio_error, -1, MOST_MSE),
        ],
        ["test rejects", *counts(found.rejected, *SIZE)],
    ]
    show("Out of range", ["figure", "cases", "under", "over"], rows)
    print(f"\nMSE of `se=` alone over the full covariance's: {_span(alone / full, 0.9, 1.1, 2)}")
    print(f"At most {found.refused.max():.1%} refused, and {found.wrong_df.max():.1%} on wrong df.")


def published(run, options):
    folder, cases = options.folder, []
    for name in options.populations:
        names, true = list(sources(population(folder, name)[:5000])), truth(folder, name)
        by_size = [
            run(replicate, folder, name, n, times=1 if n == SIZES[0] else 0.5) for n in SIZES
        ]
        own = [Case.of(found[:, k], true) for found in by_size for k in range(len(SHARES))]
        report(name, names, own)
        cases += own
    extremes(names, cases)
