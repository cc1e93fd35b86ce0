import json
import math
import re
from pathlib import Path

import numpy as np
import pytest

import jaxqr
from jaxqr.cli import aux_file
from jaxqr.inputs.safe_formula import vetted_columns

REGRESSION = """
[regression]
formula = "foodexp ~ income"
coef = { income = %s, Intercept = 150 }
nobs = 2000
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "known.toml").write_text(text)
        return aux_file.read(tmp_path / "known.toml")

    return read


def test_a_published_regression_with_survey_weights(fit, engel):
    engel["w"] = 1 + engel.index % 3
    known = jaxqr.ExternalRegression("foodexp ~ income", [150, 0.48], nobs=2000)
    expected = jaxqr.rq("foodexp ~ income", engel, weights="w", aux=known)
    report = json.loads(fit(engel, "--weights", "w", aux=REGRESSION % 0.48, form="json").out)
    found = [[row["estimate"], row["std_error"]] for row in report["coefficients"]]
    np.testing.assert_allclose(found, np.column_stack([expected.params, expected.bse]), rtol=1e-8)
    assert report["aux_test"]["pvalue"] == pytest.approx(expected.aux_test.pvalue)


def test_contradicted_information_is_reported_beside_a_csv(fit, engel):
    ran = fit(engel, aux=REGRESSION % 0.58)
    assert len(ran.table) == 2
    assert "contradicts" in ran.err


def test_a_target_out_of_reach_names_its_moment(fit, engel):
    assert "the mean of income" in fit(engel, aux="[means]\ntargets = { income = 1 }").error


def test_a_column_that_the_file_lacks_is_named(fit, engel):
    assert "no column 'age'" in fit(engel, aux="[means]\ntargets = { age = 40 }").error


def test_the_manuals_example_is_read(read):
    page = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text(encoding="utf-8")
    assert len(read(re.search("```toml(.*?)```", page, re.DOTALL)[1]).sources) == 6


def test_every_kind_is_read(read):
    (regression, means, by_group, quantiles), wanted = read(
        """
        [[regression]]
        formula = "np.log(y) ~ C(town)"
        coef = [1, 2]
        cov = [[1, 0], [0, 4]]
        [[means]]
        targets = { age = 0, kind = { a = 0.25, b = 0.75 } }
        nobs = inf
        [[means]]
        targets = { score = { 1 = 600 } }
        by = "grade"
        nobs = 900
        includes_sample = true
        [[quantiles]]
        column = "wage"
        levels = [0.9, 0.5]
        values = [30, 20]
        """
    )
    assert set(wanted) == {"y", "age", "score", "wage", "town", "kind", "grade"}
    assert [name for name, labels in wanted.items() if labels] == ["town", "kind", "grade"]
    assert (regression.coef.tolist(), regression.cov) == ([1, 2], [[1, 0], [0, 4]])
    assert (means.means, means.nobs) == ({"age": 0, "kind": {"a": 0.25, "b": 0.75}}, math.inf)
    assert (by_group.by, by_group.nobs, by_group.includes_sample) == ("grade", 900, True)
    assert quantiles.quantiles == {0.5: 20, 0.9: 30}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("[mean]\ntargets = { a = 1 }", "unknown key 'mean' (did you mean 'means'?)"),
        (REGRESSION.replace("nobs", "nob") % 1, "'regression[1].nob' (did you mean 'nobs'?)"),
        (REGRESSION.replace("nobs", "#") % 1, "regression[1]: ExternalRegression needs the"),
        (REGRESSION % "'0.5'", "'regression[1].coef.income' is '0.5'"),
        ("[quantiles]\ncolumn = 'a'\nlevels = [0.5]\nvalues = [1, 2]", "one entry of 'values'"),
    ],
)
def test_a_bad_file_is_named(read, text, message):
    with pytest.raises(jaxqr.JaxqrError, match=re.escape(message)):
        read(text)


@pytest.mark.parametrize(
    "term",
    [
        "open('{0}', 'w')",
        "I(open('{0}', 'w'))",
        "{{open('{0}', 'w')}}",
        "C(income, levels=[open('{0}', 'w')])",
        "np.save('{0}', income)",
        "income.to_csv('{0}')",
        "I(income == open('{0}', 'w'))",
        "I([x for x in income])",
        "I(income.values)",
        "I(income * 9**9**9)",
        "I('a' * 9)",
        "np.log(income, out=foodexp)",
    ],
)
def test_other_python_in_a_formula_is_refused_unevaluated(fit, engel, tmp_path, term):
    formula = "foodexp ~ " + term.format(tmp_path / "made.npy")
    ran = fit(engel, aux=f'[regression]\nformula = "{formula}"\ncoef = [1, 2]\nnobs = 9')
    assert "is not allowed" in ran.error
    assert not (tmp_path / "made.npy").exists()


def test_a_builtin_counts_only_as_a_column():
    assert vetted_columns("y ~ C(x, exit) + log(id)") == ["y", "x", "exit", "id"]


def test_published_figures_and_a_survey_design_give_the_librarys_fit(fit, engel):
    engel = engel.assign(rich=engel.income > 900, town=engel.index % 2, street=engel.index % 30)
    text = """
        [[regression]]
        formula = "I(foodexp > 600) ~ np.log(income)"
        family = "probit"
        coef = { "np.log(income)" = 6.0 }
        se = { "np.log(income)" = 0.5 }
        survey = "budgets"
        [[quantiles]]
        column = "foodexp"
        by = "rich"
        levels = [0.5]
        values = { true = [750], false = [440] }
        nobs = 900
        survey = "budgets"
        [[means]]
        targets = { rich = { 0 = { true = 24, false = 26 }, 1 = { true = 23, false = 27 } } }
        by = ["town"]
        population = 100
    """
    slope, counts = "np.log(income)", {0: {True: 24, False: 26}, 1: {True: 23, False: 27}}
    medians = {True: {0.5: 750}, False: {0.5: 440}}
    known = [
        jaxqr.ExternalRegression(
            f"I(foodexp > 600) ~ {slope}", {slope: 6}, se=[0.5], family="probit", survey="budgets"
        ),
        jaxqr.KnownQuantiles("foodexp", medians, by="rich", nobs=900, survey="budgets"),
        jaxqr.KnownMeans({"rich": counts}, by="town", population=100),
    ]
    expected = jaxqr.rq("foodexp ~ income", engel, aux=known, strata="town", cluster="street")
    found = fit(engel, "--strata", "town", "--cluster", "street", aux=text).table
    np.testing.assert_allclose(found.estimate, expected.params, rtol=1e-6)
    np.testing.assert_allclose(found.std_error, expected.bse, rtol=1e-6)


def test_rates_errors_of_quantiles_and_combined_strata_give_the_librarys_fit(fit, engel):
    engel = engel.assign(rich=engel.income > 900, town=engel.index % 2, street=engel.index % 3)
    text = """
        [[regression]]
        formula = "foodexp ~ rich"
        family = "poisson"
        exposure = "income"
        coef = { richTRUE = -0.1 }
        nobs = 500
        [[quantiles]]
        column = "foodexp"
        by = "rich"
        levels = [0.5]
        values = { true = [750], false = [440] }
        se = { true = [12] }
        nobs = { true = 300, false = 90 }
    """
    rates = {"family": "poisson", "exposure": "income", "nobs": 500}
    precision = {"se": {True: {0.5: 12}}, "nobs": {True: 300, False: 90}}
    known = [
        jaxqr.ExternalRegression("foodexp ~ rich", {"rich": -0.1}, **rates),
        jaxqr.KnownQuantiles("foodexp", {0.5: {True: 750, False: 440}}, by="rich", **precision),
    ]
    expected = jaxqr.rq("foodexp ~ income", engel, aux=known, strata=["town", "street"])
    found = fit(engel, "--strata", "town", "--strata", "street", aux=text).table
    np.testing.assert_allclose(found.std_error, expected.bse, rtol=1e-6)


def test_replicate_weights_are_found_by_their_pattern(fit, engel):
    factors = 1 + np.random.default_rng(0).choice([-0.5, 0.5], (len(engel), 12))
    engel[[f"rep{r}" for r in range(12)]] = factors
    published = jaxqr.ReplicateWeights(factors, "Fay", rho=0.5)
    expected = jaxqr.rq("foodexp ~ income", engel, replicate_weights=published)
    options = "--replicate-weights", "rep*", "--replicate-type", "Fay rho=0.5"
    found = fit(engel, *options, formula="foodexp ~ .").table
    np.testing.assert_allclose(found.std_error, expected.bse, rtol=1e-6)
    assert "go together" in fit(engel, *options[:2]).error
