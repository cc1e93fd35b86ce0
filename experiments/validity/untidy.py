"""Coverage on untidy designs, named and random, and the size of joint tests."""

from dataclasses import replace

import numpy as np
import pandas as pd
from random_designs import NAMED, SYMMETRIC, RandomDesign
from running import coverage, covers, error_ratio, generator, intervals, marked, show

import jaxqr

# The constants of the sandwich were chosen on the random designs below 100.
FIRST_UNSEEN, DESIGNS = 1000, 100
FORMS = ("rq", "cqr", "aided rq", "aided cqr")


def _fit(form, sample, tau, se=None):
    """An aided fit knows the least-squares regression on its first columns, at most three."""
    X, y, weights, clusters = sample
    options = {"weights": weights, "cluster": clusters, "se": se}
    if "aided" in form:
        known = [f"x{j + 1}" for j in range(min(X.shape[1], 3))]
        # The other columns' part is taken off y, so that the known coefficients stay 1.
        y = y - X[:, len(known) :].sum(axis=1)
        coefficients = [0] + [1] * len(known)
        options["aux"] = jaxqr.ExternalRegression(
            f"y ~ {' + '.join(known)}", coefficients, nobs=np.inf
        )
    return jaxqr.cqr(X, y, **options) if "cqr" in form else jaxqr.rq(X, y, tau, **options)


def named_replicate(name, form, stream):
    draw, tau = NAMED[name]
    return intervals(lambda: _fit(form, draw(generator(name, stream)), tau), ["x1"])[0]


def named(run, options):
    def cell(name, form):
        results = run(named_replicate, name, form)
        return f"{covers(results, 1)} ({marked(error_ratio(results), 0.85, 1.3, 2)})"

    rows = ([name, *(cell(name, form) for form in FORMS)] for name in NAMED)
    show("Coverage (mean standard error over the true deviation)", ["design", *FORMS], rows)


def _random_design(seed):
    """Every fourth is fitted by `cqr`, whose true slopes are known for symmetric errors."""
    design, form = RandomDesign.draw(seed), "rq" if seed % 4 else "cqr"
    if form == "cqr" and design.spread != "constant" and design.law not in SYMMETRIC:
        design = replace(design, law="t3")
    return design, form


def random_replicate(seed, stream):
    design, form = _random_design(seed)
    sample = design.sample(generator(seed, stream), form == "cqr")
    return intervals(lambda: _fit(form, sample, design.tau), [f"x{j + 1}" for j in design.checked])


def random(run, options):
    rates = {"slope": [], "rare level": []}

    def outside():
        for seed in range(options.first, options.first + DESIGNS):
            (design, form), results = _random_design(seed), run(random_replicate, seed, times=0.5)
            for place, (term, truth) in enumerate(
                zip(rates, design.truth(form == "cqr"), strict=False)
            ):
                rates[term].append(rate := coverage(results[:, place], truth))
                if not 0.92 <= round(rate, 3) <= 0.98:
                    refused = np.isnan(results[:, place, 1]).mean()
                    yield [seed, form, design, term, f"{rate:.3f}", f"{refused:.0%}"]

    header = ["seed", "fit", "design", "coefficient", "coverage", "refused"]
    show("Random designs outside 0.92 to 0.98", header, outside())
    edges = [0, 0.8799, 0.9199, 0.9801, 1.001]
    rows = ([term, len(each), *np.histogram(each, edges)[0]] for term, each in rates.items())
    show(
        "Random designs",
        ["coefficient", "designs", "< 0.88", "< 0.92", "0.92 to 0.98", "> 0.98"],
        rows,
    )


# Levels and slopes of an equal-slopes test; one level stands for a Wald test of the slopes.
RESTRICTIONS = [(1, 1), (1, 4), (1, 12), (2, 1), (3, 4), (9, 2), (19, 2), (19, 4)]
GROUPINGS = {
    "1,000 rows": (1000, 0, 0, 0),
    "20 clusters": (1000, 20, 0, 0.3),
    "50 clusters": (1000, 50, 0, 0.3),
    "50 clusters, ρ = 0": (1000, 50, 0, 0),
    "50 uneven clusters": (1000, 50, 1, 0.3),
    "200 clusters": (2000, 200, 0.5, 0.3),
}


def joint_replicate(grouping, levels, slopes, se, stream):
    """The p-value of a true hypothesis. Half of each column's variance is its cluster's."""
    (n, count, sigma, shared), rng = (
        GROUPINGS[grouping],
        generator(grouping, levels, slopes, stream),
    )
    X, y, clusters = rng.normal(size=(n, slopes)), rng.normal(size=n), None
    if count:
        sizes = generator(grouping).lognormal(0, sigma, count)
        clusters = np.searchsorted(sizes.cumsum() / sizes.sum(), (np.arange(n) + 0.5) / n)
        X = X + rng.normal(size=(count, slopes))[clusters]
        y = np.sqrt(1 - shared) * y + np.sqrt(shared) * rng.normal(size=count)[clusters]
    fit = jaxqr.rq(X, y, np.arange(1, levels + 1) / (levels + 1), cluster=clusters, se=se)
    try:
        test = fit.equal_slopes_test() if levels > 1 else fit.wald_test(list(fit.params.index[1:]))
    except jaxqr.JaxqrError:
        return np.nan
    return test.pvalue


def joint(run, options):
    def cell(grouping, levels, slopes):
        values = pd.Series(run(joint_replicate, grouping, levels, slopes, options.se, times=0.5))
        if values.count() < len(values) / 10:
            return "refused"
        refused = f" [{values.isna().mean():.0%}]" * bool(values.isna().any())
        return marked((values.dropna() < 0.05).mean(), 0.02, 0.08) + refused

    header = [f"Wald, {p}" if k == 1 else f"{k} levels, {(k - 1) * p}" for k, p in RESTRICTIONS]
    rows = ([grouping, *(cell(grouping, *each) for each in RESTRICTIONS)] for grouping in GROUPINGS)
    show(
        "Rejections of true hypotheses at 5% [share refused], by restrictions",
        ["rows", *header],
        rows,
    )
