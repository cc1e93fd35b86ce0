import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxqr import JaxqrError, core
from jaxqr.core.data import as_data
from jaxqr.core.pilot import fit_pilot
from jaxqr.core.solvers.smoothed import solve_smoothed

RNG = np.random.default_rng(0)
X = np.column_stack([1e4 + RNG.lognormal(size=300), np.arange(300) < 3])
Y = X[:, 0] + RNG.standard_t(3, 300)
KEY, ONES = jax.random.key(0), np.ones(300)


def test_draws_resample_the_units_that_have_weight():
    weights, labels = np.array([2.0, 0, 1, 0, 0, 4]), np.array([70, 70, -3, 5, 5, 9])
    draw = jax.jit(lambda w, cluster: core.bootstrap(lambda w: w, KEY, w, 3000, cluster=cluster))
    for found in jax.device_get([draw(weights, None), draw(weights, labels)]):
        counts = found[:, [0, 2, 5]] / weights[[0, 2, 5]]
        assert found.dtype == jnp.float32
        assert (counts.sum(axis=1) == 3).all()
        assert not found[:, [1, 3, 4]].any()
        np.testing.assert_allclose(np.cov(counts.T), np.eye(3) - 1 / 3, atol=0.06)
    together = np.array(draw(np.ones(6), labels))
    assert (together[:, 0] == together[:, 1]).all()


@pytest.mark.usefixtures("x64")
def test_both_give_the_variance_of_a_mean_under_vmap():
    def variances(key, y):
        def mean(w):
            return {"mean": w @ y / w.sum()}

        drawn, rows = core.bootstrap(mean, key, ONES, 2000), core.influence(mean, ONES)
        return drawn["mean"].var(), (rows["mean"] ** 2).sum()

    ys = np.stack([Y, X[:, 1]])
    drawn, linear = jax.jit(jax.vmap(variances))(jax.random.split(KEY), ys)
    np.testing.assert_allclose(linear, ys.var(axis=1) / 300)
    np.testing.assert_allclose(drawn, linear, rtol=0.12)


@pytest.mark.parametrize(
    ("given", "words"),
    [({"weights": 300}, "each row"), ({"draws": 0}, "draws"), ({"cluster": [1, 2]}, "a label")],
)
def test_bad_arguments(given, words):
    with pytest.raises(JaxqrError, match=words):
        core.bootstrap(jnp.sum, KEY, **{"weights": ONES} | given)


@pytest.mark.usefixtures("x64")
def test_smoothed_draws_as_one_matrix_are_those_of_the_general_solver():
    """At levels that a vmap of the user's own runs over, and with lanes that must fail."""
    taus = np.array([0.3, 0.8])

    @jax.jit
    def draws(X):
        def estimator(w):
            w = w.at[-1].set(jnp.where(w[-1] == 3, -1, jnp.where(w[-1] == 2, jnp.nan, w[-1])))
            return w, jax.vmap(lambda tau: core.fit_smoothed(X, Y, tau, 0.3, w))(taus)

        return core.bootstrap(estimator, KEY, ONES, 60)

    def one_fit(data):
        with np.errstate(all="ignore"):
            return solve_smoothed(data, np.float64(0.3), fit_pilot(data, True), "logistic", True)

    statuses = set()
    for design in X, np.column_stack([X[:, 0], np.arange(300) % 2]):
        weights, found = jax.device_get(draws(design))
        for level, tau in enumerate(taus):
            fits = [one_fit(as_data(design, Y, tau, w)) for w in weights]
            assert found.status[:, level].tolist() == [fit.status for fit in fits]
            slopes = np.array([fit.slopes for fit in fits])
            assert np.nanmax(abs(found.slopes[:, level] - slopes) / np.nanstd(slopes, 0)) < 0.01
            statuses |= set(found.status[:, level])
    assert statuses == {0, core.Status.SINGULAR, core.Status.NOT_FINITE}
    # Without the rare column the matrix settles every lane, and they share their steps.
    assert len(set(found.steps[found.status[:, 0] == 0, 0])) == 1


def _growth(params, x):
    return params * x[:, 0]


def _moments(rows, theta):
    return jnp.stack([rows[1] - theta[0], rows[0][:, 0] * (rows[1] - theta[0])], axis=1)


ESTIMATORS = {
    "exact": lambda X, y, w: core.fit_exact(X, y, 0.4, w).slopes[0],
    "smoothed": lambda X, y, w: core.fit_smoothed(X, y, 0.4, core.default_bandwidth(X, y, w), w)[1][
        0
    ],
    "el": lambda X, y, w: core.el_weights(X[:, 0] + y, w).statistic,
    "profile": lambda X, y, w: core.profile_theta(_moments, (X, y), jnp.zeros(1), w).theta[0],
    "model": lambda X, y, w: core.fit_model(_growth, 0.0, X, y, 0.4, 0.3, w, tolerance=1e-9).params,
    "loss": lambda X, y, w: core.composite_loss(y + X[:, 0], 0.0, 0.4, 0.3, w),
}


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_rows_of_zero_weight_may_hold_nan(name):
    rng = np.random.default_rng(1)
    X, y, weights = rng.normal(size=(40, 1)), rng.normal(size=40), rng.exponential(size=40)
    weights[:3] = 0
    holed_X, holed_y = X.copy(), y.copy()
    holed_X[0], holed_y[1], holed_y[2] = np.nan, np.nan, np.inf
    compiled = jax.jit(jax.value_and_grad(ESTIMATORS[name], (0, 1, 2)))

    def both(*given):
        return jax.device_get(compiled(*given))

    (value, slopes), (expected, clean) = both(holed_X, holed_y, weights), both(X, y, weights)
    assert value == pytest.approx(expected, rel=1e-6)
    for found, wanted in zip(slopes, clean, strict=True):
        np.testing.assert_allclose(found[3:], wanted[3:], atol=1e-6)
        np.testing.assert_allclose(found[:3], 0, atol=1e-15)
    assert np.isnan(both(holed_X, holed_y, weights + 0.1)[0])
