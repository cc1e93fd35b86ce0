import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxqr
from jaxqr import JaxqrError

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.uniform(0, 2, 300), "g": RNG.choice(list("abc"), 300)})
DATA["y"] = 1 + DATA.x + (1 + DATA.x) * RNG.normal(size=300)
DATA["firm"] = np.arange(300) // 6
NEW = {"x": [0.5, 1.5], "g": ["c", "a"]}
FIT = jaxqr.rq("y ~ x + C(g)", DATA, [0.25, 0.9], cluster="firm")


def test_a_ratio_has_the_variance_of_the_delta_method():
    found = FIT.derive(lambda params: params["x", 0.9] / params["Intercept", 0.25])
    (a, b), labels = (
        (FIT.params[0.9]["x"], FIT.params[0.25]["Intercept"]),
        [(0.9, "x"), (0.25, "Intercept")],
    )
    gradient = np.array([1 / b, -a / b**2])
    assert found.params["estimate"] == pytest.approx(a / b)
    variance = gradient @ FIT.cov_params().loc[labels, labels] @ gradient
    assert found.bse["estimate"] ** 2 == pytest.approx(variance)
    assert "delta method" in found.summary()


@pytest.mark.parametrize(
    "fit",
    [
        FIT,
        jaxqr.rq("y ~ bs(x, df=4) + g", DATA, [0.25, 0.9], se="boot"),
        jaxqr.cqr("y ~ x + g", DATA, [0.25, 0.9]),
        jaxqr.rq("y ~ x - 1", DATA, [0.25, 0.9]),
    ],
)
def test_the_design_matrix_gives_the_predictions_and_their_intervals(fit):
    X = fit.design_matrix(NEW).to_numpy()
    found = fit.derive(lambda params: {"q": X @ params[:, 0.9]})
    expected = fit.predict(NEW, interval=True, rearrange=False).xs(0.9, axis=1, level=1)
    np.testing.assert_allclose(found.tidy()[list(expected)], expected, rtol=1e-9)
    assert fit.design_matrix().shape == (300, X.shape[1])
    np.testing.assert_allclose(fit.derive(lambda p: p[:]).params, np.ravel(fit.params))


def test_draws_go_through_the_function_itself():
    fit = jaxqr.rq("y ~ x", DATA, se="boot", draws=199)
    found = fit.derive(
        lambda p: {"exp": jnp.exp(3 * p["x"]), "log": jnp.log(p["x"] - fit.params["x"] + 0.01)}
    )
    rows = found.tidy().set_index("term")
    np.testing.assert_allclose(
        rows.loc["exp", ["conf_low", "conf_high"]].astype(float),
        np.exp(3 * fit.conf_int().loc["x"]),
    )
    assert "not finite in" in rows.note["log"]


def test_a_reason_passes_only_to_the_functions_that_use_its_coefficient():
    fit = jaxqr.rq("y ~ x", DATA, [0.001, 0.5])
    found = fit.derive(
        lambda p: {
            "fine": p["x", 0.5] ** 2,
            "gap": p["x", 0.5] - p["x", 0.001],
            "sign": p["x", 0.5] > 0,
        }
    )
    notes = found.tidy().set_index("term").note
    assert not notes["fine"]
    assert "too few rows" in notes["gap"]
    assert "delta method" in notes["sign"]
    penalised = jaxqr.rq("y ~ x", DATA, penalty="lasso", strength=0.01)
    with pytest.raises(JaxqrError, match="refit"):
        penalised.derive(lambda p: 2 * p["x"]).conf_int()


def test_the_bias_of_short_panels_passes_on():
    fit = jaxqr.rq("y ~ x | firm", DATA, 0.75)
    found = fit.derive(lambda p: -2 * p["x"])
    np.testing.assert_allclose(found.conf_int(), -2 * fit.conf_int().to_numpy()[:, ::-1])


def test_terms_are_found_as_elsewhere():
    found = FIT.derive(
        lambda p: {"g": p["g", 0.9], "x": p["x"], "two": p[["x", "Intercept"], 0.25]}
    )
    table = FIT.params
    expected = [*table[0.9].filter(like="g"), *table.loc["x"], *table[0.25][["x", "Intercept"]]]
    np.testing.assert_allclose(found.params, expected)
    assert found.wald_test("g").pvalue == pytest.approx(FIT.wald_test("C(g)", tau=0.9).pvalue)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda p: p["z"], "not among the terms"),
        (lambda p: p["x", 0.5], "no level 0.5"),
        (lambda p: np.exp(p["x", 0.9]), "cannot be traced"),
        (lambda p: jnp.log(-(p["x", 0.9] ** 2)), "not finite at the estimates"),
        ("x / 2", "takes a function"),
    ],
)
def test_refusals(function, words):
    with pytest.raises(JaxqrError, match=words):
        FIT.derive(function)
