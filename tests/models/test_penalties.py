import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from oracles import highs_lasso, objective, penalised_objective, smoothed_lasso_miss
from sparse_designs import random_problem, sparse_truth

import jaxqr
from jaxqr import JaxqrError
from jaxqr.core.data import as_data
from jaxqr.core.solvers.penalised.fits import solve_smoothed_l1
from jaxqr.estimation.penalised import choice

KINDS = ["lasso", "adaptive", "scad", "mcp"]


def deviations(X, weights=None):
    return np.sqrt(np.average((X - np.average(X, 0, weights)) ** 2, 0, weights))


def points(path):
    slopes = path.params.drop(index="Intercept", errors="ignore")
    return zip(path.strengths, path.intercepts.to_numpy().T, slopes.to_numpy().T, strict=True)


@pytest.fixture(scope="module")
def frame():
    X, y = sparse_truth(120, 8)
    rng = np.random.default_rng(1)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, g=rng.choice(list("abc"), 120))
    return table.assign(firm=np.arange(120) % 20, year=rng.integers(6, size=120))


FORMULA = "y ~ x0 + x1 + x2 + x3 + x4 + x5 + C(g)"


@pytest.mark.parametrize("bandwidth", [0, 0.3])
def test_paths_are_optimal_on_untidy_problems(bandwidth):
    for seed in range(24):
        X, y, taus, weights, _ = random_problem(seed)
        level = {"levels": taus} if len(taus) > 1 else {"tau": taus[0]}
        if bandwidth and len(taus) > 1:  # whose intercepts are not the smoothed ones
            continue
        path = jaxqr.path(X, y, strengths=5, bandwidth=bandwidth, weights=weights, **level)
        assert path.nonzero.iloc[0] == 0 or not bandwidth
        for strength, b, slopes in points(path):
            l1 = strength * deviations(X, weights)
            if bandwidth:
                miss = smoothed_lasso_miss(X, y, taus, b, slopes, l1, bandwidth, weights)
                assert miss < 1e-6 * max(X.std(axis=0).max(), 1), seed
            else:
                found = penalised_objective(X, y, taus, b, slopes, l1, weights)
                best = highs_lasso(X, y, taus, l1, weights)
                assert found == pytest.approx(best, rel=1e-9, abs=1e-12), seed


@pytest.mark.parametrize(("n", "p", "levels"), [(60, 600, 1), (1500, 12, 1), (150, 60, 9)])
def test_screened_rows_and_columns_change_no_answer(n, p, levels):
    X, y = sparse_truth(n, p)
    path = jaxqr.path(X, y, levels=levels, strengths=8, bandwidth=0)
    for strength, b, slopes in list(points(path))[3::4]:
        l1 = strength * deviations(X)
        found = penalised_objective(X, y, path.taus, b, slopes, l1)
        assert found == pytest.approx(highs_lasso(X, y, path.taus, l1), rel=1e-9)


def test_a_smoothed_composite_fit_has_the_cores_slopes_and_exact_intercepts():
    X, y = sparse_truth(80, 100)
    fit = jaxqr.cqr(X, y, 9, bandwidth=0.2, penalty="lasso", strength=0.05)
    with np.errstate(all="ignore"):
        data, l1 = as_data(X, y, fit.taus, None), 0.05 * deviations(X)
        core = solve_smoothed_l1(data, np.float64(0.2), l1, "logistic", True, None)
    np.testing.assert_allclose(fit.params, core.slopes, atol=1e-5)
    quantiles = np.quantile(y - X @ fit.params, fit.taus - 1e-9, method="inverted_cdf")
    np.testing.assert_allclose(fit.intercepts, quantiles)


def test_whole_level_weights_are_repeated_levels():
    (X, y), counts = sparse_truth(201, 40), [3, 0, 1, 2]
    options = {"penalty": "lasso", "strength": 0.04, "level_weights": counts}
    fit, l1 = jaxqr.cqr(X, y, 4, bandwidth=0, **options), 0.04 * deviations(X)
    taus, intercepts = np.repeat(fit.taus, counts), np.repeat(fit.intercepts, counts)
    found = penalised_objective(X, y, taus, intercepts, fit.params, l1)
    assert found == pytest.approx(highs_lasso(X, y, taus, l1), rel=1e-9)
    assert fit.intercepts[0.4] == pytest.approx(np.quantile(fit.resid, 0.4, method="inverted_cdf"))
    with np.errstate(all="ignore"):
        core = solve_smoothed_l1(
            as_data(X, y, taus, None), np.float64(0.2), l1, "logistic", True, None
        )
    smooth = jaxqr.cqr(X, y, 4, bandwidth=0.2, **options)
    np.testing.assert_allclose(smooth.params, core.slopes, atol=1e-5)
    one = jaxqr.path(X, y, levels=3, level_weights=[0, 0, 1], strengths=[0.1, 0.03], bandwidth=0)
    same = jaxqr.path(X, y, 0.75, strengths=[0.1, 0.03])
    np.testing.assert_allclose(one.cv(2), same.cv(2), atol=1e-9)
    np.testing.assert_allclose(one.bic(), same.bic())


def test_optimal_level_weights_go_to_the_sharp_edge_of_skewed_errors():
    X, y = sparse_truth(400, 20, errors=lambda rng, n: rng.lognormal(size=n))
    fit = jaxqr.cqr(X, y, 9, penalty="adaptive", strength="bic", level_weights="optimal")
    assert fit.selected == ["x1", "x2", "x5"]
    assert fit.level_weights[:0.25].sum() > 0.5
    pd.testing.assert_series_equal(fit.refit().level_weights, fit.level_weights)


def test_the_adaptive_lasso_has_zou_and_yuans_weights():
    X, y = sparse_truth(101, 8)
    fit = jaxqr.rq(X, y, penalty="adaptive", strength=0.01, standardize=False)
    l1 = 0.01 / jaxqr.rq(X, y).params.to_numpy()[1:] ** 2
    np.testing.assert_allclose(fit.l1, l1, rtol=1e-8)
    found = penalised_objective(X, y, [0.5], fit.intercepts, fit.params[1:], l1)
    assert found == pytest.approx(highs_lasso(X, y, [0.5], l1), rel=1e-9)


@pytest.mark.parametrize("penalty", ["scad", "mcp"])
def test_concave_penalties_leave_large_slopes_unshrunk(penalty):
    X, y = sparse_truth(201, 300)
    fit, oracle = jaxqr.rq(X, y, penalty=penalty, strength=0.15), jaxqr.rq(X[:, [0, 1, 4]], y)
    assert fit.selected == ["x1", "x2", "x5"]
    np.testing.assert_allclose(fit.params[fit.params != 0], oracle.params, rtol=1e-9)


@pytest.mark.parametrize("penalty", KINDS)
def test_units_offsets_and_one_huge_y_change_no_choice(penalty):
    X, y = sparse_truth(61, 8)
    y[0], units = 1e3, 10.0 ** np.arange(-8, 8, 2)

    def slopes(X, y):
        return jaxqr.cqr(X, y, 3, penalty=penalty, strength="bic").params.to_numpy()

    plain = slopes(X, y)
    assert plain[[0, 1, 4]].all()
    np.testing.assert_allclose(slopes((X + 50) * units, y * 1e-9) * units * 1e9, plain, rtol=1e-5)
    np.testing.assert_allclose(slopes(X, np.append(1e12, y[1:]) + 1e6), plain, rtol=1e-5)


def test_cross_validation_is_the_loss_of_fits_that_give_a_fold_no_weight():
    (X, y), folds = sparse_truth(60, 20), np.arange(60) % 3
    weights, strengths = 1.0 + np.arange(60) % 4, [0.11, 0.04]
    path = jaxqr.path(X, y, 0.7, strengths=strengths, weights=weights)
    expected = np.zeros(2)
    for out in folds == np.arange(3)[:, None]:
        for place, strength in enumerate(strengths):
            fit = jaxqr.rq(X, y, 0.7, weights * ~out, penalty="lasso", strength=strength)
            expected[place] += objective(X, y, [0.7], fit.intercepts, fit.params[1:], weights * out)
    np.testing.assert_allclose(path.cv(folds)["loss"], expected / weights.sum())
    assert path.select("cv", folds=folds).strength == strengths[expected.argmin()]


@pytest.mark.parametrize("level", [{"tau": 0.5}, {"levels": 3}])
def test_a_fill_value_changes_no_cross_validated_choice(level):
    X, y = sparse_truth(90, 8)
    large, huge = (
        jaxqr.path(X, np.append(first, y[1:]), strengths=12, **level).select("cv")
        for first in (1e3, 1e20)
    )
    assert {"x1", "x2", "x5"} <= set(huge.selected)
    np.testing.assert_allclose(huge.params, large.params, atol=1e-6)


@pytest.mark.parametrize("taus", [[0.3], [0.27, 0.52, 0.77]])
def test_free_effects_that_only_a_fold_informs_are_fitted_to_it(taus):
    (X, y), firm = sparse_truth(84, 5), np.arange(84) // 7
    y, dummies, folds = y + 10.0 * (firm % 5), np.eye(12)[firm], firm % 3
    rows = pd.DataFrame(X).add_prefix("x").assign(y=y, firm=firm)
    level = {"levels": taus} if len(taus) > 1 else {"tau": taus[0]}
    options = {"free": "C(firm)", "strengths": [0.1, 0.02], "bandwidth": 0} | level
    formula, expected = "y ~ x0 + x1 + x2 + x3 + x4 + C(firm)", np.zeros(2)
    for out in folds == np.arange(3)[:, None]:
        path = jaxqr.path(formula, rows[~out], **options)
        for place, strength in enumerate(path.strengths):
            left = y[out] - X[out] @ path.params.loc[rows.columns[:5], strength]
            left = left - path.intercepts[strength].to_numpy()[:, None]
            for own in dummies[out].T[dummies[out].any(axis=0)] > 0:
                # A firm's loss is least where its effect meets one of its residuals.
                gaps = left[:, own] - left[:, own].reshape(-1, 1, 1)
                losses = gaps * (np.array(taus)[:, None] - (gaps < 0))
                expected[place] += losses.sum(axis=(1, 2)).min() / len(taus) / 84
    np.testing.assert_allclose(jaxqr.path(formula, rows, **options).cv(folds)["loss"], expected)


@pytest.mark.parametrize("penalty", KINDS)
@pytest.mark.parametrize("bandwidth", [0, "auto"])
def test_a_column_that_only_rounding_tells_from_free_ones_stays_at_0(frame, penalty, bandwidth):
    shares = np.random.default_rng(0).dirichlet([1, 1, 1], 120)
    rows = frame.assign(total=shares.sum(axis=1), size=frame.firm**2 * (1 + 1e-9 * frame.x7))
    assert rows.total.nunique() > 1
    options = {"penalty": penalty, "strengths": [0.1, 1e-12, 0], "bandwidth": bandwidth}
    path = jaxqr.path("y ~ x0 + total + size + C(firm)", rows, free="C(firm)", **options)
    assert not path.params.loc[["total", "size"]].any(axis=None)
    assert path.params.loc["x0", 0] != 0


def test_without_a_penalty_a_near_copy_stays_at_0(frame):
    rows = frame.assign(copy=frame.x0 + 1e-9 * frame.x7)
    fit = jaxqr.rq("y ~ x0 + x1 + copy", rows, 0.33, penalty="lasso", strength=0)
    np.testing.assert_allclose(fit.params, [*jaxqr.rq("y ~ x0 + x1", rows, 0.33).params, 0])


def test_a_composite_path_on_mostly_zero_y_is_optimal_before_and_after_it_leaves_0():
    X, y = sparse_truth(900, 5)
    y = np.maximum(y - 2, 0)
    path = jaxqr.path(X, y, levels=9, strengths=30)
    last = int((path.nonzero == 0).sum()) - 1
    assert last > 0
    for strength, b, slopes in list(points(path))[last : last + 3]:
        l1 = strength * deviations(X)
        found = penalised_objective(X, y, path.taus, b, slopes, l1)
        assert found == pytest.approx(highs_lasso(X, y, path.taus, l1), rel=1e-9)


def test_folds_side_by_side_give_the_same_losses(monkeypatch):
    def losses():
        return jaxqr.path(*sparse_truth(80, 60), strengths=6, bandwidth=0.3).cv(4)

    in_turn = losses()
    monkeypatch.setattr(choice, "_workers", lambda problem: 3)
    pd.testing.assert_frame_equal(losses(), in_turn)


def test_the_bic_keeps_idle_columns_out_in_the_tail():
    wrong = 0
    for seed in range(12):
        path = jaxqr.path(*sparse_truth(400, 30, seed), 0.95, penalty="adaptive", strengths=12)
        wrong += len(set(path.select("bic").selected) - {"x1", "x2", "x5"})
    assert wrong <= 3  # the textbook's criterion lets in about two in each sample


def test_random_folds_keep_clusters_whole_and_share_out_strata(frame):
    design = {"cluster": "firm", "strata": frame.firm % 4}
    fit = jaxqr.rq(FORMULA, frame, penalty="lasso", strength=0.1, **design)
    folds = pd.Series(choice.random_folds(fit.problem, 5, seed=3))
    assert folds.groupby(frame.firm).nunique().eq(1).all()
    assert pd.crosstab(folds, frame.firm % 4).eq(6).all(axis=None)


def test_auxiliary_information_weights_the_penalised_fit(frame):
    aux = jaxqr.KnownMeans({"x0": 0.2, "y": 0.5})
    fit = jaxqr.cqr(FORMULA, frame, 3, aux=aux, bandwidth=0, penalty="lasso", strength=0.05)
    weights = jaxqr.rq(FORMULA, frame, aux=aux).weights
    same = jaxqr.cqr(FORMULA, frame, 3, weights, bandwidth=0, penalty="lasso", strength=0.05)
    np.testing.assert_allclose(fit.params, same.params, atol=1e-9)
    assert fit.refit().aux_test.statistic == pytest.approx(fit.aux_test.statistic)


def test_free_terms_stay_and_the_refit_is_the_fit_of_the_selected_ones(frame):
    fit = jaxqr.rq(FORMULA, frame, cluster="firm", penalty="adaptive", strength="bic", free="C(g)")
    refit, plain = fit.refit(), jaxqr.rq("y ~ x0 + x1 + x4 + C(g)", frame, cluster="firm")
    pd.testing.assert_frame_equal(refit.tidy(), plain.tidy())
    pd.testing.assert_series_equal(refit.predict(frame[:5]), plain.predict(frame[:5]))
    assert "after selection" in str(refit.summary())
    side_by_side = jaxqr.table([fit, refit]).to_frame()
    assert "x2" not in side_by_side.index
    assert "after selection" in side_by_side.loc["Method"].iloc[1]


def test_there_is_no_naive_inference(frame):
    fit = jaxqr.rq(FORMULA, frame, [0.25, 0.5], penalty="lasso", strength=0.1)
    for ask in (
        lambda: fit.bse, lambda: fit.pvalues, fit.conf_int, fit.cov_params, fit.bootstrap,
        fit.bands, fit.process_test, fit.equal_slopes_test, fit.influence,
        lambda: fit.wald_test("x0 = 0"), lambda: fit.predict(interval=True),
    ):  # fmt: skip
        with pytest.raises(JaxqrError, match=r"refit\(\)"):
            ask()
    assert fit.tidy().std_error.isna().all()
    assert "No standard errors" in str(fit.summary())


def test_fits_and_paths_are_stored(frame, tmp_path):
    path = jaxqr.path(FORMULA, frame, levels=3, strengths=6)
    path.save(tmp_path / "path")
    loaded = jaxqr.load(tmp_path / "path")
    pd.testing.assert_series_equal(loaded.select(0.03).params, path.select(0.03).params)
    for fit in path.select("bic"), path.select("bic").refit():
        stored = pickle.dumps(fit)
        assert b"jaxqr.models" not in stored
        pd.testing.assert_frame_equal(pickle.loads(stored).predict(frame), fit.predict(frame))
        assert str(pickle.loads(stored).summary()) == str(fit.summary())


def test_a_formula_may_be_wider_than_an_unpenalised_one():
    X, y = sparse_truth(50, 2100)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y)
    fit = jaxqr.rq("y ~ .", table, penalty="lasso", strength=0.2)
    arrays = jaxqr.rq(X, y, penalty="lasso", strength=0.2)
    np.testing.assert_allclose(fit.predict(table[:3]), arrays.predict(X[:3]))


def test_the_plot_draws_the_path_and_marks_the_choice(frame):
    fit = jaxqr.path(FORMULA, frame, strengths=8).select("cv", folds=2)
    above, below = fit.plot(terms="x0").axes
    np.testing.assert_allclose(above.lines[0].get_ydata(), fit.path.params.loc["x0"])
    np.testing.assert_allclose(below.lines[0].get_ydata(), fit.path.cv(2)["loss"])
    assert below.lines[-1].get_xdata()[0] == fit.strength
    plt.close("all")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": "ridge"}, "penalty must be"),
        ({"strength": -1}, "strength must be"),
        ({"strength": "aic"}, "strength must be"),
        ({"penalty": None, "strength": 0.1}, "strength= belongs to a penalty"),
        ({"strength": "bic", "folds": 3}, "folds= belongs"),
        ({"free": "x9"}, "x9"),
        ({"free": range(8)}, "nothing to penalise"),
        ({"folds": 1}, "from 2 up"),
        ({"folds": 21, "cluster": "firm"}, "there are 20"),
        ({"folds": np.arange(120) % 3, "cluster": "firm"}, "splits a cluster"),
        ({"cluster": ["firm", "year"]}, "crossed"),
        ({"replicate_weights": jaxqr.ReplicateWeights(1 - np.eye(120), "JK1")}, "replicate"),
    ],
)
def test_bad_options_are_refused_by_name(frame, options, message):
    with pytest.raises(JaxqrError, match=message):
        jaxqr.rq(FORMULA, frame, **({"penalty": "lasso"} | options))
