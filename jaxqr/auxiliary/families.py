"""The estimating equations of outside regressions, and their solution on rows at hand."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxqr.core.numerics import eager
from jaxqr.core.pilot import usual_rate
from jaxqr.errors import JaxqrError
from jaxqr.estimation.problem import Problem
from jaxqr.estimation.sampling import INDEPENDENT, Sampling
from jaxqr.estimation.solution import solve
from jaxqr.inference.assessment import Assessment
from jaxqr.inference.methods import Settings
from jaxqr.inputs import frames
from jaxqr.runtime.triangular import least_squares
from jaxqr.weighting.moments import RegressionMoments

FAMILIES = ("linear", "logit", "probit", "poisson", "quantile")
_MOST_STEPS, _MOST_HALVINGS = 50, 30
_CONVERGED = 1e-9  # the largest change in a linear predictor
_LEAST_CURVATURE = 1e-200
# Of the usual bandwidth: enough to split rows that lie on the line, too little to bias it.
_SIGN_BANDWIDTH = 0.1


class Regression(NamedTuple):
    """An outside regression's columns, on the outside rows or on ours."""

    X: np.ndarray
    y: np.ndarray
    intercept: bool
    shares: np.ndarray
    # Of a Poisson model. Its equations are then those of the rates `y`, weighted by this.
    exposure: np.ndarray | None = None

    @property
    def weights(self) -> np.ndarray:
        return self.shares if self.exposure is None else self.shares * self.exposure

    @property
    def Z(self) -> np.ndarray:
        return np.column_stack([np.ones(len(self.X)), self.X]) if self.intercept else self.X

    @property
    def centring(self) -> np.ndarray:
        """The matrix that `Z` is multiplied by to centre its columns."""
        matrix = np.eye(self.X.shape[1] + self.intercept)
        if self.intercept:
            matrix[0, 1:] = -self.shares @ self.X
        return matrix

    @property
    def instruments(self) -> np.ndarray:
        """Centred ones give the same weights, and survive columns such as timestamps."""
        return self.Z - np.append(0, self.shares @ self.X) if self.intercept else self.X

    def part(self, rows: np.ndarray, columns: np.ndarray) -> "Regression":
        """Given masks of the rows and of the columns of `Z`."""
        if rows.all() and columns.all():
            return self
        X, shares = self.X[np.ix_(rows, columns[int(self.intercept) :])], self.shares[rows]
        exposure = None if self.exposure is None else self.exposure[rows]
        return Regression(X, self.y[rows], self.intercept, shares / shares.sum(), exposure)

    def per_unit(self, name: str | None, columns: Mapping[str, pd.Series]) -> "Regression":
        """With the counts `y` as rates per unit of the column so named, if there is one."""
        if name is None:
            return self
        exposure = frames.numbers(column := columns[name])
        if (bad := ~(np.isfinite(exposure) & (exposure > 0))).any():
            raise JaxqrError(
                f"the exposure {name!r} must be above 0, but is {exposure[bad.argmax()]:g} "
                f"in row {column.index[bad.argmax()]}; give it unlogged, or drop the row"
            )
        return self._replace(y=self.y / exposure, exposure=exposure)

    @property
    def moment_data(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For `RegressionMoments`."""
        if self.exposure is None:
            return self.instruments, self.Z, self.y
        return self.instruments * self.exposure[:, None], self.Z, self.y


def check_response(family: str, y: np.ndarray, name: str) -> None:
    most = {"logit": 1, "probit": 1, "poisson": np.inf}.get(family)
    if most and (outside := (y < 0) | (y > most)).any():
        allowed = "from 0 to 1" if most == 1 else "of 0 or more"
        raise JaxqrError(
            f"a {family} regression needs a response {allowed}, but {name} has "
            f"{y[outside.argmax()]:g}; recode it, as in I({name} > 1)"
        )


def maximum_likelihood(rows: Regression, family: str, given: np.ndarray) -> np.ndarray | None:
    """`given`, with estimates in place of its NaNs. None if they run off to infinity."""
    Z, free, moments = rows.Z, np.isnan(given), RegressionMoments(family)
    theta, constant = np.where(free, 0, given), bool(rows.intercept and free[0])
    if not free.any():
        return theta
    varying = Z[:, free][:, int(constant) :]

    def move(target: np.ndarray, curvature: np.ndarray | float) -> np.ndarray:
        change = np.zeros(len(theta))
        change[free] = least_squares(varying, target, rows.weights * curvature, constant)
        return change

    if family == "linear":
        return theta + move(rows.y - Z @ theta, 1)
    level = 0
    if family == "poisson":
        level = np.log(np.average(rows.y, weights=rows.weights) + _LEAST_CURVATURE)
    theta = theta + move(level - Z @ theta, 1)
    with np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            index = Z @ theta
            score, curvature = moments.scores(rows.y, index)
            curvature = np.maximum(curvature, _LEAST_CURVATURE)
            try:
                change = move(score / curvature, curvature)
            except np.linalg.LinAlgError:
                return None
            step = Z @ change
            if np.abs(step).max() < _CONVERGED * (1 + (np.abs(Z) @ np.abs(theta)).max()):
                return theta + change
            # Halve the step until the likelihood falls at its end by under half its first rise.
            rise, length = rows.weights @ (score * step), 1.0
            for _ in range(_MOST_HALVINGS):
                after = moments.scores(rows.y, index + length * step)[0]
                if rows.weights @ (after * step) > -rise / 2:
                    break
                length /= 2
            theta = theta + length * change
    return None


class QuantileFit(NamedTuple):
    theta: np.ndarray
    centred_covariance: np.ndarray  # of the coefficients of `Regression.instruments`
    covariance: np.ndarray
    scale: float


def fit_quantile(rows: Regression, tau: float, sampling: Sampling = INDEPENDENT) -> QuantileFit:
    centred = rows.instruments[:, int(rows.intercept) :]
    problem = Problem(
        centred,
        rows.y,
        np.array([tau]),
        rows.shares,
        sampling=sampling,
        intercept=rows.intercept,
    )
    solution, back = solve(problem), rows.centring
    found = solution.estimate
    assessed = (
        None if found.status else Assessment(solution, Settings("sandwich", 2, 0)).uncertainty
    )
    if assessed is None or any(assessed.reasons):
        raise JaxqrError(
            f"the outside quantile regression has no density at tau = {tau:g} on these "
            f"{len(rows.y):,} rows, which are too few or too tied; give shares to KnownMeans"
        )
    covariance = assessed.covariance()
    return QuantileFit(
        back @ found.coefficients, covariance, back @ covariance @ back.T, float(found.scale)
    )


def quantile_equations(
    rows: Regression, tau: float, given: np.ndarray, errors: np.ndarray | None, noise: float
) -> tuple[tuple, np.ndarray]:
    """Linear equations that stand for Σ z ψ_τ(y − z'θ), as data for `RegressionMoments`; and θ.

    They are its expansion about θ₀: z ψ_τ(y − z'θ₀) − z z' (E z z')⁻¹ H (θ − θ₀), with H the
    Hessian of the loss. θ₀ is the average of the sample's own fit and `given`, weighted by their
    precisions. `given` has the standard `errors`, or else `noise` times the variance of that fit.
    Smoothing ψ instead would either bias the equations or leave the profile in θ full of steps.
    """
    own, known = fit_quantile(rows, tau), ~np.isnan(given)
    sizes = np.sqrt(own.covariance.diagonal()[known])
    block = own.covariance[np.ix_(known, known)] / np.outer(sizes, sizes)
    gap = np.linalg.lstsq(block, (given - own.theta)[known] / sizes)[0] / sizes
    theta = np.where(known, given, own.theta + own.covariance[:, known] @ gap)
    noise = noise if errors is None else float(np.mean((errors[known] / sizes) ** 2))
    anchor = own.theta + (theta - own.theta) / (1 + noise)

    Z, instruments, shares = rows.Z, rows.instruments, rows.shares
    bandwidth = _SIGN_BANDWIDTH * own.scale * usual_rate(np.float64(len(Z)), rows.X.shape[1])
    signs = tau - eager.sigmoid((Z @ anchor - rows.y) / bandwidth)
    # The slope is the positive definite H for which H⁻¹ (the scores' covariance) H⁻¹ is the fit's.
    root = np.linalg.cholesky(eager.gram(instruments, tau * (1 - tau) * shares**2))
    spreads, axes = np.linalg.eigh(root.T @ own.centred_covariance @ root)
    hessian = (root @ axes / np.sqrt(np.abs(spreads))) @ (root @ axes).T
    design = instruments @ eager.solve_psd(eager.gram(instruments, shares), hessian)
    design = design @ np.linalg.inv(rows.centring)
    return (instruments, design, signs + design @ anchor), theta
