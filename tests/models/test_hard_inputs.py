"""Inputs that break quantile regression software, through `rq` and `cqr` alike."""

import tracemalloc
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from households import FORMULA, TAUS, assert_same_fit, check_loss, cqr, households, least_loss, rq
from numpy.testing import assert_allclose

import jaxqr
from jaxqr import JaxqrError
from jaxqr.runtime import limits

DATA = households()


@pytest.fixture(params=[rq, cqr])
def model(request):
    return request.param


@cache
def plain(model, **options):
    return model(**options)


def changed(column, row, value):
    data = DATA.astype({column: object if isinstance(value, str) else float})
    data.loc[row, column] = value
    return data


# Dependent columns


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (
            "y ~ a + north + south + west",
            "'west' is a combination of 'Intercept', 'north', 'south'",
        ),
        ("y ~ a + b + again", "'again' is a combination of 'a';"),
        ("y ~ a + b + I(1e9 * a - 3e9 * b)", "is a combination of 'a', 'b';"),
        ("y ~ a + b + I(a + 1.7e9)", "is a combination of 'Intercept', 'a';"),
        ("y ~ I(b + 1.7e12) + I(a + b + 1.7e12) + a", "'a' is a combination of"),
        ("y ~ a + tenth + b", "'tenth' is constant"),
        ("y ~ a + C(tenth)", r"'C\(tenth\)' is constant"),
        ("y ~ a + I(0 * b)", "is zero in every row"),
    ],
)
def test_dependent_columns_are_named(model, formula, message):
    data = DATA.join(pd.get_dummies(DATA["town"])).assign(again=DATA["a"], tenth=0.1)
    with pytest.raises(JaxqrError, match=message):
        model(formula, data)


# Units


METHODS = [(rq, "nid"), (rq, "ker"), (rq, "iid"), (rq, "sandwich"), (cqr, "sandwich")]


@pytest.mark.parametrize(("model", "se"), METHODS)
@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_of_y(model, se, scale, offset):
    moved = DATA.assign(y=DATA["y"] * scale + offset)
    fit, base = model(data=moved, se=se).tidy(), plain(model, se=se).tidy()
    estimates = (fit["estimate"] - offset * (fit["term"] == "Intercept")) / scale
    # An offset of 1e9 rounds the data themselves to 1e-7.
    assert_allclose(estimates, base["estimate"], rtol=1e-7, atol=1e-5 if offset else 0)
    assert_allclose(fit["std_error"] / scale, base["std_error"], rtol=1e-4 if offset else 1e-6)


@pytest.mark.parametrize(("model", "se"), METHODS)
def test_timestamps_beside_tiny_numbers(model, se):
    moved = DATA.assign(a=1.7e9 + 3600 * DATA["a"], b=1e-12 * DATA["b"])
    fit, base = model(data=moved, se=se).tidy(), plain(model, se=se).tidy()
    slopes, units = fit["term"] != "Intercept", fit["term"].map({"a": 3600, "b": 1e-12})
    for column in ("estimate", "std_error"):
        assert_allclose((fit[column] * units)[slopes], base[column][slopes], rtol=1e-6)


def test_raw_powers_of_an_index(model):
    data = DATA.assign(year=np.arange(len(DATA)) + 1800)
    raw, orthogonal = model("y ~ year + I(year**2)", data), model("y ~ poly(year, 2)", data)
    assert_allclose(raw.predict(), orthogonal.predict(), rtol=1e-6)
    # The last power has the same t in both. A prediction's degrees of freedom follow the basis.
    assert_allclose(raw.pvalues.iloc[-1], orthogonal.pvalues.iloc[-1], rtol=1e-6)


@pytest.mark.parametrize(("model", "se"), METHODS)
def test_one_huge_outcome_counts_as_a_large_one(model, se):
    huge, large = (model(data=changed("y", 5, value), se=se) for value in (1e12, 1e4))
    assert_same_fit(huge, large, rtol=1e-5)
    assert_allclose(huge.bandwidth, large.bandwidth, rtol=1e-5)


# Ties


def tied(kind):
    rng, data = np.random.default_rng(1), DATA.round()
    line = 1 + 2 * data["a"] - data["b"]
    outcomes = {
        "rounded": data["y"],
        "counts": rng.poisson(0.4 + data["a"] / 4),
        "mostly on the line": line + DATA["y"] * (rng.random(len(data)) < 0.15),
        "perfect": line,
        "constant": 3.0,
    }
    return data.assign(y=outcomes[kind])


@pytest.mark.parametrize("kind", ["rounded", "counts", "mostly on the line", "perfect", "constant"])
def test_ties_give_the_optimum_and_errors_or_a_reason(kind):
    data = tied(kind)
    X, y = data[["a", "b"]].to_numpy(), data["y"].to_numpy()
    separate, composite = rq(data=data), cqr(data=data, bandwidth=0)
    for tau in TAUS:
        assert_allclose(check_loss(separate.resid[tau], tau), least_loss(X, y, [tau]), atol=1e-8)
    residuals = y[:, None] - composite.fittedvalues.to_numpy()
    assert_allclose(check_loss(residuals, TAUS), least_loss(X, y, TAUS), atol=1e-8)
    for fit in (separate, rq(data=data, se="ker"), rq(data=data, se="iid"), cqr(data=data)):
        tidy = fit.tidy()
        assert np.isfinite(tidy["estimate"]).all()
        assert ((tidy["std_error"] > 1e-4) | (tidy.get("note", "") != "")).all()


@pytest.mark.parametrize(
    ("kind", "reason"), [("perfect", "the fit is perfect"), ("mostly on the line", "over half")]
)
def test_zero_residuals_are_given_as_the_reason(model, kind, reason):
    options = {} if kind == "perfect" else {"bandwidth": 0, "se": "sandwich"}
    fit = model(data=tied(kind), **options)
    assert reason in " ".join(fit.summary().split())
    with pytest.raises(JaxqrError, match=reason):
        fit.conf_int()


def test_one_level_without_errors_leaves_the_others_theirs():
    censored = DATA.assign(y=np.maximum(DATA["y"] - 2 * DATA["a"] + DATA["b"], 1.5))
    tidy = rq(data=censored, tau=[0.25, 0.8, 0.9], se="sandwich").tidy().set_index("tau")
    assert tidy.loc[0.25, "note"].str.contains("over half").all()
    assert (tidy.loc[0.9, "std_error"] > 0).all()


# Levels


@pytest.mark.parametrize("level", [0, 1, 50, np.nan, -0.1])
def test_impossible_levels(level):
    with pytest.raises(JaxqrError, match="tau must lie strictly between 0 and 1"):
        jaxqr.rq(FORMULA, DATA, tau=level)
    with pytest.raises(JaxqrError, match=r"levels.* must lie strictly between 0 and 1"):
        jaxqr.cqr(FORMULA, DATA, levels=[0.5, level])


def test_unsorted_and_repeated_levels():
    assert_same_fit(rq(tau=[0.8, 0.25, 0.5, 0.8]), plain(rq))
    assert_same_fit(cqr(levels=[0.8, 0.25, 0.5, 0.8]), plain(cqr))


# Few rows, few columns


@pytest.mark.parametrize(("rows", "message"), [(0, "no rows"), (2, "2 for 3 parameters")])
def test_too_few_rows(model, rows, message):
    with pytest.raises(JaxqrError, match=message):
        model(data=DATA[:rows])
    with pytest.raises(JaxqrError, match=message):
        model(DATA[["a", "b"]].to_numpy()[:rows], DATA["y"].to_numpy()[:rows])


@pytest.mark.parametrize("rows", [3, 4])
def test_barely_enough_rows(model, rows):
    fit = model(data=DATA[:rows])
    assert np.isfinite(fit.params).all(axis=None)
    assert f"No standard errors: {rows} rows are too few" in fit.summary()
    with pytest.raises(JaxqrError, match="too few"):
        _ = fit.bse


def test_no_regressor(model):
    fit = model("y ~ 1")
    assert_allclose(fit.intercepts, np.quantile(DATA["y"], TAUS, method="inverted_cdf"))
    assert (fit.tidy()["std_error"] > 0).all()
    assert fit.predict(DATA[:2]).shape == (2, 3)
    assert "Intercept" in fit.summary()


def test_no_intercept():
    cells, contrasts = rq("y ~ 0 + town"), rq("y ~ town")
    assert list(cells.params.index) == ["town[north]", "town[south]", "town[west]"]
    assert_allclose(check_loss(cells.resid, TAUS), check_loss(contrasts.resid, TAUS))
    explicit = rq(
        np.column_stack([np.ones(len(DATA)), DATA[["a", "b"]]]), DATA["y"], intercept=False
    )
    assert_same_fit(explicit, plain(rq))
    with pytest.raises(JaxqrError, match="cqr needs intercepts"):
        cqr("y ~ a - 1")


# Missing and infinite values


def test_missing_values_drop_the_row_everywhere(model):
    data = DATA.astype({"street": float}).assign(unused=np.nan)
    for row, column in enumerate(["y", "a", "w", "street"]):
        data.loc[row, column] = np.nan
    fit = model(data=data, weights="w", cluster="street")
    assert_same_fit(fit, model(data=data[4:], weights="w", cluster="street"))
    assert "4 dropped for missing values" in fit.summary()
    assert fit.weights.index.equals(data.index[4:])
    arrays = [data[names].to_numpy() for names in (["a", "b"], "y", "w", "street")]
    assert_same_fit(model(*arrays[:2], weights=arrays[2], cluster=arrays[3]), fit)


def test_missing_auxiliary_values_drop_the_row():
    aux = jaxqr.KnownMeans({"w": 1.25})
    fit = cqr(data=changed("w", 0, np.nan), aux=aux)
    assert_same_fit(fit, cqr(data=DATA[1:], aux=aux))
    assert "1 dropped for missing values" in fit.summary()


@pytest.mark.parametrize(
    ("column", "value"), [("y", np.inf), ("b", -np.inf), ("w", np.inf), ("w", -1)]
)
def test_bad_values_are_named_with_their_row(model, column, value):
    data = changed(column, 7, value)
    with pytest.raises(JaxqrError, match=f"column '{column}' is {value} in row 7"):
        model(data=data, weights="w")
    name = {"y": "y", "b": "x2", "w": "weights"}[column]
    with pytest.raises(JaxqrError, match=f"column '{name}' is {value} in row 7"):
        model(data[["a", "b"]].to_numpy(), data["y"].to_numpy(), weights=data["w"].to_numpy())


def test_values_that_a_transform_spoils(model):
    with pytest.raises(JaxqrError, match=r"'log\(a\)' is -inf in row 3"):
        model("y ~ log(a)", changed("a", 3, 0))
    with pytest.raises(JaxqrError, match=r"log\(b\)"):
        model("y ~ log(b)")


# Weights


def test_all_weights_zero(model):
    with pytest.raises(JaxqrError, match="column 'w' are all zero"):
        model(data=DATA.assign(w=0), weights="w")


@pytest.mark.parametrize(("model", "se"), METHODS)
@pytest.mark.parametrize("small", [0, 1e-9, 1e-300])
def test_weightless_rows_count_for_nothing(model, se, small):
    data = DATA.assign(w=np.where(DATA.index < 20, small, DATA["w"]))
    fit = model(data=data, weights="w", se=se)
    assert_same_fit(fit, model(data=data[20:], weights="w", se=se))
    assert fit.nobs == len(DATA) - 20


@pytest.mark.parametrize(("model", "se"), METHODS)
@pytest.mark.parametrize("factor", [1e6, 1e-12, 1e307])
def test_the_scale_of_weights_counts_for_nothing(model, se, factor):
    assert_same_fit(model(weights=DATA["w"] * factor, se=se), plain(model, weights="w", se=se))


def test_a_huge_weight_pins_the_fit_and_drops_no_row():
    fit = rq(weights=np.where(DATA.index == 0, 1e8, 1))
    assert fit.nobs == len(DATA)
    assert_allclose(fit.resid.loc[0], 0, atol=1e-9)


# Types of columns and frames


WHOLE = DATA.assign(a=(20 * DATA["a"]).round(), b=(DATA["b"] > 0) * 1.0, y=DATA["y"].astype("f4"))
WHOLE = WHOLE[["y", "a", "b"]].astype(float)
SAME_NUMBERS = {
    "integer": lambda: WHOLE.astype({"a": "int8", "b": "uint64"}),
    "boolean": lambda: WHOLE.astype({"b": bool}),
    "float32": lambda: WHOLE.astype("float32"),
    "nullable": lambda: WHOLE.astype({"y": "Float64", "a": "Int64", "b": "boolean"}),
    "arrow": lambda: WHOLE.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda: WHOLE.astype(object),
    "categorical": lambda: WHOLE.assign(b=pd.Categorical(WHOLE["b"], categories=[0, 1, 2])),
    "strings": lambda: WHOLE.assign(b=WHOLE["b"].map({0: "no", 1: "yes"}).astype("string")),
    "polars": lambda: pl.DataFrame(WHOLE.to_dict("list")).cast({"a": pl.Int8, "b": pl.Boolean}),
    "lazy polars": lambda: pl.LazyFrame(WHOLE.to_dict("list")),
    "dict": lambda: WHOLE.to_dict("list"),
    "shuffled index": lambda: WHOLE.sample(frac=1, random_state=0),
    "repeated index": lambda: WHOLE.set_axis(WHOLE.index % 3),
}


@pytest.mark.parametrize("kind", SAME_NUMBERS)
def test_the_type_of_a_column_changes_nothing(model, kind):
    formula = "y ~ I(a * a) + b"  # which would overflow in int8
    fit, base = model(formula, SAME_NUMBERS[kind]()), model(formula, WHOLE)
    assert_same_fit(fit, base, rtol=1e-6)
    assert fit.nobs == base.nobs


def test_nulls_of_every_type_are_missing(model):
    nullable = WHOLE.astype({"y": "Float64", "a": "Int64", "b": "boolean"})
    for row, column in enumerate(nullable):
        nullable.loc[row, column] = pd.NA
    for data in (nullable, pl.from_pandas(nullable)):
        assert_same_fit(model(data=data), model(data=WHOLE[3:]))


def test_a_series_in_another_order_is_not_matched_by_position(model):
    with pytest.raises(JaxqrError, match="index of weights differs"):
        model(weights=DATA["w"][::-1])
    with pytest.raises(JaxqrError, match="index of y differs"):
        model(DATA[["a", "b"]], DATA["y"][::-1])


@pytest.mark.parametrize("column", ["y", "a"])
def test_a_stray_word_does_not_make_a_factor(model, column):
    mixed = changed(column, 9, "n.a.")
    for data in (mixed, mixed.astype({column: str})):
        with pytest.raises(JaxqrError, match=f"column '{column}' holds 'n.a.' in row 9"):
            model(data=data)


def test_numbers_stored_as_text_do_not_make_a_factor(model):
    with pytest.raises(JaxqrError, match="column 'a' holds numbers stored as text"):
        model(data=DATA.astype({"a": str}))
    with pytest.raises(JaxqrError, match=r"column 'a' holds '2,\d+' in row 0"):
        model(data=DATA.assign(a=DATA["a"].astype(str).str.replace(".", ",")))


# Factors and predictions


def test_a_rare_level_loses_no_draws(model):
    data = DATA.assign(town=np.where(DATA.index < 2, "rare", "common"))
    draws = model("y ~ a + town", data).bootstrap(60)
    assert draws.failed == 0
    assert np.isfinite(draws.estimates).all(axis=None)
    assert (draws.conf_int().diff(axis=1)["conf_high"] > 0).all()
    assert "rare column" in repr(draws)


def test_a_level_of_one_row_leaves_the_default_errors_standing():
    data = DATA.assign(town=np.where(DATA.index == 0, "rare", "common"))
    fit = rq("y ~ a + town", data)
    # That row's own noise is all the coefficient has, so its error is about the residuals' spread.
    assert 0.5 < fit.bse.loc["town[T.rare]", 0.5] / fit.resid[0.5].std() < 2
    assert_allclose(fit.bse.loc["a"], rq("y ~ a", data[1:]).bse.loc["a"], rtol=0.1)
    assert fit.df.loc["town[T.rare]", 0.5] < fit.df.loc["a", 0.5] / 5
    assert any("rows inform town[T.rare]" in note for note in rq("y ~ town", data, se="ker").notes)


@pytest.mark.parametrize("term", ["town", "C(town, contr.sum)"])
def test_an_unseen_level_is_named(model, term):
    with pytest.raises(JaxqrError, match="column 'town' has the level 'east'"):
        model(f"y ~ {term}").predict({"town": ["north", "east"]})


def test_crossing_quantiles_are_rearranged():
    far = {"a": [-60, 2], "b": [0, 0]}
    crossing, sorted_ = plain(rq).predict(far, rearrange=False), plain(rq).predict(far)
    assert not crossing.loc[0].is_monotonic_increasing
    assert_allclose(sorted_, np.sort(crossing, axis=1))


# Size


def peak_bytes(refused, message):
    tracemalloc.start()
    try:
        with pytest.raises(JaxqrError, match=message):
            refused()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("term", ["C(id)", "name", "C(id % 300):C(id % 301)", "bs(id, df=30000)"])
def test_a_huge_design_is_refused_before_it_is_built(model, term):
    data = pd.DataFrame({"y": 0.0, "id": np.arange(30_000)})
    data["name"] = "person " + data["id"].astype(str)
    assert peak_bytes(lambda: model(f"y ~ {term}", data), "past the limit of 2,000") < 50e6


def test_a_huge_array_is_refused_before_it_is_converted(model):
    X = np.broadcast_to(np.float32(1), (10**8, 100))
    assert peak_bytes(lambda: model(X, X[:, 0]), "past the limit") < 1e6


def test_too_many_levels():
    with pytest.raises(JaxqrError, match="past the limit of 1,000"):
        cqr(levels=10**12)


def test_a_covariance_past_the_limit_leaves_the_coefficients(monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELLS", 1000)
    fit = cqr()
    assert_allclose(fit.params, plain(cqr).params)
    assert "past the limit on memory" in fit.notes[0]
