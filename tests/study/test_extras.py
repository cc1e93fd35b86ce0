"""Standard errors, tests and statistics in studies, and studies of selection."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sparse_designs import sparse_truth

import jaxqr
from jaxqr import JaxqrError, study
from jaxqr.study import config, measures

N = 9


def normals(key, shift=0.0):
    return jax.random.normal(key, (N, 2)) + jnp.array([1.0, 1 + shift])


def z_test(key, data):
    """Its standard errors are half the true ones, and its p-values are right."""
    mean = data.mean(axis=0)
    pvalues = 2 * jax.scipy.stats.norm.sf(abs(mean - 1) * N**0.5)
    own = {"spread": data[:, 0].var(ddof=1), "above": mean[0] > 1}
    return study.Outcome(mean, std_error=jnp.full(2, 0.5 / N**0.5), pvalue=pvalues, statistics=own)


def named(key, data):
    pvalue = jnp.where(data[0, 0] > 1, jax.random.uniform(key), jnp.nan)
    return study.Outcome(data[0], pvalue={"joint": pvalue})


def run(estimators, **options):
    return study.simulate(
        normals, estimators, lambda shift: {"a": 1, "b": 1 + shift},
        **{"grid": {"shift": [0.0, 0.5]}, "null": 1, "alpha": 0.1} | options,
    )  # fmt: skip


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return folder, run({"z": z_test, "named": named}, replicates=2000, out=folder)


def test_size_power_and_means_are_within_monte_carlo_error_of_their_closed_forms(stored):
    critical = stats.norm.isf(0.05)
    power = stats.norm.sf(critical - 1.5) + stats.norm.cdf(-critical - 1.5)
    exact = {"size": 0.1, "power": power, "se_ratio": 0.5, "spread": 1, "above": 0.5}
    exact = {f"z_{name}": value for name, value in exact.items()} | {"named_joint_reject": 0.1}
    table = stored[1].table()
    for name, value in exact.items():
        assert abs(table[name][1] - value) < 4 * table[f"{name}_se"][1] < 0.05, name
    assert np.isnan(table.z_power[0])
    assert table.z_size_se[1] == pytest.approx(np.sqrt(0.09 / 2000), rel=0.1)


def test_the_tables_agree_with_the_replicates_and_with_the_folder(stored):
    folder, results = stored
    rows, tidy = results.replicates(), results.tidy().set_index(["shift", "estimator", "term"])
    mine = rows.query("shift > 0 and estimator == 'z' and term == 'b'")
    row = tidy.loc[0.5, "z", "b"]
    assert row.power == (mine.pvalue <= 0.1).mean()
    assert row.se_ratio == pytest.approx(mine.std_error.mean() / mine.estimate.std())
    assert row.spread == pytest.approx(mine.spread.mean())
    lacking = rows.query("shift > 0 and estimator == 'named' and term == 'a'").joint_pvalue.isna()
    assert tidy.loc[0.5, "named", "a"].missing_extras == lacking.sum() > 0
    long = study.load(folder).table(by_estimator=True)
    pd.testing.assert_frame_equal(pd.read_csv(folder / "estimators.csv"), long)
    assert long["size"][2] == results.table().z_size[1]
    assert json.loads((folder / "study.json").read_text())["format"] == 2


def test_the_error_of_the_ratio_is_its_own_deviation():
    samples = np.random.default_rng(0).standard_t(8, (400, 300, 6, 2))
    found = [measures.error_ratio(each.std(axis=1), each.mean(axis=1)) for each in samples]
    values, errors = np.array(found).T
    assert errors.mean() == pytest.approx(values.std(), rel=0.12)


def test_any_python_code_gives_the_same_extras(stored):
    def sometimes(key, data):
        found = named(key, data)
        return found if data[0, 0] > 1 else found.estimate

    plain = run({"z": z_test, "named": sometimes}, replicates=10, jit=False)
    for ours, traced in zip(plain.outcomes, stored[1].outcomes, strict=True):
        np.testing.assert_allclose(ours, traced[:, :10], rtol=1e-10)


@pytest.mark.parametrize(
    ("parts", "options", "message"),
    [
        ({"pvalue": [0.1, 2.5]}, {}, "pvalue of 2.5"),
        ({"std_error": [-1, 1]}, {}, "std_error of -1"),
        ({"std_error": 1.0}, {}, "one number for each of its 2"),
        ({"statistics": [1.0]}, {}, "a dict of numbers"),
        ({"statistics": {"mse": 1.0}}, {}, "'mse', whose column"),
        ({"statistics": {"shift": 1.0}}, {}, "'shift', whose column"),
        ({}, {"null": [1, 2, 3]}, "null is"),
        ({}, {"alpha": 5}, "alpha is"),
    ],
)
def test_bad_extras_are_refused_by_name(parts, options, message):
    estimators = {"e": lambda key, data: study.Outcome(np.ones(2), **parts)}
    with pytest.raises(JaxqrError, match=message):
        run(estimators, replicates=2, jit=False, **options)


def test_a_penalised_regression_is_the_librarys_fit():
    X, y = sparse_truth(60, 80)
    options = {"penalty": "scad", "strength": 0.2}
    estimators = {"e": study.regression("rq", refit=True, **options)}
    results = study.simulate(lambda key: (X, y), estimators, np.zeros(80), replicates=1)
    estimate, refit = results.outcomes.estimate.ravel(), jaxqr.rq(X, y, **options).refit()
    np.testing.assert_allclose(estimate[estimate != 0], refit.params[1:])


TOML = """
replicates = 12
[design]
slopes = [3.0, 0.0, 1.5]
p = 5
autocorrelation = 0.5
errors = ["normal"]
n = [30, 40]
[[estimators]]
method = "ols"
intervals = "sandwich"
tests = true
[[estimators]]
method = "ols"
oracle = true
[[estimators]]
method = "rq"
penalty = "lasso"
strength = 0.1
"""


def test_a_toml_study_counts_selections_and_tests(tmp_path):
    (tmp_path / "study.toml").write_text(TOML)
    results = study.run(tmp_path / "study.toml")
    estimates, slopes = results.outcomes.estimate, np.array([3, 0, 1.5, 0, 0])
    covariance = 0.5 ** abs(np.subtract.outer(range(5), range(5)))
    errors, wrong = estimates - slopes, (estimates[..., slopes == 0] != 0).sum(axis=-1)
    table = results.table(by_estimator=True)
    for name, values in {
        "model_error": np.einsum("...j,jk,...k", errors, covariance, errors),
        "right_selections": (estimates[..., slopes != 0] != 0).sum(axis=-1),
        "wrong_selections": wrong,
        "true_model": wrong == 0,
    }.items():
        np.testing.assert_allclose(table[name], values.mean(axis=1).ravel())
    assert table.wrong_selections[0] == 3 > table.wrong_selections[2] > table.wrong_selections[1]
    assert table.model_error.max() < 1
    rows = results.replicates().query("estimator == 'ols' and n == 40")
    statistics = abs(rows.estimate / rows.std_error)
    np.testing.assert_allclose(rows.pvalue, 2 * stats.t.sf(statistics, 34), rtol=1e-7)
    np.testing.assert_allclose(rows.high - rows.estimate, stats.t.isf(0.025, 34) * rows.std_error)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("p = 5", "p = 2", "'p' is only 2"),
        ("p = 5", "p = 50", "too few rows for 50 slopes"),
        ("p = 5", "correlation = 0.1", "not both"),
        ('penalty = "lasso"', "", "'strength' belongs to a 'penalty'"),
        ('"rq"', '"ols"', "takes no 'penalty'"),
        ("strength = 0.1", 'intervals = "normal"', "have no 'intervals'"),
        ("strength = 0.1", "folds = 31", "31 'folds'"),
        ('intervals = "sandwich"', "", "'tests' use"),
    ],
)
def test_bad_keys_are_refused_by_name(tmp_path, old, new, message):
    (tmp_path / "study.toml").write_text(TOML.replace(old, new))
    with pytest.raises(JaxqrError, match=message):
        config.read(tmp_path / "study.toml")
