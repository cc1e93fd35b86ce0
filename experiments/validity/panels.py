"""Fits with the effects of a large factor: intervals, other features, and derivatives."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from running import covers, generator, intervals, show, squared_error
from surveys import replicate_weights

import jaxqr


class Panel(NamedTuple):
    firms: int
    years: int  # on average
    twist: str = ""


PANELS = [
    *(Panel(500, 4), Panel(40, 5), Panel(200, 10), Panel(30, 100), Panel(8, 60)),
    *(Panel(300, 3, "many singletons"), Panel(150, 10, "lognormal lengths")),
    *(Panel(150, 8, twist) for twist in ("row weights", "firm weights", "serial correlation")),
    *(Panel(150, 8, twist) for twist in ("firms' own spreads", "lognormal errors", "lognormal x")),
    Panel(80, 8, "ten treated firms, year dummies"),
    Panel(150, 8, "twenty slopes"),
    Panel(200, 6, "shocks by industry, clustered so"),
    Panel(50, 30, "shocks by year, clustered both ways"),
    Panel(150, 8, "written as C(firm)"),
]
LEVELS, COMPOSITE_LEVELS = [0.25, 0.5], 5

FORMULA, STRATA, FIRMS_A_UNIT, YEARS = "y ~ x + z | firm", 30, 2, 8
POOLED = "y ~ x + quality"  # its least-squares coefficients are 0, 1 and 1
FEATURES = [
    *("none", "`aux`, exact", "`aux`, from as many firms", "`strata`", "`strata` and `aux`"),
    *("jackknife weights", "Fay's weights", "`level_weights`, given", "`level_weights`, optimal"),
]
DROPPED, SHIFT = 0.2, 0.05


def _lengths(panel, rng):
    if panel.twist == "many singletons":
        return rng.geometric(1 / panel.years, panel.firms)
    if panel.twist == "lognormal lengths":
        return np.ceil(panel.years * rng.lognormal(-0.7, 1.2, panel.firms)).astype(int)
    return np.full(panel.firms, panel.years)


def _persistent(values, years):
    values = values.reshape(-1, years)
    for year in range(1, years):
        values[:, year] = 0.8 * values[:, year - 1] + 0.6 * values[:, year]


def _model(panel, rng):
    """A formula, its rows and the other arguments. The slope of x is 1 at every level."""
    lengths, twist = _lengths(panel, rng), panel.twist
    firm = np.repeat(np.arange(panel.firms), lengths)
    n, effects = len(firm), rng.normal(size=panel.firms)[firm]
    year = np.arange(n) - (lengths.cumsum() - lengths)[firm]
    x, errors, options, terms = rng.normal(size=n), rng.standard_t(5, n), {}, "x + z | firm"
    columns = {"firm": firm, "year": year, "industry": firm // 5, "z": rng.normal(size=n)}
    if twist.endswith("weights"):
        options["weights"] = rng.lognormal(size=n)[firm if "firm" in twist else slice(None)]
    elif twist == "serial correlation" or "treated" in twist:
        _persistent(x, panel.years)
        _persistent(errors, panel.years)
    elif twist == "firms' own spreads":
        errors *= rng.lognormal(size=n)[firm]
    elif twist == "lognormal errors":
        errors = rng.lognormal(size=n)
    elif twist == "lognormal x":
        x = np.exp(x)
    elif twist == "twenty slopes":
        columns |= {f"z{j}": rng.normal(size=n) for j in range(18)}
        terms = " + ".join(name for name in columns if name[0] == "z") + " + x | firm"
    elif twist.startswith("shocks"):
        cell = year + panel.years * (firm // 5) * ("industry" in twist)
        x, errors = (each + rng.normal(size=n)[cell] for each in (x, errors))
        options["cluster"] = "industry" if "industry" in twist else ["firm", "year"]
    elif twist == "written as C(firm)":
        terms = "x + z + C(firm)"
    x = x + effects
    if "treated" in twist:
        x, terms = 1.0 * ((firm < 10) & (year >= panel.years // 2)), "x + C(year) | firm"
    return f"y ~ {terms}", pd.DataFrame(columns | {"x": x, "y": x + effects + errors}), options


def _slopes(formula, rows, level_weights=None, **options):
    separate = intervals(lambda: jaxqr.rq(formula, rows, LEVELS, **options), ["x"], len(LEVELS))
    options["level_weights"] = level_weights
    composite = intervals(lambda: jaxqr.cqr(formula, rows, COMPOSITE_LEVELS, **options), ["x"])
    return np.vstack([separate, composite])


def panel_replicate(panel, stream):
    formula, rows, options = _model(panel, generator("panel", panel, stream))
    return _slopes(formula, rows, **options)


def panels(run, options):
    def row(panel):
        results = run(panel_replicate, panel, times=0.15).swapaxes(0, 1)
        return [*panel, *(covers(each, 1) for each in results)]

    header = ["firms", "rows each", "", *(f"τ = {tau}" for tau in LEVELS), "cqr"]
    show("Coverage of a slope beside effects", header, map(row, PANELS))


def _surveyed_firms(rng):
    """Two units of firms in each stratum. A unit's firms share each year's shocks, the errors are
    skewed, and the slope of x is 0.8 and 1.2 in alternate strata."""
    stratum, unit, firm, year = np.indices((STRATA, 2, FIRMS_A_UNIT, YEARS)).reshape(4, -1)
    unit = 2 * stratum + unit
    firm, n = FIRMS_A_UNIT * unit + firm, len(firm)
    quality, shocks = rng.normal(size=n)[firm], rng.normal(size=(2, n))[:, YEARS * unit + year]
    x = rng.normal(size=n) + shocks[0] / 2
    y = (1 + 0.2 * (-1) ** stratum) * x + 2 * quality + rng.exponential(size=n) - 1 + shocks[1] / 3
    columns = {"y": y, "x": x + quality, "z": rng.normal(size=n), "quality": quality, "firm": firm}
    return pd.DataFrame(columns | {"stratum": stratum, "unit": unit, "w": 1.0 + stratum // 10})


def _known(coefficients=(0, 1, 1)):
    return jaxqr.ExternalRegression(POOLED, list(coefficients), nobs=np.inf)


def feature_replicate(feature, stream):
    rng = generator("features", stream)
    rows, options = _surveyed_firms(rng), {"weights": "w", "cluster": "unit"}
    if "as many" in feature:
        others = _surveyed_firms(rng)
        Z = np.column_stack([np.ones(len(others)), others[["x", "quality"]]])
        coefficients = np.linalg.lstsq(Z, others.y)[0]
        parts = np.linalg.pinv(Z).T * (others.y - Z @ coefficients).to_numpy()[:, None]
        totals = pd.DataFrame(parts).groupby(others.unit).sum().to_numpy()
        options["aux"] = jaxqr.ExternalRegression(POOLED, coefficients, cov=totals.T @ totals)
    elif "aux" in feature:
        options["aux"] = _known()
    if "strata" in feature:
        options["strata"] = "stratum"
    elif "level_weights" in feature:
        options["level_weights"] = "optimal" if "optimal" in feature else [4, 3, 1, 1, 0]
    elif "weights" in feature:
        kind, se = ("Fay", None) if "Fay" in feature else ("JKn", "sandwich")
        options = {
            "weights": "w",
            "replicate_weights": replicate_weights(rows, kind, rng),
            "se": se,
        }
    return _slopes(FORMULA, rows, **options)


def features(run, options):
    plain = run(feature_replicate, "none", times=0.2)

    def row(feature):
        results = run(feature_replicate, feature, times=0.1 if "Fay" in feature else 0.2)
        errors = (squared_error(each, 1).mean(axis=0) for each in (results, plain[: len(results)]))
        cells = (covers(each, 1) for each in results.swapaxes(0, 1))
        return [feature, *cells, f"{np.divide(*errors)[-1]:.2f}"]

    header = ["feature", *(f"τ = {tau}" for tau in LEVELS), "cqr", "its MSE over plain"]
    show("Coverage with effects and other features", header, map(row, FEATURES))


def derivative_replicate(estimator, stream):
    """For each change, the slope's move as predicted and as refitted."""
    rng = generator("derivatives", stream)
    rows, fit = _surveyed_firms(rng), getattr(jaxqr, estimator)
    options = {"levels": COMPOSITE_LEVELS} if estimator == "cqr" else {}
    moves = []
    for aux in (None, _known()):
        whole = fit(FORMULA, rows, aux=aux, **options)
        for labels in (rows.index, rows.firm):
            dropped = (rng.random(len(rows)) < DROPPED)[labels]
            move = fit(FORMULA, rows[~dropped], aux=aux, **options).params - whole.params
            moves.append([-whole.influence()["x"][dropped].sum() / (1 - DROPPED), move["x"]])
    shift = rng.choice([-SHIFT, SHIFT])
    move = fit(FORMULA, rows, aux=_known([0, 1 + shift, 1]), **options).params - whole.params
    return [*moves, [shift * whole.sensitivity()["x"].iloc[1], move["x"]]]


def derivatives(run, options):
    def cells(estimator):
        for predicted, refitted in run(derivative_replicate, estimator, times=0.1).transpose(
            1, 2, 0
        ):
            slope = predicted @ refitted / (predicted @ predicted)
            yield f"{slope:.2f} ({np.corrcoef(predicted, refitted)[0, 1]:.2f})"

    header = ["fit", "rows dropped", "firms dropped", "aided, rows", "aided, firms", "value moved"]
    title = (
        "Refitted moves on those that influence() and sensitivity() predict: slope (correlation)"
    )
    show(title, header, ([estimator, *cells(estimator)] for estimator in ("rq", "cqr")))
