"""A study's TOML file: its keys, their checks, and where the shipped files are."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from jaxqr import tomlfile
from jaxqr.errors import JaxqrError
from jaxqr.estimation.options import (
    FOLDS,
    PenaltyName,
    Scheme,
    Smoothing,
    even_levels,
    smoothing_of,
)
from jaxqr.study import limits
from jaxqr.study.laws import Law
from jaxqr.tomlfile import Table

Item = TypeVar("Item")
Interval = Literal["percentile", "basic", "normal", "sandwich"]
OfSelection = Literal["model_error", "right_selections", "wrong_selections", "true_model"]
Statistic = Literal[OfSelection, "relative_bias"]


def _distinct(items: list[Any]) -> list[Any]:
    for place, item in enumerate(items):
        if item in items[:place]:
            raise ValueError(f"{item!r} is given twice; each must differ from the others")
    return items


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


# One value, or a list of different ones.
Several = Annotated[
    list[Item], Field(max_length=100), BeforeValidator(_listed), AfterValidator(_distinct)
]
Rows = Annotated[int, Field(ge=2)]
Share = Annotated[float, Field(gt=0, lt=1)]


class Population(Table):
    """y = intercept + x'slopes + error, with x normal and centred."""

    intercept: float = 0.0
    p: int | None = Field(None, ge=1, le=limits.COLUMNS)
    slopes: list[float] = Field(min_length=1, max_length=limits.COLUMNS)
    correlation: float | None = Field(None, gt=-1, lt=1)
    autocorrelation: float | None = Field(None, gt=-1, lt=1)
    covariance: list[list[float]] | None = None
    errors: list[Law] = Field(min_length=1, max_length=100)
    n: Several[Rows] = Field(min_length=1)

    @property
    def x_covariance(self) -> np.ndarray:
        if self.covariance is not None:
            return np.array(self.covariance)
        places = np.arange(len(self.slopes))
        lags = abs(places[:, None] - places[None, :])
        if self.autocorrelation is not None:
            return self.autocorrelation**lags
        return np.where(lags == 0, 1.0, self.correlation or 0.0)

    @field_validator("slopes")
    @classmethod
    def _padded(cls, slopes: list[float], info: ValidationInfo) -> list[float]:
        if (p := info.data.get("p") or len(slopes)) < len(slopes):
            raise ValueError(f"there are {len(slopes)}, and 'p' is only {p}")
        return slopes + [0.0] * (p - len(slopes))

    @field_validator("errors")
    @classmethod
    def _distinct_labels(cls, laws: list[Law]) -> list[Law]:
        _distinct([law.label for law in laws])
        return laws

    @model_validator(mode="after")
    def _check(self) -> Self:
        p = len(self.slopes)
        keys = "correlation", "autocorrelation", "covariance"
        given = [key for key in keys if getattr(self, key) is not None]
        if len(given) > 1:
            raise ValueError(f"give '{given[0]}' or '{given[1]}', not both")
        if self.covariance is not None and [len(row) for row in self.covariance] != [p] * p:
            raise ValueError(f"'covariance' must be {p} × {p}, one row and column per slope")
        if not given:
            return self
        matrix, key = self.x_covariance, given[0]
        scale = np.sqrt(np.abs(np.diag(matrix)))
        if not (
            np.array_equal(matrix, matrix.T)
            and scale.all()
            and np.linalg.eigvalsh(matrix / np.outer(scale, scale))[0] > 1e-12
        ):
            raise ValueError(f"'{key}' must give a symmetric, positive definite matrix")
        return self


class Outside(Table):
    """The auxiliary information: least squares of y on x, from N rows."""

    N: Several[Rows] = Field(min_length=1)
    includes_sample: bool
    hold_fixed: bool = False


class Missingness(Table):
    """A row has its regressors with the log odds intercept + slope · y."""

    intercept: float
    slope: float


class Resampling(Table):
    draws: int = Field(default=200, ge=2, le=limits.DRAWS)
    scheme: Scheme = "pairs"


class Estimator(Table):
    """One `[[estimators]]` table. With several `K` or `tau` it stands for several estimators."""

    method: Literal["ols", "rq", "cqr"]
    name: str | None = Field(None, min_length=1, max_length=100)
    K: Several[Annotated[int, Field(ge=1, le=limits.LEVELS)]] = Field([19], min_length=1)
    tau: Several[Share] = Field([0.5], min_length=1)
    bandwidth: Annotated[float, Field(ge=0)] | Literal["auto"] | None = None
    kernel: Literal["logistic", "gaussian", "epanechnikov", "uniform"] = "logistic"
    aided: bool = False
    intervals: Several[Interval] = Field(default_factory=list)
    # A key that is None stays out of the settings, by which older folders are recognised.
    tests: bool | None = None
    reweighted: bool | None = None
    oracle: bool | None = None
    penalty: PenaltyName | None = None
    strength: Annotated[float, Field(ge=0)] | Literal["cv", "bic"] | None = None
    folds: int | None = Field(None, ge=2)
    refit: bool | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = self.model_fields_set
        foreign = {"K", "tau", "bandwidth", "kernel", "penalty"}
        for key in sorted(given & {"ols": foreign, "rq": {"K"}, "cqr": {"tau"}}[self.method]):
            raise ValueError(f"the method '{self.method}' takes no '{key}'; remove it")
        for key in sorted(given & {"strength", "folds", "refit"} if not self.penalty else ()):
            raise ValueError(f"'{key}' belongs to a 'penalty'; give one, such as \"lasso\"")
        if self.folds and self.strength not in (None, "cv"):
            raise ValueError("'folds' belongs to strength = \"cv\"; remove it")
        if self.penalty and self.oracle:
            raise ValueError("an 'oracle' knows the true columns, and takes no 'penalty'")
        if self.intervals and (self.penalty or self.oracle):
            kind = "a 'penalty'" if self.penalty else "an 'oracle'"
            raise ValueError(f"{kind} sets slopes to 0, which have no 'intervals'; remove them")
        if self.reweighted and self.method == "ols" and self.needs_sandwich:
            raise ValueError("a 'reweighted' ols has only bootstrap 'intervals', and no 'tests'")
        if self.tests and not self.intervals:
            raise ValueError("'tests' use the errors behind the first of 'intervals'; give one")
        return self

    @property
    def label(self) -> str:
        parts = [self.penalty, "refit" * bool(self.refit), "oracle" * bool(self.oracle)]
        return self.name or "_".join([self.method + "el" * self.aided, *filter(None, parts)])

    def unpenalised(self, design: Population) -> int:
        """How many of the design's slopes it fits without a penalty."""
        if self.penalty and self.strength != 0:
            return 0
        return int(np.count_nonzero(design.slopes)) if self.oracle else len(design.slopes)

    @property
    def taus(self) -> np.ndarray:
        """The levels of a single estimator."""
        if self.method == "cqr":
            return np.array(even_levels(self.K[0]))
        return np.array(self.tau)

    @property
    def smoothing(self) -> Smoothing:
        default = "auto" if self.method == "cqr" else 0
        return smoothing_of(default if self.bandwidth is None else self.bandwidth)

    @property
    def bootstrapped(self) -> bool:
        return any(kind != "sandwich" for kind in self.intervals)

    @property
    def needs_sandwich(self) -> bool:
        """Tests take their degrees of freedom from it, even where their errors are the draws'."""
        return "sandwich" in self.intervals or bool(self.tests)

    def singles(self) -> Iterable["Estimator"]:
        """One estimator for each value of `K` or `tau`."""
        key = "K" if self.method == "cqr" else "tau"
        values = getattr(self, key)
        for value in values:
            name = self.label if len(values) == 1 else f"{self.label}_{key}{value}"
            yield self.model_copy(update={"name": name, key: [value]})


class Config(Table):
    seed: int = Field(0, ge=0)
    replicates: int = Field(ge=1, le=limits.REPLICATES)
    confidence: Share = 0.95
    baseline: str | None = None
    statistics: Several[Statistic] | None = None
    design: Population
    missing: Missingness | None = None
    outside: Outside | None = None
    bootstrap: Resampling = Resampling()
    estimators: list[Estimator] = Field(min_length=1, max_length=limits.ESTIMATORS)

    @property
    def singles(self) -> list[Estimator]:
        return [single for estimator in self.estimators for single in estimator.singles()]

    @property
    def penalises(self) -> bool:
        return any(each.penalty for each in self.estimators)

    @property
    def reported(self) -> list[str]:
        """The statistics of every estimator."""
        if self.statistics is not None:
            return list(self.statistics)
        selects = self.penalises or any(each.oracle for each in self.estimators)
        return list(get_args(OfSelection)) if selects else []

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        n, design = min(self.design.n), self.design
        p = max(each.unpenalised(design) for each in self.estimators)
        if n < p + 2:
            raise ValueError(f"n = {n} is too few rows for {p} slopes; use {p + 2} or more")
        fitted = len(design.slopes) if self.outside else p
        limits.check("the number of slopes without a penalty", fitted, limits.SLOPES)
        for each in self.estimators:
            if each.oracle and not any(design.slopes):
                raise ValueError("an 'oracle' has nothing to fit, since all 'slopes' are 0")
            if each.penalty and each.strength in (None, "cv") and n < (each.folds or FOLDS):
                raise ValueError(f"n = {n} is too few rows for {each.folds or FOLDS} 'folds'")
        return self

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [single.label for single in self.singles]
        if len(names) > limits.ESTIMATORS:
            raise ValueError(f"{len(names)} estimators are past the limit of {limits.ESTIMATORS}")
        for name in (name for name in names if names.count(name) > 1):
            raise ValueError(f"two estimators are called '{name}'; give each its own 'name'")
        if self.baseline not in (None, *names):
            raise ValueError(f"'baseline' is '{self.baseline}'; it must be one of {names}")

        p, n = len(self.design.slopes), max(self.design.n)
        rows, outside_sizes = n, 1
        if self.outside is not None:
            N, includes = self.outside.N, self.outside.includes_sample
            least = max(n * includes, p + 2)
            if min(N) < least:
                reason = (
                    "hold the largest sample" if least == n * includes else f"estimate {p} slopes"
                )
                raise ValueError(f"'outside.N' must be {least} or more to {reason}")
            rows, outside_sizes = max(N) + (0 if includes else n), len(N)
        elif any(estimator.aided for estimator in self.estimators):
            raise ValueError("an estimator is 'aided', so the study needs an [outside] table")
        if self.missing is None and any(each.reweighted for each in self.estimators):
            raise ValueError("an estimator is 'reweighted', so the study needs a [missing] table")

        levels = max(len(single.taus) for single in self.singles)
        limits.check("rows drawn (n, N) × (slopes + 1)", rows * (p + 1), limits.DESIGN_NUMBERS)
        limits.check("n × K", n * levels, limits.DESIGN_NUMBERS)
        limits.check("draws × (slopes + K)", self.bootstrap.draws * (p + levels), limits.DRAWN)
        cells = len(self.design.errors) * len(self.design.n) * outside_sizes
        intervals = sum(len(single.intervals) for single in self.singles)
        extras = sum(2 * p * bool(single.tests) + len(self.reported) for single in self.singles)
        limits.check_results(cells, self.replicates, len(names), intervals, p, extras)
        return self


def shipped() -> dict[str, Path]:
    """The configs that come with jaxqr: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def find(name: str | Path) -> Path:
    """The file of that name, or else the shipped config."""
    if Path(name).is_file():
        return Path(name)
    known = shipped()
    if str(name) in known:
        return known[str(name)]
    raise JaxqrError(f"there is no file {name}; give a TOML file or one of {', '.join(known)}")


def read(
    path: Path, replicates: int | None = None, draws: int | None = None, seed: int | None = None
) -> Config:
    """The checked config at `path`, with the values that are given in place of the file's."""
    values = tomlfile.read(path)
    if replicates is not None:
        values["replicates"] = replicates
    if seed is not None:
        values["seed"] = seed
    if draws is not None and isinstance(values.setdefault("bootstrap", {}), dict):
        values["bootstrap"]["draws"] = draws
    return tomlfile.validate(values, Config, source=str(path))
