"""Moment conditions of the user's own."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from jaxqr.auxiliary.source import Conditions, Source, finite_numbers
from jaxqr.errors import JaxqrError
from jaxqr.inputs.frames import finite_column
from jaxqr.weighting.frozen import FrozenMoments, as_matrix, calling, columns_read


class Moments(Source):
    """Any conditions E g(columns, θ) = 0, for a JAX function g.

    >>> import jax.numpy as jnp
    >>> def same_mean(columns, theta):
    ...     return jnp.stack([columns["before"] - theta[0], columns["after"] - theta[0]], axis=1)
    >>> unknown, known = Moments(same_mean, start=[0.0]), Moments(same_mean, theta=[3.2])

    g takes a dict of float columns and returns (n, r), each row from that row's data alone. Give
    `theta` where θ is known, with `cov`, `nobs` and `includes_sample` as for `KnownMeans` if it is
    an estimate. Give `start` where θ is unknown. Either is a number, a vector or a Series with
    names. `columns` lists what g reads; by default that is found by calling g.
    """

    def __init__(
        self,
        g: Callable[[dict[str, Array], Array], Array],
        theta: Any = None,
        *,
        start: Any = None,
        cov: Any = None,
        nobs: float | None = None,
        includes_sample: bool = False,
        columns: Sequence[str] | None = None,
        survey: str | None = None,
    ) -> None:
        super().__init__(cov, nobs, includes_sample, survey)
        if not callable(g):
            raise JaxqrError(f"Moments needs a function g(columns, theta), not {g!r}")
        if (theta is None) == (start is None):
            raise JaxqrError(
                "Moments needs either theta= (known; [] if g has none) or start= (a guess at an "
                "unknown θ), and not both"
            )
        if start is not None and (cov is not None or nobs is not None):
            raise JaxqrError("cov= and nobs= describe an outside estimate: pass it as theta=")
        self.g, self.unknown = g, theta is None
        self._columns = None if columns is None else [str(name) for name in np.ravel(columns)]
        given = start if self.unknown else theta
        self.theta = finite_numbers(given, "start" if self.unknown else "theta")
        self.names = [f"theta[{j}]" for j in range(self.theta.size)]
        if isinstance(given, pd.Series):
            self.names = [str(name) for name in given.index]
        self.label = getattr(g, "__name__", "g").replace("<lambda>", "g")

    def __repr__(self) -> str:
        state = "start" if self.unknown else "theta"
        return f"Moments({self.label}, {state}={self.theta.tolist()}, nobs={self.nobs})"

    def columns(self, available: Sequence[str]) -> list[str]:
        if self._columns is not None:
            return self._columns
        with calling(f"{self.label}(columns, theta)"):
            asked = columns_read(self.g, lambda column: self.theta + 0 * column[0])
        if not asked:
            raise JaxqrError(f"{self.label} reads no column by name; list them in columns=")
        self._columns = list(asked)
        return self._columns

    def conditions(self, frame: pd.DataFrame, shares: np.ndarray) -> Conditions:
        data = {name: finite_column(frame, name) for name in self.columns(list(frame))}
        theta = self.theta.ravel()
        with calling(f"{self.label}(columns, theta)"):
            shape = jax.eval_shape(partial(as_matrix, self.g, self.theta.shape), data, theta).shape
            moments = FrozenMoments(self.g, self.theta.shape, list(data))
        if len(shape) != 2 or shape[0] != len(frame) or shape[1] == 0:
            raise JaxqrError(
                f"{self.label} returns shape {shape} for {len(frame)} rows; it must return "
                f"(rows, moments), as jnp.stack([...], axis=1) does"
            )
        estimated = self.unknown or self.cov is not None or np.isfinite(self.nobs)
        if estimated and not 0 < theta.size <= shape[1]:
            raise JaxqrError(
                f"{self.label} has r = {shape[1]} moments for d = {theta.size} parameters; "
                f"an estimated θ needs 1 ≤ d ≤ r, so add moments or fix parameters"
            )
        self._check_rows(moments, data, frame.index)
        if estimated and not self.unknown:
            self._check_slopes(moments.slopes(data, theta, shares))
        return Conditions(
            moments,
            data,
            theta,
            [f"moment {j} of {self.label}" for j in range(shape[1])],
            self.names,
            self.given_root(self.names, self.names),
            self.unknown,
        )

    def _check_rows(self, moments: FrozenMoments, data: dict, labels: pd.Index) -> None:
        finite = np.isfinite(moments(data, self.theta.ravel()))
        across = moments.across_rows(data, self.theta.ravel())
        if across.any():
            raise JaxqrError(
                f"moment {across.argmax()} of {self.label} depends on other rows, as a mean or a "
                f"lag does; put that quantity in θ or in a column"
            )
        if not finite.all():
            row, moment = np.argwhere(~finite)[0]
            raise JaxqrError(
                f"moment {moment} of {self.label} is not finite in row {labels[row]}; "
                f"correct the function, θ or the row"
            )

    def _check_slopes(self, slopes: np.ndarray) -> None:
        if (flat := ~(np.abs(slopes).max(axis=0) > 0)).any():
            raise JaxqrError(
                f"{self.label} has no slope in {self.names[flat.argmax()]}, so that parameter can "
                f"only be known exactly; for a quantile, use KnownQuantiles"
            )
