from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxqr import JaxqrError, KnownMeans, rq, study
from jaxqr.core.status import Status


def normals(key, n=10):
    return 3 + jax.random.normal(key, (n,))


def mean(key, data):
    reach = stats.t.ppf(0.95, data.size - 1) * data.std(ddof=1) / np.sqrt(data.size)
    return study.Outcome(data.mean(), data.mean() - reach, data.mean() + reach)


def first_if_large(key, data):
    return jnp.where(data[0] > 3, data[0], jnp.nan)


@pytest.fixture(scope="module")
def results():
    estimators = {"mean": mean, "first": first_if_large}
    return study.simulate(normals, estimators, {"mu": 3}, grid={"n": np.array([4, 10])})


def test_every_measure_is_within_monte_carlo_error_of_its_closed_form(results):
    tidy = results.tidy().set_index(["estimator", "n"])
    for n in 4, 10:
        width = 2 * stats.t.ppf(0.95, n - 1) * stats.chi(n - 1).mean() / np.sqrt(n * (n - 1))
        for estimator, exact in {
            "mean": {"bias": 0, "sd": n**-0.5, "mse": 1 / n, "coverage": 0.9, "width": width},
            "first": {"failure_rate": 0.5, "bias": np.sqrt(2 / np.pi), "mse": 1},
        }.items():
            row = tidy.loc[estimator, n]
            for name, value in exact.items():
                assert abs(row[name] - value) < 4 * row[f"{name}_se"] < 0.3, (estimator, n, name)


def test_the_replicates_are_what_the_tables_average(results):
    rows = results.replicates()
    assert set(rows.status) == {Status.OK, Status.NOT_FINITE}
    mse = ((rows.estimate - 3) ** 2).groupby([rows.n, rows.estimator], sort=False).mean()
    np.testing.assert_allclose(mse, results.tidy().mse, rtol=1e-12)
    assert not jax.config.jax_enable_x64


def test_any_python_code_runs_without_jit_on_the_same_data(results):
    def in_python(key, data):
        if data[0] <= 3:
            raise JaxqrError("too small")
        return pd.Series([float(data[0])])

    estimators = {"mean": mean, "first": in_python}
    plain = study.simulate(normals, estimators, 3, grid={"n": [4]}, replicates=12, jit=False)
    for ours, traced in zip(plain.outcomes, results.outcomes, strict=True):
        np.testing.assert_allclose(ours[0], traced[0, :12], rtol=1e-12)


@pytest.mark.parametrize(("jit", "nested"), [(True, False), (True, True), (False, False)])
def test_a_folder_resumes_with_the_same_functions_and_refuses_edited_ones(tmp_path, jit, nested):
    def run(weights):
        fixed_key = jax.random.key(1)

        def weighted(key, data):
            return jnp.asarray(weights) @ data + jax.random.uniform(fixed_key)

        estimators = {"w": jax.jit(weighted) if nested else weighted}
        design = partial(normals, n=len(weights))
        return study.simulate(design, estimators, 3, replicates=3, out=tmp_path, jit=jit)

    weights = np.linspace(0, 1, 3000)
    assert [run(weights.copy()).record["reused"] for _ in range(2)] == [0, 3]
    weights[1500] = 7
    with pytest.raises(JaxqrError, match="other settings: code is"):
        run(weights)


def test_truth_may_differ_by_cell_and_estimator():
    def truth(n):
        return {"sum": {"mu": 3 * n}, "first": {"mu": 3}}

    estimators = {"first": lambda key, data: data[0], "sum": lambda key, data: data.sum()}
    results = study.simulate(
        normals, estimators, truth, grid={"n": [4, 10]}, replicates=1, jit=False
    )
    assert list(results.tidy().truth) == [3, 12, 3, 30]


def refuse(key, data):
    raise JaxqrError("no such column")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"truth": [1, 2]}, "'e' returned 1 estimates and truth has 2"),
        ({"truth": np.nan}, "one finite number"),
        ({"truth": None}, "one finite number"),
        ({"estimators": [mean]}, "a dict from names to functions"),
        ({"estimators": {"e": lambda *_: {"a": 1, "b": 2}}, "truth": [1, 2]}, "returned a dict"),
        ({"estimators": {"e": lambda key, data: study.Outcome(1.0, 0.0)}}, "a low and a high"),
        ({"estimators": {"e": lambda key, data: float(data[0])}}, "pass jit=False"),
        ({"estimators": {"e": refuse}, "jit": False}, "every data set tried: no such column"),
        ({"estimators": {"e": study.regression("ols")}}, r"returns \(X, y\)"),
        ({"replicates": 0}, "replicates is 0"),
        ({"replicates": 1e3}, "replicates is 1000.0"),
        ({"replicates": 10**9}, "past the limit of 1,000,000"),
        ({"seed": -1}, "seed is -1"),
        ({"chunk": 0}, "chunk is 0"),
        ({"batch": 0}, "batch is 0"),
        ({"baseline": "ols"}, "baseline is 'ols'"),
        ({"grid": {"n": 10}}, "must be a list"),
        ({"grid": {"n": [np.ones(2)]}}, "must be a list"),
        ({"grid": {"sd": [1]}}, "a column 'sd' of their own"),
        ({"grid": {"n": range(1, 1002)}}, "number of cells is 1,001"),
    ],
)
def test_bad_arguments_are_refused(changes, message):
    with pytest.raises(JaxqrError, match=message):
        study.simulate(**{"design": normals, "estimators": {"e": mean}, "truth": 3} | changes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tau": 50}, "'tau"),
        ({"taus": 0.5}, "unknown key 'taus'"),
        ({"tau": [0.1, 0.9]}, "one K or tau"),
        ({"confidence": 95}, "confidence is 95"),
    ],
)
def test_regression_checks_its_options(options, message):
    with pytest.raises(JaxqrError, match=message):
        study.regression("rq", **options)


def test_the_figure_marks_the_nominal_level(results):
    def marked(figure):
        (line,) = (line for line in figure.axes[1].lines if line.get_linestyle() == "--")
        return line.get_xdata()[0]

    def design(key):
        return tuple(jax.random.normal(key, (2, 20)))

    ols = study.regression("ols", interval="sandwich", confidence=0.8)
    assert marked(study.simulate(design, {"ols": ols}, [0], replicates=5).plot()) == 0.8
    assert (marked(results.plot()), marked(results.plot(0.9))) == (0.95, 0.9)


def test_a_regression_is_aided_by_the_source_that_its_design_returns():
    seen = []

    def design(key):
        x, u = np.random.default_rng(np.asarray(jax.random.key_data(key))).normal(size=(2, 80))
        frame = pd.DataFrame({"x": x, "y": x + u, "up": x * u > 0})
        seen.append(("y ~ x", frame, KnownMeans({"up": 0.5})))
        return seen[-1]

    estimators = {
        "plain": study.regression("rq", tau=0.5),
        "aided": study.regression("rq", tau=0.5, aided=True, interval="sandwich"),
    }
    found = study.simulate(design, estimators, {"x": 1}, replicates=8).replicates()
    for name, estimates in found.groupby("estimator").estimate:
        fits = [rq(*data[:2], aux=data[2] if name == "aided" else None) for data in seen[-8:]]
        np.testing.assert_allclose(estimates, [fit.params["x"] for fit in fits])
