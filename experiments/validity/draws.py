"""The matrix of bootstrap draws against the solvers of one fit, and "auto" against "pairs".

    python experiments/validity/draws.py solvers [--problems 300] [--first 0]
    python experiments/validity/draws.py coverage [--replicates 1000]

`solvers` refits some draws of seeded, awkward problems on the same weights. Its exit code is 1 if
an exact draw is off its optimum, a draw is lost, or over 1 smoothed draw in 1,000 is more than 0.01
standard errors away. `coverage` gives both schemes the same samples.
"""

import argparse
import sys
from collections import Counter, defaultdict

import numpy as np
import pandas as pd
from fuzz import draw_regression, pick
from running import Runner, generator, show
from scipy import stats

import jaxqr
from jaxqr.core.status import Status
from jaxqr.estimation.lines import lines_of
from jaxqr.estimation.plan import Plan

DRAWS, REFITTED = 60, 8
EXCESS_LOSS, ROUNDING = 1e-8, 1e-12  # of the residuals' scale and of the fitted values, for a row


def awkward_fit(seed):
    rng = np.random.default_rng(seed)
    n, p = pick(rng, 30, 100, 400, 2000, 8000), pick(rng, 0, 1, 3, 3, 7)
    X, y = draw_regression(rng, n, p)
    if p and rng.random() < 0.2:
        X[:, 0] = np.arange(n) < pick(rng, 2, 5, 12)
    options = {
        "weights": pick(rng, None, None, rng.lognormal(0, pick(rng, 0.5, 2), n)),
        "cluster": pick(rng, None, None, rng.integers(0, pick(rng, 10, n // 3), n)),
        "bandwidth": pick(rng, 0, "auto"),
    }
    if p and rng.random() < 0.2:
        options["aux"] = jaxqr.KnownMeans({"x1": X[:, 0].mean()}, nobs=pick(rng, None, 3 * n))
    scheme = pick(rng, "pairs", "pairs", "exponential", "multiplier")
    if rng.random() < 0.3 and n < 8000:
        return jaxqr.cqr(X, y, pick(rng, 3, 9), **options), scheme
    return jaxqr.rq(X, y, pick(rng, 0.02, 0.1, 0.25, 0.5, 0.5, 0.9), **options), scheme


def change_in_loss(problem, bandwidth, weights, offset, start, end):
    """Row by row, so that one huge y does not drown it."""
    levels, taus = len(problem.taus), problem.taus[:, None]
    before, after = (problem.y - problem.X @ c[levels:] - c[:levels, None] for c in (start, end))
    move = -(problem.X @ (end - start)[levels:] + (end - start)[:levels, None])
    if bandwidth:
        kinks = [bandwidth * np.log1p(np.exp(-abs(r) / bandwidth)) for r in (before, after)]
    else:
        kinks = 0, 0
    crossing = np.where((before < 0) != (after < 0), abs(after), 0)
    changes = (taus - (before < 0)) * move + crossing + kinks[1] - kinks[0]
    return changes.sum(axis=0) @ weights + (0 if offset is None else offset @ (end - start))


def compare(fit, scheme):
    """For each refitted draw, what is wrong with it or "", and its distance in standard errors."""
    problem, found, _ = fit.solution.staged
    options = {"all_lines": True, "exact_intercepts": False}
    plan = Plan(problem, found, lines_of(problem, found), 0, scheme, **options)
    draws, block = plan.run(np.arange(DRAWS)), plan.shared.draw(np.arange(DRAWS))
    if scheme == "pairs" and (draws.status == Status.SINGULAR).any():
        yield from compare(fit, "exponential")  # as the bootstrap does, which drops this block
        return
    shown = slice(len(problem.taus) if problem.composite else 0, None)
    errors = np.sqrt(np.nanmean((draws.coefficients - found.coefficients) ** 2, axis=0))
    sizes = np.append(np.ones(len(problem.taus)), problem.X.std(axis=0))
    for draw in np.flatnonzero(block.status == 0)[:REFITTED]:
        *parts, status = plan.in_full(0, block, draw)
        if status or draws.status[draw]:
            unnoticed = status == Status.SINGULAR and not draws.status[draw]
            yield "lost" if not status else "has dependent columns" * bool(unnoticed), 0
            continue
        ours, alone, (weights, offset) = (
            draws.coefficients[draw],
            np.hstack(parts),
            plan.on_all_rows(0, block, draw),
        )
        excess = (
            change_in_loss(problem, found.bandwidth, weights, offset, alone, ours) / weights.sum()
        )
        rounding = ROUNDING * abs(alone) @ sizes
        if not found.bandwidth:
            excess *= np.ptp(problem.y) > 0  # a constant y has no scale but rounding
            yield "off its optimum" * bool(excess > EXCESS_LOSS * found.scale + rounding), 0
        else:
            # Where the loss is flat, the other solver may be the one that stopped short.
            distances = abs(ours - alone) / (errors + 100 * rounding / sizes)
            yield "", distances[shown].max(initial=0) * (excess > 0)


def solvers(options):
    distances, faults = defaultdict(list), Counter()
    for seed in range(options.first, options.first + options.problems):
        try:
            fit, scheme = awkward_fit(seed)
        except jaxqr.JaxqrError:
            continue
        kind = "smoothed" if fit.bandwidth else "exact", scheme
        with np.errstate(all="ignore"):
            results = list(compare(fit, scheme))
        distances[kind] += [distance for _, distance in results]
        faults[kind] += sum(bool(fault) for fault, _ in results)
        if bad := [fault or round(float(d), 3) for fault, d in results if fault or d > 0.01]:
            print(f"seed {seed}, {fit.nobs} rows, {' '.join(kind)}: {bad}", flush=True)
    rows = [
        [
            *kind,
            len(own),
            faults[kind],
            np.sum(np.array(own) > 0.01),
            f"{np.quantile(own, 0.99):.1e}",
        ]
        for kind, own in sorted(distances.items())
    ]
    header = ["fit", "scheme", "draws", "wrong or lost", "over 0.01 s.e. away", "99th percentile"]
    show("Draws against the solvers of one fit", header, rows)
    smoothed = np.concatenate([own for kind, own in distances.items() if kind[0] == "smoothed"])
    return int(faults.total() > 0 or np.mean(smoothed > 0.01) > 0.001)


def sample(design, rng):
    """A fit of y on x and d, and the true coefficients of both."""
    n = 2000 if design.startswith("aided") else 5000
    data = pd.DataFrame({"x": rng.normal(size=n), "d": 1.0 * (rng.random(n) < 0.3)})
    data["group"], errors, truth, options = np.arange(n) // 8, rng.standard_t(3, n), [1, 1], {}
    if design == "skewed x, growing spread, τ = 0.9":
        data["x"], options = np.exp(data.x), {"tau": 0.9}
        errors, truth = errors * (1 + data.x), [1 + stats.t(3).ppf(0.9), 1]
    if design == "a level of 10 rows, τ = 0.25":
        data["d"], options = 1.0 * (np.arange(n) < 10), {"tau": 0.25}
    if design == "lognormal weights in 10 strata":
        data["w"], options = rng.lognormal(size=n), {"weights": "w", "strata": np.arange(n) % 10}
        errors = errors + np.arange(n) % 10 - 4.5
    if design == "aided, 250 clusters":
        errors, options = errors + rng.normal(size=n)[data.group], {"cluster": "group"}
    data["y"] = data.x + data.d + errors
    if design.startswith("aided"):
        # Least squares on 10 n other rows, drawn from its normal law.
        variance = 3 + (design == "aided, 250 clusters")
        cov = variance / (10 * n) * np.linalg.inv([[1, 0, 0.3], [0, 1, 0], [0.3, 0, 0.3]])
        coef = dict(
            zip(["Intercept", "x", "d"], rng.multivariate_normal([0, 1, 1], cov), strict=True)
        )
        options["aux"] = jaxqr.ExternalRegression("y ~ x + d", coef, cov=cov)
    if design == "counts near a jump":
        data["y"], truth = rng.poisson(np.where(data.d, 2.7, 1.6)), [0, 2]
    if design == "a floor at 0 near τ = 0.25":
        data["y"], truth = np.maximum(errors + 0.8 - data.d, 0), [0, -0.8 - stats.t(3).ppf(0.25)]
        options = {"tau": 0.25}
    model = jaxqr.cqr if design.endswith("composite") else jaxqr.rq
    return model("y ~ x + d", data, **options), np.array(truth)


DESIGNS = [
    "plain",
    "composite",
    "skewed x, growing spread, τ = 0.9",
    "a level of 10 rows, τ = 0.25",
    "lognormal weights in 10 strata",
    "counts near a jump",
    "a floor at 0 near τ = 0.25",
    "aided",
    "aided, composite",
    "aided, 250 clusters",
]


def replicate(design, number):
    """By scheme and slope: whether the interval covers, its length, and whether of multipliers."""
    fit, truth = sample(design, generator(design, *number))
    results = []
    for scheme in ("auto", "pairs"):
        draws = fit.bootstrap(seed=number[1], scheme=scheme)
        low, high = draws.conf_int().loc[["x", "d"]].to_numpy().T
        covers = (low <= truth + 1e-9) & (truth - 1e-9 <= high)
        results.append([covers, high - low, np.full(2, draws.scheme == "multiplier")])
    return results


def coverage(options):
    run = Runner(options.replicates, options.first)

    def row(design):
        (auto, length, used), (pairs, true_length, _) = run(replicate, design).mean(axis=0)
        figures = [*auto, *pairs, *(length / np.maximum(true_length, 1e-9)), used[0]]
        return [design, *(f"{figure:.3f}" for figure in figures)]

    header = ["design", "auto: x", "d", "pairs: x", "d", "length ratio: x", "d", "multipliers"]
    chosen = [design for design in DESIGNS if options.only in design]
    show("Coverage of 95% percentile intervals from 200 draws", header, map(row, chosen))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", choices=["solvers", "coverage"])
    parser.add_argument("--problems", type=int, default=300)
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="seed")
    parser.add_argument("--only", default="", help="for coverage: part of a design's name")
    options = parser.parse_args()
    sys.exit({"solvers": solvers, "coverage": coverage}[options.table](options))
