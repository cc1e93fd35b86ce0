"""Do exact lasso fits reach the optimum of HiGHS? Random problems, through `jaxqr.path`.

    python experiments/validity/penalties.py [--problems 200] [--first 0]

Half have nine levels. They have ties, uneven weights, copies of columns, and up to 15 times as many
columns as rows. Each is checked at the end of a short path, and as a single fit from a cold start.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import jaxqr

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from oracles import highs_lasso, penalised_objective
from sparse_designs import random_problem

ALLOWED = 1e-9


def excess(seed: int) -> float:
    """The greater relative distance from the optimum, of the two fits."""
    X, y, taus, weights, _ = random_problem(seed, rows=(20, 60, 200), columns=(4, 15, 70, 300))
    strength = 10 ** np.random.default_rng([seed, 1]).uniform(-3, -0.7)
    options = {"levels": taus} if len(taus) > 1 else {"tau": taus[0]}
    l1 = strength * np.sqrt(np.average((X - np.average(X, 0, weights)) ** 2, 0, weights))
    best, found = highs_lasso(X, y, taus, l1, weights), []
    for strengths in strength * np.geomspace(4, 1, 5), [strength]:
        path = jaxqr.path(X, y, strengths=strengths, bandwidth=0, weights=weights, **options)
        fit = path.intercepts[strength], path.params[strength].iloc[-X.shape[1] :]
        found.append(penalised_objective(X, y, taus, *fit, l1, weights))
    # Where y is constant the optimum is 0, and the distance is absolute.
    return abs(np.array(found) - best).max() / (best if best > 1e-12 else 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--problems", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first problem's seed")
    given = parser.parse_args()
    distances = {seed: excess(seed) for seed in range(given.first, given.first + given.problems)}
    missed = {seed: each for seed, each in distances.items() if not each <= ALLOWED}
    print(f"largest relative distance {max(distances.values()):.0e}; beyond {ALLOWED:g}: {missed}")
    sys.exit(bool(missed))
