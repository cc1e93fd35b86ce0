"""Coverage under survey designs: repeated samples from real populations.

Units are drawn with replacement, so that the population's own exact fit is the truth. Refits are
dear: jackknives get half of the samples, and the other methods that refit a quarter.
"""

import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from running import coverage, generator, intervals, marked, show
from scipy.linalg import hadamard

import jaxqr
from jaxqr import ReplicateWeights

FORMULA, TERMS, LEVELS = "y ~ x1 + x2", ["Intercept", "x1", "x2"], [0.5, 0.9]
BY_TYPE = {"E": 100, "M": 50, "H": 50}
PER_DISTRICT, BOOTSTRAP_REPLICATES, FAY, DRAWS = 8, 50, 0.5, 100
DRAWN_YEARS, DRAWN_WEEKS = 25, 25


@cache
def schools(folder):
    rows = pd.read_csv(folder / "schools.csv")
    return rows.assign(y=rows.api00, x1=rows.meals, x2=rows.ell)[
        ["y", "x1", "x2", "stype", "dnum"]
    ].dropna(ignore_index=True)


@cache
def days(folder):
    rows = pd.read_csv(folder / "temperatures.csv")
    year, day = np.divmod(np.arange(len(rows)), 365)
    season = np.cos(2 * np.pi * day / 365)
    columns = {"y": rows.today, "x1": rows.yesterday, "x2": season, "year": year, "week": day // 7}
    return pd.DataFrame(columns)[day < 364].reset_index(drop=True)


@cache
def _districts(folder, count):
    """The schools of each district, in `count` strata of districts with like shares of meals."""
    groups = schools(folder).groupby("dnum")
    ordered = [groups.indices[each] for each in groups.x1.mean().sort_values().index]
    return [[ordered[j] for j in part] for part in np.array_split(range(len(ordered)), count)]


def by_type(folder, rng):
    groups = schools(folder).groupby("stype").indices
    drawn = [(rng.choice(groups[k], n), len(groups[k]) / n) for k, n in BY_TYPE.items()]
    rows = schools(folder).take(np.concatenate([each for each, _ in drawn]))
    weights = np.repeat([weight for _, weight in drawn], list(BY_TYPE.values()))
    return rows.assign(w=weights, stratum=rows.stype, unit=np.arange(len(rows)))


def _two_stages(folder, rng, strata, each, power):
    """Districts are drawn with a chance that follows this `power` of their size; then schools."""
    taken, labels = [], []
    for stratum, districts in enumerate(_districts(folder, strata)):
        chances = np.array([len(members) for members in districts], float) ** power
        chances /= chances.sum()
        for j in rng.choice(len(districts), each, p=chances):
            count = min(PER_DISTRICT, len(districts[j]))
            labels += [(stratum, len(taken), len(districts[j]) / count / chances[j])] * count
            taken.append(rng.choice(districts[j], count, replace=False))
    rows = schools(folder).take(np.concatenate(taken))
    return rows.assign(**dict(zip(["stratum", "unit", "w"], np.transpose(labels), strict=True)))


def in_pairs(folder, rng):
    return _two_stages(folder, rng, 30, 2, 1)


def unevenly(folder, rng):
    return _two_stages(folder, rng, 5, 16, 0.5)


def crossed(folder, rng):
    cells = days(folder).groupby(["year", "week"]).indices
    years, weeks = rng.integers(10, size=DRAWN_YEARS), rng.integers(52, size=DRAWN_WEEKS)
    first, second = np.indices((DRAWN_YEARS, DRAWN_WEEKS)).reshape(2, -1)
    rows = [rng.choice(cells[cell]) for cell in zip(years[first], weeks[second], strict=True)]
    return days(folder).take(rows).assign(year=first, week=second)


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
def _regression(folder):
    return jaxqr.ExternalRegression(
        FORMULA, jaxqr.ExternalRegression.fit(FORMULA, schools(folder)).coef, nobs=np.inf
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


def replicate(folder, design, errors, aided, stream):
    rng = generator(design, stream)
    sample = DESIGNS[design](folder, rng).reset_index(drop=True)
    options = {"aux": _regression(folder) if aided else None, "draws": DRAWS}
    if DESIGNS[design] is crossed:
        options |= {"se": errors, "cluster": ["year", "week"]}
    elif errors in ("sandwich", "boot"):
        units = None if DESIGNS[design] is by_type else "unit"
        options |= {"se": errors, "weights": "w", "strata": "stratum", "cluster": units}
    else:
        options |= {"weights": "w", "replicate_weights": replicate_weights(sample, errors, rng)}
    return _estimates(sample, **options)


@cache
def truth(folder, design):
    return _estimates((days if DESIGNS[design] is crossed else schools)(folder), 0)[:, 0]


def row(folder, cell, results):
    design, errors, aided = cell
    rates = [coverage(results[:, j], value) for j, value in enumerate(truth(folder, design))]
    ranges = (
        "–".join(marked(end, 0.92, 0.98, 2) for end in (min(part), max(part)))
        for part in np.split(rates, [3, 6])
    )
    how = f"`{errors}`" if errors in ("sandwich", "boot") else f"{errors} replicates"
    return [design, how + ", aided" * aided, *ranges]


def surveys(run, options):
    def measured(cell):
        times = {"sandwich": 1, "JKn": 0.5}.get(cell[1], 0.25)
        return row(options.folder, cell, run(replicate, options.folder, *cell, times=times))

    header = ["sample", "errors", *(f"τ = {tau}" for tau in LEVELS), "cqr"]
    show("Least and greatest coverage among the coefficients", header, map(measured, CELLS))


def against_r(run, options):
    """It needs Rscript, with survey and quantreg."""
    script = Path(__file__).with_name("replicates.R")
    subprocess.run(["Rscript", script, options.folder], check=True)

    def compared(case):
        rows = pd.read_csv(options.folder / f"replicates-{case.number}.csv")
        scales = [float(each) for each in str(case.rscales).split()]
        known = {"Fay": {"rho": 0.3}, "JKn": {"rscales": scales}}.get(case.type, {})
        published = ReplicateWeights("rep*", case.type, mse=case.mse, **known)
        formula = "api00 ~ meals + ell + np.log(enroll)"
        fit = jaxqr.rq(formula, rows, 0.37, "pw", se="replicate", replicate_weights=published)
        worst = np.abs(fit.bse / np.array(case.errors.split(), float) - 1).max()
        return [f"`{case.data}`", case.type, len(fit.problem.sampling.scales), f"{worst:.0e}"]

    cases = pd.read_csv(options.folder / "replicates.csv").itertuples()
    header = ["sample", "type", "replicates", "greatest relative difference"]
    show("Standard errors against R's withReplicates", header, map(compared, cases))
