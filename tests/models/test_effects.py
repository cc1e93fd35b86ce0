"""`y ~ x | firm`, and a `C(firm)` of many levels."""

import pickle

import numpy as np
import pandas as pd
import pytest
from oracles import highs, objective
from scipy.stats import norm

import jaxqr
from jaxqr import JaxqrError, cqr, rq
from jaxqr.estimation.effects import solver
from jaxqr.inputs.formula.plan import build


def panel(firms=40, years=5, seed=0):
    rng = np.random.default_rng(seed)
    firm = np.repeat(np.arange(firms), years)
    n, effects = len(firm), 3 * rng.normal(size=firms)[firm]
    x, z = rng.normal(size=n) + effects / 3, rng.normal(size=n)
    columns = {"x": x, "z": z, "y": x + effects + rng.normal(size=n), "level": effects}
    labels = {"firm": [f"f{code:03}" for code in firm], "year": np.arange(n) % years}
    return pd.DataFrame(columns | labels).sample(frac=1, random_state=seed)


ROWS = panel()


def loss(fit, rows, weights=1):
    u = rows.y.to_numpy()[:, None] - pd.DataFrame(fit.predict(rows, rearrange=False)).to_numpy()
    return np.sum((u * (fit.taus - (u < 0))).sum(axis=1) * weights)


def test_60_untidy_panels_reach_the_linear_programs_optimum():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        lengths = [np.full(25, 2), np.full(12, 6), rng.geometric(0.3, 25)][seed % 3]
        firm = rng.permutation(np.repeat(np.arange(len(lengths)), lengths))
        n = len(firm)
        X = [rng.normal(size=(n, 2)), rng.integers(0, 3, (n, 2))][seed % 2]
        signal = X.sum(axis=1) + 100 * rng.normal(size=n)[firm]
        noise = [rng.standard_cauchy(n) ** 3, rng.poisson(1, n), 0, rng.normal(size=n)]
        y, weights = signal + noise[rng.integers(4)], rng.lognormal(0, 2 * (seed % 5 < 2), n)
        taus = np.array([[0.5], [0.02], [0.75], [0.2, 0.5, 0.9]][rng.integers(4)])
        rows = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "firm": firm})
        fit = (cqr if len(taus) > 1 else rq)("y ~ a + b | firm", rows, taus, weights)
        Z = np.column_stack([X, np.eye(len(lengths))[firm, 1:]])
        weights = weights * (lengths[firm] > 1)  # a unit of one row has no say
        best = objective(Z, y, taus, *highs(Z, y, taus, weights), weights)
        assert loss(fit, rows, weights) <= best * (1 + 1e-9) + 1e-12 * weights @ abs(y), seed


@pytest.mark.parametrize(
    ("taus", "years"), [([0.5], 2), ([0.8], 7), ([0.1], 3000), ([0.21, 0.52, 0.93], 5)]
)
def test_the_rows_near_a_subsamples_fit_give_the_fit_of_all(taus, years, monkeypatch):
    rows = panel(60_000 // years, years)
    weights = np.random.default_rng(0).lognormal(0, years in (5, 7), len(rows))
    method, rounds, refit = cqr if len(taus) > 1 else rq, [], solver._refit
    monkeypatch.setattr(solver, "_refit", lambda *given: rounds.append(refit(*given)) or rounds[-1])
    fit = method("y ~ x + z | firm", rows, taus, weights)
    assert rounds[-1].optimal
    monkeypatch.setattr(solver, "_LARGEST_SHARE", 0)
    expected = method("y ~ x + z | firm", rows, taus, weights)
    np.testing.assert_allclose(fit.params, expected.params, atol=1e-7)
    np.testing.assert_allclose(fit.effects, expected.effects, atol=1e-6)
    np.testing.assert_allclose(fit.bse, expected.bse, rtol=1e-6)


def test_units_of_one_row_change_nothing_in_a_composite_fit():
    rng = np.random.default_rng(1)
    lone = pd.DataFrame(rng.normal(size=(150, 3)) * [1, 1e12, 1e3], columns=["x", "z", "y"])
    rows = ROWS.assign(w=rng.uniform(1, 2, len(ROWS)))
    more = pd.concat([rows, lone.assign(firm=lone.index.map("s{}".format), w=3)], ignore_index=True)
    fit, expected = (cqr("y ~ x + z | firm", each, 5, "w") for each in (more, rows))
    np.testing.assert_allclose(fit.params, expected.params, atol=1e-9)
    np.testing.assert_allclose(fit.intercepts, expected.intercepts, atol=1e-9)
    np.testing.assert_allclose(fit.effects[expected.effects.index], expected.effects, atol=1e-9)
    np.testing.assert_allclose(fit.predict()[0.5][200:], lone.y, atol=1e-2)


def test_a_composite_fit_with_dummies_keeps_its_units_of_one_row():
    rows = ROWS.assign(firm=ROWS.firm.where(ROWS.year > 0, ROWS.firm + "s"))
    fit = cqr("y ~ x + C(firm)", rows, 3, bandwidth=0)
    X, y, _ = build("y ~ x + C(firm)", rows)
    assert loss(fit, rows) == pytest.approx(objective(X, y, fit.taus, *highs(X, y, fit.taus)))


def test_the_bar_and_the_dummies_give_the_dense_fit():
    dummies = pd.get_dummies(ROWS.firm, drop_first=True, dtype=float)
    dense = rq(pd.concat([ROWS.x, dummies, ROWS.z], axis=1), ROWS.y, [0.3, 0.5])
    written = rq("y ~ x + C(firm) + z", ROWS, [0.3, 0.5])
    assert list(written.params.index[:3]) == ["Intercept", "x", "C(firm)[T.f001]"]
    np.testing.assert_allclose(written.params, dense.params, atol=1e-8)
    np.testing.assert_allclose(written.bse, dense.bse, rtol=1e-6)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(written)).predict(ROWS), dense.predict())

    fit = rq("y ~ x + z | firm", ROWS, [0.3, 0.5])
    np.testing.assert_allclose(fit.params, dense.params.loc[["x", "z"]], atol=1e-8)
    expected = dense.params.loc[dummies.columns] + dense.intercepts
    np.testing.assert_allclose(fit.effects.loc[dummies.columns], expected, atol=1e-8)
    np.testing.assert_allclose(fit.resid, dense.resid, atol=1e-8)
    np.testing.assert_allclose(fit.prsquared, dense.prsquared)


@pytest.mark.parametrize("terms", ["0 + firm + C(year) + x", "0 + C(year) + firm", "x * firm"])
def test_any_coding_of_a_large_factor_is_kept(terms):
    fit = rq(f"y ~ {terms}", ROWS, 0.3)
    X, y, _ = build(f"y ~ {terms}", ROWS)
    np.testing.assert_array_equal(fit.sample.X, X)
    best = objective(X, y, [0.3], *highs(X, y, [0.3], intercept=fit.problem.intercept))
    assert loss(fit, ROWS) == pytest.approx(best, rel=1e-10)


def test_without_slopes_an_effect_is_its_levels_median():
    rows = panel(30, 4)
    expected = rows.groupby("firm").y.median()
    pd.testing.assert_series_equal(rq("y ~ 1 | firm", rows).effects, expected, check_names=False)


def test_a_fill_value_does_not_move_the_fit_of_a_tiny_panel():
    for seed in range(10):
        rows = panel(3, 5, seed)
        top = rows.index == (rows.y - rows.x - rows.level).idxmax()
        large, huge = (rq("y ~ x | firm", rows.assign(y=rows.y.mask(top, v))) for v in (1e3, 1e20))
        np.testing.assert_allclose(huge.params, large.params, atol=1e-8)


def test_units_origins_and_a_wild_outlier_change_nothing():
    top = ROWS.index == (ROWS.y - ROWS.x - ROWS.level).idxmax()
    moved = ROWS.assign(y=1e-9 * np.where(top, 1e12, ROWS.y), z=ROWS.z + 1e6)
    plain = rq("y ~ x + z | firm", ROWS.assign(y=np.where(top, 1e3, ROWS.y)))
    fit = rq("y ~ x + z | firm", moved)
    np.testing.assert_allclose(1e9 * fit.params, plain.params, atol=1e-8)
    np.testing.assert_allclose(1e9 * fit.bse, plain.bse, rtol=1e-4)


@pytest.mark.parametrize("years", [2, 200])
def test_the_errors_match_the_closed_forms_of_pairs_and_of_long_panels(years):
    """Pairs give a median regression of differences; long panels the usual sandwich."""
    rows = panel(60_000 // years, years)
    information = len(rows) * (1 / 2 if years == 2 else 1)
    expected = 0.5 / norm.pdf(0) / np.sqrt(information)
    np.testing.assert_allclose(rq("y ~ x + z | firm", rows).bse, expected, rtol=0.15)


def test_intervals_cover_in_a_short_panel():
    fits = [rq("y ~ x + z | firm", panel(60, 5, seed), 0.8) for seed in range(100)]
    ends = np.array([fit.conf_int().to_numpy() - [[1], [0]] for fit in fits])
    assert 0.91 <= np.mean((ends[..., 0] < 0) & (ends[..., 1] > 0)) <= 0.995


def test_a_level_beyond_the_units_rows_has_errors_but_no_interval():
    fit = rq("y ~ x + z | firm", panel(80, 4), [0.1, 0.5])
    tidy = fit.tidy().set_index("tau")
    assert (tidy.std_error > 0).all()
    assert tidy.conf_low.isna().tolist() == [True, True, False, False]
    with pytest.raises(JaxqrError, match=r"levels from 0.25 to 0.75 would serve"):
        fit.wald_test("x = 1")
    assert fit.wald_test("x = 1, z = 0", tau=0.5).df == 2


def test_intervals_allow_for_the_bias_where_the_spread_follows_x():
    rng, firm, covered = np.random.default_rng(0), np.arange(4000) // 5, []
    for _ in range(40):
        x = rng.uniform(0, 2, len(firm))
        y = rng.normal(size=800)[firm] + x + (1 + x) * rng.normal(size=len(firm))
        low, high = rq("y ~ x | firm", {"y": y, "x": x, "firm": firm}, 0.8).conf_int().iloc[0]
        covered.append(low < 1 + norm.ppf(0.8) < high)
    assert np.mean(covered) >= 0.9


def test_a_perfect_fit_has_draws_that_all_agree():
    draws = rq("y ~ x | firm", ROWS.assign(y=2 * ROWS.x + ROWS.level)).bootstrap(5)
    np.testing.assert_allclose(draws.estimates, 2)


def test_predictions_reports_and_storage(tmp_path):
    fit = cqr("y ~ x | firm", ROWS, 3)
    new = pd.DataFrame({"x": [2.0, 1.0, np.nan], "firm": ["f007", None, "f001"]})
    expected = fit.intercepts + 2 * fit.params["x"] + fit.effects["f007"]
    np.testing.assert_allclose(fit.predict(new), [expected, 3 * [np.nan], 3 * [np.nan]])
    assert fit.cdf(new[:1], [expected[0.5]]).iloc[0, 0] == pytest.approx(0.5)
    assert fit.effects.mean() == pytest.approx(0, abs=1e-12)
    assert "in 40 clusters" in str(fit.summary())
    assert "40 effects of firm" in str(jaxqr.table([fit]))
    fit.save(tmp_path / "fit")
    loaded = jaxqr.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(loaded.tidy(), fit.tidy())
    pd.testing.assert_frame_equal(loaded.predict(new), fit.predict(new))


def test_the_bootstrap_agrees_with_the_sandwich_and_keeps_a_rare_column():
    fit = rq("y ~ x + z | firm", panel(150, 5))
    np.testing.assert_allclose(fit.bootstrap(100).bse, fit.bse, rtol=0.35)
    rare = ROWS.assign(rare=ROWS.firm.isin(["f000", "f001"]) & (ROWS.year > 2))
    draws = rq("y ~ x + rare | firm", rare).bootstrap(40)
    assert (draws.scheme, draws.failed) == ("exponential", 0)


def test_a_slope_that_one_level_decides_has_no_standard_error():
    rows = ROWS.assign(treated=(ROWS.firm == "f003") & (ROWS.year > 2))
    tidy = rq("y ~ x + treated | firm", rows).tidy()
    assert tidy.std_error.notna().tolist() == [True, False]
    assert "single cluster" in tidy.note[1]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: rq("y ~ x + level | firm", ROWS), "'level' is constant within each level"),
        (lambda: rq("y ~ I(level + z / 1e8) | firm", ROWS), "is constant within each level"),
        (lambda: rq("y ~ I(level + z / 1e8) + C(firm)", ROWS), "is constant within each level"),
        (lambda: rq("y ~ x + I(x + level + z / 1e8) | firm", ROWS), "of 'x' and the effects"),
        (lambda: rq("y ~ x + I(x + level) | firm", ROWS), "of 'x' and the effects of 'firm'"),
        (lambda: rq("y ~ x | firm + year", ROWS), r"C\(year\) \| firm"),
        (lambda: rq("y ~ x | z", ROWS), "too few rows"),
        (lambda: rq("y ~ x | firm", ROWS, se="nid"), "se='nid'"),
        (lambda: rq("y ~ x | firm", ROWS, bandwidth=0.1), "no bandwidth"),
        (lambda: rq("y ~ x | firm", ROWS, penalty="lasso"), "penalty"),
        (lambda: rq("y ~ x | firm", ROWS).predict(ROWS.assign(firm="new")), "level 'new'"),
        (lambda: rq("y ~ x | firm", ROWS).predict(interval=True), "no interval"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(JaxqrError, match=message):
        attempt()
