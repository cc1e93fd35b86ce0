"""Random problems for penalised fits: wide, tied, weighted and dependent ones among them."""

import numpy as np


def random_problem(seed, rows=(5, 20, 50), columns=(1, 4, 15, 70)):
    """X, y, the levels, row weights and each slope's penalty."""
    rng = np.random.default_rng(seed)
    n, p = rng.choice(rows), rng.choice(columns)
    X = rng.normal(size=(n, p))
    X = [X, 1.0 * (X > 0.5), np.exp(2 * X), X[:, :1] + X / 50, X.round()][rng.integers(5)]
    if rng.random() < 0.3:
        X[:, -1], X[:, p // 2] = X[:, 0], 1
    y = X[:, :3].sum(axis=1) + rng.standard_t(rng.choice([1, 3, 30]), n)
    y = [y, y, y.round(), y.round() * (rng.random(n) < 0.5)][rng.integers(4)]
    weights = [np.ones(n), np.exp(2 * rng.normal(size=n)), rng.integers(1, 4, n)][rng.integers(3)]
    taus = np.arange(1, 10) / 10 if seed % 2 else rng.choice([0.5, 0.5, 0.1, 0.99], 1)
    l1 = 10 ** rng.uniform(-3, -0.7) * X.std(axis=0) * (rng.random(p) > 0.03)
    return X, y, taus, weights * 1.0, l1


def sparse_truth(n, p, seed=0, errors=lambda rng, n: rng.standard_t(3, n)):
    """Zou and Yuan's design, with further idle columns past the eighth."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    for j in range(1, p):
        X[:, j] = 0.5 * X[:, j - 1] + 0.75**0.5 * X[:, j]
    return X, X[:, [0, 1, 4]] @ [3, 1.5, 2] + errors(rng, n)
