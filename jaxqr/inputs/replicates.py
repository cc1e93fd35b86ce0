"""Replicate weights, as statistical agencies publish them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.estimation.sampling import Sampling
from jaxqr.inputs import frames, replicate_names

TYPES = ("bootstrap", "JK1", "JK2", "JKn", "BRR", "Fay", "successive-difference", "other")
_ALIASES = {"jackknife": "JK1", "acs": "successive-difference", "sdr": "successive-difference"}
# Under every method, a row's scaled squared changes of weight sum to about 1.
_LEAST_CHANGE, _MOST_CHANGE = 0.6, 1.7
_CHANCE_ERRORS = 3  # standard errors, by which a bootstrap's changes may miss that range
_RANK_TOLERANCE = 1e-10
# These types fix the setting, and R's svrepdesign ignores any other value of it.
_FIXED = {
    "scale": ("JK2", "BRR", "Fay", "successive-difference"),
    "rscales": ("JK2", "successive-difference"),
}
_PRINTED_DIGITS = 1e-3  # the relative rounding in a published weight or scale
_LIGHTENED = 0.75  # between Fay's usual factors and what calibration makes of a factor of 1


class ReplicateWeights:
    """Columns of replicate weights, and the method that made them.

    >>> published = ReplicateWeights("pwgtp*", "successive-difference")
    >>> fay = ReplicateWeights(["w1", "w2", "w3", "w4"], "Fay", rho=0.5)

    `weights` is a list of columns, a pattern with `*` or `?`, a regular expression as in R, or an
    array of rows by replicates.

    The other arguments are those of R's `svrepdesign`: the covariance is `scale` times the sum of
    `rscales` times the squared deviations, about the estimate if `mse` and else about their mean.
    `combined=False` says that the columns multiply the fit's weights; by default their means tell.
    `df` replaces the degrees of freedom, which are the columns' rank less one.
    """

    def __init__(
        self,
        weights: Any,
        type: str,
        *,
        rho: float | None = None,
        scale: float | None = None,
        rscales: Any = None,
        mse: bool | None = None,
        combined: bool | None = None,
        df: float | None = None,
    ) -> None:
        spellings = {name.lower(): name for name in TYPES} | _ALIASES
        if str(type).lower() not in spellings:
            raise JaxqrError(f"the replicates' type is {type!r}; give one of {', '.join(TYPES)}")
        self.weights, self.type = weights, spellings[type.lower()]
        if rho and self.type != "Fay":
            raise JaxqrError(f"{self.type} replicates take no rho; it belongs to the type 'Fay'")
        needed = {"Fay": ("rho", rho), "JKn": ("rscales", rscales), "other": ("scale", scale)}
        if self.type in needed and needed[self.type][1] is None:
            raise JaxqrError(
                f"{self.type} replicates need {needed[self.type][0]}; see the survey's guide"
            )
        self.rho = 0.0 if rho is None else float(_numbers(rho, "rho", zero=True, single=True))
        if self.rho >= 1:
            raise JaxqrError(f"rho is {rho}; Fay's factor is at least 0 and less than 1")
        self.scale = None if scale is None else float(_numbers(scale, "scale", single=True))
        self.rscales = _numbers(1 if rscales is None else rscales, "rscales", zero=True)
        self.df = None if df is None else float(_numbers(df, "df", single=True))
        self.mse = self.type == "successive-difference" if mse is None else bool(mse)
        self.combined = combined

    def __repr__(self) -> str:
        return f"<{self.type} replicate weights>"

    def columns(self, available: Sequence[str], full_weights: Any) -> list[str]:
        """The data's columns that hold them; none where they came as an array."""
        given = self.weights
        if isinstance(given, str):
            own = full_weights if isinstance(full_weights, str) else None
            return replicate_names.matching(given, available, getattr(full_weights, "name", own))
        listed = isinstance(given, list | tuple | pd.Index)
        return list(given) if listed and all(isinstance(name, str) for name in given) else []

    def as_columns(self, labels: pd.Index, labelled: bool) -> list[pd.Series]:
        """Those that came as an array or a frame."""
        table = self.weights
        if not isinstance(table, pd.DataFrame):
            table = np.asarray(table)
            if table.ndim != 2:
                raise JaxqrError(
                    f"the replicate weights have shape {table.shape}; give rows by replicates"
                )
        parts = [part for _, part in table.items()] if hasattr(table, "items") else table.T
        return [
            frames.vector(part, f"replicate {r + 1}", len(labels), labels if labelled else None)
            for r, part in enumerate(parts)
        ]

    def sampling(self, columns: list[pd.Series], weights: np.ndarray | None) -> Sampling:
        """From the kept rows of the columns, and those rows' weights as the user gave them."""
        if len(columns) < 2:
            raise JaxqrError(f"there is {len(columns)} replicate; standard errors need several")
        table = np.column_stack([_checked(column) for column in columns])
        factors, scales = self._factors(table, weights), self._scales(len(columns))
        self._refuse_full_weights([str(column.name) for column in columns], factors)
        self._check_changes(factors, scales)
        df = self.df
        if df is None:
            spreads = np.linalg.eigvalsh(factors.T @ factors)
            df = max(np.sum(spreads > _RANK_TOLERANCE * spreads[-1]) - 1, 1)
        return Sampling(
            replicates=factors,
            scales=scales,
            about_estimate=self.mse,
            df=np.float64(df),
            units=_units(factors),
        )

    def _scales(self, count: int) -> np.ndarray:
        if self.rscales.ndim and self.rscales.shape != (count,):
            raise JaxqrError(f"rscales has {self.rscales.size} values for {count} replicates")
        half_samples = 1 / (count * (1 - self.rho) ** 2)
        usual = {
            "bootstrap": 1 / (count - 1),
            "JK1": (count - 1) / count,
            "BRR": half_samples,
            "Fay": half_samples,
            "successive-difference": 4 / count,
        }
        scale = usual.get(self.type, 1)
        for name, given, fixed in ("scale", self.scale, scale), ("rscales", self.rscales, 1):
            differs = given is not None and not np.allclose(given, fixed, rtol=_PRINTED_DIGITS)
            if differs and self.type in _FIXED[name]:
                raise JaxqrError(
                    f"{self.type} replicates fix {name} at {fixed:.4g}, and R would ignore yours; "
                    f"leave it out, or give the type 'other' with your scale and rscales"
                )
        if self.scale is not None and self.type not in _FIXED["scale"]:
            scale = self.scale
        return scale * self.rscales * np.ones(count)

    def _factors(self, table: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """On the fit's weights, whatever their scale. A row's factors average about 1."""
        base, means = np.ones(len(table)) if weights is None else weights, table.mean(axis=1)
        if not means.sum() > 0:
            raise JaxqrError("the replicate weights give no weight to the rows that are used")
        combined = self.combined
        if combined is None:
            combined = _relative_variance(means / base) <= _relative_variance(means)
        factors = table / base[:, None] if combined else table
        factors = factors / factors.mean()
        # In a bootstrap, the mean of R factors has a variance of about 1/R of theirs.
        chance = factors.var(axis=1).mean() / table.shape[1]
        if factors.mean(axis=1).var() > 4 * chance + 0.01:
            raise JaxqrError(
                "the replicate weights do not average to the fit's weights; pass the full "
                "sample's weights that belong to them as weights="
            )
        return factors

    def _refuse_full_weights(self, names: list[str], factors: np.ndarray) -> None:
        zero = replicate_names.numbered_zero(names) if isinstance(self.weights, str) else None
        if zero is not None and np.ptp(factors[:, names.index(zero)]) < _PRINTED_DIGITS:
            raise JaxqrError(
                f"the pattern {self.weights!r} also takes {zero!r}, which holds the full "
                f"sample's weights; pass that column as weights=, or list the columns"
            )

    def _check_changes(self, factors: np.ndarray, scales: np.ndarray) -> None:
        """A wrong type or rho would scale every variance."""
        parts = np.mean((factors - 1) ** 2, axis=0) * scales
        change = parts.sum()
        slack = _CHANCE_ERRORS * parts.std() * len(parts) ** 0.5 * (self.type == "bootstrap")
        own_scale = self.scale is not None or (self.rscales != 1).any() or self.type == "JKn"
        if change == 0 or not (own_scale or _LEAST_CHANGE - slack < change < _MOST_CHANGE + slack):
            raise JaxqrError(
                f"the replicate weights vary {change:.2g} times as much as {self.type} weights "
                f"do, so the variances would be off by that factor; check type, rho and weights=, "
                f"or give the type 'other' and the scale that the survey's guide states"
            )


def _relative_variance(values: np.ndarray) -> float:
    return float(np.var(values / values.mean()))


def _units(factors: np.ndarray) -> np.ndarray | None:
    """The withheld clusters: rows that the same replicates drop or lighten. None if there are none.

    The sandwich needs them to correct for a cluster's leverage.
    """
    patterns = np.packbits(factors < _LIGHTENED, axis=1)
    # Rows that none lightens, such as those sampled with certainty, have nothing else in common.
    apart = np.where(patterns.any(axis=1), -1, np.arange(len(patterns)))
    keys = pd.util.hash_pandas_object(pd.DataFrame(patterns).assign(apart=apart), index=False)
    codes, distinct = pd.factorize(keys)
    return codes.astype(np.int32) if 2 < len(distinct) < len(codes) else None


def _numbers(value: Any, name: str, zero: bool = False, single: bool = False) -> np.ndarray:
    try:
        array = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    allowed = np.isfinite(array) & (array >= 0 if zero else array > 0)
    if not allowed.all() or (single and array.ndim):
        raise JaxqrError(f"{name} must be {'0 or more' if zero else 'above 0'}, not {value!r:.60}")
    return array


def _checked(column: pd.Series) -> np.ndarray:
    values = frames.numbers(column)
    if (bad := np.flatnonzero(~np.isfinite(values))).size:
        raise JaxqrError(
            f"replicate weights must be finite, but {column.name!r} is "
            f"{values[bad[0]]:g} in row {column.index[bad[0]]}; correct it, or set it to 0"
        )
    return values
