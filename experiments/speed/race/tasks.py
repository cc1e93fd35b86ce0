"""The fitting tasks of the race, and their data."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from scipy.special import ndtri

VARIANTS = {
    "aided": "aided by outside least squares",
    "clustered": "in clusters of 20",
    "stratified": "in 20 strata",
    "weighted": "with lognormal weights",
    "heaps": "y in whole numbers",
    "floor": "the fit on a floor at 0",
}


@dataclass(frozen=True)
class Task:
    name: str
    n: int
    p: int
    bar: float | None  # how many times faster than the best rival jaxqr should be
    bandwidth: float | str = 0.0
    taus: tuple[float, ...] = (0.9,)
    composite: bool = False
    draws: int = 0
    hard: bool = False
    first_bar: float | None = None  # as `bar`, for the first call
    variant: str = ""  # one of VARIANTS
    rival_draws: int = 0  # if so, the rival makes only these, and their time is scaled up
    most_gib: float | None = None

    @property
    def title(self) -> str:
        method = "smoothed" if self.bandwidth else "exact"
        if self.draws:
            what = f"{self.draws:,} {method}{' composite' * self.composite} bootstrap draws"
        elif self.composite:
            what = f"{method} composite fit, K = {len(self.taus)}"
        else:
            what = f"{method} fit" if len(self.taus) == 1 else f"{len(self.taus)} {method} levels"
        notes = ["hard columns" * self.hard, VARIANTS.get(self.variant)]
        return ", ".join(filter(None, [what, f"n = {self.n:,}", f"p = {self.p}", *notes]))

    def shrunk(self) -> "Task":
        """The same task at a size that only shows whether the race runs."""
        return replace(self, n=max(self.n // 200, 50 * self.p), draws=min(self.draws, 50))

    def save(self, folder: Path) -> None:
        (folder / "task.json").write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, folder: Path) -> "Task":
        fields = json.loads((folder / "task.json").read_text())
        return cls(**fields | {"taus": tuple(fields["taus"])})


def _levels(count: int) -> tuple[float, ...]:
    return tuple(k / (count + 1) for k in range(1, count + 1))


_LARGE_FITS = [
    Task("exact-1e6", 10**6, 20, bar=2, first_bar=2),
    Task("exact-1e5", 10**5, 20, bar=2, first_bar=1),
    Task("exact-wide", 10**5, 100, bar=2, first_bar=2),
    Task("smoothed-1e6", 10**6, 20, bar=3, bandwidth="auto"),
    Task("smoothed-wide", 10**5, 100, bar=1.5, bandwidth="auto"),
]
DRAWS = [
    Task("bootstrap-smoothed", 10**5, 20, None, "auto", draws=200, first_bar=12),
    Task(
        "bootstrap-1e6",
        10**6,
        20,
        None,
        "auto",
        draws=1000,
        first_bar=100,
        rival_draws=100,
        most_gib=1.5,
    ),
    Task("bootstrap-small", 3000, 8, None, taus=(0.5,), draws=200, first_bar=3),
    Task("bootstrap-exact", 10**5, 20, None, draws=200, first_bar=6),
    Task(
        "bootstrap-composite",
        10**5,
        20,
        None,
        "auto",
        _levels(19),
        composite=True,
        draws=200,
        first_bar=4,
    ),
]
_BATCHES = [*DRAWS, Task("levels-99", 10**4, 10, bar=2, taus=_levels(99), first_bar=2)]
TASKS = {
    task.name: task
    for task in [
        *_LARGE_FITS,
        *_BATCHES,
        Task("composite-exact", 10**4, 10, bar=10, taus=_levels(19), composite=True),
        Task("composite-smoothed", 10**4, 10, 100, "auto", taus=_levels(19), composite=True),
        Task("levels-99-large", 30_000, 20, bar=4, taus=_levels(99)),
        *(replace(task, name=f"{task.name}-hard", hard=True) for task in _LARGE_FITS + _BATCHES),
    ]
}


def write_data(task: Task, folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Draw y = 1 + Σx + t3 errors, and leave the task and its data where every side reads them."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((task.n, task.p))
    if task.hard:
        X = _harden(X)
    y = 1 + X.sum(axis=1) + rng.standard_t(3, task.n)
    if task.variant == "heaps":
        y = y.round()
    if task.variant == "floor":  # weak slopes, and 95% of the rows at 0
        y = np.maximum(y - 0.99 * X.sum(axis=1) - 3.4, 0)
    task.save(folder)
    X.tofile(folder / "X.bin")
    y.tofile(folder / "y.bin")
    return X, y


def read_data(folder: Path) -> tuple[Task, np.ndarray, np.ndarray]:
    task = Task.load(folder)
    X = np.fromfile(folder / "X.bin").reshape(task.n, task.p)
    return task, X, np.fromfile(folder / "y.bin")


def _harden(X: np.ndarray) -> np.ndarray:
    """Correlate neighbours at 0.9, then make a third of the columns lognormal and a third dummies.

    The dummies' shares fall from one half to 1 in 500, or to 50 rows if that is more.
    """
    lags = np.arange(X.shape[1])
    X = X @ np.linalg.cholesky(0.9 ** np.abs(lags[:, None] - lags)).T
    X[:, 1::3] = np.exp(X[:, 1::3])
    X[:, 2::3] = X[:, 2::3] > np.linspace(0, -ndtri(max(1 / 500, 50 / len(X))), len(lags[2::3]))
    return X
