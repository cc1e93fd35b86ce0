"""Coverage under survey designs: repeated samples from real populations.

Units are drawn with replacement, so that the population's own exact fit is the truth. Refits are
dear: the methods that take them get a quarter of the samples.
"""

import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from populations import FOLDER, rows_of
from running import covers, generator, intervals, show
from scipy.linalg import hadamard

import jaxqr
from jaxqr import ReplicateWeights

FORMULA, TERMS, LEVELS = "y ~ x1 + x2", ["Intercept", "x1", "x2"], [0.5, 0.9]
BY_TYPE = {"E": 100, "M": 50, "H": 50}
PER_DISTRICT, BOOTSTRAP_REPLICATES, FAY, DRAWS = 8, 50, 0.5, 100
DRAWN_YEARS, DRAWN_WEEKS = 25, 25


@cache
def schools():
    rows = rows_of("schools")
    return rows.assign(y=rows.api00, x1=rows.meals, x2=rows.ell)[
        ["y", "x1", "x2", "stype", "dnum"]
    ].dropna(ignore_index=True)


@cache
def days():
    rows = rows_of("temperatures")
    year, day = np.divmod(np.arange(len(rows)), 365)
    season = np.cos(2 * np.pi * day / 365)
    columns = {"y": rows.today, "x1": rows.yesterday, "x2": season, "year": year, "week": day // 7}
    return pd.DataFrame(columns)[day < 364].reset_index(drop=True)


@cache
def _districts(count):
    """The schools of each district, in `count` strata of districts with like shares of meals."""
    groups = schools().groupby("dnum")
    ordered = [groups.indices[each] for each in groups.x1.mean().sort_values().index]
    return [[ordered[j] for j in part] for part in np.array_split(range(len(ordered)), count)]


def by_type(rng):
    groups = schools().groupby("stype").indices
    drawn = [(rng.choice(groups[k], n), len(groups[k]) / n) for k, n in BY_TYPE.items()]
    rows = schools().take(np.concatenate([each for each, _ in drawn]))
    weights = np.repeat([weight for _, weight in drawn], list(BY_TYPE.values()))
    return rows.assign(w=weights, stratum=rows.stype, unit=np.arange(len(rows)))


def _two_stages(rng, strata, each, power):
    """Districts are drawn with a chance that follows this `power` of their size; then schools."""
    taken, labels = [], []
    for stratum, districts in enumerate(_districts(strata)):
        chances = np.array([len(members) for members in districts], float) ** power
        chances /= chances.sum()
        for j in rng.choice(len(districts), each, p=chances):
            count = min(PER_DISTRICT, len(districts[j]))
            labels += [(stratum, len(taken), len(districts[j]) / count / chances[j])] * count
            taken.append(rng.choice(districts[j], count, replace=False))
    rows = schools().take(np.concatenate(taken))
    return rows.assign(**dict(zip(["stratum", "unit", "w"], np.transpose(labels), strict=True)))


def in_pairs(rng):
    return _two_stages(rng, 30, 2, 1)


def unevenly(rng):
    return _two_stages(rng, 5, 16, 0.5)


def crossed(rng):
    cells = days().groupby(["year", "week"]).indices
    years, weeks = rng.integers(10, size=DRAWN_YEARS), rng.integers(52, size=DRAWN_WEEKS)
    first, second = np.indices((DRAWN_YEARS, DRAWN_WEEKS)).reshape(2, -1)
    rows = [rng.choice(cells[cell]) for cell in zip(years[first], weeks[second], strict=True)]
    return days().take(rows).assign(year=first, week=second)


def replicate_weights(sample, kind, rng):
    """As an agency would make them from the strata and units that it withholds."""
    units, first, codes = np.unique(sample.unit, return_index=True, return_inverse=True)
    strata = pd.factorize(sample.stratum.to_numpy()[first])[0]
    peers, together = np.bincount(strata)[strata], strata[:, None] == strata[None, :]
    options = {}
    if kind == "JKn":
        factors = np.where(together, peers / (peers - 1), 1) * (1 - np.eye(len(units)))
        options = {"rscales": (peers - 1) / peers}
    elif kind == "bootstrap":
        factors = np.zeros((len(units), BOOTSTRAP_REPLICATES))
        for stratum, m in enumerate(np.bincount(strata)):
            counts = rng.multinomial(m - 1, np.full(m, 1 / m), BOOTSTRAP_REPLICATES)
            factors[strata == stratum] = counts.T * m / (m - 1)
    else:
        options = {"rho": FAY} if kind == "Fay" else {}
        signs = hadamard(32)[strata + 1] * (-1) ** np.arange(len(units))[:, None]
        factors = 1 + (1 - options.get("rho", 0)) * signs
    return ReplicateWeights(factors[codes] * sample.w.to_numpy()[:, None], kind, **options)


@cache
def _regression():
    return jaxqr.ExternalRegression(
        FORMULA, jaxqr.ExternalRegression.fit(FORMULA, schools()).coef, nobs=np.inf
    )


DESIGNS = {
    "200 schools in 3 strata": by_type,
    "2 districts in each of 30 strata": in_pairs,
    "16 districts in each of 5 strata": unevenly,
    "25 years by 25 weeks": crossed,
}
# The design; how the errors are found; and whether the population's regression is known.
CELLS = [
    *((design, "sandwich", False) for design in DESIGNS),
    *((design, "sandwich", True) for design in list(DESIGNS)[:3]),
    *((design, "boot", False) for design in list(DESIGNS)[1::2]),
    *(("2 districts in each of 30 strata", kind, False) for kind in ("BRR", "JKn")),
    ("2 districts in each of 30 strata", "Fay", True),
    ("16 districts in each of 5 strata", "bootstrap", False),
    ("200 schools in 3 strata", "JKn", False),
]


def _estimates(rows, bandwidth="auto", **options):
    separate = intervals(lambda: jaxqr.rq(FORMULA, rows, LEVELS, **options), TERMS, len(LEVELS))
    composite = intervals(
        lambda: jaxqr.cqr(FORMULA, rows, bandwidth=bandwidth, **options), TERMS[1:]
    )
    return np.vstack([separate, composite])


def replicate(design, errors, aided, stream):
    rng = generator(design, stream)
    sample = DESIGNS[design](rng).reset_index(drop=True)
    options = {"aux": _regression() if aided else None, "draws": DRAWS}
    if DESIGNS[design] is crossed:
        options |= {"se": errors, "cluster": ["year", "week"]}
    elif errors in ("sandwich", "boot"):
        units = None if DESIGNS[design] is by_type else "unit"
        options |= {"se": errors, "weights": "w", "strata": "stratum", "cluster": units}
    else:
        options |= {"weights": "w", "replicate_weights": replicate_weights(sample, errors, rng)}
    return _estimates(sample, **options)


@cache
def truth(design):
    return _estimates((days if DESIGNS[design] is crossed else schools)(), 0)[:, 0]


def surveys(run, options):
    def row(design, errors, aided):
        results = run(replicate, design, errors, aided, times=0.4 if errors == "sandwich" else 0.1)
        parts = zip(np.split(results, [6], axis=1), np.split(truth(design), [6]), strict=True)
        how = f"`{errors}`" if errors in ("sandwich", "boot") else f"{errors} replicates"
        return [design, how + ", aided" * aided, *(covers(*part) for part in parts)]

    header = ["sample", "errors", "rq", "cqr"]
    show("Coverage among the coefficients", header, (row(*cell) for cell in CELLS))


def against_r(run, options):
    """It needs Rscript, with survey and quantreg."""
    script = Path(__file__).with_name("replicates.R")
    subprocess.run(["Rscript", script, FOLDER], check=True)

    def compared(case):
        rows = pd.read_csv(FOLDER / f"replicates-{case.number}.csv")
        scales = [float(each) for each in str(case.rscales).split()]
        known = {"Fay": {"rho": 0.3}, "JKn": {"rscales": scales}}.get(case.type, {})
        published = ReplicateWeights("rep*", case.type, mse=case.mse, **known)
        formula = "api00 ~ meals + ell + np.log(enroll)"
        fit = jaxqr.rq(formula, rows, 0.37, "pw", se="replicate", replicate_weights=published)
        worst = np.abs(fit.bse / np.array(case.errors.split(), float) - 1).max()
        return [f"`{case.data}`", case.type, len(fit.problem.sampling.scales), f"{worst:.0e}"]

    cases = pd.read_csv(FOLDER / "replicates.csv").itertuples()
    header = ["sample", "type", "replicates", "greatest relative difference"]
    show("Standard errors against R's withReplicates", header, map(compared, cases))
