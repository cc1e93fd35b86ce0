"""Bias and coverage with `reweight=` and `event=`, on designs where ignoring them misleads.

Usage: python experiments/validity/estimated_weights.py [--replicates 400] [--se boot] [DESIGN ...]
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from running import ESTIMATE, HIGH, LOW, Runner, generator, intervals, marked, show
from scipy import optimize, stats
from scipy.special import expit

from jaxqr import KnownMeans, Missing, Propensity, Weighting, cqr, rq


def rows_of(rng, n):
    """y has the slope 1 in x. With `spread`, that at τ is 1 + Φ⁻¹(τ) / 2."""
    firm = np.arange(n) // 5
    x, z, e = rng.normal(size=(3, n))
    return pd.DataFrame({"x": x, "z": z, "e": e, "y": x + e, "firm": firm})


def hide(rng, rows, odds, column="x"):
    return rows.assign(**{column: rows[column].where(rng.random(len(rows)) < expit(odds))})


def missing_x(rng, n, method=rq, **options):
    """Rows with an extreme y often lack x."""
    rows = rows_of(rng, n).eval("y = x + e")
    rows = hide(rng, rows, 3 - 1.6 * abs(rows.y))
    return partial(method, "y ~ x", rows), {"reweight": Missing("abs(y)"), **options}, 1


def missing_in_one_tail(rng, n):
    """The lowest chances are near 0, which is where inverse weights are at their worst."""
    rows = rows_of(rng, n).eval("y = x + 1.5 * e")
    return partial(cqr, "y ~ x", hide(rng, rows, 1 + rows.y)), {"reweight": Missing("y")}, 1


def missing_y(rng, n):
    """A second measure of the outcome is always there."""
    rows = rows_of(rng, n).eval("z = e + z / 2")
    rows = hide(rng, rows, 1 + 1.2 * rows.z * np.sign(rows.x), "y").eval("side = x > 0")
    return partial(rq, "y ~ x", rows), {"reweight": Missing("z * side")}, 1


def missing_in_a_survey(rng, n):
    rows = rows_of(rng, n).assign(stratum=np.arange(n) // 5 % 4)
    shared = rng.normal(size=n)[rows.firm]
    rows = rows.assign(y=rows.x + rows.e + shared, w=1.0 + rows.stratum / 2)
    rows = hide(rng, rows, 3 - 1.3 * abs(rows.y))
    fit = partial(rq, "y ~ x", rows, weights="w", cluster="firm", strata="stratum")
    return fit, {"reweight": Missing("abs(y)")}, 1


def treated(rng, n, target="all", tau=0.5):
    """The treatment adds 1 + z / 2, and is likelier where z is high."""
    rows = rows_of(rng, n)
    rows["x"] = 1.0 * (rng.random(n) < expit(rows.z))
    rows["y"] = rows.z + rows.e + rows.x * (1 + rows.z / 2)
    grid = np.linspace(-8, 8, 801)
    shares = stats.norm.pdf(grid) * (expit(grid) if target == "treated" else 1)

    def quantile(means):
        below = partial(np.average, weights=shares)
        return optimize.brentq(lambda q: below(stats.norm.cdf(q - means)) - tau, -20, 20)

    truth = quantile(1 + 1.5 * grid) - quantile(grid)
    return partial(rq, "y ~ x", rows, tau), {"reweight": Propensity("x ~ z", target)}, truth


def treated_and_missing(rng, n):
    fit, _, truth = treated(rng, n)
    rows = hide(rng, fit.args[1], 1.5 + 0.7 * fit.args[1].z, "y")
    return partial(rq, "y ~ x", rows), {"reweight": [Missing("z"), Propensity("x ~ z")]}, truth


def even_cells(columns, weights):
    """The four cells of the signs of x and of e are equally common in the population."""
    cells = (2 * (columns["x"] > 0) + (columns["e"] > 0))[:, None] == np.arange(4)
    return weights * (cells @ (1 / (weights @ cells)))


def own_step(rng, n):
    rows = rows_of(rng, 3 * n)
    rows = rows[rng.random(3 * n) < np.where(rows.x * rows.e > 0, 0.9, 0.3)][:n]
    return partial(rq, "y ~ x", rows), {"reweight": Weighting(even_cells)}, 1


def censored(rng, n, limit, tau=0.5, side="right", spread=False, shared=0, **options):
    rows = rows_of(rng, n)
    rows["e"] = (rows.e + shared * rng.normal(size=n)[rows.firm]) / np.hypot(1, shared)
    if spread:
        rows["x"] = rng.uniform(0, 3, n)
    value, end = rows.x + rows.e * (1 + spread * rows.x / 2), limit(rng, rows)
    y = np.minimum(value, end) if side == "right" else np.maximum(value, end)
    fit = partial(rq, "y ~ x + z", rows.assign(y=y, seen=y == value), tau, **options)
    return fit, {"event": "seen", "censoring": side}, 1 + spread * stats.norm.ppf(tau) / 2


def by_x(rng, rows):
    return 1 + 1.5 * rng.normal(size=len(rows)) - rows.x / 4


DESIGNS = {
    "x is missing": missing_x,
    "x is missing, cqr": partial(missing_x, method=cqr),
    "x is missing, with aux": partial(missing_x, aux=KnownMeans({"x": 0, "y": 0})),
    "x is missing, in a survey": missing_in_a_survey,
    "x is missing in one tail, cqr": missing_in_one_tail,
    "y is missing": missing_y,
    "effect on all": treated,
    "effect on all, τ = 0.8": partial(treated, tau=0.8),
    "effect on the treated": partial(treated, target="treated"),
    "treated and missing": treated_and_missing,
    "own step": own_step,
    "censored by x": partial(censored, limit=by_x),
    "censored by x, τ = 0.75": partial(censored, limit=by_x, tau=0.75),
    "censored, spread follows x": partial(
        censored, limit=lambda rng, rows: rng.uniform(0, 6, len(rows)), tau=0.6, spread=True
    ),
    "censored, in clusters": partial(censored, limit=by_x, shared=1, cluster="firm"),
    "top-coded": partial(censored, limit=lambda rng, rows: 0.7),
    "a floor, τ = 0.3": partial(censored, limit=lambda rng, rows: -0.7, side="left", tau=0.3),
}


def replicate(name, n, se, stream):
    fit, remedy, truth = DESIGNS[name](generator(name, n, stream), n)
    found = intervals(partial(fit, se=se, **remedy), ["x"])[0]
    return np.append(found[[ESTIMATE, LOW, HIGH]], fit().params["x"]) - truth


def cells(run, name, n, se):
    errors, low, high, ignored = run(replicate, name, n, se).T
    fitted = np.isfinite(errors)
    deviation, covered = errors[fitted].std(), np.mean(((low <= 0) & (high >= 0))[fitted])
    refusals = f" [{1 - fitted.mean():.1%}]" * (not fitted.all())
    bias = marked(errors[fitted].mean() / deviation, -1 / 3, 1 / 3)
    return [f"{ignored.mean() / ignored.std():.1f}", bias, marked(covered, digits=3) + refusals]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS))
    parser.add_argument("--replicates", type=int, default=400)
    parser.add_argument("--se", choices=["sandwich", "boot"])
    given = parser.parse_args()
    run, sizes = Runner(given.replicates), (300, 3000)
    header = [f"{each}, {n:,}" for n in sizes for each in ("ignored", "bias", "coverage")]
    rows = (
        [name, *(cell for n in sizes for cell in cells(run, name, n, given.se))]
        for name in given.designs
    )
    show("Bias in standard errors, and coverage [refused]", ["design", *header], rows)


if __name__ == "__main__":
    main()
