"""`reweight=`, against logits that SciPy fits, closed forms and finite differences."""

import pickle
from functools import cache

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit

import jaxqr
from jaxqr import JaxqrError, KnownMeans, Missing, Propensity, Weighting, cqr, rq


@cache
def people(n=501):
    rng = np.random.default_rng(0)
    x, z, error = rng.normal(size=(3, n))
    treated = rng.random(n) < expit(z)
    y = x + z + treated + error
    rows = {"y": y, "x": np.where(rng.random(n) < expit(1 + y / 2), x, np.nan), "z": z}
    rows |= {"t": treated, "w": rng.uniform(1, 3, n), "firm": rng.integers(0, 40, n)}
    return pd.DataFrame(rows, index=[f"p{i}" for i in range(n)])


def logit(columns, outcome, weights):
    Z = np.column_stack([np.ones(len(outcome)), *columns])
    found = optimize.root(lambda b: weights * (outcome - expit(Z @ b)) @ Z, 0 * Z[0], tol=1e-13)
    return expit(Z @ found.x)


def shares(weights):
    return weights / weights.sum()


def halves(columns, weights):
    """Half of the population has a positive z."""
    positive = columns["z"] > 0
    return weights / jnp.where(positive, weights @ positive, weights @ ~positive)


def test_complete_rows_get_the_inverse_of_a_weighted_logits_chance():
    rows = people()
    fit, complete = rq("y ~ x", rows, 0.31, "w", reweight=Missing("y + z")), rows.x.notna()
    expected = (rows.w / logit([rows.y, rows.z], complete, rows.w))[complete]
    pd.testing.assert_series_equal(fit.weights, shares(expected), check_names=False)
    assert_allclose(fit.params, rq("y ~ x", rows[complete], 0.31, expected).params)
    assert fit.nobs == len(fit.resid) == len(fit.predict()) == complete.sum()
    arrays = rq(rows[["x"]], rows.y, 0.31, reweight=Missing("y"))
    assert_allclose(arrays.bse, rq("y ~ x", rows, 0.31, reweight=Missing("~ y")).bse)


@pytest.mark.parametrize("target", ["all", "treated"])
def test_propensities_follow_the_step_before_them(target):
    rows, complete = people(), people().x.notna()
    steps = [Missing("y"), Propensity("t ~ z + x", target)]
    fit = rq("y ~ t", rows, reweight=steps)
    first, rows = 1 / logit([rows.y], complete, 1)[complete], rows[complete]
    chance = logit([rows.z, rows.x], rows.t, first)
    second = np.where(rows.t, 1 / chance, 1 / (1 - chance)) * chance ** (target == "treated")
    assert_allclose(fit.weights, shares(first * second))


def test_without_missing_values_nothing_changes_and_a_complete_level_is_no_separation():
    rows = people().dropna()
    fit, plain = rq("y ~ x", rows, 0.31, reweight=Missing("y")), rq("y ~ x", rows, 0.31)
    assert_allclose(fit.bse, plain.bse, rtol=1e-6)
    some = people().assign(x=lambda d: d.x.where(d.t, d.z))
    weights = rq("y ~ x", some, reweight=Missing("t")).weights
    assert weights[some.t].sum() == pytest.approx(some.t.mean())


def test_the_error_of_a_treatment_effect_is_firpos_and_not_that_of_known_weights():
    """z is 0 or 1 and moves y by 3, so each arm's median has the mixture's density."""
    rng, n = np.random.default_rng(0), 200_000
    z = rng.random(n) < 0.5
    t = rng.random(n) < np.where(z, 0.7, 0.3)
    rows = {"y": 3 * z + t + rng.normal(size=n), "t": t, "z": z}
    fit, below = rq("y ~ t", rows, reweight=Propensity("t ~ z")), stats.norm.cdf(1.5)
    theory = np.sqrt(below * (1 - below) * (1 / 0.7 + 1 / 0.3) / n) / stats.norm.pdf(1.5)
    assert fit.bse.iloc[1] == pytest.approx(theory, rel=3 / np.sqrt(fit.df.iloc[1]))
    assert rq("y ~ t", rows, weights=fit.weights.to_numpy()).bse.iloc[1] > 1.8 * theory


def test_a_step_of_ones_own_gives_what_the_built_in_one_does():
    """With one dummy, the logit's chances are the shares of the treated."""

    def by_shares(columns, weights):
        cells = (2 * (columns["z"] > 0) + columns["t"])[:, None] == jnp.arange(4)
        totals = weights @ cells
        return weights * (cells @ (totals.reshape(2, 2).sum(axis=1).repeat(2) / totals))

    steps = Weighting(by_shares), Propensity("t ~ I(z > 0)")
    own, built_in = (cqr("y ~ t", people(), 5, reweight=step) for step in steps)
    assert_allclose(own.weights, built_in.weights)
    assert_allclose(own.bootstrap(20).estimates, built_in.bootstrap(20).estimates, atol=1e-4)
    assert_allclose(own.bse, built_in.bse, rtol=0.02)  # which alone leaves each row out


def test_influences_are_derivatives_through_all_the_steps():
    rows = people()
    steps = [Missing("y"), Propensity("t ~ z"), Weighting(halves)]
    options = {"reweight": steps, "aux": KnownMeans({"x": 0}), "bandwidth": 0.3}
    influence = rq("y ~ t + x", rows, 0.4, "w", **options).influence()
    for label in (rows.x.isna().idxmax(), rows.x.notna().idxmax()):
        up, down = (
            rq(
                "y ~ t + x", rows, 0.4, rows.w * np.exp(by * (rows.index == label)), **options
            ).params
            for by in (0.01, -0.01)
        )
        assert_allclose(influence.loc[label], (up - down) / 0.02, rtol=1e-3)


@pytest.mark.parametrize("scheme", ["pairs", "multiplier"])
def test_draws_agree_with_the_sandwich(scheme):
    steps = [Missing("y"), Propensity("t ~ z")]
    fit = cqr("y ~ t", people(4001).assign(y=lambda d: d.y + 3 * d.z), 9, reweight=steps)
    assert_allclose(fit.bootstrap(400, scheme=scheme).bse, fit.bse, rtol=0.15)


def test_a_function_is_frozen_as_it_was():
    power = 1.0
    fit = rq("y ~ z", people(), reweight=Weighting(lambda c, w: w * c["w"] ** power))
    power = 5.0
    assert_allclose(fit.bse, rq("y ~ z", people(), weights="w").bse)


def test_reports_and_storage(tmp_path):
    fit = rq("y ~ x | firm", people(), reweight=[Missing("y"), Weighting(halves)])
    fit.save(tmp_path / "fit")
    with pytest.raises(JaxqrError, match="trusted=True"):
        jaxqr.load(tmp_path / "fit")
    for copy in (jaxqr.load(tmp_path / "fit", trusted=True), pickle.loads(pickle.dumps(fit))):
        assert str(copy.summary()) == str(fit.summary())
        pd.testing.assert_frame_equal(copy.influence(), fit.influence())
    words = " ".join(fit.summary().split())
    assert f"{people().x.isna().sum()} incomplete ones" in words
    assert f"Effective sample size {1 / (fit.weights**2).sum():.1f}" in words
    assert f"Largest weight {fit.weights.max():.3g}" in words
    plt.close(fit.plot("weights"))


REFUSED = {
    "needs 'x', which is missing in": Missing("y + x"),
    "put Missing first": [Propensity("t ~ x"), Missing("y")],
    "two Missing steps": [Missing("y"), Missing("z")],
    "near 0 of being complete.*chiefly through 'gone'": Missing("y + gone"),
    "near 0 of one of the two treatments.*'z'": Propensity("I(z > 0) ~ z"),
    "near 0 of going untreated": Propensity("t ~ I(t * (firm == 3))", "treated"),
    "near 0 of one of the two": Propensity("I(4 * z + w > 2) ~ z"),
    "must be 1 in some rows and 0": Propensity("firm ~ z"),
    "uses the outcome 'y'": Propensity("t ~ z + y"),
    "reads other rows": Missing("y.cumsum()"),
    "known weights go in weights=": "w",
    "multiply its result by `weights`": Weighting(lambda c, w: c["w"]),
    "negative, not finite": Weighting(lambda c, w: w * c["z"]),
    "a weight a row": Weighting(lambda c, w: w.sum()),
    "write it with jax.numpy": Weighting(lambda c, w: w * np.exp(c["z"])),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    rows = people().assign(gone=lambda d: 1.0 * (d.x.isna() & (d.firm < 3)))
    with pytest.raises(JaxqrError, match=message):
        rq("y ~ x", rows, reweight=REFUSED[message])
