"""`jaxqr fit`: its options, its output, and hard data that arrive in a well-formed file."""

import json
import re

import numpy as np
import pytest

import jaxqr

# R's quantreg on Engel's data: intercept and slope, then their nid standard errors.
R = {
    0.1: [110.1416, 0.4017658, 29.39768, 0.04024],
    0.5: [81.48225, 0.5601806, 19.25066, 0.02828],
    0.9: [67.35087, 0.6862995, 22.39538, 0.02849],
}


def numbers(table):
    return [*table["estimate"], *table["std_error"]]


def test_csv_has_r_numbers_for_unsorted_and_repeated_levels(fit, engel):
    table = fit(engel, "--tau", 0.9, "--tau", 0.1, "--tau", 0.9, "--se", "nid").table
    assert {"term", "tau", "conf_low", "conf_high", "p_value"} <= set(table)
    assert table["tau"].tolist() == [0.1, 0.1, 0.9, 0.9]
    for tau, part in table.groupby("tau"):
        np.testing.assert_allclose(numbers(part), R[tau], rtol=2e-4)


def test_text_is_the_summary(fit, engel):
    ran = fit(engel, "--alpha", 0.1, form="text")
    assert (ran.out, ran.err) == (f"{jaxqr.rq('foodexp ~ income', engel).summary(0.1)}\n", "")


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ("--tau 0.01", {"tau": 0.01}),
        ("--tau 0.99 --se ker", {"tau": 0.99, "se": "ker"}),
        ("--weights w --cluster town", {"weights": "w", "cluster": "town"}),
    ],
)
def test_options_reach_rq(fit, engel, options, arguments):
    engel = engel.assign(w=1 + engel.index % 3, town=[f"t{i % 40}" for i in engel.index])
    expected = jaxqr.rq("foodexp ~ income", engel, **arguments).tidy()
    np.testing.assert_allclose(numbers(fit(engel, *options.split()).table), numbers(expected))


def test_json_of_a_composite_fit_with_its_bootstrap(fit, engel):
    options = "--composite 3 --bandwidth 9 --se boot --draws 30 --seed 4"
    report = json.loads(fit(engel, *options.split(), form="json").out)
    expected = jaxqr.cqr("foodexp ~ income", engel, 3, bandwidth=9, se="boot", draws=30, seed=4)
    slope = report["coefficients"][-1]
    assert (report["method"], report["nobs"], report["bandwidth"]) == ("cqr", 235, 9)
    assert (slope["term"], slope["tau"]) == ("income", None)
    assert [slope["conf_low"], slope["conf_high"]] == expected.conf_int().loc["income"].tolist()


def test_a_dot_leaves_out_the_weights(fit, engel):
    table = fit(engel.assign(w=2), "--weights", "w", "--se", "nid", formula="foodexp ~ .").table
    np.testing.assert_allclose(numbers(table), R[0.5], rtol=2e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *((f"--tau {tau}", "--tau must lie strictly between") for tau in (0, 1, 50, "nan")),
        ("--tau 0.5 --composite 9", "give one of them"),
        ("--tau 0.1:0.1:0.9", "FIRST:LAST:STEP"),
        ("--tau 0.1:0.9", "FIRST:LAST:STEP"),
        ("--tau 0.1,half", "--tau has 'half'"),
        ("--where income=3", "cannot read --where"),
        ("--where income", "not true or false"),
        ("--where income<0", "none of the 235 rows"),
        ("--where wage>0", "no column 'wage'"),
        ("--skip-rows last", "--skip-rows has 'last'"),
        ("--composite 0", "--composite must be a whole number"),
        ("--composite 1000000000", "past the limit"),
        ("--se boot --draws 1000000000000", "draws"),
        ("--bandwidth wide", "--bandwidth is 'wide'"),
        ("--alpha 5", "alpha must lie"),
        ("--adjusted", "give --aux"),
        ("--weights nobody", "no column 'nobody'"),
        ("--plot a.csv", "end its name in one of"),
        ("--plot nowhere/a.png", "no folder nowhere"),
        ("--encoding klingon", "--encoding klingon is unknown"),
        ("--decimal , --thousands ,", "the same mark"),
        ("--sheet a", "--sheet is for Excel"),
        ("--header-row 999", "empty from row 999"),
    ],
)
def test_a_bad_option_is_named(fit, engel, options, message):
    assert message in fit(engel, *options.split()).error


def test_a_missing_file_is_named(fit, tmp_path):
    assert "there is no file" in fit(tmp_path / "none.csv").error


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (lambda d: d.assign(twice=2 * d.income), "income + twice", "twice"),
        (lambda d: d.assign(one=1), "income + one", "one"),
        (lambda d: d.assign(a=d.index % 2, b=1 - d.index % 2), "a + b", r"\bb\b"),
        (lambda d: d[:1], "income", "rows?"),
        (lambda d: d[:0], "income", "no rows"),
        (lambda d: d.assign(income=d.income.mask(d.index == 3, np.inf)), "income", "income.*row 5"),
        (lambda d: d.assign(w=d.index - 1), "income|--weights w", "'w'.*negative|negative.*'w'"),
        (lambda d: d.assign(w=0), "income|--weights w", "'w'"),
        (lambda d: d, "income - 1|--composite 9", "needs intercepts"),
        (lambda d: d, "income +* 2", "cannot read the formula"),
        (lambda d: d.assign(id=[f"h{i}" for i in d.index]), "C(id):poly(income, 20)", "limit"),
    ],
)
def test_data_that_cannot_be_fitted_are_named(fit, engel, change, arguments, message):
    terms, _, options = arguments.partition("|")
    ran = fit(change(engel), *options.split(), formula=f"foodexp ~ {terms}")
    assert re.search(message, ran.error)


@pytest.mark.parametrize(("y", "x", "offset"), [(1e-9, 1e9, 0), (1e9, 1e-9, 0), (1, 1, 1e9)])
def test_units_and_offsets_change_only_the_units(fit, engel, y, x, offset):
    moved = engel.assign(foodexp=y * engel.foodexp + offset, income=x * engel.income)
    table = fit(moved, "--se", "nid").table
    found = (numbers(table) - np.array([offset, 0, 0, 0])) / [y, y / x, y, y / x]
    np.testing.assert_allclose(found, R[0.5], rtol=2e-4)


def test_one_huge_outcome_is_as_a_large_one(fit, engel):
    def with_first(value):
        return numbers(fit(engel.assign(foodexp=engel.foodexp.mask(engel.index == 0, value))).table)

    np.testing.assert_allclose(with_first(1e12), with_first(1e4), rtol=1e-7)


def test_a_perfect_fit_has_coefficients_and_a_reason(fit, engel):
    ran = fit(engel.assign(foodexp=3 + 2 * engel.index, income=engel.index))
    np.testing.assert_allclose(ran.table["estimate"], [3, 2])
    assert ran.table["std_error"].isna().all()
    assert ran.table["note"][0].rstrip(".") in ran.err


def test_counts_by_a_factor_give_group_medians(fit, engel):
    counts = engel.assign(
        foodexp=engel.foodexp // 200, income=np.where(engel.income > 900, "b", "a")
    )
    a, b = counts.groupby("income")["foodexp"].median()
    np.testing.assert_allclose(fit(counts).table["estimate"], [a, b - a], atol=1e-9)


def test_missing_values_and_zero_weights_drop_rows_alike(fit, engel):
    engel = engel.assign(w=1e6, town=engel.index % 40)
    options = "--weights", "w", "--cluster", "town"
    expected = numbers(fit(engel[4:].assign(w=1), *options).table)
    engel = engel.astype(float)
    engel.loc[0, "income"] = engel.loc[1, "w"] = engel.loc[2, "town"] = np.nan
    engel.loc[3, "w"] = 0
    ran = fit(engel, *options)
    np.testing.assert_allclose(numbers(ran.table), expected, rtol=1e-8)
    assert "4 of 235 rows" in ran.err


@pytest.mark.parametrize(("name", "in_csv"), [("=1+1", "'=1+1"), ("<b>", "<b>"), ("$x_$", "$x_$")])
def test_a_column_name_stays_text(fit, engel, tmp_path, name, in_csv):
    data, plot = engel.rename(columns={"income": name}), tmp_path / "fit.svg"
    assert fit(data, "--plot", plot, formula=f"foodexp ~ `{name}`").table["term"][1] == in_csv
    assert "<svg" in plot.read_text()
    assert "<b>" not in plot.read_text()


def test_lists_and_ranges_of_levels(fit, engel):
    table = fit(engel, "--tau", "0.1:0.5:0.2,0.9").table
    assert table["tau"].unique().tolist() == [0.1, 0.3, 0.5, 0.9]


@pytest.mark.parametrize(
    ("condition", "kept"),
    [
        (
            "500 < income <= 1500 and `home town` != 'b'",
            lambda d: d.income.between(500, 1500) & (d.index % 3 == 0),
        ),
        ("not class > 2 or `home town` in ['b']", lambda d: (d["class"] <= 2) | (d.index % 3 == 1)),
        ("class != 1", lambda d: d["class"].notna() & (d["class"] != 1)),
        ("class.isna()", lambda d: d["class"].isna()),
        ("day >= '2020-03-01'", lambda d: d.index >= 60),
        ("abs(row.no - 100) < 30", lambda d: abs(d.index - 100) < 30),
        ("day.dt.month < 3", lambda d: d.index < 60),
        (f"id > {10**17 + 99}", lambda d: d.index > 99),
    ],
)
def test_where_keeps_the_rows_known_to_meet_it(fit, engel, condition, kept):
    engel["home town"] = np.array(["a", "b", None])[engel.index % 3]
    engel["class"] = np.where(engel.index % 5, engel.index % 5, np.nan)
    engel["day"] = np.datetime64("2020-01-01") + np.arange(len(engel))
    engel["row.no"] = engel.index
    engel["id"] = 10**17 + engel.index
    ran, rows = fit(engel, "--where", condition), engel[kept(engel)]
    assert f"keeps {len(rows)} of 235 rows" in ran.err
    np.testing.assert_allclose(
        numbers(ran.table), numbers(jaxqr.rq("foodexp ~ income", rows).tidy())
    )


@pytest.mark.parametrize("form", ["latex", "markdown", "html"])
def test_a_table_for_a_paper(fit, engel, form):
    table = jaxqr.table(jaxqr.rq("foodexp ~ income", engel, [0.1, 0.9]))
    assert (
        fit(engel, "--tau", "0.1,0.9", form=form).out.strip()
        == getattr(table, f"to_{form}")().strip()
    )


@pytest.mark.parametrize("suffix", ["dta", "parquet"])
@pytest.mark.parametrize(
    ("condition", "meets"),
    [
        ("hours * weeks < 1000", lambda data: data.hours * data.weeks < 1000),
        ("np.square(hours) > 900", lambda data: data.hours > 30),
        ("share <= 0.3", lambda data: data.share < 0.35),
        ("(hours > 30) + (weeks > 9) == 2", lambda data: (data.hours > 30) & (data.weeks > 9)),
    ],
)
def test_where_computes_in_wide_types(fit, engel, tmp_path, suffix, condition, meets):
    step = np.arange(len(engel))
    data = engel.assign(hours=step % 60, weeks=step % 53, share=step % 7 / 10)
    narrow = data.astype({"hours": "int8", "weeks": "int8", "share": "float32"})
    getattr(narrow, {"dta": "to_stata", "parquet": "to_parquet"}[suffix])(tmp_path / f"a.{suffix}")
    kept = meets(data).sum()
    assert f"keeps {kept} of" in fit(tmp_path / f"a.{suffix}", "--where", condition).err


def test_where_comes_after_lags_and_keeps_the_design(fit, engel):
    data = engel.assign(stratum=engel.index // 80, psu=engel.index // 40)
    data["wanted"], data["before"] = (data.index % 2) * (data.psu != 1), data.income.shift()
    design = ["--strata", "stratum", "--cluster", "psu", "--where", "wanted == 1"]
    found = fit(data, *design, formula="foodexp ~ lag(income)").table
    right = jaxqr.rq("foodexp ~ before", data, weights="wanted", strata="stratum", cluster="psu")
    np.testing.assert_allclose(numbers(found), numbers(right.tidy()))


def test_a_column_may_be_taken_from_the_dot(fit, engel):
    found = fit(engel.assign(id=engel.index), formula="foodexp ~ . - id").table
    np.testing.assert_allclose(numbers(found), numbers(jaxqr.rq("foodexp ~ income", engel).tidy()))
