"""Outside figures as they are published, against R's glm and against the same figures in full."""

import json
import math
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jaxqr import ExternalRegression, JaxqrError, KnownMeans, KnownQuantiles, cqr, rq
from jaxqr.weighting.moments import RegressionMoments

R = json.loads((Path(__file__).parents[1] / "reference/survey.json").read_text())


def people(n, seed):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(3, 1, n), rng.normal(size=n)
    y = x + z + rng.normal(size=n)
    groups = {"sex": rng.choice(["f", "m"], n), "region": rng.choice([1, 2, 3], n)}
    return pd.DataFrame({"x": x, "z": z + x / 2, "y": y, "ill": y > 3, **groups})


SAMPLE, OUTSIDE = people(400, 0), people(8000, 1)
FULL = ExternalRegression.fit("y ~ x + z", OUTSIDE)
ERRORS = pd.Series(np.sqrt(np.diag(FULL.cov)), FULL.coef.index)


def aided(aux, data=SAMPLE):
    return rq("y ~ x + z", data, aux=aux)


def assert_same(first, second, rtol=1e-6):
    first, second = aided(first), aided(second)
    assert_allclose(first.weights, second.weights, rtol=rtol)
    assert_allclose(first.bse, second.bse, rtol=rtol)
    assert first.aux_test.df == second.aux_test.df


@pytest.mark.parametrize(
    ("family", "y"), [("logit", "ill"), ("probit", "ill"), ("poisson", "visits")]
)
def test_a_fitted_family_is_rs(family, y):
    found, n = ExternalRegression.fit(f"{y} ~ x", R["rows"], family=family), len(R["rows"]["x"])
    assert_allclose(found.coef, R[family]["coef"], rtol=1e-6)
    # R's sandwich for a probit has the expected information, and ours the observed.
    rtol = 0.2 if family == "probit" else 1e-6
    expected = np.diag(R[family]["cov"]) * (n - 1) / (n - 2)
    assert_allclose(np.diag(found.cov), expected, rtol=rtol)


def test_rates_fitted_on_a_survey_are_rs():
    design = {"weights": "w", "strata": "stratum", "cluster": "psu"}
    found = ExternalRegression.fit(
        "visits ~ x", R["rows"], family="poisson", exposure="stratum", **design
    )
    assert_allclose(found.coef, R["rates"]["coef"], rtol=1e-6)
    assert_allclose(found.cov * (found.nobs - 2) / found.nobs, R["rates"]["cov"], rtol=1e-6)


def test_a_quantile_regression_fitted_on_a_survey_is_rqs():
    design = {"weights": "w", "strata": "stratum", "cluster": "psu"}
    found = ExternalRegression.fit("y ~ x", R["rows"], family="quantile", tau=0.3, **design)
    expected = rq("y ~ x", R["rows"], 0.3, **design)
    assert_allclose(found.coef, expected.params)
    assert_allclose(found.cov.x.x, expected.bse.x**2)


def test_the_weights_reproduce_a_published_rate_ratio():
    years = np.random.default_rng(0).uniform(1, 9, 400)
    rows = SAMPLE.assign(years=years, events=np.round(years * np.exp(SAMPLE.y / 3 - 1)))
    model = {"family": "poisson", "exposure": "years"}
    ratio = ExternalRegression("events ~ z", {"z": 1.4}, nobs=math.inf, exponentiated=True, **model)
    refit = ExternalRegression.fit("events ~ z", rows, weights=aided(ratio, rows).weights, **model)
    assert refit.coef.z == pytest.approx(math.log(1.4))


@pytest.mark.parametrize("family", ["logit", "probit", "poisson"])
def test_slopes_are_the_moments_derivatives(family):
    Z, moments = np.column_stack([np.ones(400), SAMPLE.z]), RegressionMoments(family)
    data, theta, weights = (Z, Z, SAMPLE.ill.to_numpy(float)), np.array([-1, 0.5]), np.ones(400)
    moves = [moments(data, theta + h) - moments(data, theta - h) for h in 1e-5 * np.eye(2)]
    assert_allclose(moments.slopes(data, theta, weights), (weights @ moves).T / 2e-5, rtol=1e-6)


def test_standard_errors_alone_come_close_to_the_covariance():
    listed = ExternalRegression("y ~ x + z", FULL.coef, se=ERRORS[::-1])
    assert_same(listed, FULL, rtol=0.05)
    assert_same(listed, ExternalRegression("y ~ x + z", FULL.coef, np.diag(ERRORS**2)))


def test_rounding_beside_a_year_does_not_move_the_slopes():
    late, sample = OUTSIDE.assign(x=OUTSIDE.x + 2000), SAMPLE.assign(x=SAMPLE.x + 2000)
    full = ExternalRegression.fit("y ~ x + z", late)
    errors = np.sqrt(np.diag(full.cov)).round(3)
    fit = aided(ExternalRegression("y ~ x + z", full.coef.round(3), se=errors), sample)
    expected = aided(full, sample)
    assert abs(fit.params["x"] - expected.params["x"]) < expected.bse["x"]
    assert fit.aux_test.pvalue > 0.01


def test_one_exact_coefficient_constrains_the_weighted_regression_alone():
    fit = aided(ExternalRegression("y ~ x + z", {"z": 0.95}, nobs=math.inf))
    Z = (
        np.column_stack([np.ones(400), SAMPLE.x, SAMPLE.z])
        * np.sqrt(fit.weights.to_numpy())[:, None]
    )
    assert_allclose(np.linalg.lstsq(Z, SAMPLE.y * np.sqrt(fit.weights))[0], fit.theta)
    assert (fit.theta["z"], fit.aux_test.df, fit.diagnostics.exact) == (0.95, 1, ("z",))


def test_an_odds_ratio_with_its_interval_is_its_logarithm_with_its_error():
    ratio, ends = {"z": math.exp(1.8)}, {"z": np.exp([1.8 - 0.1959964, 1.8 + 0.1959964])}
    printed = ExternalRegression("ill ~ x + z", ratio, ci=ends, family="logit", exponentiated=True)
    assert_same(
        printed, ExternalRegression("ill ~ x + z", {"z": 1.8}, se={"z": 0.1}, family="logit")
    )


def test_a_quantile_regression_of_the_same_model_is_averaged_with_the_sample():
    outside = ExternalRegression.fit("y ~ x + z", OUTSIDE, family="quantile", tau=0.5)
    theirs, ours = rq("y ~ x + z", OUTSIDE), aided(None)
    assert_allclose(outside.coef, theirs.params)
    precisions = [np.linalg.inv(each.cov_params()) for each in (theirs, ours)]
    average = np.linalg.solve(
        sum(precisions), precisions[0] @ theirs.params + precisions[1] @ ours.params
    )
    fit = pickle.loads(pickle.dumps(aided(outside)))
    assert (abs(fit.params - average) < 0.4 * ours.bse).all()
    assert (fit.bse < 0.5 * ours.bse).all()


@pytest.mark.parametrize(
    "names",
    [
        ["(Intercept)", "I(x^2)", "sexm", "factor(region)3", "I(z > 1)TRUE", "sexm:log(x + 9)"],
        ["const", "I(x**2)", "C(sex)[T.m]", "region[3]", "I(z>1)[T.True]", "log(x+9):sex[T.m]"],
    ],
)
def test_terms_may_be_named_as_other_programs_print_them(names):
    formula = "y ~ I(x^2) + sex + C(region) + I(z > 1) + np.log(x + 9) + np.log(x + 9):sex"
    coef = ExternalRegression.fit(formula, OUTSIDE).coef.iloc[[0, 1, 2, 4, 5, 7]]
    assert_same(*(paper(dict(c), formula, nobs=8000) for c in (coef, coef.set_axis(names))))


def test_the_level_that_a_table_omits_is_its_reference():
    formula = "y ~ x * C(region, Treatment(3))"
    coef = ExternalRegression.fit(formula, OUTSIDE).coef
    names = ["(Intercept)", "x", "region1", "region2", "x:region1", "x:region2"]
    printed = dict(coef.set_axis(names))
    inferred = paper(printed, "y ~ x * C(region)", nobs=8000)
    assert_same(inferred, paper(dict(coef), formula, nobs=8000))
    assert_same(inferred, paper(printed, formula, nobs=8000))
    assert "relative to" not in str(aided(inferred).summary())


def test_the_summary_names_a_reference_level_that_the_table_leaves_open():
    summary = aided(paper({"region3": 0}, "y ~ x + C(region) + sex", se=[0.1])).summary()
    assert "relative to region = 1." in " ".join(str(summary).split())


def test_a_tables_axes_are_matched_by_name():
    # Both columns have the same levels, so the other order would pass for a table too.
    def coded(rows):
        return rows.assign(a=rows.x > 3, b=rows.z > 2)

    def weights(source):
        return aided(source, coded(SAMPLE)).weights

    groups = coded(OUTSIDE).groupby(["a", "b"]).y
    for make in (
        lambda order: KnownMeans({"y": groups.mean().unstack()}, by=order, nobs=groups.size()),
        lambda order: KnownMeans({tuple(order): groups.size()}, population=8000),
        lambda order: KnownQuantiles("y", groups.quantile([0.5]), by=order),
        lambda order: KnownQuantiles("y", {0.5: groups.median()}, by=order),
    ):
        assert_allclose(weights(make(["b", "a"])), weights(make(["a", "b"])), rtol=1e-6)


def test_each_subgroups_figure_is_as_precise_as_its_own_rows():
    rows, medians = {"f": 50, "m": 5000}, OUTSIDE.groupby("sex").y.median()
    fit = aided(KnownQuantiles("y", {0.5: medians}, by="sex", nobs=rows))
    errors = np.linalg.norm(fit.solution.aid.information.independent_root, axis=1)
    assert_allclose(errors, 0.5 / np.sqrt(list(rows.values())), rtol=0.01)


def test_a_quantiles_error_becomes_that_of_its_probability():
    # y is normal with variance 3, so its median from 900 rows has this error.
    error = math.sqrt(3 * math.pi / 2 / 900)
    fit = aided(KnownQuantiles("y", {0.5: 3}, se={0.5: error}), OUTSIDE)
    assert_allclose(abs(fit.solution.aid.information.independent_root), 0.5 / 30, rtol=0.1)


def test_counts_percentages_and_totals_are_the_same_table():
    counts = OUTSIDE.groupby(["sex", "region"]).size()
    key, errors = ("sex", "region"), counts**0.5
    shares = KnownMeans({key: counts / 8000, "y": 3.0}, se={key: errors / 8000, "y": 0.02})
    totals = KnownMeans({key: counts, "y": 24000}, se={key: errors, "y": 160}, population=8000)
    assert_same(shares, totals)
    plain = KnownMeans({key: counts / 80}, percent=True)
    assert_same(plain, KnownMeans({"region": counts.unstack()}, by="sex", population=8000))
    assert_allclose(aided(plain).weights.groupby([SAMPLE.sex, SAMPLE.region]).sum(), counts / 8000)


def test_means_shares_and_quantiles_are_met_within_subgroups():
    by, groups = ["sex", "region"], [SAMPLE.sex, SAMPLE.region]

    def within(values, aux, groups=groups):
        weights = aided(aux).weights
        return (weights * values).groupby(groups).sum() / weights.groupby(groups).sum()

    means, medians = OUTSIDE.groupby(by)[["y"]].mean(), OUTSIDE.groupby("sex").y.quantile([0.5])
    assert_allclose(within(SAMPLE.y, KnownMeans(means, by=by)), means.y)
    women = KnownMeans(
        {"sex": {r: {"f": 45, "m": 55} for r in (1, 2, 3)}}, by="region", percent=True
    )
    assert_allclose(within(SAMPLE.sex == "f", women, SAMPLE.region), 0.45)
    below = SAMPLE.y <= SAMPLE.sex.map(medians.droplevel(1))
    assert_allclose(within(below, KnownQuantiles("y", medians, by="sex"), SAMPLE.sex), 0.5)


def test_overlapping_margins_work_though_rounded():
    table = (OUTSIDE.groupby(["sex", "region"]).size() / 8001).round(3)
    margin = OUTSIDE.sex.value_counts(normalize=True).round(2)
    assert aided(KnownMeans({("sex", "region"): table, "sex": margin})).aux_test.df == 5


def test_sources_from_one_survey_are_one_source():
    means, survey = OUTSIDE[["y", "x"]].mean(), {"nobs": 300, "survey": "census"}
    apart = [KnownMeans({name: mean}, **survey) for name, mean in means.items()]
    assert_same(apart, KnownMeans(means, nobs=300))


@pytest.mark.parametrize(("terms", "df"), [(["Intercept", "x", "z"], 5), (["x"], 3)])
def test_a_regression_and_the_means_that_it_implies_work_together(terms, df):
    survey = {"nobs": 8000, "survey": "census"}
    paper = ExternalRegression("y ~ x + z", FULL.coef[terms].round(3), **survey)
    means = KnownMeans(OUTSIDE[["y", "x", "z"]].mean().round(2), **survey)
    test = cqr("y ~ x + z", SAMPLE, 5, aux=[paper, means]).aux_test
    assert (test.df, test.pvalue > 0.01) == (df, True)


def test_the_summary_names_the_figures_taken_as_exact():
    summary = str(aided(KnownMeans({"x": 3, "y": 3, "z": 1.5}, se={"y": 0.1})).summary())
    assert "x; z" in summary.partition("Taken as exact")[2].splitlines()[0]


def paper(coef=None, formula="y ~ x + z", **options):
    return ExternalRegression(formula, coef or {"x": 0.5}, **options)


REFUSED = {
    "coef names 'age'": lambda: paper({"age": 1}, se=[0.1]),
    "standard error of x is -0.1": lambda: paper(se={"x": -0.1}),
    "standard error of 'y' is -1": lambda: KnownMeans({"y": 3}, se={"y": -1}),
    "se has z, but coef has x": lambda: paper(se={"z": 0.1}),
    "se has 'x', which is no target": lambda: KnownMeans({"y": 3}, se={"x": 1}),
    "interval of x, 0.6 to 0.7": lambda: paper(ci={"x": (0.6, 0.7)}),
    "family must be one of": lambda: paper(nobs=99, family="gamma"),
    "tau is for family='quantile'": lambda: paper(nobs=99, tau=0.5),
    "needs a response from 0 to 1, but y": lambda: paper(nobs=99, family="logit"),
    "predict ill perfectly": lambda: paper(formula="ill ~ x + y", nobs=99, family="logit"),
    "too few or too tied": lambda: paper(formula="region ~ x", nobs=99, family="quantile"),
    "counts of 'sex' must not .* more than 100": lambda: KnownMeans(
        {"sex": {"f": 60, "m": 50}}, population=100
    ),
    "counts of 'sex' cover every row .* sum to 90": lambda: KnownMeans(
        {"sex": {"f": 40, "m": 50}}, population=100
    ),
    "pass percent=True": lambda: KnownMeans({"sex": {"f": 40, "m": 60}}),
    "'y' is not a column of zeros and ones": lambda: KnownMeans({"y": 3}, percent=True),
    "a level of sex and region": lambda: KnownMeans({"y": {"f": 3}}, by=["sex", "region"]),
    "at 'm' is missing; leave out": lambda: KnownMeans({"y": {"f": 3, "m": None}}, by="sex"),
    "no positive count where sex = m": lambda: KnownMeans(
        {"y": {"f": 3, "m": 3}}, by="sex", nobs={"f": 90}
    ),
    "nobs must be one number": lambda: paper(nobs=[90, 80]),
    "standard error of 'y' at 0.5 is -1": lambda: KnownQuantiles("y", {0.5: 3}, se={0.5: -1}),
    "exposure 'z' must be above 0": lambda: paper(
        formula="ill ~ x", nobs=99, family="poisson", exposure="z"
    ),
    "is for family='poisson'": lambda: paper(nobs=99, exposure="x"),
    r"write C\(region, Treatment": lambda: paper({"region1": 0}, "y ~ C(region)", nobs=99),
    "reference level's row": lambda: paper({"sexf": 0, "sexm": 0.1}, "y ~ sex", nobs=99),
    "names 'sexm' twice": lambda: paper({"sex[T.m]": 0, "sexm": 0}, "y ~ sex", nobs=99),
    "survey 's' differ": lambda: [paper(nobs=99, survey="s"), KnownMeans({"y": 3}, survey="s")],
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_figures_are_refused_by_name(message):
    with pytest.raises(JaxqrError, match=message):
        aided(REFUSED[message]())


@pytest.mark.parametrize("nobs", [None, 100, 10**6])
def test_published_errors_are_used_as_given(nobs):
    coef, errors = np.array([0, 0.5, 1.023]), np.array([0.3, 0.1, 0.021])
    source, nudged = (
        ExternalRegression("y ~ x + z", coef + tiny, se=errors + tiny, nobs=nobs)
        for tiny in (0, 1e-10)
    )
    root = aided(source).solution.aid.information.independent_root
    assert_allclose(np.linalg.norm(root, axis=1), errors)
    assert_same(source, nudged)


def test_statsmodels_names_a_difference_by_its_first_level():
    formula, data = "y ~ x + C(k, Diff)", [d.assign(k=d.index % 4) for d in (SAMPLE, OUTSIDE)]
    ours = ExternalRegression.fit(formula, data[1]).coef.iloc[2:]
    theirs = ours.set_axis([f"C(k, Diff)[D.{level}]" for level in range(3)])
    fits = [aided(paper(dict(each), formula, nobs=8000), data[0]) for each in (ours, theirs[::-1])]
    assert_allclose(fits[0].theta, fits[1].theta)
    with pytest.raises(JaxqrError, match="as in statsmodels"):
        aided(paper({"C(k, Diff)[D.1]": 0.1}, formula, nobs=8000), data[0])


def shuffled(table, rng):
    """With its keys, rows and columns in another order, at every depth."""
    if isinstance(table, dict):
        return {key: shuffled(table[key], rng) for key in sorted(table, key=lambda _: rng.random())}
    if isinstance(table, pd.DataFrame):
        table = table.sample(frac=1, axis=1, random_state=rng)
    return table.sample(frac=1, random_state=rng) if hasattr(table, "sample") else table


def labelled_sources():
    cells, regions = OUTSIDE.groupby(["sex", "region"]), OUTSIDE.groupby("region").y
    shares, by = OUTSIDE.region.value_counts(normalize=True), {"by": ["sex", "region"]}
    names = [f"region[{level}]" for level in shares.index]
    ends = pd.DataFrame({"lower": FULL.coef - 2 * ERRORS, "upper": FULL.coef + 2 * ERRORS})
    table = (cells.size() / 8001).round(3).unstack()
    return {
        "se": lambda s: ExternalRegression(FULL.formula, s(FULL.coef), se=s(ERRORS)),
        "ci": lambda s: ExternalRegression(FULL.formula, s(FULL.coef), ci=s(ends)),
        "cov": lambda s: ExternalRegression(FULL.formula, s(FULL.coef), s(FULL.cov)),
        "means": lambda s: KnownMeans(s(cells[["y", "x"]].mean()), se=s(cells[["y"]].sem()), **by),
        "nobs": lambda s: KnownMeans(
            {"y": s(cells.y.mean())}, nobs=s(cells.size().unstack()), **by
        ),
        "shares": lambda s: KnownMeans({"region": s(shares)}, se={"region": s(shares * 0 + 0.02)}),
        "their cov": lambda s: KnownMeans(
            {"region": s(shares)}, cov=s(pd.DataFrame(np.diag([1, 4, 9]) / 1e4, names, names))
        ),
        "margins": lambda s: KnownMeans(
            s({("sex", "region"): table, "region": shares.round(2), "sex": {"f": 0.5, "m": 0.5}})
        ),
        "quantiles": lambda s: KnownQuantiles(
            "y", s(regions.quantile([0.2, 0.6]).unstack()), by="region", nobs=s(regions.size())
        ),
    }


@pytest.mark.parametrize("kind", labelled_sources())
def test_the_order_of_labelled_figures_changes_nothing(kind):
    source, rng = labelled_sources()[kind], np.random.default_rng(0)
    for _ in range(4):
        assert_same(source(lambda table: table), source(lambda table: shuffled(table, rng)))


def test_one_named_axis_is_enough():
    rows = [each.assign(a=each.x > 3, b=each.z > 2) for each in (SAMPLE, OUTSIDE)]
    means = rows[1].groupby(["b", "a"]).y.mean()
    tables = means, means.rename_axis(["b", None]), dict(means.unstack().iterrows())
    first, *others = (aided(KnownMeans({"y": t}, by=["a", "b"]), rows[0]).weights for t in tables)
    assert_allclose(others, [first, first])


def test_an_unlabelled_cov_follows_the_order_of_the_targets():
    shares = dict.fromkeys([("f", 1), ("m", 1), ("f", 2), ("m", 2)], 0.33)
    errors = [0.01, 0.02, 0.03, 0.04]
    listed = KnownMeans({"region": shares}, by="sex", cov=np.diag(errors) ** 2)
    root = aided(listed).solution.aid.information.independent_root
    assert_allclose(np.linalg.norm(root, axis=1), [0.01, 0.03, 0.02, 0.04])


def test_a_table_too_large_for_memory_is_refused_first(monkeypatch):
    monkeypatch.setattr("jaxqr.runtime.limits.memory", lambda: 10**6)
    with pytest.raises(JaxqrError, match="merge its cells"):
        aided(KnownMeans({"y": dict.fromkeys(range(100), 0)}, by="region"))


def test_a_full_set_of_shares_keeps_the_one_that_has_an_error():
    shares = {"sex": {"f": 0.45, "m": 0.55}}
    assert_same(*(KnownMeans(shares, se={"sex": {level: 0.02}}) for level in "fm"))


@pytest.mark.parametrize("terms", [slice(None), ["z"]])
@pytest.mark.parametrize(
    ("family", "y", "count"), [("logit", "ill", 4), ("linear", "y", 1), ("quantile", "y", 1)]
)
def test_a_level_that_the_sample_cannot_meet_is_left_out_and_named(family, y, count, terms):
    formula, outside = f"{y} ~ z + C(rare)", OUTSIDE.assign(rare=OUTSIDE.index < 99)
    coef = ExternalRegression.fit(formula, outside, family=family).coef[terms]
    sample = SAMPLE.assign(rare=SAMPLE.ill & (SAMPLE.ill.cumsum() <= count))
    fit = aided(ExternalRegression(formula, coef, nobs=8000, family=family), sample)
    assert "used without C(rare)[T.True]" in " ".join(str(fit.summary()).split())
    assert fit.aux_test.df == min(len(coef), 2)
    assert_allclose(fit.weights[sample.rare], 1 / 400, rtol=1e-6)


def test_intervals_cover_when_the_published_line_is_the_one_being_fitted():
    known = ExternalRegression("y ~ x1", [0, 0], nobs=math.inf, family="quantile")
    samples = np.random.default_rng(0).normal(size=(150, 2, 200))
    ends = np.array([rq(x, y, aux=known).conf_int() for x, y in samples])
    assert 0.91 <= np.mean((ends[..., 0] <= 0) & (ends[..., 1] >= 0)) <= 0.99


def test_a_median_in_whole_years_is_open_by_the_share_of_that_year():
    ages = OUTSIDE.assign(age=(10 * OUTSIDE.x).round())
    # Nearly all of the year's rows lie above the true probability.
    level = np.mean(ages.age < 30) + 0.001
    fit = aided(KnownQuantiles("age", {level: 30}), ages)
    assert_allclose(
        fit.solution.aid.information.independent_root, np.mean(ages.age == 30) / 12**0.5
    )
    assert fit.aux_test.pvalue > 0.05
