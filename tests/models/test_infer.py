import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxqr
from jaxqr import JaxqrError, core
from jaxqr.runtime import compiled

N = 240
RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": RNG.normal(size=N),
        "firm": RNG.integers(0, 12, N),
        "year": RNG.integers(0, 15, N),
        "region": RNG.choice(["north", "south"], N),
        "w": 1e6 * RNG.uniform(1, 3, N),
        "t": np.arange(N),
        "empty": np.nan,
        "lists": [[1]] * N,
    }
).assign(y=lambda d: 5 + d.x + (1 + d.x**2) ** 0.5 * RNG.normal(size=N) + d.firm % 3)


def least_squares(columns, weights):
    Z = jnp.column_stack([jnp.ones_like(weights), columns["x"]])
    found = jnp.linalg.solve((Z.T * weights) @ Z, (Z.T * weights) @ columns["y"])
    return {"x": found[1], "Intercept": found[0]}


def mean(columns, weights):
    return weights @ columns["y"] / weights.sum()


def median(columns, weights):
    order = jnp.argsort(columns["y"])
    return columns["y"][order][jnp.searchsorted(weights[order].cumsum(), weights.sum() / 2)]


def influences_of_least_squares(w):
    Z = np.column_stack([DATA.x, np.ones(N)])
    bread = np.linalg.inv((Z.T * w) @ Z)
    return pd.DataFrame((Z.T * w * (DATA.y.to_numpy() - Z @ bread @ (Z.T * w) @ DATA.y)).T @ bread)


def clustered(rows, labels):
    totals = rows.groupby(labels).sum().to_numpy()
    return totals.T @ totals * len(totals) / (len(totals) - 1)


def test_least_squares_gets_hc0_and_its_cluster_form():
    rows = influences_of_least_squares(np.ones(N))
    found = jaxqr.infer(least_squares, DATA, se="influence")
    assert list(found.params.index) == ["x", "Intercept"]
    np.testing.assert_allclose(found.params, np.polyfit(DATA.x, DATA.y, 1), rtol=1e-12)
    np.testing.assert_allclose(found.cov_params(), rows.T @ rows, rtol=1e-10)
    assert not jax.config.jax_enable_x64

    rows = influences_of_least_squares(DATA.w.to_numpy())
    found = jaxqr.infer(least_squares, DATA, se="influence", weights="w", cluster="firm")
    np.testing.assert_allclose(found.cov_params(), clustered(rows, DATA.firm), rtol=1e-10)
    assert (found.conf_int().diff(axis=1).conf_high / found.bse >= 2 * 2.2).all()  # t on 11 at most


def test_a_ratio_of_means_and_a_total_get_their_survey_variances():
    def both(columns, w):
        return {"ratio": w @ columns["y"] / (w @ columns["t"]), "total": w @ columns["y"]}

    ratio = DATA.w @ DATA.y / (DATA.w @ DATA.t)
    rows = pd.concat([(DATA.y - ratio * DATA.t) / (DATA.w @ DATA.t), DATA.y], axis=1)
    rows = rows.mul(DATA.w, axis=0)
    within = sum(len(part) * part.cov() for _, part in rows.groupby(DATA.region))
    by_firm = rows.groupby(DATA.firm).sum()
    for design, expected in [
        ({}, (N - 1) * rows.cov()),
        ({"strata": "region"}, within),
        ({"cluster": "firm"}, 12 * by_firm.cov()),
    ]:
        found = jaxqr.infer(both, DATA, weights="w", se="influence", **design)
        np.testing.assert_allclose(found.params, [ratio, DATA.w @ DATA.y])
        np.testing.assert_allclose(found.cov_params(), expected, rtol=1e-9)


@pytest.mark.parametrize(
    "design", [{}, {"cluster": "firm", "strata": "region", "weights": "w"}, {"time": "t"}]
)
def test_the_draws_are_those_of_rq(design):
    """One level's exact intercept is the weighted quantile, and ties are no part of this."""

    def quantile(columns, weights):
        order = jnp.argsort(columns["y"])
        reached = jnp.searchsorted(weights[order].cumsum(), 0.3137 * weights.sum())
        return columns["y"][order][reached]

    own = jaxqr.infer(quantile, DATA, seed=3, **design)
    fit = jaxqr.rq("y ~ 1", DATA, 0.3137, se="boot", seed=3, **design)
    np.testing.assert_allclose(own.uncertainty.draws, fit.uncertainty.draws, atol=1e-6)
    np.testing.assert_allclose(own.conf_int(), fit.conf_int(), atol=0.1 * fit.bse.iloc[0])


def test_a_smoothed_fit_gets_the_errors_of_the_built_in_bootstrap():
    own = jaxqr.infer(lambda c, w: core.fit_smoothed(c["x"], c["y"], 0.7, 0.2, w), DATA)
    fit = jaxqr.rq("y ~ x", DATA, 0.7, bandwidth=0.2, se="boot")
    assert list(own.params.index) == ["intercepts[0]", "slopes[0]"]
    np.testing.assert_allclose(own.params, fit.params, rtol=1e-9)
    np.testing.assert_allclose(own.bse, fit.bse, rtol=1e-3)
    np.testing.assert_allclose(own.conf_int(), fit.conf_int(), atol=0.01 * fit.bse.min())
    assert own.wald_test("slopes = 1").pvalue == pytest.approx(fit.wald_test("x = 1").pvalue, 0.02)
    with pytest.raises(JaxqrError, match="linearly dependent"):
        jaxqr.infer(lambda c, w: core.fit_smoothed(c["x"], c["y"], 0.7, 0.2, w), DATA.assign(x=1))


def test_two_sets_of_clusters_agree_by_both_methods():
    rows = influences_of_least_squares(np.ones(N))
    parts = [clustered(rows, labels) for labels in (DATA.firm, DATA.year, [DATA.firm, DATA.year])]
    expected = np.sqrt(parts[0] + parts[1] - parts[2])[1, 1]
    for se in "boot", "influence":
        found = jaxqr.infer(least_squares, DATA, cluster=["firm", "year"], se=se, draws=2000)
        assert found.bse["Intercept"] == pytest.approx(expected, rel=0.1)


def test_any_data_give_the_same_result():
    holed = DATA.assign(y=DATA.y.mask(DATA.t < 5), x=DATA.x.round().astype("Int64"))
    clean = {"y": holed.y[5:].to_numpy(), "x": jnp.asarray(holed.x[5:].to_numpy(float))}
    expected = jaxqr.infer(least_squares, clean).tidy()

    def in_a_matrix(columns, weights):
        return least_squares({"x": columns["both"][:, 0], "y": columns["both"][:, 1]}, weights)

    def on_a_copy(columns, weights):
        columns["z"] = columns["x"]
        return least_squares({**columns, "x": columns["z"]}, weights)

    for estimator, data in [
        (least_squares, holed.set_axis(np.zeros(N))),
        (least_squares, pl.DataFrame(holed.drop(columns="lists").to_dict("list"), strict=False)),
        (jax.jit(least_squares), holed),
        (on_a_copy, holed),
        (in_a_matrix, {"both": holed[["x", "y"]].astype(float), "other": np.zeros((N, 2, 2))}),
    ]:
        found = jaxqr.infer(estimator, data)
        pd.testing.assert_frame_equal(
            found.tidy().set_index("term").sort_index(), expected.set_index("term").sort_index()
        )
        assert "235; 5 dropped for missing values" in found.summary()


def test_text_can_be_compared_and_missing_values_kept():
    def in_the_north(columns, weights):
        seen = ~jnp.isnan(columns["y"]) & (columns["region"] == "north")
        return mean({"y": jnp.nan_to_num(columns["y"])}, weights * seen)

    holed = DATA.assign(y=DATA.y.mask(DATA.t < 5))
    found = jaxqr.infer(in_the_north, holed, dropna=False)
    assert found.nobs == N
    assert found.params["estimate"] == pytest.approx(holed.y[DATA.region == "north"].mean())


def test_a_closure_is_read_at_each_call_and_compiles_once():
    def scaled(columns, weights):
        return factor * mean(columns, weights) + shift[0]

    factor, shift = 1.0, np.zeros(1)
    first, programs = jaxqr.infer(scaled, DATA), set(compiled._programs)
    factor, shift[0] = 2.0, 7
    second = jaxqr.infer(scaled, DATA)
    assert set(compiled._programs) == programs
    np.testing.assert_allclose(second.conf_int(), 2 * first.conf_int() + 7)


def test_failed_draws_are_counted():
    def fragile(columns, weights):
        return jnp.where(weights[0] > most, jnp.nan, mean(columns, weights)), weights[0]

    most = 9.0
    drawn = jaxqr.infer(fragile, DATA).uncertainty.draws
    most = 1.0
    found = jaxqr.infer(fragile, DATA)
    assert found.failed == (drawn[:, 1] > 1).sum() > 0
    assert found.bse.iloc[0] == pytest.approx(drawn[drawn[:, 1] <= 1, 0].std(ddof=1))
    assert f"{found.failed} failed" in found.summary()
    with pytest.raises(JaxqrError, match="draws failed"):
        jaxqr.infer(lambda c, w: mean(c, w) / (w.min() > 0), DATA)


def test_derivatives_are_refused_for_what_is_exact_or_partly_so():
    def three(columns, weights):
        average, middle = mean(columns, weights), median(columns, weights)
        return {"mean": average, "median": middle, "skew": average - middle}

    found = jaxqr.infer(three, DATA, se="influence")
    notes = found.tidy().set_index("term").note
    assert not notes["mean"]
    assert "is 0" in notes["median"]
    assert "exact" in notes["median"]
    assert "a part of the estimator is exact" in notes["skew"]
    assert found.derive(lambda params: 2 * params["mean"]).bse.iloc[0] == pytest.approx(
        2 * DATA.y.std(ddof=0) / N**0.5
    )


def test_one_treated_cluster_is_refused():
    def effect(columns, w):
        return mean(columns, w * (columns["firm"] == 1)) - mean(columns, w * (columns["firm"] != 1))

    with pytest.raises(JaxqrError, match="a single cluster"):
        jaxqr.infer(effect, DATA, cluster="firm")


@pytest.mark.parametrize(
    ("estimator", "options", "words"),
    [
        (lambda c, w: np.average(c["y"], weights=w), {}, "cannot be traced"),
        (lambda c, w: 1 if mean(c, w) > 0 else 0, {}, "cannot be traced"),
        (lambda c, w: w[c["y"] > 0].sum(), {}, "cannot be traced"),
        (lambda c, w: c["y"].mean(), {}, "ignores its weights"),
        (median, {"se": "influence"}, "derivative in the weights is 0"),
        (lambda c, w: w @ c["yy"], {}, "did you mean 'y'"),
        (lambda c, w: w @ c["region"], {}, "'region' holds"),
        (lambda c, w: w @ c["empty"], {}, "missing value"),
        (lambda c, w: {"a": jnp.log(-w.sum())}, {}, "not finite on the data, for 'a'"),
        (lambda c, w: {"a": "text"}, {}, "real numbers"),
        (lambda c, w: jnp.outer(w, w), {}, "57,600 numbers"),
        (lambda c: 0, {}, "TypeError"),
        (DATA, {}, "first takes a function"),
        (mean, {"se": "sandwich"}, "'boot', 'influence'"),
        (mean, {"draws": 10**9}, "draws must"),
        (mean, {"weights": -DATA.w}, "not negative"),
    ],
)
def test_refusals(estimator, options, words):
    with pytest.raises(JaxqrError, match=words):
        jaxqr.infer(estimator, DATA, **options)


def test_a_table_matches_terms_by_name():
    own = pickle.loads(pickle.dumps(jaxqr.infer(least_squares, DATA)))
    fit = jaxqr.rq("y ~ x", DATA)
    table = jaxqr.table(
        {"mean": own, "median": fit, "twice": fit.derive(lambda p: {"x": 2 * p["x"]})}
    )
    cells = table.to_frame()
    expected = [own.params["x"], fit.params["x"], 2 * fit.params["x"]]
    np.testing.assert_allclose(cells.loc["x"].astype(float), expected, rtol=1e-3)
    assert cells.loc["Method"].tolist() == ["least_squares", "rq, exact", "derived from rq, exact"]
