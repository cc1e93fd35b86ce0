"""Aided fits from end to end. All use two known means and one slope, to share one compilation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jaxqr import JaxqrError, KnownMeans, cqr

rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": rng.normal(size=120), "w": rng.uniform(1, 4, 120)})
DATA["y"] = DATA.x + rng.normal(size=120)
DATA = DATA.assign(xy=DATA.x * DATA.y, xx=DATA.x**2, twice=2 * DATA.x)
DATA[["noise", "other"]] = rng.normal(size=(120, 2))
TRUE = KnownMeans({"xy": 1.0, "xx": 1.0})


def words(fit):
    return " ".join(str(fit.summary()).split())


def test_the_summary_shows_the_gain():
    aided, plain = cqr("y ~ x", DATA, aux=TRUE), cqr("y ~ x", DATA)
    ratio = (aided.bse["x"] / plain.bse["x"]) ** 2
    assert ratio < 0.5
    shown = words(aided).partition("Variance over unaided, x ")[2].split()[0]
    assert shown == f"{aided.diagnostics.variance_ratio.iloc[0, 0]:.3g}"
    assert f"Effective sample size {1 / np.sum(aided.weights**2):.1f} of 120" in words(aided)
    assert f"Largest weight {aided.weights.max():.3g}" in words(aided)
    assert aided.aux_test.df == 2
    assert "contradicts" not in words(aided)
    assert "help" not in words(aided)


def test_the_variance_ratio_tends_to_its_closed_form():
    """The moments give the slope's least-squares score, which takes 1 from an n·Var of 1.0533."""
    x, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    data = pd.DataFrame({"x": x, "y": x + noise, "xy": x * (x + noise), "xx": x**2})
    ratio = cqr("y ~ x", data, aux=TRUE).diagnostics.variance_ratio.iloc[0, 0]
    assert ratio == pytest.approx(0.0533 / 1.0533, rel=0.1)


def test_contradicted_information_is_called_so():
    fit = cqr("y ~ x", DATA, aux=KnownMeans({"xy": 1.6, "xx": 1.0}))
    assert fit.aux_test.pvalue < 1e-4
    assert "The sample contradicts the auxiliary information" in words(fit)


@pytest.mark.parametrize(
    ("means", "note"),
    [
        ({"x": 0, "twice": 0}, "regressors alone cannot help"),
        ({"noise": 0, "other": 0}, "does not help here"),
    ],
)
def test_useless_information_is_called_so(means, note):
    assert note in words(cqr("y ~ x", DATA, aux=KnownMeans(means)))


def test_a_target_out_of_reach_is_an_error():
    with pytest.raises(JaxqrError, match=r"the mean of xx is out of .*adjusted=True"):
        cqr("y ~ x", DATA, aux=KnownMeans({"xy": 1.0, "xx": -1.0}))


def test_survey_weights_and_information_both_count():
    both = cqr("y ~ x", DATA, weights="w", aux=TRUE)
    assert_allclose(np.asarray(both.weights) @ DATA[["xy", "xx"]].to_numpy(), 1)
    # w / weight is affine in the moments for these weights, and for no others.
    span = np.column_stack([np.ones(120), DATA.xy, DATA.xx])
    assert np.linalg.lstsq(span, DATA.w / np.asarray(both.weights))[1] < 1e-12
    assert both.bse["x"] < cqr("y ~ x", DATA, weights="w").bse["x"] / 2
    assert both.bse["x"] != pytest.approx(cqr("y ~ x", DATA, aux=TRUE).bse["x"], rel=0.01)


@pytest.mark.parametrize(
    "spoil",
    [{"w": 0.0}, {"w": 1e-12}, {"xy": np.nan}],
    ids=["zero weights", "tiny weights", "missing auxiliary values"],
)
def test_rows_that_do_not_count_and_the_scale_of_the_weights_change_nothing(spoil):
    expected = cqr("y ~ x", DATA.iloc[5:], weights="w", aux=TRUE)
    data = pd.concat([DATA.iloc[:5].assign(**spoil), DATA.iloc[5:]])
    found = cqr("y ~ x", data.assign(w=1e6 * data.w), weights="w", aux=TRUE)
    assert_allclose(found.params, expected.params, rtol=1e-6)
    assert_allclose(found.bse, expected.bse, rtol=1e-6)
    assert_allclose(found.aux_test, expected.aux_test, rtol=1e-6)
