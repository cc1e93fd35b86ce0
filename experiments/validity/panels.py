"""Intervals beside the effects of a large factor, and what short panels do to the estimate."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from running import covers, error_ratio, generator, intervals, show
from scipy.special import ndtri

import jaxqr


class Panel(NamedTuple):
    firms: int
    years: int  # on average
    twist: str = ""


PANELS = [
    *(Panel(1000, 2), Panel(500, 3), Panel(40, 5), Panel(200, 10), Panel(30, 100), Panel(8, 60)),
    *(Panel(300, 3, "many singletons"), Panel(150, 10, "lognormal lengths")),
    *(Panel(150, 8, twist) for twist in ("row weights", "firm weights", "serial correlation")),
    *(Panel(150, 8, twist) for twist in ("firms' own spreads", "lognormal errors", "lognormal x")),
    Panel(80, 8, "ten treated firms, year dummies"),
    Panel(150, 8, "twenty slopes"),
    Panel(200, 6, "shocks by industry, clustered so"),
    Panel(50, 30, "shocks by year, clustered both ways"),
    Panel(150, 8, "written as C(firm)"),
]
LEVELS = [0.1, 0.5, 0.75]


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


def _replicate(panel, number):
    formula, rows, options = _model(panel, generator("panel", panel, number))
    separate = intervals(lambda: jaxqr.rq(formula, rows, LEVELS, **options), ["x"], len(LEVELS))
    return [*separate, *intervals(lambda: jaxqr.cqr(formula, rows, 5, **options), ["x"])]


def panels(run, options):
    def row(panel):
        results = run(_replicate, panel).transpose(1, 0, 2)
        return [*panel, *(f"{covers(each, 1)} ({error_ratio(each):.2f})" for each in results)]

    header = ["firms", "rows each", "", *(f"τ = {tau}" for tau in LEVELS), "`cqr`"]
    show("Coverage (mean error over true deviation)", header, map(row, PANELS))


def _spreading(years, tau, number):
    """The errors' spread is 1 + x, so the slope at τ is the normal quantile."""
    rng = generator("spreading", years, number)
    firm = np.arange(4000) // years
    x = rng.uniform(0, 2, len(firm))
    y = rng.normal(size=len(firm))[firm] + (1 + x) * rng.normal(size=len(firm))
    return intervals(lambda: jaxqr.rq("y ~ x | firm", {"y": y, "x": x, "firm": firm}, tau), ["x"])[
        0
    ]


def short_panels(run, options):
    def cell(years, tau):
        results = run(_spreading, years, tau, times=0.4)
        return f"{results[:, 0].mean():.2f}; {covers(results, ndtri(tau))}"

    taus = [0.5, 0.75, 0.9]
    rows = ([years, *(cell(years, tau) for tau in taus)] for years in (2, 5, 10, 20, 50, 100))
    header = ["rows a firm", *(f"τ = {tau}, slope {ndtri(tau):.2f}" for tau in taus)]
    show("The mean estimate on 4,000 rows; coverage", header, rows)
