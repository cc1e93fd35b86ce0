"""From a solution to its rows' influences and its sandwich, on the host."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from jaxqr.core.numerics import Array, eager, namespace
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.estimation.sampling import Sampling
from jaxqr.estimation.solution import Solution, Staged
from jaxqr.estimation.staging import Coordinates
from jaxqr.inference.induced.censored import censored_influences
from jaxqr.inference.induced.effects import effects_influences
from jaxqr.inference.induced.influences import quantile_influences
from jaxqr.inference.leverage import Regressors, absorbed_by_clusters
from jaxqr.inference.sandwich import Influences, Sandwich, sandwich
from jaxqr.runtime.blas import quietly
from jaxqr.runtime.limits import check_size
from jaxqr.runtime.triangular import triangular_factor
from jaxqr.weighting.steps import LeftOut, pull_back

# With so many columns that are 0 in all but this share of the rows, sparse products are faster.
_MANY_SPARSE, _SPARSE_SHARE = 100, 0.05


def residual_df(solution: Solution) -> int:
    """Rows less parameters, clusters less one, or what a design leaves."""
    problem = solution.problem
    spare, sampling = solution.rows - problem.X.shape[1] - problem.intercept, problem.sampling
    if sampling.df is not None:
        return min(int(sampling.df), spare)
    return spare if sampling.clusters is None else int(sampling.clusters.max())


def traced_sandwich(problem: Problem, fit: Estimate) -> Sandwich:
    """For independent rows. The intercepts are those at the weighted mean of x."""
    centred = problem.X - (fit.weights @ problem.X)[None] * problem.intercept
    intercepts, slopes = problem.split(fit.coefficients)
    moved = problem.join(intercepts + slopes @ (fit.weights @ problem.X), slopes)
    own = quantile_influences(replace(problem, X=centred), fit._replace(coefficients=moved))
    spare = (fit.weights > 0).sum() - problem.X.shape[1] - problem.intercept
    return sandwich(through_weighting(own, problem, fit), Sampling(), spare)


def through_weighting(influences: Influences, problem: Problem, fit: Estimate) -> Influences:
    """From influences in the fitted weights to those in the sample's own."""
    if not problem.steps:
        return influences
    left_out = LeftOut(next(iter(problem.sampling.cluster_sets), None))
    rows, noise = pull_back(problem.steps, fit.steps, problem.weights, influences.rows, left_out)
    noise = namespace(noise).concatenate([influences.noise, noise])
    return Influences(rows, noise, influences.density_df)


class Linearisation:
    """Its coefficients are the fit's, with the intercepts at the weighted mean of x.

    Beside effects they are the slopes alone.
    """

    def __init__(self, solution: Solution) -> None:
        self._solution, self._problem, self._fit = solution, solution.problem, solution.estimate

    def loadings(self) -> np.ndarray:
        """The fit's coefficients, by those of the sandwich."""
        problem, size = self._problem, len(self._fit.coefficients)
        if problem.factor is not None:
            return np.eye(size)[:, len(problem.taus) * problem.composite :]
        centre = self._fit.weights @ problem.X * problem.intercept
        return Coordinates(centre, None, 0.0).to_user(problem, np.eye(size)).T

    def influences(self, clusters: list[np.ndarray] | None = None) -> Influences:
        """In the fitted weights. `clusters` are the sets by which they will be summed."""
        problem, size = self._problem, len(self._fit.coefficients)
        check_size(len(problem.y), size, "the sandwich", "fit fewer levels at a time")
        with quietly(problem.X):
            if problem.observed is not None:
                staged, fit, coordinates = self._unpadded
                return censored_influences(staged, fit, self._solution.stages, coordinates.rotation)
            if problem.factor is None:
                staged, fit, coordinates = self.conditioned
                only_summed = problem.sampling.is_simple and not problem.steps
                return quantile_influences(staged, fit, coordinates.rotation, only_summed)
            sets = problem.sampling.cluster_sets if clusters is None else clusters
            return effects_influences(problem, self._solution.absorbed, sets)

    @property
    def sandwich(self) -> Sandwich:
        return self._sandwiches[0]

    @property
    def variance_ratio(self) -> np.ndarray:
        """Each of the fit's variances, over what it would be without the auxiliary information."""
        aided, unaided = (each.covariance.diagonal() for each in self._sandwiches)
        with np.errstate(all="ignore"):
            ratios = aided / unaided
        return np.pad(ratios, (len(self._fit.coefficients) - len(ratios), 0), constant_values=1)

    @cached_property
    def _sandwiches(self) -> list[Sandwich]:
        own, problem, fit = self.influences(), self._problem, self._fit
        with quietly(problem.X):
            found = [self._sandwich(through_weighting(own, problem, fit), problem.sampling)]
            if aid := self._solution.aid:
                factors = np.nan_to_num(aid.before / aid.before.sum() / fit.weights)
                unaided = through_weighting(
                    own._replace(rows=own.rows * factors[:, None]),
                    replace(problem, steps=problem.steps[:-1]),
                    fit._replace(steps=fit.steps[:-1]),
                )
                found.append(self._sandwich(unaided, problem.sampling))
        return found

    def _sandwich(self, influences: Influences, sampling: Sampling) -> Sandwich:
        regressors = self._regressors(at_origin=False) if sampling.cluster_sets else None
        return sandwich(influences, sampling, max(residual_df(self._solution), 1), regressors)

    def outside_noise(self) -> np.ndarray:
        """A root of the covariance that outside estimates add to the fit's coefficients."""
        problem = self._problem
        if not problem.steps:
            return np.zeros((0, len(self._fit.coefficients)))
        own = self.influences()
        with quietly(problem.X):
            noise = through_weighting(own._replace(noise=own.noise[:0]), problem, self._fit).noise
        return noise @ self.loadings().T

    def excess_in_draws(self, drawn_as: list[Sampling]) -> np.ndarray:
        """Each variance where the draws add up those of some other designs, over the right one."""
        problem, loadings = self._problem, self.loadings()
        with quietly(problem.X):
            own = through_weighting(self.influences(), problem, self._fit)
            silent = own._replace(noise=own.noise[:0])
            parts = [self._sandwich(silent, each).covariance for each in drawn_as]
            drawn = sum(parts, own.noise.T @ own.noise)
            right = self.sandwich.covariance
            ratios = np.sum(loadings @ drawn * loadings, 1) / np.sum(loadings @ right * loadings, 1)
        return np.where(ratios > 0, ratios, 1)

    @cached_property
    def unsupported(self) -> np.ndarray:
        """Which of the fit's coefficients the clusters cannot show to vary."""
        sampling, size = self._problem.sampling, len(self._fit.coefficients)
        if sampling.replicates is not None and np.allclose(
            sampling.replicates, sampling.replicates[0]
        ):
            return np.ones(size, bool)
        if not (sampling.cluster_sets and self._problem.X.shape[1] + self._problem.intercept):
            return np.zeros(size, bool)
        with quietly(self._problem.X):
            found = absorbed_by_clusters(self._regressors(at_origin=True), sampling.cluster_sets)
        return np.pad(found, (size - len(found), 0))

    def _regressors(self, at_origin: bool) -> Regressors:
        problem, weights, (n, p) = self._problem, self._fit.weights, self._problem.X.shape
        slopes = np.tile(np.arange(p), (len(problem.taus), 1))
        if problem.factor is not None:
            _, _, _, panel, lines, order, rotation = self._solution.absorbed
            X = eager.put(np.zeros((n, p)), order, panel.groups.centred(panel.X, panel.weights).T)
            return Regressors(X, False, weights, rotation.T, slopes[: len(lines)].ravel())
        staged, _, (centre, turned, _) = self.conditioned
        rotation = np.eye(p) if turned is None else turned
        columns = problem.join(np.zeros(len(slopes), int), slopes + problem.intercept)
        if not problem.intercept:
            return Regressors(staged.X, False, weights, rotation.T, columns)
        x = -centre @ rotation if at_origin else weights @ staged.X
        combinations = np.block([[1, np.zeros(p)], [x[:, None], rotation.T]])
        return Regressors(staged.X, True, weights, combinations, columns)

    @cached_property
    def conditioned(self) -> Staged:
        """Well conditioned and without padding; and sparse, where most columns are dummies."""
        problem, fit, n = self._problem, self._fit, len(self._problem.y)
        if problem.X.shape[1] >= _MANY_SPARSE:
            dense = np.count_nonzero(problem.X, axis=0) > _SPARSE_SHARE * n
            if (~dense).sum() >= max(_MANY_SPARSE, dense.sum()):
                X, coordinates = _sparse(problem, dense)
                coefficients = coordinates.to_solver(problem, fit.coefficients)
                return Staged(
                    replace(problem, X=X), fit._replace(coefficients=coefficients), coordinates
                )
        return self._unpadded

    @property
    def _unpadded(self) -> Staged:
        problem, fit, n = self._problem, self._fit, len(self._problem.y)
        staged, found, coordinates = self._solution.staged
        rows = replace(problem, X=staged.X[:n], y=staged.y[:n])
        return Staged(rows, fit._replace(coefficients=found.coefficients), coordinates)


def _sparse(problem: Problem, dense: np.ndarray) -> tuple[Array, Coordinates]:
    """Only the `dense` columns are centred and made orthogonal, so the others keep their zeros."""
    from scipy import sparse

    block, rotation = problem.X[:, dense], np.eye(len(dense))
    centre = eager.put(np.zeros(len(dense)), dense, block.mean(axis=0) * problem.intercept)
    block = block - centre[dense]
    if dense.any():
        rotation[np.ix_(dense, dense)] = np.linalg.inv(triangular_factor(block, False))
    block = block @ rotation[np.ix_(dense, dense)]
    X = sparse.hstack([sparse.csc_array(block), sparse.csr_array(problem.X)[:, ~dense]], "csc")
    order = np.argsort(np.argsort(~dense, kind="stable"))
    return sparse.csr_array(X[:, order]), Coordinates(centre, rotation, 0.0)
