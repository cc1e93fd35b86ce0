"""Auxiliary information from a TOML file."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from jaxqr import tomlfile
from jaxqr.cli.columns import joined, wanted_by
from jaxqr.cli.readers.reading import Wanted
from jaxqr.cli.safe_formula import vetted_columns
from jaxqr.errors import JaxqrError
from jaxqr.models.auxiliary.known import KnownMeans, KnownQuantiles
from jaxqr.models.auxiliary.regression import ExternalRegression


class _Outside(tomlfile.Table):
    nobs: Annotated[float, Field(gt=0, allow_inf_nan=True)] | None = None
    includes_sample: bool = False


class _Regression(_Outside):
    formula: str
    coef: dict[str, float] | list[float]
    cov: list[list[float]] | None = None

    def source(self) -> Any:
        return ExternalRegression(**self.model_dump())

    def wanted(self) -> Wanted:
        return wanted_by(self.formula, {}, [], vetted_columns(self.formula))


class _Means(_Outside):
    targets: dict[str, float | dict[str, float]]
    by: str | None = None
    cov: list[list[float]] | None = None

    def source(self) -> Any:
        return KnownMeans(self.targets, **self.model_dump(exclude={"targets"}))

    def wanted(self) -> Wanted:
        if self.by is not None:
            return joined(dict.fromkeys(self.targets, False), {self.by: True})
        return {name: isinstance(target, dict) for name, target in self.targets.items()}


class _Quantiles(_Outside):
    column: str
    # Two lists, since TOML would read the key 0.5 as a table 0 with a key 5.
    levels: list[float]
    values: list[float]

    def source(self) -> Any:
        if not len(self.levels) == len(set(self.levels)) == len(self.values):
            raise JaxqrError("'levels' must be distinct, with one entry of 'values' for each")
        quantiles = dict(zip(self.levels, self.values, strict=True))
        known = {"nobs": self.nobs, "includes_sample": self.includes_sample}
        return KnownQuantiles(self.column, quantiles, **known)  # type: ignore[arg-type]

    def wanted(self) -> Wanted:
        return {self.column: False}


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
