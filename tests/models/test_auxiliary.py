"""From what users write to moments: no regression is fitted here."""

import math
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jaxqr import ExternalRegression, JaxqrError, KnownMeans, KnownQuantiles, Moments, rq
from jaxqr.auxiliary.infeasible import infeasible_error
from jaxqr.auxiliary.resolution import columns_of, resolve
from jaxqr.core import el_weights
from jaxqr.estimation.sampling import Sampling

pytestmark = pytest.mark.usefixtures("x64")
WIDTH = 8


def population(rows, seed):
    rng = np.random.default_rng(seed)
    x, kind = rng.normal(size=rows), rng.choice(["a", "b", "c"], rows)
    y = 1 + 2 * x + (kind == "b") + rng.normal(size=rows)
    return pd.DataFrame({"y": y, "x": x, "kind": kind, "flag": x > 0, "count": np.round(y) + 5})


DATA, BIG, ONES = population(80, 0), population(500, 1), np.ones(80)


def moments_of(aux, data=DATA):
    information = resolve(aux, data, ONES).information
    return np.asarray(information.moments(information.data, information.theta))


def weights_for(aux, data=DATA):
    g = moments_of(aux, data)
    return np.asarray(el_weights(np.pad(g, ((0, 0), (0, WIDTH - g.shape[1])))).weights)


def outside_covariance(aux, data=DATA, weights=ONES):
    root = resolve(aux, data, weights).information.independent_root
    return root @ root.T


def first_two(columns, theta):
    return jnp.stack([columns["x"] - theta[0], columns["y"] - theta[0]], axis=1)


def test_a_list_of_every_kind_is_met():
    weights = weights_for(
        [
            KnownMeans({"x": 0.0, "kind": {"c": 0.3, "a": 0.3, "b": 0.4}}),
            KnownMeans({"y": pd.Series({"b": 2.0, "a": 1.0})}, by="kind"),
            KnownQuantiles("y", {0.75: 2.8, 0.25: -0.1}),
            Moments(lambda columns, theta: columns["x"] ** 2 - theta, theta=1.0),
        ]
    )
    assert_allclose([weights @ DATA.x, weights @ DATA.x**2], [0, 1], atol=1e-10)
    shares = pd.Series(weights).groupby(DATA.kind).sum()
    assert_allclose(shares, [0.3, 0.4, 0.3])
    assert_allclose(((weights * DATA.y).groupby(DATA.kind).sum() / shares)[["a", "b"]], [1, 2])
    assert_allclose([weights @ (DATA.y <= -0.1), weights @ (DATA.y <= 2.8)], [0.25, 0.75])


def test_moments_of_very_different_size_and_redundant_ones_work():
    expected = weights_for(KnownMeans({"x": 0, "y": 1.3}))
    data = DATA.assign(small=1e-9 * DATA.x, large=1e9 * DATA.y, again=DATA.x + DATA.y)
    aux = KnownMeans({"large": 1.3e9, "small": 0, "again": 1.3})
    assert_allclose(weights_for(aux, data), expected, rtol=1e-9)


def test_a_total_kept_in_single_precision_is_redundant_unless_its_target_is_off():
    data = DATA[["x", "y"]].assign(total=DATA.x + DATA.y).astype("float32")
    expected = weights_for(KnownMeans({"x": 0, "y": 1.3}), data)
    assert_allclose(weights_for(KnownMeans({"x": 0, "y": 1.3, "total": 1.3}), data), expected)
    rounded = weights_for(KnownMeans({"x": 0, "y": 1.3, "total": 1.301}), data)
    assert_allclose(rounded, expected, rtol=0.01)
    assert np.isnan(weights_for(KnownMeans({"x": 0, "y": 1.3, "total": 1.5}), data)).all()


def test_rounded_shares_and_levels_given_as_text():
    rounded = weights_for(KnownMeans({"kind": {"a": 0.33, "b": 0.33, "c": 0.33}}))
    assert_allclose(pd.Series(rounded).groupby(DATA.kind).sum(), 1 / 3)
    as_text = weights_for(KnownMeans({"flag": {"true": 0.4}, "count": {"6": 0.2}}))
    assert_allclose([as_text @ DATA.flag, as_text @ (DATA["count"] == 6)], [0.4, 0.2])


def test_fit_is_least_squares_with_the_hc1_covariance():
    Z = np.column_stack([np.ones(500), BIG.x, BIG.kind == "b", BIG.kind == "c"])
    coef = np.linalg.lstsq(Z, BIG.y)[0]
    spread = np.linalg.pinv(Z) * (BIG.y - Z @ coef).to_numpy()
    incomplete = pd.concat([BIG, BIG.head(3).assign(x=np.nan)])
    fitted = pickle.loads(pickle.dumps(ExternalRegression.fit("y ~ x + kind", incomplete)))
    assert_allclose(fitted.coef, coef)
    assert_allclose(outside_covariance(fitted), spread @ spread.T * 500 / 496)
    assert fitted.nobs == 500
    root = np.sqrt(weights_for(fitted))
    ours = np.column_stack([ONES, DATA.x, DATA.kind == "b", DATA.kind == "c"])
    assert_allclose(np.linalg.lstsq(ours * root[:, None], DATA.y * root)[0], coef)


def test_coefficients_and_covariances_are_matched_by_name():
    fitted = ExternalRegression.fit("y ~ x + kind", BIG)
    order, other = [2, 0, 3, 1], [3, 1, 0, 2]
    coef = fitted.coef.iloc[order]
    for aux in (
        ExternalRegression("y ~ x + kind", coef, cov=fitted.cov.iloc[other, order]),
        ExternalRegression("y ~ x + kind", dict(coef), cov=fitted.cov.iloc[order, order].values),
        ExternalRegression("y ~ x + kind", list(fitted.coef), cov=fitted.cov.values),
    ):
        assert_allclose(moments_of(aux), moments_of(fitted))
        assert_allclose(outside_covariance(aux), fitted.cov)


def test_the_outside_fit_keeps_its_own_centres_and_survives_timestamps():
    expected = weights_for(ExternalRegression.fit("y ~ x", BIG))
    assert_allclose(weights_for(ExternalRegression.fit("y ~ scale(x)", BIG)), expected)
    big, data = (frame.assign(x=1.7e9 + 100 * frame.x) for frame in (BIG, DATA))
    assert_allclose(weights_for(ExternalRegression.fit("y ~ x", big), data), expected, rtol=1e-6)


def test_nobs_gives_the_covariance_of_so_many_rows_like_ours():
    weights = np.linspace(1, 3, 80)
    means = np.average(DATA[["x", "y"]], axis=0, weights=weights)
    aux = KnownMeans(dict(zip("xy", means, strict=True)), nobs=200)
    expected = np.cov(DATA.x, DATA.y, aweights=weights, bias=True) / 200
    assert_allclose(outside_covariance(aux, weights=weights), expected)
    # A share has the binomial variance of both samples together.
    share = ((DATA.y < 1).sum() + 0.5 * 100) / 180
    median = KnownQuantiles("y", {0.5: 1.0}, nobs=100)
    assert_allclose(outside_covariance(median), [[share * (1 - share) / 100]])

    own = ExternalRegression.fit("y ~ x", DATA)
    published = ExternalRegression("y ~ x", own.coef, nobs=160)
    # Coefficients from so few rows get an allowance, the same for all.
    allowance = outside_covariance(published) / (own.cov.to_numpy() * 78 / 160)
    assert_allclose(allowance, allowance[0, 0])
    assert 1 < allowance[0, 0] < 1.3
    g = DATA[["x", "y"]].to_numpy() - 0.5
    efficient = 1 / np.linalg.inv(g.T @ g / 80).sum() / 50
    assert_allclose(outside_covariance(Moments(first_two, [0.5], nobs=50)), [[efficient]])


def test_each_source_keeps_its_own_state_of_theta():
    resolved = resolve(
        [
            KnownMeans({"x": 0.0}),
            Moments(first_two, start=pd.Series({"centre": 0.0})),
            KnownMeans({"y": 1.0}, cov=0.04),
            ExternalRegression("y ~ x", [1, 2], nobs=400, includes_sample=True),
        ],
        DATA,
        ONES,
    )
    information = resolved.information
    assert resolved.theta_names == ["x (aux[0])", "centre", "y", "Intercept", "x (aux[3])"]
    assert information.free == (1,)
    assert_allclose(np.abs(information.independent_root), [[0], [0], [0.2], [0], [0]])
    assert information.shared_root.any(axis=1).tolist() == [False, False, False, True, True]
    # The means of x and y imply the intercept's equation, which is left out.
    assert information.shared_rows.tolist() == [math.inf] * 4 + [400]


def test_clusters_lower_the_samples_weight_against_an_outside_estimate():
    copies, codes = DATA.iloc[np.arange(80) // 4], np.arange(80) // 4
    information = resolve(
        KnownMeans({"y": 1.0}, nobs=50), copies, ONES, Sampling(codes)
    ).information
    assert information.effective_rows == pytest.approx(19)


def test_equal_sources_do_not_make_jit_compile_again():
    def structure(mean):
        aux = [KnownMeans({"x": mean}), Moments(first_two, [mean])]
        return jax.tree.structure(resolve(aux, DATA, ONES).information)

    assert structure(0.0) == structure(0.1)


def test_g_is_taken_as_it_was_at_the_time_of_the_fit():
    def g(columns, theta):
        return columns["x"] - scalar - jnp.sum(vector)

    found = []
    for scalar, vector in [(0.1, np.zeros(2)), (0.1 + 1e-13, np.zeros(2)), (0.1, np.ones(2))]:
        found.append((resolve(Moments(g, []), DATA, ONES).information, scalar + vector.sum()))
    assert len({information.moments for information, _ in found}) == 3
    for information, target in found:
        assert_allclose(information.moments(information.data, np.zeros(0))[:, 0], DATA.x - target)


def test_columns_are_found_before_any_row_is_read():
    aux = [
        Moments(first_two, [0.0]),
        KnownMeans({"z": {"a": 1}}, by="kind"),
        ExternalRegression("np.log(v) ~ x", [0, 1], nobs=9),
    ]
    assert columns_of(aux) == ["x", "y", "z", "kind", "v"]


def published(coef=(1, 2), formula="y ~ x", **precision):
    return ExternalRegression(formula, coef, **(precision or {"nobs": 100}))


REFUSED = {
    "a list of them": lambda: {"x": 0},
    "no column 'yy'; did you mean 'y'": lambda: KnownMeans({"yy": 0}),
    "no column 'w'": lambda: Moments(lambda c, t: c["w"] - t, 0),
    "dict or Series": lambda: KnownMeans({}),
    "mean of 'x' is missing or infinite": lambda: KnownMeans({"x": np.nan}),
    "column 'kind' holds": lambda: KnownMeans({"kind": 0.5}),
    "give proportions": lambda: KnownMeans({"kind": {"a": 30, "b": 70}}),
    "no row of the sample has kind = 'd'": lambda: KnownMeans({"kind": {"d": 0.1}}),
    "leave its mean out": lambda: KnownMeans({"y": {"d": 0.1}}, by="kind"),
    "sum to 0.9": lambda: KnownMeans({"kind": {"a": 0.3, "b": 0.3, "c": 0.3}}),
    "strictly between 0 and 1": lambda: KnownQuantiles("y", {50: 1.0}),
    "must rise": lambda: KnownQuantiles("y", {0.2: 1.0, 0.8: 0.0}),
    "rows of 'count' equal its 0.5 quantile": lambda: KnownQuantiles("count", {0.5: 6}),
    "nobs is 0": lambda: KnownMeans({"x": 0}, nobs=0),
    "includes_sample=True needs nobs": lambda: KnownMeans({"x": 0}, includes_sample=True),
    "cannot include the sample's 80": lambda: KnownMeans({"x": 0}, nobs=50, includes_sample=True),
    "give se=, ci=, cov=, or nobs=": lambda: ExternalRegression("y ~ x", [1, 2]),
    "coef has 3 values": lambda: published([1, 2, 3]),
    "names 'z' but .* choose among Intercept, x": lambda: published({"z": 1, "x": 2}),
    "2 × 2 covariance": lambda: published(cov=[0.1, 0.2]),
    "no covariance matrix": lambda: published(cov=[[1, 2], [2, 1]]),
    "label both": lambda: published(cov=pd.DataFrame(np.eye(2))),
    r"center\(x\) would take its centre": lambda: published(formula="y ~ center(x)"),
    r"I\(2 \* x\) is a combination": lambda: ExternalRegression.fit("y ~ x + I(2 * x)", BIG),
    "x is a combination": lambda: ExternalRegression.fit("y ~ I(x + 1.7e9) + x", BIG),
    "2 complete rows for 2": lambda: ExternalRegression.fit("y ~ x", BIG.head(2)),
    "either theta=": lambda: Moments(first_two),
    "pass it as theta=": lambda: Moments(first_two, start=[0], nobs=10),
    r"shape \(2, 80\)": lambda: Moments(lambda c, t: first_two(c, t).T, [0]),
    "r = 2 moments for d = 3": lambda: Moments(first_two, start=[0, 0, 0]),
    "write it with jax.numpy": lambda: Moments(lambda c, t: np.log(c["x"]), []),
    "moment 0 of g is not finite in row": lambda: Moments(lambda c, t: jnp.log(c["x"]), []),
    "depends on other rows": lambda: Moments(lambda c, t: c["x"] - c["y"].mean(), []),
    "no slope in theta": lambda: Moments(lambda c, t: (c["y"] < t) - 0.5, 1.0, nobs=100),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_information_is_refused_by_name(message):
    with pytest.raises(JaxqrError, match=message):
        resolve(REFUSED[message](), DATA, ONES)


def test_an_infinite_value_is_refused_by_column_and_row():
    data = DATA.assign(x=DATA.x.mask(DATA.index == 7, np.inf))
    for aux in (KnownMeans({"x": 0}), published(), Moments(first_two, [0])):
        with pytest.raises(JaxqrError, match=r"x.* row 7"):
            resolve(aux, data, ONES)


@pytest.mark.parametrize(
    ("means", "message"),
    [
        ({"x": 0, "y": 50, "flag": 0.5}, "^the mean of y is out of the sample's reach"),
        ({"x": 0, "y": 1, "flag": 1}, "^the mean of flag is out"),
        ({"x": 1.2, "flag": 0.8, "y": -2}, "meet the mean of x and the mean of y at once"),
    ],
)
def test_the_moments_out_of_reach_are_named(means, message):
    assert np.isnan(weights_for(KnownMeans(means))).all()
    resolved = resolve(KnownMeans(means), DATA, ONES)
    with pytest.raises(JaxqrError, match=message):
        raise infeasible_error(resolved, ONES)


def test_a_moment_function_sees_a_new_constant_inside_a_jit():
    def moments(columns, _):
        return jax.jit(lambda a: a[:, None] - target)(columns["a"])

    data = pd.DataFrame({"a": np.arange(40.0) / 10, "y": np.sin(np.arange(40.0) ** 2)})
    for mean in (1.8, 2.2):
        target = np.array([mean])
        fit = rq("y ~ a", data, aux=Moments(moments, theta=[]))
        assert fit.weights @ data["a"] == pytest.approx(mean)
