"""One rule of dependence, at any size of the columns and of y."""

import numpy as np
import pytest
from kinds import EVERY_KIND, UNCHANGED, Change, of_slopes, original, sample
from numpy.testing import assert_allclose

from jaxqr.core.data import as_data
from jaxqr.core.pilot import fit_pilot
from jaxqr.core.solvers.exact import solve_exact
from jaxqr.core.solvers.penalised.fits import solve_exact_l1
from jaxqr.core.solvers.smoothed import solve_smoothed
from jaxqr.core.status import Status

SOME = ["rq", "cqr", "cqr with effects", "rq with dummies", "lasso by bic", "path smoothed"]


@pytest.mark.parametrize("units", [{"x": 1e160}, {"x": 1e-300}, {"y": 1e160}])
@pytest.mark.parametrize("kind", SOME)
def test_a_column_whose_squares_are_out_of_range_is_not_dependent(kind, units):
    ((name, factor),) = units.items()
    fit = EVERY_KIND[kind](sample().assign(**{name: sample()[name] * factor}))
    expected = of_slopes(original(kind).params, UNCHANGED)
    assert_allclose(of_slopes(fit.params, Change(None, units)), expected, atol=1e-6)


@pytest.mark.parametrize("constant", [2e-50, 0, 7e200])
@pytest.mark.parametrize("kind", SOME)
def test_a_constant_y_is_fitted_exactly(kind, constant):
    assert_allclose(EVERY_KIND[kind](sample().assign(y=constant)).predict(), constant, rtol=1e-15)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_core_knows_a_column_that_is_constant_but_for_rounding(dtype):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 200)).astype(dtype)
    total = rng.dirichlet([1, 1, 1], 200).astype(dtype).sum(axis=1)
    assert np.ptp(total) > 0
    for column, status in (total, Status.SINGULAR), (2000 + x * x, Status.OK):
        data = as_data(np.column_stack([x, column]), y, 0.5, None)
        data = data._make(None if part is None else part.astype(dtype) for part in data)
        with np.errstate(all="ignore"):
            start = fit_pilot(data, True)
            assert solve_exact(data, start, True)[0].status == status
            assert solve_smoothed(data, dtype(0.3), start, "logistic", True).status == status
            lasso = solve_exact_l1(data, 1e-3 * data.X.std(axis=0), True)
        assert (lasso.slopes[1] == 0) == (status == Status.SINGULAR)
