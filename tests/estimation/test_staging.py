import numpy as np
import pytest

from jaxqr.core.numerics.rows import padded_size
from jaxqr.estimation.problem import Problem
from jaxqr.estimation.staging import stage


def test_few_sizes_and_little_waste():
    assert len({padded_size(n) for n in range(200, 401)}) == 2
    assert all(n <= padded_size(n) <= 1.125 * n for n in range(4097, 10**7, 9973))


@pytest.mark.parametrize("intercept", [True, False])
def test_the_solvers_coordinates_give_the_same_residuals(intercept):
    year = np.arange(1990.0, 2030)
    X = np.column_stack([year, year**2, year**3])
    problem = Problem(X, 1e3 + np.sin(year), np.array([0.2, 0.8]), np.ones(40), intercept=intercept)
    staged, coordinates = stage(problem)
    assert np.linalg.cond(staged.X[:40]) < 1.01
    inner = np.random.default_rng(0).normal(size=6 + 2 * intercept)
    outer = coordinates.to_user(problem, inner)

    def residuals(problem, coefficients):
        intercepts, slopes = problem.split(coefficients)
        return (problem.y - slopes @ problem.X.T - intercepts[:, None])[:, :40]

    np.testing.assert_allclose(residuals(problem, outer), residuals(staged, inner), atol=1e-7)
    np.testing.assert_allclose(coordinates.to_solver(problem, outer), inner, atol=1e-7)
