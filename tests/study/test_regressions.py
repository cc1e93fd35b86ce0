"""`study.regression` gives what `rq` and `cqr` give on the same sample, compiled or not."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from compiling import jit_light

import jaxqr
from jaxqr import ExternalRegression, JaxqrError, KnownMeans, study
from jaxqr.auxiliary.resolution import resolve
from jaxqr.study import cells
from jaxqr.study.information import information, read_sources
from jaxqr.study.rows import Parts, traced_rows
from jaxqr.study.runner import keys_of, root_keys

FORMULA = "y ~ x + w"


def population(key, size=200):
    x, w, u, e = jax.random.normal(key, (4, size))
    columns = {"x": x, "w": 50 + w + x / 2, "y": x + 2 * w + u, "z": u * x + e / 2}
    return columns | {"group": (e > 0) * 1, "weight": jnp.exp(e / 3)}


def first(columns, n):
    return {name: column[:n] for name, column in columns.items()}


def samples(design, replicates, stream=0, **cell):
    with jax.enable_x64(True):
        keys = [keys_of(root_keys(0, [stream])[0], place)[0] for place in range(replicates)]
        return [jax.device_get(design(key, **cell)) for key in keys]


@pytest.fixture
def on_host(monkeypatch):
    calls, replicate = [], cells.Cell.replicate
    monkeypatch.setattr(cells.Cell, "replicate", lambda *args: calls.append(1) or replicate(*args))
    return calls


def test_weights_missing_rows_and_a_grid_of_options(on_host):
    def design(key, n):
        columns = first(population(key), n)
        seen = columns["z"] < 1
        X, y = jnp.stack([columns["x"], columns["w"]], 1), jnp.where(seen, columns["y"], jnp.nan)
        return X, y, columns["weight"] * (columns["x"] < 1)

    estimators = {
        "weighted": study.regression("rq"),
        "plain": study.regression("ols", weighted=False, interval=["normal", "basic"], draws=9),
    }
    grid = {"n": [30, 50], "tau": [0.3, 0.6], "bandwidth": [0.2, 0.7]}
    results = study.simulate(design, estimators, [1, 2], grid=grid, replicates=2)
    assert results.layout.intervals == [[], ["normal", "basic"]]
    assert np.isfinite(results.outcomes.low).all()
    assert not on_host
    for place, cell in enumerate(results.layout.cells):
        for replicate, (X, y, weights) in enumerate(samples(design, 2, place // 4, n=cell["n"])):
            fit = jaxqr.rq(X, y, cell["tau"], weights, bandwidth=cell["bandwidth"])
            seen = ~np.isnan(y)
            plain = np.linalg.lstsq(np.insert(X, 0, 1, axis=1)[seen], y[seen])[0]
            found = results.outcomes.estimate[place, replicate]
            np.testing.assert_allclose(found, [fit.params[1:], plain[1:]], rtol=1e-6)


def test_an_aided_study_is_compiled_and_leaves_to_cqr_what_only_it_can_do(on_host):
    def design(key, step):
        everyone = population(key)
        if step:
            everyone["y"] = step * jnp.round(everyone["y"] / step)
        aux = [
            ExternalRegression.fit(FORMULA, everyone),
            KnownMeans({"z": 0}),
        ]
        return FORMULA, first(everyone, 60), "weight", aux

    aided = study.regression("cqr", K=3, aided=True, interval="percentile", draws=20)
    truth, grid = {"w": 2, "x": 1}, {"step": [0, 2]}
    results = study.simulate(design, {"aided": aided}, truth, grid=grid, replicates=2)
    assert results.record["not_compiled"] is None
    assert len(on_host) == 2  # with a tied y, `cqr` does not smooth
    for place, step in enumerate(grid["step"]):
        for replicate, (_, data, weights, aux) in enumerate(samples(design, 2, place, step=step)):
            fit = jaxqr.cqr(FORMULA, data, 3, weights, aux)
            assert bool(fit.bandwidth) == (not step)
            found = results.outcomes.estimate[place, replicate, 0]
            np.testing.assert_allclose(found, fit.params[["w", "x"]], rtol=1e-6)


def coefficients(columns):
    Z = jnp.stack([jnp.ones(200), columns["x"], columns["w"]], axis=1)
    return jnp.linalg.solve(Z.T @ Z, Z.T @ columns["y"]), jnp.linalg.inv(Z.T @ Z)


SOURCES = {
    "means and nobs": lambda c, b, V: KnownMeans({"z": c["z"].mean(), "x": 0}, nobs=200),
    "means by group": lambda c, b, V: KnownMeans(
        {"y": {1: c["y"].mean(), 0: 0.1}}, by="group", se={"y": {0: V[1, 1] ** 0.5, 1: 0.3}}
    ),
    "means and cov": lambda c, b, V: KnownMeans({"z": 0, "x": b[1] - 1}, cov=V[1:, 1:]),
    "shares": lambda c, b, V: KnownMeans({"group": {0: 0.45, 1: 0.55}, "z": 0}, nobs=900),
    "cov": lambda c, b, V: ExternalRegression(FORMULA, b, V, 200, includes_sample=True),
    "nobs": lambda c, b, V: ExternalRegression(
        FORMULA, {"w": b[2], "Intercept": b[0], "x": b[1]}, nobs=200
    ),
    "some terms": lambda c, b, V: [
        KnownMeans({"z": 0}),
        ExternalRegression(FORMULA, {"w": b[2], "x": 1}, se={"x": 0.1, "w": V[2, 2] ** 0.5}),
    ],
    "constants": lambda c, b, V: ExternalRegression("y ~ x + x:z - 1", {"z:x": 0.1}, se=[0.1]),
}


def traced_information(source, change=dict):
    def both(key):
        everyone = population(key)
        return change(first(everyone, 60)), source(everyone, *coefficients(everyone))

    def traced(key):
        columns, aux = both(key)
        return information(read_sources(aux, columns), columns["weight"], equal=False)

    key = jax.random.key(1)
    return jit_light(traced)(key), jax.device_get(both(key))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", SOURCES)
def test_a_traced_source_states_what_the_source_itself_does(name):
    (found, unsettled), (columns, aux) = traced_information(SOURCES[name])
    expected = resolve(aux, pd.DataFrame(columns), columns["weight"]).information
    assert not unsettled
    assert (found.free, found.moments) == (expected.free, expected.moments)

    def numbers(each):
        roots = [r @ r.T for r in (each.independent_root, each.shared_root) if r is not None]
        g = each.moments(each.data, each.theta)
        return jax.tree.leaves([each.theta, g, roots, each.shared_rows, each.effective_rows])

    for ours, theirs in zip(numbers(found), numbers(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("source", "change"),
    [
        (lambda c, b, V: [KnownMeans({"z": 0}), KnownMeans({"z": 0.01})], dict),
        (lambda c, b, V: KnownMeans({"z": 0}), lambda c: c | {"z": c["z"].at[3].set(jnp.nan)}),
        (lambda c, b, V: ExternalRegression(FORMULA, b, V * jnp.eye(3)), dict),
        (SOURCES["shares"], lambda c: c | {"group": c["group"].at[0].set(2)}),
        (SOURCES["cov"], lambda c: c | {"x": c["x"].at[3:].set(0)}),
    ],
    ids=["repeated", "missing", "diagonal", "another level", "rare"],
)
def test_a_sample_that_rq_would_treat_apart_is_marked(source, change):
    assert traced_information(source, change)[0][1]


def test_a_design_that_draws_from_numpy_is_not_frozen_into_a_program():
    generator = np.random.default_rng(0)

    def design(key):
        x, u = generator.normal(size=(2, 30))
        return x, x + u, KnownMeans({"y": 0})

    results = study.simulate(design, {"e": study.regression("rq", aided=True)}, 1, replicates=3)
    assert "outside JAX" in results.record["not_compiled"]
    assert len(np.unique(results.outcomes.estimate)) == 3


def test_regressors_that_are_fixed():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["p", "q"])

    def design(key):
        return X, X.to_numpy() @ [1, 2] + jax.random.uniform(key)

    results = study.simulate(design, {"e": study.regression("ols")}, {"q": 2, "p": 1}, replicates=2)
    np.testing.assert_allclose(results.tidy().bias, 0, atol=1e-12)


@pytest.mark.parametrize(
    ("equal", "weightless", "expected"),
    [(3, 0, [False, False]), (9, 0, [True, True]), (9, 9, [True, False]), (3, 1, [False, True])],
)
def test_ties_are_looked_for_among_the_rows_that_count(equal, weightless, expected):
    x = jnp.arange(30.0)
    rows = traced_rows(Parts(x, x.at[:equal].set(0), x >= weightless))[0]
    assert list(map(bool, rows.padded(100).tied)) == expected


def test_a_dot_leaves_the_weights_out():
    parts = Parts("y ~ .", dict.fromkeys(["b", "weight", "y", "a"], jnp.ones(5)), "weight")
    assert traced_rows(parts)[1] == ["b", "a"]


@pytest.mark.parametrize("formula", ["y ~ x - 1", "y ~ x | group"])
def test_a_formula_means_what_it_means_to_rq(formula):
    data = pd.DataFrame(samples(population, 1)[0]).assign(y=lambda d: d.y + d.x * d.group + 3)
    estimators = {"e": study.regression("rq", tau=0.7, interval="sandwich", tests=True)}
    results = study.simulate(
        lambda key: (formula, data, "weight"), estimators, {"x": 1}, replicates=1, jit=False
    )
    found = results.replicates()[["estimate", "low", "high", "std_error", "pvalue"]]
    tidy = jaxqr.rq(formula, data, 0.7, "weight").tidy()
    expected = tidy[["estimate", "conf_low", "conf_high", "std_error", "p_value"]]
    np.testing.assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (lambda x: [x[:3]], "cannot use part 3"),
        (lambda x: [{"cluster": x}], "cannot use part 3"),
        (lambda x: [x**2, x**2], "cannot use part 4"),
        (lambda x: [x], "failed on every data set tried: .*negative"),
    ],
)
def test_no_part_of_the_data_is_dropped(extra, message):
    def design(key):
        x, y = jax.random.normal(key, (2, 20))
        return x, y, *extra(x)

    with pytest.raises(JaxqrError, match=message):
        study.simulate(design, {"e": study.regression("ols")}, 0, replicates=2)


@pytest.mark.parametrize(
    "option", [{"draws": 9}, {"scheme": "pairs"}, {"confidence": 0.9}, {"kernel": "uniform"}]
)
def test_an_option_without_effect_is_named(option):
    with pytest.warns(UserWarning, match=f"no use for its {min(option)}="):
        study.regression("rq", **option).method({})
