import pickle

import numpy as np
import pytest
from scipy import optimize, stats

import jaxqr
from jaxqr import JaxqrError, cqr, rq
from jaxqr.inference.efficiency import best_weights

TAUS = np.arange(1, 20) / 20
GAMMA = np.minimum.outer(TAUS, TAUS) - np.outer(TAUS, TAUS)


def sample(law, n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2))
    return X, X @ [1, 2] + law.rvs(n, random_state=rng)


def variance(weights, law):
    return weights @ GAMMA @ weights / (weights @ law.pdf(law.ppf(TAUS))) ** 2


def test_the_best_weights_solve_the_quadratic_program():
    root = np.linalg.cholesky(GAMMA)
    for densities in np.random.default_rng(0).lognormal(size=(20, 19)):
        expected = optimize.nnls(root.T, np.linalg.solve(root, densities))[0]
        np.testing.assert_allclose(
            best_weights(TAUS, densities), expected / expected.sum(), atol=1e-9
        )


@pytest.mark.parametrize("law", [stats.lognorm(1), stats.laplace(), stats.norm(), stats.cauchy()])
def test_optimal_weights_and_their_errors_come_near_the_theorys(law):
    fit = cqr(*sample(law, 20_000), level_weights="optimal")
    least = variance(best_weights(TAUS, law.pdf(law.ppf(TAUS))), law)
    assert variance(fit.level_weights.to_numpy(), law) < 1.1 * least
    np.testing.assert_allclose(fit.bse, np.sqrt(least / 20_000), rtol=0.15)


@pytest.mark.parametrize("bandwidth", [0, 0.1])
def test_one_level_alone_is_its_quantile_regression(bandwidth):
    X, y = sample(stats.t(3), 3000)
    fit = cqr(X, y, [0.7, 0.2, 0.5], bandwidth=bandwidth, level_weights=[0, 5, 0])
    single = rq(X, y, 0.2, bandwidth=bandwidth)
    assert fit.level_weights.to_dict() == {0.2: 1, 0.5: 0, 0.7: 0}
    np.testing.assert_allclose(fit.params, single.params[1:], rtol=1e-7)
    np.testing.assert_allclose(fit.bse, single.bse[1:], rtol=0.15)
    np.testing.assert_allclose(
        fit.bootstrap(5).estimates,
        single.bootstrap(5).estimates.iloc[:, 1:],
        atol=0.01 * single.bse.iloc[1:].min(),
    )
    assert fit.intercepts[0.7] == pytest.approx(np.quantile(fit.resid, 0.7), abs=0.01)
    assert fit.prsquared == pytest.approx(single.prsquared, abs=1e-3)


def test_equal_weights_change_nothing_and_others_are_reported_and_stored():
    X, y = sample(stats.lognorm(1), 300)
    plain, equal = cqr(X, y, 5), cqr(X, y, 5, level_weights=[3] * 5)
    np.testing.assert_allclose(equal.tidy().estimate, plain.tidy().estimate, rtol=1e-8)
    np.testing.assert_allclose(equal.tidy().std_error, plain.tidy().std_error, rtol=0.01)
    fit = pickle.loads(pickle.dumps(cqr(X, y, 3, level_weights=[3, 1, 0])))
    assert "0.75 at 0.25, 0.25 at 0.5" in str(fit.summary())
    assert "weighted levels" in str(jaxqr.table([fit]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level_weights": [1, 2, 3]}, "3 numbers for 19 levels"),
        ({"levels": 2, "level_weights": [1, -1]}, "not negative"),
        ({"levels": 2, "level_weights": [0, 0]}, "not all zero"),
        ({"level_weights": "best"}, "'optimal'"),
        ({"level_weights": "optimal", "weights": np.arange(100) < 20}, "not 20"),
        ({"level_weights": "optimal", "formula": "zeros ~ x"}, "many residuals are equal"),
    ],
)
def test_refusals(options, message):
    X, y = sample(stats.norm(), 100)
    rows = {"x": X[:, 0], "y": y, "zeros": 1.0 * (X[:, 1] > 1)}
    with pytest.raises(JaxqrError, match=message):
        cqr(**({"formula": "y ~ x", "data": rows} | options))
