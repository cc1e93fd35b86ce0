"""Untidy designs: named ones, and any number drawn at random.

A design turns a generator into a sample. Each of its rows has linear conditional quantiles at the
level fitted, so the true coefficients are known.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from running import slope_names
from scipy import stats
from scipy.special import ndtr

import jaxqr

LAWS = {
    "normal": stats.norm(),
    "t3": stats.t(3),
    "laplace": stats.laplace(),
    "logistic": stats.logistic(),
    "exponential": stats.expon(-1),
    "lognormal": stats.lognorm(0.6, loc=-np.exp(0.18)),
}
SYMMETRIC = ("normal", "t3", "laplace", "logistic")
LEVELS = (0.01, 0.05, 0.1, 0.25, 0.5, 0.5, 0.5, 0.75, 0.9, 0.9, 0.95, 0.99)
# Each law's quantiles on a grid of normal scores: much quicker than its own quantile function.
_SCORES = np.linspace(-6, 6, 2401)
_QUANTILES = {name: law.ppf(ndtr(_SCORES)) for name, law in LAWS.items()}


class Sample(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None = None
    clusters: np.ndarray | None = None


def fit_to(sample, form, tau, se=None, known=3):
    """An aided fit knows the least-squares regression on the first `known` columns."""
    X, y, weights, clusters = sample
    options = {"weights": weights, "cluster": clusters, "se": se}
    if "aided" in form:
        terms = slope_names(min(known, X.shape[1]))
        # The other columns' part is taken off y, so that the known coefficients stay 1.
        y = y - X[:, len(terms) :].sum(axis=1)
        formula, coefficients = f"y ~ {' + '.join(terms)}", [0] + [1] * len(terms)
        options["aux"] = jaxqr.ExternalRegression(formula, coefficients, nobs=np.inf)
    return jaxqr.cqr(X, y, **options) if "cqr" in form else jaxqr.rq(X, y, tau, **options)


@dataclass(frozen=True)
class RandomDesign:
    """y = Σ x + spread(x) · error. The first column is continuous; a rare level comes second."""

    n: int
    columns: int
    tau: float
    law: str
    regressors: str  # normal, t4 or lognormal
    correlation: float
    spread: str  # constant, linear, proportional, curved or level
    rare_rows: int  # 0 for no rare level
    weight_sigma: float
    cluster_count: int  # 0 for independent rows
    size_sigma: float
    shared: float  # the correlation of errors, and of the first column, within a cluster
    serial: bool  # whether that correlation decays along the cluster
    unit_effects: bool

    @classmethod
    def draw(cls, seed, most_rows=20_000, most_cells=400_000):
        rng = np.random.default_rng([seed, 1])

        def pick(*choices):
            return choices[rng.integers(len(choices))]

        n = int(np.exp(rng.uniform(np.log(100), np.log(most_rows))))
        most = min(n // 10, most_cells // n, 100)
        columns = int(np.exp(rng.uniform(0, np.log(most + 1))))
        law, tau = pick("normal", *LAWS), pick(*LEVELS)
        spread = pick("constant", "constant", "linear", "linear", "proportional", "curved", "level")
        regressors = "lognormal" if spread == "proportional" else pick("normal", "t4", "lognormal")
        rare = pick(0, 0, int(rng.integers(10, min(60, n // 4))))
        rare = max(rare, 15) if spread == "level" else rare
        count = pick(0, 0, int(np.exp(rng.uniform(np.log(20), np.log(min(200, n // 4))))))
        effects = bool(count and count <= min(n // 8, 100) and rng.random() < 0.4)
        return cls(
            n, max(columns, 1 + bool(rare)), tau, law, regressors, pick(0, 0.5, 0.9), spread, rare,
            pick(0, 0, 0, 0.5, 1, 1.5), count, pick(0, 0.5, 1), pick(0, 0.2, 0.5) * bool(count),
            pick(False, True), effects,
        )  # fmt: skip

    def __str__(self):
        parts = [
            f"n = {self.n:,}",
            f"{self.columns} {self.regressors}",
            f"τ = {self.tau}",
            self.law,
        ]
        parts += [f"{self.spread} spread"] * (self.spread != "constant")
        parts += [f"level of {self.rare_rows}"] * bool(self.rare_rows)
        parts += [f"weights σ = {self.weight_sigma}"] * bool(self.weight_sigma)
        if self.cluster_count:
            kind = "units" if self.unit_effects else "clusters"
            shared = f"ρ = {self.shared}" + " serial" * self.serial
            parts.append(f"{self.cluster_count} {kind} (σ = {self.size_sigma}, {shared})")
        return ", ".join(parts)

    @property
    def checked(self):
        """The columns whose intervals are judged."""
        return [0, 1] if self.rare_rows else [0]

    def truth(self, composite=False):
        """The slopes. A composite fit has them only where the errors are symmetric or alike."""
        growth = {"linear": (0.5, 0), "proportional": (1, 0), "level": (0, 1.5)}.get(
            self.spread, (0, 0)
        )
        quantile = 0 if composite else LAWS[self.law].ppf(self.tau)
        return (1 + quantile * np.array(growth))[self.checked]

    def sample(self, rng, composite=False):
        clusters = self._clusters()
        X = rng.standard_normal((self.n, self.columns))
        X[:, 0] = self._dependent(rng, clusters)
        common = rng.standard_normal((self.n, 1))
        X = np.sqrt(1 - self.correlation) * X + np.sqrt(self.correlation) * common
        if self.regressors == "t4":
            X /= np.sqrt(rng.chisquare(4, (self.n, 1)) / 4)
        if self.regressors == "lognormal":
            X = np.exp(X)
        elif self.spread == "linear":
            X[:, 0] = np.maximum(X[:, 0], -1.5)
        if self.rare_rows:
            X[:, 1] = rng.permutation(self.n) < self.rare_rows
        errors = np.interp(self._dependent(rng, clusters), _SCORES, _QUANTILES[self.law])
        if self.spread == "curved":  # only the fitted quantile is linear
            errors -= 0 if composite else LAWS[self.law].ppf(self.tau)
        if self.unit_effects:
            X = np.column_stack([X, np.eye(self.cluster_count)[clusters, 1:]])
        y = X.sum(axis=1) + self._spread(X) * errors
        weights = rng.lognormal(0, self.weight_sigma, self.n) if self.weight_sigma else None
        return Sample(X, y, weights, clusters)

    def _spread(self, X):
        first = X[:, 0]
        if self.spread == "level":
            return 1 + 1.5 * X[:, 1]
        spreads = {"linear": 1 + first / 2, "proportional": first, "curved": np.hypot(1, first)}
        return spreads.get(self.spread, 1)

    def _clusters(self):
        if not self.cluster_count:
            return None
        count = self.cluster_count
        shares = np.exp(self.size_sigma * stats.norm.ppf((np.arange(count) + 0.5) / count))
        ends = 2 * np.arange(1, count + 1) + (self.n - 2 * count) * shares.cumsum() / shares.sum()
        return np.searchsorted(ends.round(), np.arange(self.n), side="right")

    def _dependent(self, rng, clusters):
        """Standard normal values, correlated within clusters."""
        own = rng.standard_normal(self.n)
        if not self.shared:
            return own
        if not self.serial:
            shared = rng.standard_normal(self.cluster_count)[clusters]
            return np.sqrt(1 - self.shared) * own + np.sqrt(self.shared) * shared
        # A line through each cluster, so that unit effects do not absorb it.
        sizes = np.bincount(clusters)
        angle = (
            np.pi * (np.arange(self.n) - (sizes.cumsum() - sizes)[clusters] + 0.5) / sizes[clusters]
        )
        first, second = rng.standard_normal((2, self.cluster_count))[:, clusters]
        wave = first * np.cos(angle) + second * np.sin(angle)
        return np.sqrt(1 - self.shared) * own + np.sqrt(self.shared) * wave


def _skewed(rng, sigma):
    x = rng.lognormal(0, sigma, 1000)
    return Sample(x[:, None], x + x * rng.normal(size=1000), None, np.arange(1000) % 100)


def _split_in_two(rng):
    x = rng.exponential(size=250)
    return Sample(x[:, None], x + rng.normal(size=250) * (1 + x / 2) + x * rng.choice([-1, 1], 250))


def _plain(rng, X, weights=None, clusters=None):
    return Sample(X, X.sum(axis=1) + rng.normal(size=len(X)), weights, clusters)


def _rare_level(rng):
    return _plain(rng, np.column_stack([np.arange(20_000) < 12, rng.normal(size=20_000)]))


def _ten_levels(rng):
    levels = np.eye(11)[np.minimum(np.arange(5000) // 30, 10), :10]
    return _plain(rng, levels, None, np.arange(5000) % 500)


def _units(rng):
    units = np.arange(240) // 8
    return _plain(rng, np.column_stack([rng.normal(size=240), np.eye(30)[units, 1:]]), None, units)


# Each with its level for `rq`. The first slope is 1 at that level, and for `cqr`.
NAMED = {
    "lognormal x (σ = 1), spread ∝ x, clusters": (lambda rng: _skewed(rng, 1), 0.5),
    "the same, σ = 1.5": (lambda rng: _skewed(rng, 1.5), 0.5),
    "a level of 12 rows in 20,000, τ = 0.9": (_rare_level, 0.9),
    "ten levels of 30 in 5,000, τ = 0.9, clusters": (_ten_levels, 0.9),
    "a slope beside 30 units of 8, clustered": (_units, 0.5),
    "lognormal weights (σ = 2)": (
        lambda rng: _plain(rng, rng.normal(size=(1000, 2)), rng.lognormal(0, 2, 1000)),
        0.5,
    ),
    "500 rows, 50 columns": (lambda rng: _plain(rng, rng.normal(size=(500, 50))), 0.5),
    "τ = 0.99, n = 1,000": (lambda rng: _plain(rng, rng.normal(size=(1000, 2))), 0.99),
    "τ = 0.9, n = 100": (lambda rng: _plain(rng, rng.normal(size=(100, 2))), 0.9),
    "errors that split in two as x grows": (_split_in_two, 0.5),
}
