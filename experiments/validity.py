"""Do the variances, intervals and tests of aided fits hold up? Tables for docs/coverage.md.

    python experiments/validity.py                                # every table
    python experiments/validity.py coverage --se boot --n 100     # one, with bootstrap intervals

Figures in brackets are Monte Carlo standard errors. It runs on a GPU as it is.
"""

import argparse
from dataclasses import replace
from itertools import product

import numpy as np
from validity_designs import ESTIMATORS, LAWS, Cell, theory_cases, true_slope
from validity_runs import BLOCK, Runner

COVERAGE_LAWS = list(LAWS)[:5]


def show(title, header, rows):
    print(f"\n### {title}\n")
    for cells in (header, ["---"] * len(header)):
        print("|", " | ".join(cells), "|")
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)


def figure(value, error, digits=3):
    return f"{value:.{digits}f} ({error:.{digits}f})"


def covered(runner, cell, method=None):
    """Coverage, in bold outside 0.92 to 0.98, and the count of replicates with no interval."""
    rate, error, missing = runner.coverage(cell, method)
    text = figure(rate, error) if 0.92 <= rate <= 0.98 else f"**{figure(rate, error)}**"
    return f"{text} [{missing}]" if missing else text


def states(n):
    return {
        "none": {"information": "none"},
        "θ known": {"information": "known"},
        "θ unknown": {"information": "unknown"},
        "N = n/2": {"information": "outside", "outside_rows": n // 2},
        "N = 50n": {"information": "outside", "outside_rows": 50 * n},
    }


def variance(runner, options):
    runner = replace(runner, replicates=2 * runner.replicates)
    blocks, theory = {}, {}
    for stream in runner.streams():
        for name, (problems, theory[name]) in theory_cases(BLOCK, stream).items():
            blocks.setdefault(name, []).append(runner.block(problems, "sandwich", stream))
    rows = []
    for name, parts in blocks.items():
        outcome = runner.joined(parts)
        both = 1000 * (outcome.slope - outcome.slope.mean()) ** 2, 1000 * outcome.variance
        means = [figure(values.mean(), values.std() / len(values) ** 0.5) for values in both]
        rows.append([name, f"{theory[name]:.3f}", *means])
    title = f"n·Var of the composite slope, n = 1000, {runner.replicates} replicates"
    show(title, ["information", "theory", "simulated", "mean sandwich"], rows)


def coverage(runner, options):
    for n in options.n:
        rows = (
            [estimator, name]
            + [covered(runner, Cell(estimator, law=law, n=n, **state)) for law in options.laws]
            for estimator, (name, state) in product(options.estimators, states(n).items())
            if state["information"] in options.information
        )
        title = f"Coverage of the 95% interval, n = {n}, se = {runner.se}"
        show(title, ["estimator", "information", *options.laws], rows)


def harm(runner, options):
    def ratio(cell):
        aided = runner.errors(cell) ** 2
        plain = runner.errors(cell._replace(information="none", outside_rows=0)) ** 2
        aided, plain = aided[np.isfinite(aided)], plain[np.isfinite(aided)]
        value = aided.mean() / plain.mean()
        return figure(value, (aided - value * plain).std() / plain.mean() / len(plain) ** 0.5, 2)

    rows = (
        [estimator, n, n // part]
        + [ratio(Cell(estimator, "outside", law, n, n // part)) for law in options.laws]
        for n, estimator, part in product(options.n, options.estimators, (2, 5))
    )
    title = "MSE over the unaided fit's, with an outside sample smaller than ours"
    show(title, ["estimator", "n", "N", *options.laws], rows)


def test(runner, options):
    aided = {name: state for name, state in states(1000).items() if name != "none"}
    aided["N = 2n, ours among them"] = {"information": "including", "outside_rows": 2000}

    def rejected(state, law, error=0.0):
        return figure(*runner.rejections(Cell("rq 0.5", law=law, n=1000, error=error, **state)))

    rows = ([name, *(rejected(aided[name], law) for law in options.laws)] for name in aided)
    show("aux_test at 5%, n = 1000: true information", ["information", *options.laws], rows)
    errors = 0.025, 0.05, 0.1, 0.15, 0.2, 0.3
    rows = ([name, *(rejected(aided[name], "normal", e) for e in errors)] for name in aided)
    title = "aux_test at 5%, n = 1000, normal errors: the first slope is told wrongly by"
    show(title, ["information", *map(str, errors)], rows)


def bias(runner, options):
    def standardised(cell):
        errors = runner.errors(cell)
        errors = errors[np.isfinite(errors)]
        return figure(errors.mean() / errors.std(), len(errors) ** -0.5, 2)

    rows = (
        [law, f"{true_slope('cqr', law):.3f}"]
        + [standardised(Cell("cqr", "known", law, 150, exact=exact)) for exact in (False, True)]
        for law in ("hetero lognormal", "hetero exponential")
    )
    title = "Bias of aided cqr in standard deviations, θ known, n = 150"
    show(title, ["errors", "population slope", "default bandwidth", "exact fit"], rows)


def sampling(runner, options):
    def row(kind, name, state):
        cell = Cell("cqr", law="hetero normal", n=1000, sampling=kind, **state)
        if name == "none":
            return [kind, name, covered(runner, cell), "1", ""]
        plain = cell._replace(information="none", outside_rows=0)
        ratio = np.nanmean(runner.errors(cell) ** 2) / np.mean(runner.errors(plain) ** 2)
        return [kind, name, covered(runner, cell), f"{ratio:.2f}", figure(*runner.rejections(cell))]

    rows = (
        row(kind, name, state)
        for kind, (name, state) in product(("weighted", "clustered"), states(1000).items())
    )
    title = "Survey weights, and 50 clusters: cqr, n = 1000, hetero normal errors"
    show(title, ["sample", "information", "coverage", "MSE over unaided", "aux_test rejects"], rows)


def reach(runner, options):
    def row(law, n):
        cell = Cell("cqr", "known", law, n)
        outcome, truth = runner.run(cell, "boot"), true_slope("cqr", law)
        fitted = np.isfinite(outcome.slope)
        worst = fitted & (outcome.out_of_reach > 0.1)
        inside = (outcome.low <= truth) & (truth <= outcome.high)
        return [
            law, n, f"{outcome.out_of_reach[fitted].mean():.1%}", covered(runner, cell, "boot"),
            f"{inside[worst].mean():.3f} of {worst.sum()}",
        ]  # fmt: skip

    header = ["errors", "n", "draws out of reach", "coverage", "coverage where over 10% are"]
    rows = (row(law, n) for n, law in product((12, 15), ("normal", "t3", "lognormal")))
    show("Bootstrap draws with no solution: cqr, θ known", header, rows)


TABLES = {
    table.__name__: table for table in (variance, coverage, harm, test, bias, sampling, reach)
}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"of {', '.join(TABLES)}")
    parser.add_argument("--replicates", type=int, default=2000)
    parser.add_argument("--se", choices=["default", "sandwich", "boot"], default="default")
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--n", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--laws", nargs="+", choices=list(LAWS), default=COVERAGE_LAWS)
    parser.add_argument("--estimators", nargs="+", choices=list(ESTIMATORS), default=ESTIMATORS)
    kinds = ["none", "known", "unknown", "outside"]
    parser.add_argument("--information", nargs="+", choices=kinds, default=kinds)
    options = parser.parse_args(arguments)
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"no table named {unknown.pop()}; choose among {', '.join(TABLES)}")
    runner = Runner(options.replicates, options.se, options.draws, options.seed)
    for name in options.tables or TABLES:
        TABLES[name](runner, options)


if __name__ == "__main__":
    main()
