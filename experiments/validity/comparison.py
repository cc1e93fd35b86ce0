"""The default intervals beside the bootstrap's and another version's, on the same samples.

None of these designs and populations was used to choose a constant. An aided fit knows a
least-squares regression exactly, which leaves the most to terms of second order.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from populations import model_of, sample_of
from random_designs import SYMMETRIC, RandomDesign, fit_to
from running import (
    BOOTSTRAPPED,
    LEAST,
    Runner,
    coverage,
    generator,
    intervals,
    length,
    refused,
    show,
    slope_names,
)
from scipy import stats

import jaxqr

FORMS = ("rq", "cqr", "aided cqr")
SEEDS, MOST_ROWS, MOST_CELLS = range(9000, 9100), 5000, 40_000
MOST_BOOTSTRAPPED_COLUMNS = 10
MODELS = {
    "ames": "Sale_Price ~ Gr_Liv_Area + Lot_Area + Year_Built + Garage_Cars",
    "concrete": "compressive_strength ~ cement + water + np.log(age)",
    "CPS1988": "wage ~ education + experience + ethnicity + parttime",
    "diamonds": "price ~ carat + depth + table",
    "Finance": "WMK ~ rm + smb + hml",
    "InstInnovation": "tobinq ~ institutions + np.log(sales) + competition + sp500",
    "MathAchieve": "MathAch ~ SES + MEANSES + Minority + Sex",
    "nafld1": "bmi ~ age + male + height",
    "nlschools": "lang ~ IQ + SES + GS + COMB",
    "txhousing": "sales ~ listings + median + inventory",
}
LEVELS, ROWS = [0.1, 0.5, 0.9], 400
WORST = 0.90  # slopes under this are listed


class Case(NamedTuple):
    form: str
    labels: list[str]  # of its slopes
    truth: np.ndarray
    arguments: tuple  # of the runner, less `se`
    times: float = 0.3  # of the replicates
    bootstrap_times: float = 0.1


def _random_design(seed, form):
    """Where the spread follows x, the slopes of `cqr` are known only for symmetric errors."""
    design = RandomDesign.draw(seed, MOST_ROWS, MOST_CELLS)
    if form != "rq" and design.spread != "constant" and design.law not in SYMMETRIC:
        return replace(design, law="t3")
    return design


def random_replicate(seed, form, se, stream):
    design = _random_design(seed, form)
    sample = design.sample(generator(seed, stream), form != "rq")
    return intervals(
        lambda: fit_to(sample, form, design.tau, se, min(design.columns, 3)),
        slope_names(len(design.checked)),
    )


def _random_cases():
    """`rq` fits every design, and the two composite fits take turns."""
    for seed in SEEDS:
        for form in ("rq", FORMS[1 + seed % 2]):
            design = _random_design(seed, form)
            labels = [f"{seed}, {term}: {design}" for term in ("slope", "rare level")]
            truth = design.truth(form != "rq")
            # Draws are dear on wide designs, and small aided fits take them by default.
            times = (0.03 if design.unit_effects else 0.15) if "aided" in form else 0.2
            narrow = design.columns <= MOST_BOOTSTRAPPED_COLUMNS and not design.unit_effects
            arguments = random_replicate, seed, form
            yield Case(form, labels[: len(truth)], truth, arguments, times, 0.03 * narrow)


@cache
def _least_squares(name):
    X, y, terms = model_of(name, MODELS[name])
    coefficients = np.linalg.lstsq(np.column_stack([np.ones(len(y)), X]), y)[0]
    formula = f"y ~ {' + '.join(slope_names(len(terms)))}"
    return jaxqr.ExternalRegression(formula, coefficients, nobs=np.inf)


def real_replicate(name, form, se, stream):
    X, y = sample_of(name, MODELS[name], generator(name, stream), ROWS)
    terms, aux = slope_names(X.shape[1]), _least_squares(name) if "aided" in form else None
    if form == "rq":
        return intervals(lambda: jaxqr.rq(X, y, LEVELS, se=se), terms, len(LEVELS))
    return intervals(lambda: jaxqr.cqr(X, y, aux=aux, se=se), terms)


def _real_cases():
    for name, formula in MODELS.items():
        X, y, terms = model_of(name, formula)
        labels = [f"{name}, {term}, τ = {tau}" for tau in LEVELS for term in terms]
        truth = jaxqr.rq(X, y, LEVELS).params.to_numpy()[1:].T.ravel()
        yield Case("rq", labels, truth, (real_replicate, name, "rq"))
        labels = [f"{name}, {term}" for term in terms]
        truth = jaxqr.cqr(X, y, bandwidth=0).params.to_numpy()
        yield from (Case(form, labels, truth, (real_replicate, name, form)) for form in FORMS[1:])


def _slopes(case, runners):
    """A row for each slope and method. Lengths are over the first method's on the same samples."""
    base = None
    for method, (run, se) in runners.items():
        if times := case.bootstrap_times if se else case.times:
            results = run(*case.arguments, se, times=times)
            base = results if base is None else base
            yield pd.DataFrame(
                {
                    "fit": case.form,
                    "slope": case.labels,
                    "errors": method,
                    "samples": len(results),
                    "coverage": coverage(results, case.truth),
                    "length": length(results) / length(base[: len(results)]),
                    "refused": refused(results),
                    "by draws": np.nanmean(results[..., BOOTSTRAPPED]),
                }
            )


def _summary(slopes):
    """The share's Monte Carlo error takes the slopes' counts as independent."""
    rates, samples = slopes.coverage, slopes.samples
    chances = stats.binom.cdf(np.ceil(LEAST * samples) - 1, samples, rates)
    error = np.sqrt(chances @ (1 - chances)) / len(rates)
    return {
        "slopes": len(rates),
        "samples": samples.max(),
        "mean coverage": f"{rates.mean():.3f}",
        f"under {LEAST}": f"{np.mean(rates < LEAST):.1%} ± {error:.1%}",
        "least": f"{rates.min():.2f}",
        "length": f"{slopes.length.median():.2f}",
    } | {name: f"{slopes[name].mean():.1%}" for name in ("refused", "by draws")}


def _compare(title, cases, run, options):
    runners = {"default": (run, None), "bootstrap": (run, "boot")}
    if options.against:
        other = Runner(options.replicates, options.seed, options.workers, options.against)
        runners = {"other version": (other, None)} | runners
    slopes = pd.concat(frame for case in cases for frame in _slopes(case, runners))
    rows = [
        {"fit": form, "errors": method} | _summary(group)
        for (form, method), group in slopes.groupby(["fit", "errors"], sort=False)
    ]
    show(title, rows[0], (row.values() for row in rows))
    rates = slopes.pivot(index=["fit", "slope"], columns="errors", values="coverage")
    worst = rates[rates.drop(columns="bootstrap").min(axis=1) < WORST].round(2).reset_index()
    show(f"Slopes that cover under {WORST}", worst.columns, worst.to_numpy())


def random(run, options):
    _compare("Random designs", _random_cases(), run, options)


def real(run, options):
    _compare("Real populations", _real_cases(), run, options)
