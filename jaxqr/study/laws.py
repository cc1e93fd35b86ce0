"""The error laws of a TOML study: their keys, how to draw them, and their distributions."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from jaxqr.tomlfile import Table

_PARAMETERS = {"t": ("df",), "lognormal": ("sigma",), "contaminated": ("share", "outlier_scale")}


class Law(Table):
    """The error is `scale` × exp(`spread` × x1 / sd(x1)) × a draw from the standard `law`."""

    law: Literal["normal", "t", "laplace", "logistic", "cauchy", "lognormal", "contaminated"]
    name: str | None = Field(None, min_length=1, max_length=100)
    df: float = Field(3.0, ge=0.5)
    sigma: float = Field(1.0, gt=0, le=5)
    share: float = Field(0.1, gt=0, lt=1)
    outlier_scale: float = Field(10.0, gt=0)
    scale: float = Field(1.0, gt=0)
    spread: float = Field(0.0, ge=-1, le=1)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"law": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        for law, keys in _PARAMETERS.items():
            for key in keys:
                if key in self.model_fields_set and law != self.law:
                    raise ValueError(f"'{key}' belongs to the law '{law}', not '{self.law}'")
        if self.law == "t" and "df" not in self.model_fields_set:
            raise ValueError("the law t needs its 'df', as in { law = \"t\", df = 3 }")
        return self

    @property
    def label(self) -> str:
        """Such as normal, t2, or laplace_spread0.5."""
        changed = self.model_dump(exclude={"law", "name", "df"}, exclude_defaults=True)
        stem = f"t{self.df:g}" if self.law == "t" else self.law
        return self.name or "_".join([stem, *(f"{key}{value:g}" for key, value in changed.items())])

    def draw(self, U: Any, V: Any) -> Any:
        """Standard errors of this law from two arrays of uniforms, NumPy's or JAX's.

        Box and Muller's formula for the normal and Bailey's for t share a cosine and a logarithm,
        and need no rejection loop, which would be slow to compile and to run.
        """
        xp = U.__array_namespace__()
        cosine, log = xp.cos(2 * np.pi * U), xp.log(V)
        match self.law:
            case "t" | "cauchy":
                df = self.df if self.law == "t" else 1.0
                return cosine * xp.sqrt(df * xp.expm1(-2 / df * log))
            case "laplace":
                return xp.where(U < 0.5, log, -log)
            case "logistic":
                return log - xp.log1p(-V)
            case "lognormal":
                return xp.exp(self.sigma * cosine * xp.sqrt(-2 * log)) - np.exp(self.sigma**2 / 2)
            case "contaminated":
                # Given the side of `share` that it fell on, U is uniform again.
                wild = self.share > U
                angle = xp.where(wild, U / self.share, (U - self.share) / (1 - self.share))
                normal = xp.cos(2 * np.pi * angle) * xp.sqrt(-2 * log)
                return xp.where(wild, self.outlier_scale * normal, normal)
        return cosine * xp.sqrt(-2 * log)

    def components(self) -> list[tuple[float, Any]]:
        """The standard law as a mixture: shares, and SciPy's distributions."""
        from scipy import stats

        match self.law:
            case "t":
                return [(1.0, stats.t(self.df))]
            case "lognormal":
                return [(1.0, stats.lognorm(self.sigma, loc=-np.exp(self.sigma**2 / 2)))]
            case "contaminated":
                return [
                    (1 - self.share, stats.norm()),
                    (self.share, stats.norm(scale=self.outlier_scale)),
                ]
        return [(1.0, getattr(stats, "norm" if self.law == "normal" else self.law)())]
