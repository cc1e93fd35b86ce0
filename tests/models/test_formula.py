import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from households import assert_same_fit, households, rq
from numpy.testing import assert_allclose

import jaxqr
from jaxqr import JaxqrError
from jaxqr.models.inputs.formula import build

DATA = households().assign(day=lambda data: pd.date_range("2020-01-01", periods=len(data)))
DATA["net pay"] = DATA["pay.gross"] = DATA["log"] = DATA["w"]


@pytest.mark.parametrize(
    "terms",
    [
        "center(a) + scale(b) + poly(w, 3) + bs(a, df=5) + cr(b, df=4)",
        "town * a + C(street)",
        "np.log(`net pay`) + `pay.gross` + Q('net pay') + log",
        "C(day.dt.month) + I(town == 'west')",
        "day",
    ],
)
def test_new_rows_get_the_columns_of_the_fit(terms):
    X, y, design = build(f"y ~ {terms}", DATA)
    design = pickle.loads(pickle.dumps(design))
    for new in (DATA[40:42].drop(columns="y"), pl.from_pandas(DATA[40:42])):
        assert_allclose(design.new_rows(new)[0], X[40:42])
    assert_allclose(design.outcome(DATA[:5]), y[:5])


def test_dates_count_seconds():
    X, _, _ = build("y ~ day", DATA[:2])
    assert X[:, 0].tolist() == [1577836800, 1577836800 + 86400]


def test_factors_keep_their_order_and_their_whole_numbers():
    order = ["west", "north", "south"]
    data = DATA.assign(town=pd.Categorical(DATA["town"], order), street=DATA["street"] % 2)
    enum = pl.from_pandas(DATA.assign(street=data["street"])).cast({"town": pl.Enum(order)})
    for frame in (data, enum):
        terms = build("y ~ town + C(street)", frame)[2].terms
        assert terms == ["town[T.north]", "town[T.south]", "C(street)[T.1]"]


def test_a_dot_leaves_out_the_weights():
    assert_same_fit(rq("y ~ .", DATA[["y", "a", "w", "b"]], weights="w"), rq(weights="w"))


def test_the_callers_functions_and_constants():
    cutoff, outside = 2, DATA["b"]  # noqa: F841
    formula, taus = "y ~ abs(a - cutoff) + I(math.pi * b)", [0.25, 0.5, 0.8]
    fit = pickle.loads(pickle.dumps(jaxqr.rq(formula, DATA, taus)))
    by_hand = rq(data=DATA.assign(a=abs(DATA["a"] - 2), b=math.pi * DATA["b"]))
    assert_allclose(fit.predict(DATA), by_hand.predict())
    with pytest.raises(JaxqrError, match="'outside' is a variable, not a column"):
        jaxqr.rq("y ~ I(outside)", DATA)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ net pay", "backticks"),
        ("y ~ (a", "cannot read"),
        ("a + b", "needs one response"),
        ("y + w ~ a", "needs one response"),
        ("y ~ a | town", "needs one response"),
        ("C(town) ~ a", "must be one column of numbers"),
        ("town ~ a", "column 'town' holds"),
        ("y ~ np.log(stret)", "no column 'stret'; did you mean 'street'"),
        ("y ~ missing(a)", "cannot evaluate"),
        ("y ~ C(town, levels=['north', 'south'])", "west"),
    ],
)
def test_bad_formulas(formula, message):
    with pytest.raises(JaxqrError, match=message):
        build(formula, DATA)


def test_two_columns_of_one_name():
    with pytest.raises(JaxqrError, match="several columns named 'a'"):
        build("y ~ a", DATA[["y", "a", "a"]])


def test_transforms_learn_from_the_kept_rows_alone():
    data = DATA.assign(y=np.where(DATA.index < 30, np.nan, DATA["y"]))
    assert_same_fit(rq("y ~ center(a) + b", data), rq("y ~ center(a) + b", data[30:]))
