"""Auxiliary information from a TOML file."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from jaxqr import tomlfile
from jaxqr.auxiliary.means import KnownMeans
from jaxqr.auxiliary.quantiles import KnownQuantiles
from jaxqr.auxiliary.regression import ExternalRegression
from jaxqr.auxiliary.tables import as_tuple, cells
from jaxqr.cli.columns import joined, wanted_by
from jaxqr.cli.readers.reading import Wanted
from jaxqr.errors import JaxqrError
from jaxqr.inputs.safe_formula import vetted_columns

# A number, or numbers by the levels of one column after another.
Figures = float | dict[str, float | dict[str, Any]]
Rows = Annotated[float, Field(gt=0, allow_inf_nan=True)]


class _Outside(tomlfile.Table):
    nobs: Rows | dict[str, Any] | None = None
    includes_sample: bool = False
    survey: str | None = None


class _Regression(_Outside):
    formula: str
    coef: dict[str, float] | list[float]
    se: dict[str, float] | list[float] | None = None
    ci: dict[str, list[float]] | list[list[float]] | None = None
    cov: list[list[float]] | None = None
    family: str = "linear"
    tau: float | None = None
    exposure: str | None = None
    exponentiated: bool = False

    def source(self) -> Any:
        return ExternalRegression(**self.model_dump())

    def wanted(self) -> Wanted:
        others = {} if self.exposure is None else {self.exposure: False}
        return wanted_by(self.formula, others, [], vetted_columns(self.formula))


class _Means(_Outside):
    targets: dict[str, Figures]
    by: str | list[str] | None = None
    se: dict[str, Figures] | None = None
    population: float | None = None
    percent: bool = False
    cov: list[list[float]] | None = None

    def source(self) -> Any:
        return KnownMeans(self.targets, **self.model_dump(exclude={"targets"}))

    def wanted(self) -> Wanted:
        by = as_tuple(self.by)
        depths = {name: max(map(len, cells(each, name))) for name, each in self.targets.items()}
        factors = {name: depth > len(by) for name, depth in depths.items()}
        return joined(factors, dict.fromkeys(by, True))


class _Quantiles(_Outside):
    column: str
    # Two lists, since TOML would read the key 0.5 as a table 0 with a key 5.
    levels: list[float]
    values: list[float] | dict[str, Any]  # with `by`, a list for each subgroup
    se: list[float] | dict[str, Any] | None = None
    by: str | list[str] | None = None

    def source(self) -> Any:
        known = self.model_dump(exclude={"levels", "values", "se"})
        se = None if self.se is None else self._paired(self.se, "se")
        return KnownQuantiles(quantiles=self._paired(self.values, "values"), se=se, **known)

    def _paired(self, values: Any, key: str) -> dict:
        if isinstance(values, dict):
            return {level: self._paired(part, key) for level, part in values.items()}
        if not (
            isinstance(values, list) and len(self.levels) == len(set(self.levels)) == len(values)
        ):
            raise JaxqrError(f"'levels' must be distinct, with one entry of {key!r} for each")
        return dict(zip(self.levels, values, strict=True))

    def wanted(self) -> Wanted:
        return joined({self.column: False}, dict.fromkeys(as_tuple(self.by), True))


class _File(tomlfile.Table):
    regression: list[_Regression] = Field(default_factory=list)
    means: list[_Means] = Field(default_factory=list)
    quantiles: list[_Quantiles] = Field(default_factory=list)


class Auxiliary(NamedTuple):
    sources: list[Any]
    wanted: Wanted


def read(path: Path) -> Auxiliary:
    # [means] is as good as [[means]] where there is only one.
    tables = {k: [v] if isinstance(v, dict) else v for k, v in tomlfile.read(path).items()}
    sources, wanted = [], []
    for kind, entries in tomlfile.validate(tables, _File, str(path)):
        for place, entry in enumerate(entries, 1):
            try:
                wanted.append(entry.wanted())
                sources.append(entry.source())
            except JaxqrError as error:
                raise JaxqrError(f"{path}, {kind}[{place}]: {error}") from None
    if not sources:
        raise JaxqrError(f"{path} is empty; add a [[regression]], [[means]] or [[quantiles]] table")
    return Auxiliary(sources, joined(*wanted))
