"""What every kind of auxiliary information has: moment conditions, and a precision."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.auxiliary.deferred import Deferred, holds_tracers
from jaxqr.core.numerics import eager, namespace
from jaxqr.core.profile import MomentFunction, slopes
from jaxqr.core.weighted import effective_size
from jaxqr.errors import JaxqrError
from jaxqr.estimation.sampling import Sampling, covariance_of_sum
from jaxqr.runtime.triangular import triangular_factor
from jaxqr.storage.format import Stored

RANK_TOLERANCE = 1e-9  # of the largest singular value


@dataclass(frozen=True)
class Conditions:
    """One source of information, applied to the sample's rows. Its arrays may be traced."""

    moments: MomentFunction
    data: Any
    theta: np.ndarray
    moment_names: list[str]
    theta_names: list[str]
    root: np.ndarray | None = None  # of the covariance of θ's outside estimate, if that is given
    unknown: Any = False  # for all of θ, or by coordinate
    errors: np.ndarray | None = None  # of that estimate, where there is no `root`; NaN if not given
    spans: np.ndarray | None = None  # θ is off by up to half of these, beyond any other error
    # By coordinate of θ: its subgroup's share of the outside rows, over that of the population.
    oversampling: Any = 1
    notes: tuple[str, ...] = ()

    @property
    def free(self) -> np.ndarray:
        return np.broadcast_to(self.unknown, self.theta.shape)

    def values(self) -> np.ndarray:
        return namespace(self.theta).asarray(self.moments(self.data, self.theta))

    def slopes(self, shares: np.ndarray) -> np.ndarray:
        """Of the mean moments in θ."""
        return slopes(self.moments, self.data, self.theta, shares)

    def root_from_rows(self, shares: np.ndarray, nobs: float) -> np.ndarray:
        """A root of the covariance of θ's efficient estimate from `nobs` rows like ours."""
        root = self._linearised(self.values(), shares)[1]
        return root / namespace(root).sqrt(nobs * self.oversampling).reshape(-1, 1)

    def root_from_design(self, shares: np.ndarray, sampling: Sampling) -> np.ndarray:
        """A root of the covariance of θ's estimate from these very rows, as they were drawn."""
        g = self.values()
        whitening, root = self._linearised(g, shares)
        totals = shares[:, None] * (g @ whitening)
        return root @ covariance_root(covariance_of_sum(totals, sampling))

    def pooled(self, shares: np.ndarray, nobs: float) -> "Conditions":
        """With θ moved towards the sample's own estimate, as far as the sample outweighs `nobs`.

        About a noisy θ the moments' squares hold its error too, and overstate their variance.
        """
        g = self.values()
        if g.shape[1] != self.theta.size:
            return self
        xp, sizes = namespace(g), _column_sizes(g)
        slopes, miss = self.slopes(shares) / sizes[:, None], shares @ g / sizes
        units = _column_sizes(slopes)
        step = xp.linalg.lstsq(slopes / units, -miss)[0] / units
        outweighed = 1 + nobs * self.oversampling / effective_size(shares)
        moved = replace(self, theta=self.theta + step / outweighed)
        with np.errstate(all="ignore"):
            nearer = xp.linalg.norm(shares @ moved.values() / sizes) < xp.linalg.norm(miss)
        return replace(self, theta=xp.where(nearer, moved.theta, self.theta))

    def influences(self, shares: np.ndarray) -> np.ndarray:
        """Rows by θ, whose products sum to the covariance of that estimate from one row."""
        g = self.values()
        whitening, root = self._linearised(g, shares)
        return np.sqrt(shares)[:, None] * (g @ whitening) @ root.T

    def _linearised(self, g: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The whitening of the moments' values, and how θ responds to each whitened moment."""
        sizes, spreads, axes = principal_axes(g, shares)
        whitening, slopes = axes / spreads / sizes[:, None], self.slopes(shares)
        pinv, units = namespace(g).linalg.pinv, _column_sizes(slopes / sizes[:, None])
        if slopes.shape[0] == slopes.shape[1]:
            root = pinv(slopes / sizes[:, None] / units) @ (axes * spreads)
        else:
            root = pinv(whitening.T @ slopes / units)
        return whitening, root / units[:, None]


def principal_axes(g: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns' sizes; then, in those units, the spread along each axis that has any.

    A trace cannot leave an axis out, so there g must have full rank.
    """
    xp = namespace(g, shares)
    if xp is eager:
        factor = triangular_factor(g, False, np.sqrt(shares))
    else:
        factor = xp.linalg.qr(g * xp.sqrt(shares)[:, None], mode="r")
    sizes = _column_sizes(factor)
    _, spreads, axes = xp.linalg.svd(factor / sizes)
    kept = spreads > RANK_TOLERANCE * spreads[0] if xp is eager else slice(None)
    return sizes, spreads[kept], axes[kept].T


def _column_sizes(matrix: np.ndarray) -> np.ndarray:
    xp = namespace(matrix)
    sizes = xp.linalg.norm(matrix, axis=0)
    return xp.where(sizes > 0, sizes, 1)


class Source(Stored, ABC):
    """A kind of auxiliary information. Unless its precision is stated, it is taken as exact."""

    survey: str | None = None

    def __new__(cls, *args: Any, **keywords: Any) -> Any:
        if holds_tracers((args, keywords)):
            return Deferred(cls, args, keywords)
        return super().__new__(cls)

    def __init__(
        self, cov: Any, nobs: float | None, includes_sample: bool, survey: str | None = None
    ) -> None:
        self.cov, self.includes_sample, self.survey = cov, includes_sample, survey
        if not isinstance(survey, str | None):
            raise JaxqrError(f"survey is {survey!r}; give a name that its sources share")
        exact = nobs is None or (np.isscalar(nobs) and nobs == math.inf)
        self.nobs = math.inf if exact else finite_number(nobs, "nobs")
        if self.nobs <= 0:
            raise JaxqrError(f"nobs is {nobs}; give the number of rows behind the outside estimate")
        if includes_sample and nobs is None:
            raise JaxqrError(
                "includes_sample=True needs nobs=, the number of rows behind the outside estimate"
            )

    @property
    def counted(self) -> bool:
        """Whether the number of outside rows is given."""
        return math.isfinite(self.nobs)

    @abstractmethod
    def columns(self, available: Sequence[str]) -> list[str]:
        """The columns of the data that the moments need."""

    @abstractmethod
    def conditions(self, frame: pd.DataFrame, shares: np.ndarray) -> Conditions:
        """The moments on complete rows, whose base weights sum to 1."""

    def applied_to(self, frame: pd.DataFrame) -> "Source":
        """This source, with what only the sample can tell filled in."""
        return self

    def given_root(self, listed: list[str], wanted: list[str]) -> np.ndarray | None:
        """A root of `cov`, its rows in the order `wanted`. An array follows the order `listed`."""
        if self.cov is None:
            return None
        cov = self.cov
        if isinstance(cov, pd.DataFrame):
            cov = cov.rename(index=str, columns=str)
            if sorted(cov.index) != sorted(listed) or sorted(cov.columns) != sorted(listed):
                raise JaxqrError(
                    f"cov has the rows {list(cov.index)} and the columns {list(cov.columns)}; "
                    f"label both {listed}, in any order"
                )
            cov = cov.loc[listed, listed]
        matrix = np.atleast_2d(finite_numbers(cov, "cov"))
        if matrix.shape != (len(listed),) * 2:
            raise JaxqrError(
                f"cov has shape {matrix.shape}; give the {len(listed)} × {len(listed)} covariance "
                f"of {', '.join(listed)}"
            )
        order = [listed.index(name) for name in wanted]
        return covariance_root(matrix[np.ix_(order, order)])


def covariance_root(cov: np.ndarray) -> np.ndarray:
    errors = np.sqrt(np.abs(np.diag(cov)))
    scale = np.where(errors > 0, errors, 1)
    correlation = cov / np.outer(scale, scale)
    variances, axes = np.linalg.eigh(correlation)
    # A published matrix is rounded, so it may be slightly asymmetric or indefinite.
    if np.abs(correlation - correlation.T).max() > 1e-3 or variances[0] < -1e-3:
        raise JaxqrError(
            "cov is no covariance matrix: it must be symmetric and positive semidefinite; "
            "check it for a slip, or give nobs= in its place"
        )
    return errors[:, None] * axes * np.sqrt(np.where(variances > 1e-14, variances, 0))


def finite_numbers(values: Any, what: str) -> np.ndarray:
    if not isinstance(values, pd.DataFrame) and hasattr(values, "columns"):
        raise JaxqrError(
            f"{what} is a table without row labels, which cannot be matched by name; give a dict, "
            f"or a labelled Series or DataFrame of pandas"
        )
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise JaxqrError(f"{what} must hold numbers, but is {values!r}") from None
    if not np.isfinite(array).all():
        raise JaxqrError(f"{what} is missing or infinite; give finite numbers")
    return array


def finite_number(value: Any, what: str) -> float:
    array = finite_numbers(value, what)
    if array.ndim:
        raise JaxqrError(f"{what} must be one number, but is {value!r}")
    return float(array)


def refuse_negative(error: float, figure: str) -> None:
    if error < 0:
        raise JaxqrError(f"the standard error of {figure} is {error:g}; it cannot be negative")
