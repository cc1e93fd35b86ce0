"""Judge any side's answer with NumPy and SciPy alone. No side's answer serves as the truth."""

import numpy as np
from scipy import optimize, special, stats

from race.results import Accuracy
from race.tasks import Task


def judge(task: Task, X: np.ndarray, y: np.ndarray, answer: np.ndarray, ours: bool) -> Accuracy:
    """Rivals stop at their own tolerances, so they pass with far less accuracy than jaxqr."""
    taus = np.array(task.taus)
    if not np.isfinite(answer).all():
        return Accuracy(np.inf, 0, "not finite")
    if task.draws:
        ratios = answer[-task.p :] / slope_errors(X, taus)
        # The draws' noise moves each ratio by about 1 / √(2 · draws), and the sample's by n^(−1/4).
        limit = max(3 / np.sqrt(2 * task.draws), 1.5 * task.n**-0.25)
        # A rare dummy's error is far noisier than that.
        off = np.median(abs(ratios - 1)) if task.hard else np.sqrt(np.mean((ratios - 1) ** 2))
        return Accuracy(off, limit, "off theory's standard errors")
    if task.bandwidth:
        distance = smoothed_distance(X, y, taus, float(task.bandwidth), answer)
        return Accuracy(distance, 1e-3 if ours else 1, "standard errors from the optimum")
    if task.composite:
        gap = duality_gap(X, y, taus, answer)
    else:
        rows = answer.reshape(len(taus), -1)
        gap = max(duality_gap(X, y, taus[k : k + 1], row) for k, row in enumerate(rows))
    # A gap of 1 / n is that of an answer about one standard error away.
    return Accuracy(gap, 1e-9 if ours else 1 / len(y), "relative duality gap")


def variance_factor(taus: np.ndarray, law) -> float:
    """The c in n · Var(slopes) = c · Cov(x)⁻¹, for errors of a known law."""
    spread = np.minimum.outer(taus, taus) - np.outer(taus, taus)
    return spread.sum() / law.pdf(law.ppf(taus)).sum() ** 2


def slope_errors(X: np.ndarray, taus: np.ndarray) -> np.ndarray:
    """Asymptotic standard errors under t3 errors."""
    mean = X.mean(axis=0)
    scatter = X.T @ X - len(X) * np.outer(mean, mean)
    return np.sqrt(variance_factor(taus, stats.t(3)) * np.diag(np.linalg.inv(scatter)))


def duality_gap(X, y, taus, answer, weights=None) -> float:
    """A bound on the relative excess of the objective at `[intercepts, slopes]` over its minimum.

    Any a with τ − 1 ≤ a ≤ τ and Σ w a z = 0 makes Σ w a r a lower bound. Rows far from the fit
    take the a of their residual's sign, and HiGHS finds the best a for the rest.
    """
    levels = len(taus)
    weights = np.ones(len(y)) if weights is None else weights / weights.mean()
    residuals = (y - X @ answer[levels:])[:, None] - answer[:levels]
    signs = taus - (residuals < 0)
    objective = weights @ (signs * residuals).sum(axis=1)
    for count in (3 * len(answer), 20 * len(answer), 200 * len(answer)):
        near = np.argpartition(np.abs(residuals).ravel(), min(count, residuals.size) - 1)[:count]
        rows, ks = np.unravel_index(near, residuals.shape)
        far = signs * weights[:, None]
        far[rows, ks] = 0
        design = np.hstack([np.eye(levels)[ks], X[rows]]) * weights[rows, None]
        gains = weights[rows] * residuals[rows, ks]
        dual = optimize.linprog(
            -gains / max(np.abs(gains).max(), 1e-300),
            A_eq=design.T,
            b_eq=-np.concatenate([far.sum(axis=0), far.sum(axis=1) @ X]),
            bounds=np.column_stack([taus[ks] - 1, taus[ks]]),
        )
        if dual.success:
            return max(gains @ (signs[rows, ks] - dual.x) / objective, 0.0)
    return np.inf


def smoothed_distance(X, y, taus, bandwidth, answer, weights=None) -> float:
    """How far the slopes lie from the optimum under the logistic kernel, in standard errors."""
    levels, errors = len(taus), slope_errors(X, taus)
    weights = np.ones(len(y)) if weights is None else weights

    def scaled_residuals(at):
        return ((y - X @ at[levels:])[:, None] - at[:levels]) / bandwidth

    def loss(at):
        u = scaled_residuals(at)
        return weights @ (taus * u + np.logaddexp(0, -u)).sum(axis=1)

    best = answer
    for _ in range(100):
        below = special.expit(-scaled_residuals(best))
        score = weights[:, None] * (taus - below)
        density = weights[:, None] * below * (1 - below) / bandwidth
        cross = density.T @ X
        slopes_block = (X.T * density.sum(axis=1)) @ X
        hessian = np.block([[np.diag(density.sum(axis=0)), cross], [cross.T, slopes_block]])
        descent = np.concatenate([score.sum(axis=0), score.sum(axis=1) @ X])
        step = np.linalg.lstsq(hessian, descent)[0]
        if descent @ step < 1e-8 * weights.mean():
            return np.abs(((best + step - answer)[levels:]) / errors).max()
        ceiling = loss(best) * (1 + 1e-13)
        while loss(best + step) > ceiling:
            step /= 2
        best = best + step
    return np.inf
