"""The classic worked example: food spending against income in Engel's 235 Belgian households.

Prints the table of coefficients, and draws the histogram with a kernel density, the scatter, the
fitted lines, the coefficients against τ and the conditional densities.

    python experiments/examples/engel.py [--out results/engel]
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import gaussian_kde

import jaxqr


def histogram(spending):
    figure, axes = plt.subplots(figsize=(6.4, 4.4), layout="constrained")
    axes.hist(spending, bins="fd", density=True, color="#cccccc", edgecolor="white")
    grid = np.linspace(0, 1.1 * spending.max(), 400)
    axes.plot(grid, gaussian_kde(spending)(grid), label="kernel density")
    axes.set(xlabel="foodexp", ylabel="density")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


def scatter(engel):
    figure, axes = plt.subplots(figsize=(6.4, 4.4), layout="constrained")
    axes.scatter(engel["income"], engel["foodexp"], s=10, alpha=0.6, lw=0)
    axes.set(xlabel="income", ylabel="foodexp")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("results/engel"))
    out = parser.parse_args().out

    engel = jaxqr.datasets.engel()
    fit = jaxqr.rq("foodexp ~ income", engel, tau=[0.1, 0.25, 0.5, 0.75, 0.9])
    print(fit.summary())

    grid = jaxqr.rq("foodexp ~ income", engel, tau=np.arange(1, 50) / 50)
    figures = {
        "histogram": histogram(engel["foodexp"]),
        "scatter": scatter(engel),
        "lines": fit.plot("lines"),
        "coefficients": grid.plot("coefficients"),
        "densities": grid.plot("density"),
    }
    out.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(out / f"{name}.png", dpi=150)
    print(f"\nFigures are in {out}")


if __name__ == "__main__":
    main()
