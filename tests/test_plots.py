import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from households import TAUS, cqr, households, rq
from numpy.testing import assert_allclose
from scipy import stats

import jaxqr

DATA = households()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_coefficients_with_bands_and_least_squares():
    fit = rq()
    axes = fit.plot().axes[2]
    estimate, mean, zero = axes.lines
    assert list(zero.get_ydata()) == [0, 0]
    least_squares = np.linalg.lstsq(np.c_[np.ones(len(DATA)), DATA[["a", "b"]]], DATA["y"])[0]
    assert axes.get_title() == "b"
    assert_allclose(estimate.get_data(), [TAUS, fit.params.loc["b"]])
    assert_allclose(mean.get_ydata(), least_squares[2])
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(np.unique(band), np.unique(fit.conf_int().xs("b", level="term")))


@pytest.mark.parametrize(
    ("options", "error"), [({}, 0.1138624631), ({"cluster": "street"}, 0.1099432712)]
)
def test_least_squares_has_the_band_of_rs_sandwich(options, error):
    # sandwich::vcovHC and vcovCL, type "HC1", for lm(y ~ a + b, weights = w)
    fit = rq(weights="w", **options)
    (axes,) = fit.plot(terms="b").axes
    assert_allclose(
        axes.patches[0].get_height(), 2 * stats.t.ppf(0.975, fit.df_resid) * error, 1e-6
    )


def test_a_term_picks_its_panels():
    figure = rq("y ~ a + C(town)").plot(terms=["C(town)"])
    assert [axes.get_title() for axes in figure.axes] == ["C(town)[T.south]", "C(town)[T.west]"]


def test_a_composite_slope_is_a_level_line():
    fit = cqr()
    assert_allclose(fit.plot().axes[1].lines[0].get_ydata(), [fit.params["a"]] * 2)


def test_lines_follow_a_transform():
    fit = rq("y ~ poly(a, 2)")
    *quantiles, mean = fit.plot("lines").axes[0].lines
    x, top = quantiles[0].get_data()
    assert_allclose(top, fit.predict({"a": x})[0.8])
    assert_allclose(mean.get_ydata(), np.polyval(np.polyfit(DATA["a"], DATA["y"], 2), x))


def test_densities_are_labelled_by_their_rows():
    fit, rows = rq(), {"a": [1.0, 3.0], "b": [0, 0]}
    axes = fit.plot("density", rows).axes[0]
    assert_allclose(axes.lines[1].get_ydata(), fit.density(rows).iloc[1])
    assert axes.get_legend().get_texts()[1].get_text() == "a = 3, b = 0"


def test_weights():
    fit = cqr(aux=jaxqr.KnownMeans({"w": 1.25}))
    points = fit.plot("weights").axes[1].collections[0].get_offsets()
    assert_allclose(points[:, 1], fit.weights * fit.nobs)


@pytest.mark.parametrize("kind", ["coefficients", "lines", "density"])
def test_names_are_not_read_as_mathematics(kind):
    fit = rq("`$y^$` ~ poly(`$x_$`, 2)", DATA.rename(columns={"a": "$x_$", "y": "$y^$"}))
    with plt.rc_context({"svg.fonttype": "none"}):
        fit.plot(kind).savefig(picture := io.StringIO(), format="svg")
    assert "$x_$" in picture.getvalue()


@pytest.mark.parametrize(
    ("kind", "message"),
    [("lines", "one numeric"), ("density", "which rows"), ("weights", "aux="), ("pie", "one of")],
)
def test_a_plot_that_does_not_apply_says_why(kind, message):
    with pytest.raises(jaxqr.JaxqrError, match=message):
        rq().plot(kind)
