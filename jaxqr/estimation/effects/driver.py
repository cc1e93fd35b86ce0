"""Fits with effects from the host: preparing the rows once, fitting, and fitting again."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxqr.core.numerics import eager
from jaxqr.core.numerics.noise import draw_seed
from jaxqr.core.status import Status
from jaxqr.estimation.effects.groups import Groups
from jaxqr.estimation.effects.panel import Panel
from jaxqr.estimation.effects.solver import Line, solve_line
from jaxqr.estimation.problem import Draws, Estimate, Problem
from jaxqr.estimation.resamples import draw_weights
from jaxqr.estimation.resampling import gather_draws
from jaxqr.runtime.blas import one_blas_thread
from jaxqr.runtime.triangular import triangular_factor


class Within(NamedTuple):
    """X less its groups' means, with the rows in the order of their groups."""

    X: np.ndarray  # (p, n)
    means: np.ndarray  # (p, G)
    order: np.ndarray
    groups: Groups


class Absorbed(NamedTuple):
    """A fit with effects, as the solver saw it."""

    panel: Panel
    lines: list[Line]  # one for each separate level, or one in all
    order: np.ndarray  # the panel's rows among the user's
    rotation: np.ndarray  # from the lines' slopes to the user's


def within_groups(X: np.ndarray, codes: np.ndarray) -> Within:
    """A column that is constant in a group is exactly 0 there."""
    keys = np.sort(codes.astype(np.int64) * len(codes) + np.arange(len(codes)))
    order, groups = keys % len(codes), Groups.of(np.bincount(codes))
    centred = np.empty(X.shape[::-1])

    def in_block(which: slice) -> tuple[tuple, tuple]:
        part, rows = groups.part(which)
        block = centred[:, rows]
        block[:] = X.take(order[rows], axis=0).T
        first = block[:, part.starts]
        block -= part.by_row(first)
        rest = part.sums(block) / part.sizes
        block -= part.by_row(rest)
        return (), (first + rest,)

    (means,) = eager.in_blocks(in_block, len(groups.sizes), 4 * X.size // len(groups.sizes))[1]
    return Within(centred, means, order, groups)


def solve(problem: Problem, within: Within) -> tuple[Absorbed, Estimate, np.ndarray]:
    """The fit, its estimate, and its effects (lines, G). The problem's X must have full rank.

    Only a composite fit has intercepts, and its effects then have a weighted mean of 0.
    """
    weights, count = problem.weights[within.order], len(problem.taus)
    with np.errstate(all="ignore"), one_blas_thread(problem.X):
        rotation = _whitening(within.X)
        y, level = problem.y[within.order], np.median(problem.y[:: len(weights) // 1024 + 1])
        panel = Panel(rotation.T @ within.X, y - level, weights / weights.mean(), within.groups)
        absorbed = Absorbed(panel, solve_lines(problem, panel), within.order, rotation)
    lines = absorbed.lines
    slopes = np.array([rotation @ line.slopes for line in lines])
    effects = np.array([line.effects for line in lines]) + level - slopes @ within.means
    centre = np.zeros(1)
    if problem.composite:
        centre = effects @ within.groups.sums(weights) / weights.sum()
    intercepts = np.concatenate([line.intercepts for line in lines]) + centre
    estimate = Estimate(
        problem.join(intercepts, slopes),
        problem.weights / problem.weights.sum(),
        np.float64(0),
        lines[0].scale,
        np.resize([line.unique for line in lines], count),
        np.int32(max(line.status for line in lines)),
        None,
    )
    return absorbed, estimate, effects - centre


def solve_lines(problem: Problem, panel: Panel) -> list[Line]:
    return [solve_line(panel, taus) for taus in shared_levels(problem)]


def shared_levels(problem: Problem) -> np.ndarray:
    """A row of levels for each line."""
    return problem.taus[None] if problem.composite else problem.taus[:, None]


def _whitening(X: np.ndarray) -> np.ndarray:
    if not len(X):
        return np.zeros((0, 0))
    return np.linalg.inv(triangular_factor(X.T, False)) * np.sqrt(X.shape[1])


def bootstrap(
    problem: Problem, absorbed: Absorbed, draws: int, seed: int, scheme: str, progress: bool | None
) -> tuple[Draws, str]:
    """As `gather_draws`. Every draw has effects of its own, and leaves any intercepts at 0."""

    def parts(scheme: str) -> Iterator[Draws]:
        for index in np.arange(draws):
            with np.errstate(all="ignore"), one_blas_thread(problem.X):
                weights = draw_weights(problem, draw_seed(np.uint64(seed), index), scheme)
                coefficients, status = _refit(problem, absorbed, weights)
            yield Draws(coefficients[None], np.array([status], np.int32), np.zeros(1, bool))

    return gather_draws(
        parts, draws, len(absorbed.rotation) * len(absorbed.lines), scheme, progress
    )


def _refit(problem: Problem, absorbed: Absorbed, weights: np.ndarray) -> tuple[np.ndarray, Status]:
    panel = absorbed.panel.reweighted(weights[absorbed.order])
    status, slopes = Status.SINGULAR, np.zeros((len(absorbed.lines), len(panel.X)))
    if panel.has_full_rank():
        lines = solve_lines(problem, panel)
        status = max(line.status for line in lines)
        slopes = np.array([absorbed.rotation @ line.slopes for line in lines])
    return eager.void_unless(status == 0, problem.join(0 * problem.taus, slopes)), status
