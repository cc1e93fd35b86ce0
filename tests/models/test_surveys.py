"""Strata, two-way clusters and replicate weights, against R's survey and against identities."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jaxqr import JaxqrError, KnownMeans, ReplicateWeights, cqr, rq
from jaxqr.estimation.resamples import draw_weights
from jaxqr.estimation.sampling import covariance_of_sum, two_way

R = json.loads((Path(__file__).parents[1] / "reference/survey.json").read_text())
ROWS = pd.DataFrame(R["rows"])
DESIGN = {"weights": "w", "strata": "stratum", "cluster": "psu"}
SETTINGS = {
    "JK1": {},
    "JKn": {"rscales": R["JKn"]["rscales"], "mse": True},
    "BRR": {},
    "Fay": {"rho": 0.3, "mse": True},
    "bootstrap": {},
}
FAY = np.array(R["Fay"]["factors"]) * ROWS.w.to_numpy()[:, None]


def replicated(weights=FAY, kind="Fay", **options):
    published = ReplicateWeights(weights, kind, **SETTINGS[kind])
    return rq("y ~ x", ROWS, 0.3, "w", replicate_weights=published, **options)


@pytest.mark.parametrize("kind", SETTINGS)
@pytest.mark.parametrize("combined", [True, False])
def test_replicate_errors_are_those_of_r(kind, combined):
    fit = replicated(np.array(R[kind]["factors"]) * ROWS.w.to_numpy()[:, None] ** combined, kind)
    assert_allclose(fit.cov_params(), R[kind]["cov"], rtol=1e-6)
    assert fit.df_resid == R[kind]["df"][0]
    assert ((fit.df >= 1) & (fit.df.round(9) <= fit.df_resid / 2)).all()


def test_replicates_by_pattern_lose_the_rows_that_the_model_loses():
    data = ROWS.join(pd.DataFrame(FAY).add_prefix("w"))[
        ["y", "x", "w", *(f"w{r}" for r in range(8))]
    ]
    published = ReplicateWeights("w*", "Fay", rho=0.3)
    gappy = data.assign(x=data.x.mask(data.index < 3))
    fits = [rq("y ~ .", d, weights="w", replicate_weights=published) for d in (gappy, data[3:])]
    assert list(fits[0].params.index) == ["Intercept", "x"]
    assert_allclose(pickle.loads(pickle.dumps(fits[0])).bse, fits[1].bse)
    assert "8 sets of replicate weights" in str(fits[0].summary())


def test_each_replicate_is_calibrated_afresh_and_outside_noise_is_added():
    exact = KnownMeans({"y": 1.0})
    fit = replicated(aux=exact)
    refits = np.array([rq("y ~ x", ROWS, 0.3, column, exact).params for column in FAY.T])
    moves = refits - fit.params.to_numpy()
    assert_allclose(fit.cov_params(), moves.T @ moves / (8 * 0.7**2), rtol=1e-6)
    noisy = replicated(aux=KnownMeans({"y": 1.0}, se={"y": 0.5}, nobs=500, includes_sample=True))
    assert noisy.bse["Intercept"] ** 2 - fit.bse["Intercept"] ** 2 == pytest.approx(0.25, rel=0.5)


def test_the_variance_of_a_total_is_rs_by_formula_by_half_samples_and_by_resampling():
    values = ROWS[["x", "y"]].to_numpy() * ROWS.w.to_numpy()[:, None]
    stratified = rq("y ~ x", ROWS, **DESIGN).problem
    for problem in (stratified, replicated().problem):
        found = covariance_of_sum(values, problem.sampling)
        assert_allclose(found, R["total_cov"])
    factors = (
        draw_weights(
            stratified.weights, stratified.sampling, np.uint64(0), np.arange(4000), "pairs"
        ).T
        / stratified.weights
    )
    assert_allclose(np.var(factors @ values, axis=0), np.diag(R["total_cov"]), rtol=0.08)


def test_strata_remove_what_varies_between_them():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"stratum": np.arange(2000) % 20, "x": rng.normal(size=2000)})
    data["y"] = data.x + data.stratum + rng.normal(size=2000)
    stratified = rq("y ~ x", data, strata="stratum")
    # The median's variance is that of the strata near it, over the squared density of 1/20.
    below = np.array([np.mean(rng.normal(h, size=20_000) < 9.5) for h in range(20)])
    expected = 20 * np.sqrt(np.mean(below * (1 - below)) / 2000)
    drawn = [stratified.bootstrap(scheme=scheme).bse for scheme in ("pairs", "exponential")]
    for errors in (stratified.bse, *drawn):
        assert errors["Intercept"] == pytest.approx(expected, rel=0.3)
    assert rq("y ~ x", data).bse["Intercept"] > 2 * expected


def test_shares_that_the_strata_fix_are_not_tested():
    shares = KnownMeans({"stratum": dict.fromkeys(range(1, 8), 1 / 7), "y": 1.0})
    assert rq("y ~ x", ROWS, strata="stratum", aux=shares).aux_test.df == 1


def test_two_way_clusters_add_up_and_nested_ones_give_the_coarser():
    first, second, cells = np.array([[3.0, 1], [1, 4]]), np.diag([2.0, 5]), np.eye(2)
    assert_allclose(two_way(first, second, cells), first + second - cells)
    assert np.linalg.eigvalsh(two_way(first, second, 9 * cells))[0] > 0

    rng = np.random.default_rng(1)
    firm, year = np.indices((40, 30)).reshape(2, -1)
    x = rng.normal(size=40)[firm] + rng.normal(size=30)[year]
    y = x + rng.normal(size=40)[firm] + rng.normal(size=30)[year] + rng.normal(size=1200)
    a, b, ab = (rq(x, y, cluster=each).bse ** 2 for each in (firm, year, np.arange(1200)))
    assert_allclose(rq(x, y, cluster=[firm, year]).bse ** 2, a + b - ab)
    both = cqr(x, y, 5, cluster=[firm, year])
    assert both.df_resid == 29
    assert_allclose(both.bootstrap().bse, both.bse, rtol=0.25)
    nested = cqr(x, y, 5, cluster=[firm, firm // 2])
    assert_allclose(nested.bse, cqr(x, y, 5, cluster=firm // 2).bse)


REFUSED = {
    "stratum 1 of 'stratum' has a single cluster": lambda: rq("y ~ x", ROWS[8:], **DESIGN),
    r"stratum \(1, 1\) of 'stratum and psu'": lambda: rq(
        "y ~ x", ROWS[7:], strata=["stratum", "psu"]
    ),
    "has a single row": lambda: rq("y ~ x", ROWS[15:], strata="stratum"),
    "cluster has 3 columns": lambda: rq("y ~ x", ROWS, cluster=["psu", "stratum", "ill"]),
    "would ignore the survey": lambda: rq("y ~ x", ROWS, strata="stratum", se="nid"),
    "need the method that made them": lambda: rq("y ~ x", ROWS, replicate_weights=FAY),
    "already hold the strata": lambda: replicated(strata="stratum"),
    "vary 0.49 times as much as BRR": lambda: replicated(kind="BRR"),
    "Fay replicates need rho": lambda: ReplicateWeights(FAY, "Fay"),
    "'replicate 1' is inf": lambda: replicated(FAY * np.inf),
    "do not average to the fit's weights": lambda: replicated(
        FAY * ROWS.w.to_numpy()[:, None] ** 3
    ),
    "no column matches": lambda: replicated("rep*"),
    "resampling would ignore the design": lambda: replicated().bootstrap(),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_designs_are_refused_by_name(message):
    with pytest.raises(JaxqrError, match=message):
        REFUSED[message]()


def test_strata_may_be_the_combinations_of_columns():
    rows = ROWS.assign(psu=ROWS.psu.mask(ROWS.index == 3))
    combined = rq("y ~ x", rows.assign(both=2 * rows.stratum + rows.psu), strata="both")
    assert_allclose(rq("y ~ x", rows, strata=["stratum", "psu"]).bse, combined.bse)


def test_negative_replicate_weights_go_through_the_sandwich():
    # Fay's factor −0.3 takes each half-sample's change 1.3 / 0.7 times as far as 0.3 does.
    factors = 1 + (np.array(R["Fay"]["factors"]) - 1) * 1.3 / 0.7
    published = ReplicateWeights(factors, "other", scale=1 / (factors.shape[1] * 1.3**2), mse=True)
    fit = rq("y ~ x", ROWS, 0.3, "w", replicate_weights=published)
    assert fit.se == "sandwich"
    assert_allclose(fit.bse, replicated(se="sandwich").bse)
    with pytest.raises(JaxqrError, match="replicate weights are negative"):
        rq("y ~ x", ROWS, 0.3, "w", replicate_weights=published, se="replicate")


def test_the_sandwich_finds_the_clusters_behind_a_jackknife():
    clusters = 2 * ROWS.stratum + ROWS.psu
    jackknife = replicated(R["JK1"]["factors"], "JK1", se="sandwich")
    clustered = rq("y ~ x", ROWS, 0.3, "w", cluster=clusters)
    assert_allclose(jackknife.bse, clustered.bse, rtol=0.1)
    assert_allclose(jackknife.df.x, clustered.df.x)


def test_units_that_a_paired_jackknife_only_doubles_are_not_one_cluster():
    factors = 1 + np.eye(7)[ROWS.stratum - 1] * (2 * ROWS.psu.to_numpy()[:, None] - 3)
    fit = rq(
        "y ~ x", ROWS, 0.3, "w", se="sandwich", replicate_weights=ReplicateWeights(factors, "JK2")
    )
    assert_allclose(fit.bse, rq("y ~ x", ROWS, 0.3, **DESIGN).bse, rtol=0.15)


def test_a_jackknife_of_single_rows_defaults_to_the_sandwich():
    rows = ROWS[:60]
    jackknife = ReplicateWeights((1 - np.eye(60)) * 60 / 59, "JK1")
    fit = rq("y ~ x", rows, replicate_weights=jackknife)
    assert fit.se == "sandwich"
    assert_allclose(fit.bse, rq("y ~ x", rows).bse, rtol=0.03)
    assert "erratic" in str(fit.summary())
    for se in ("replicate", "boot"):
        assert rq("y ~ x", rows, replicate_weights=jackknife, se=se).se == "replicate"


@pytest.mark.parametrize("cluster", ["psu", None])
def test_a_subpopulation_keeps_its_units_however_the_rows_leave(cluster):
    inside = ~(ROWS.stratum.isin([1, 2, 5]) & (ROWS.psu == 1)) & (ROWS.stratum != 7)
    design = DESIGN | {"cluster": cluster}
    fits = [
        rq("y ~ x", ROWS.assign(w=ROWS.w * inside), **design),
        rq("y ~ x", ROWS.assign(y=ROWS.y.where(inside)), **design),
        rq("y ~ x", ROWS.assign(inside=inside), subset="inside", **design),
        rq(ROWS.x, ROWS.y, subset=inside, **{key: ROWS.get(name) for key, name in design.items()}),
    ]
    for fit in fits[1:]:
        assert_allclose(fit.bse, fits[0].bse)
    assert f"{(~inside).sum()} outside the subset" in fits[2].summary()

    # A total's variance by the textbook's formula, on all units, with zeros outside.
    problem, values = fits[0].problem, (ROWS.w * ROWS.y * inside)
    totals = values.groupby([ROWS.stratum, ROWS.psu if cluster else ROWS.index]).sum()
    expected = (totals.groupby("stratum").var() * totals.groupby("stratum").size()).sum()
    kept = values[inside].to_numpy()[:, None]
    found = covariance_of_sum(kept, problem.sampling)
    assert found[0, 0] == pytest.approx(expected)
    factors = (
        draw_weights(problem.weights, problem.sampling, np.uint64(0), np.arange(4000), "pairs").T
        / problem.weights
    )
    assert np.var(factors @ kept) == pytest.approx(expected, rel=0.08)


def test_a_subpopulations_errors_are_those_of_the_designs_own_replicates():
    inside = ~(ROWS.stratum.isin([1, 2, 5]) & (ROWS.psu == 1))
    jackknife = replicated(R["JKn"]["factors"], "JKn", se="sandwich", subset=inside)
    assert_allclose(rq("y ~ x", ROWS, 0.3, subset=inside, **DESIGN).bse, jackknife.bse, rtol=0.01)


def by_pattern(pattern, weights="w", **strays):
    data = ROWS.join(pd.DataFrame(FAY, columns=[f"w{r}" for r in range(5, 13)])).assign(**strays)
    published = ReplicateWeights(pattern, "Fay", **SETTINGS["Fay"])
    return rq("y ~ x", data, 0.3, weights, replicate_weights=published)


@pytest.mark.parametrize("pattern", ["w*", "w[1-9]", r"^w\d+$"])
def test_patterns_take_what_they_take_in_r(pattern):
    assert_allclose(by_pattern(pattern, ROWS.w).cov_params(), R["Fay"]["cov"], rtol=1e-6)


@pytest.mark.parametrize(
    ("pattern", "strays", "message"),
    [
        ("w*", {"wflag": 1}, "also takes 'wflag'"),
        ("w*", {"w2019": ROWS.w}, "also takes 'w2019'"),
        ("w*", {f"w{r}": FAY[:, r] for r in range(1, 5)} | {"w0": ROWS.w}, "also takes 'w0'"),
        ("w?", {}, "leaves out 'w10'"),
        ("w[", {}, "no regular expression"),
    ],
)
def test_a_pattern_that_is_not_one_whole_series_is_refused(pattern, strays, message):
    with pytest.raises(JaxqrError, match=message):
        by_pattern(pattern, **strays)


def test_scale_and_rscales_mean_what_they_mean_in_r():
    def covariance(kind, **settings):
        published = ReplicateWeights(R["JK1"]["factors"], kind, **settings)
        return rq("y ~ x", ROWS, 0.3, "w", replicate_weights=published).cov_params()

    assert_allclose(covariance("JK1", rscales=0.7), 0.7 * np.array(R["JK1"]["cov"]), rtol=1e-6)
    for kind, settings in [("JK2", {"rscales": 0.5}), ("BRR", {"scale": 0.3})]:
        with pytest.raises(JaxqrError, match="R would ignore yours"):
            covariance(kind, **settings)


@pytest.mark.parametrize("factor", [0.9, 1 / ROWS.w.mean(), 1e6])
@pytest.mark.parametrize("combined", [True, False])
def test_the_scale_of_the_weights_changes_no_replicate_error(factor, combined):
    table = FAY if combined else R["Fay"]["factors"]
    published = ReplicateWeights(table, "Fay", **SETTINGS["Fay"])
    scaled = rq("y ~ x", ROWS, 0.3, ROWS.w * factor, replicate_weights=published, se="sandwich")
    assert_allclose(scaled.bse, replicated(se="sandwich").bse)


def test_a_subpopulation_that_a_replicate_misses_keeps_its_estimates():
    halves = np.array(R["BRR"]["factors"])
    inside = halves[:, 1] == 0
    fit = replicated(halves, "BRR", subset=inside)
    assert_allclose(fit.params, rq("y ~ x", ROWS[inside], 0.3, "w").params)
    assert (fit.se, fit.bse.gt(0).all()) == ("sandwich", True)
    refitted = replicated(halves, "BRR", subset=inside, se="replicate")
    assert "gives no weight to any row" in refitted.tidy().note[0]
    one_cluster = replicated(se="sandwich", subset=(ROWS.stratum == 1) & (ROWS.psu == 1))
    assert "single cluster" in one_cluster.tidy().note[0]
