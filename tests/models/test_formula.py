import json
import math
import pickle
import re
import subprocess
import sys
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from households import assert_same_fit, households, rq
from numpy.testing import assert_allclose

import jaxqr
from jaxqr import JaxqrError
from jaxqr.inputs.formula.plan import build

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
        ("y ~ a | town | b", "followed by one column"),
        ("C(town) ~ a", "must be one column of numbers"),
        ("town ~ a", "column 'town' holds"),
        ("y ~ np.log(stret)", "no column 'stret'; did you mean 'street'"),
        ("y ~ missing(a)", "cannot evaluate"),
        *(
            (f"y ~ a + {term}", r"I\(a\*\*2\)")
            for term in ("a**2", "a^2", "a*a", "a:b:a", "(a-1)^2")
        ),
        ("y ~ a + b^3", r"I\(b\*\*3\)"),
        ("y ~ I(2^a)", r"write \*\*"),
        ("y ~ a + empty", "column 'empty' has a missing value in every row"),
        ("y ~ day.dt.month", r"write I\(day\.dt\.month\)"),
        ("y ~ C(town, b)", "cannot code the levels"),
        ("y ~ a / 100", r"inside I\(\)"),
        ("y ~ (a - 3)**2", r"inside I\(\)"),
        ("y - w ~ a", r"write I\(a - b\)"),
        ("y ~ a - b", r"removes 'b'"),
        ("y ~ factor(town)", r"write C\(g\)"),
        ("y ~ as.factor(town)", r"write C\(g\)"),
        ("y ~ splines.ns(a, 3)", r"write ns\("),
        ("y ~ ns(a > 0.5, 3)", "knots must lie strictly between 0 and 1"),
        ("y ~ sqrt(a)", r"write np\.sqrt"),
        ("y ~ np.log(b).diff()", r"'np.log\(b\).diff\(\)' is undefined"),
        ("y ~ a.groupby(street).mean()", "one value a row"),
        ("y ~ C(town, Treatment('east'))", "east"),
        ("y ~ C(town, levels=['north', 'south'])", "west"),
    ],
)
def test_bad_formulas(formula, message):
    with pytest.raises(JaxqrError, match=message):
        build(formula, DATA.assign(empty=None))


def test_two_columns_of_one_name():
    with pytest.raises(JaxqrError, match="several columns named 'a'"):
        build("y ~ a", DATA[["y", "a", "a"]])


def test_transforms_learn_from_the_kept_rows_alone():
    data = DATA.assign(y=np.where(DATA.index < 30, np.nan, DATA["y"]))
    assert_same_fit(rq("y ~ center(a) + b", data), rq("y ~ center(a) + b", data[30:]))


@pytest.mark.parametrize(
    "terms",
    [
        "a*b*town",
        "0 + town:C(street % 2) + a",
        "town:C(street % 2):C(b > 0)",
        "a:town + a:C(street % 3):town - 1",
        "(a + b + town)**2 - a:b",
        "town / a + b %in% C(street % 2)",
        "(a + b):(town + w) + {a * b}",
        "C(town, Treatment('south')) * b + C(street % 4, contr.helmert) + C(b > 0, Sum)",
        "C(town, contr.poly):a + C(street % 3, {'one': [1, 0, -1], 'two': [0, 1, -1]})",
        "C(town, levels=['west', 'north', 'south']) + hashed(street, 3, spans_intercept=True)",
        "bs(a, df=4, include_intercept=True) + poly(b, 2, raw=True):town + poly(w, 2)",
        "-1 + cr(a, df=3) + cc(b, df=3, constraints='center') + standardize(np.log( w ))",
        'np.log(`net pay`):I(town == "west") + scale(a)',
    ],
)
def test_columns_and_names_are_those_of_formulaic(terms):
    data = DATA.astype({"street": float})
    theirs = formulaic.model_matrix(terms, data, context={})
    X, _, design = build(f"y ~ {terms}", data)
    assert ["Intercept"] * design.intercept + design.terms == list(theirs)
    assert_allclose(X, theirs[design.terms].to_numpy(float), atol=1e-14)


def test_plain_formulas_do_not_import_formulaic():
    script = """
import sys
from jaxqr.inputs.formula.plan import build
build("np.log(y) ~ x * C(g) + I(x**2)", {"y": [1, 2, 3], "x": [1, 2, 4], "g": list("aba")})
assert not {"formulaic", "narwhals", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "name", ["yield", "class", "lambda", "in", "C", "I", "np", "µg", "pay.net"]
)
def test_any_name_may_be_written_bare(name):
    formula = "y ~ np.log({0}) + I(2 * {0}):C(town) + C({0} > 1)"
    X, _, _ = build(formula.format(name), DATA.rename(columns={"w": name}))
    assert_allclose(X, build(formula.format("w"), DATA)[0])


def test_powers_as_r_writes_them():
    X, _, design = build("y ~ I(-a^2) + exp10(b) + I((a > 2) ^ (b > 0))", DATA)
    assert design.terms[0] == "I(-a ** 2)"
    assert_allclose(X.T, [-DATA.a * DATA.a, 10**DATA.b, (DATA.a > 2) != (DATA.b > 0)])


def test_the_callers_function_replaces_ours():
    def scale(values):
        return values / 1000

    log, center = math.log, 2  # noqa: F841
    fit = jaxqr.rq("y ~ scale(a) + log(w) + center(b - center)", DATA)
    made = DATA.assign(a=DATA.a / 1000, w=np.log(DATA.w), b=DATA.b - DATA.b.mean())
    assert_allclose(fit.params, jaxqr.rq("y ~ a + w + b", made).params)


GAPS = DATA.assign(y=DATA.y.mask(DATA.index % 7 == 0), a=DATA.a.mask(DATA.index % 11 == 3))
GAPS["twin"] = np.where(GAPS.index == 61, 60, GAPS.index)
GAPS["flag"] = (GAPS.a > 2).astype("boolean").mask(GAPS.a.isna())
RISES = (GAPS.a.diff() > 0).astype(float).mask(GAPS.a.diff().isna())


@pytest.mark.parametrize(
    ("term", "made"),
    [
        ("lag(a, 2)", GAPS.a.shift(2)),
        ("a.diff()", GAPS.a.diff()),
        ("np.cumsum(a)", GAPS.a.cumsum()),
        ("a.groupby(town).shift()", GAPS.a.groupby(GAPS.town).shift()),
        ("center(lag(a))", GAPS.a.shift() - GAPS.a.shift().mean()),
        ("C(a.diff() > 0)", RISES),
        ("lag(a > 2)", (GAPS.a > 2).astype(float).mask(GAPS.a.isna()).shift()),
        ("a.gt(a.median())", (GAPS.a > GAPS.a.median()).astype(float).mask(GAPS.a.isna())),
        ("a.fillna(a.mean())", GAPS.a.fillna(GAPS.a.mean())),
        ("a.clip(upper=a.quantile(0.99))", GAPS.a.clip(upper=GAPS.a.quantile(0.99))),
        ("a.ffill()", GAPS.a.ffill()),
        ("b.fillna(b.mean())", GAPS.b),
        ("b.groupby(twin).transform('mean')", GAPS.b.groupby(GAPS.twin).transform("mean")),
        ("town.map(town.value_counts())", GAPS.town.map(GAPS.town.value_counts())),
    ],
)
def test_a_term_along_rows_is_the_column_made_beforehand(term, made):
    X, y, design = build(f"y ~ {term}", GAPS)
    expected = pd.concat([made, GAPS.y], axis=1).dropna()
    assert_allclose(np.column_stack([X, y]), expected, atol=1e-14)
    with pytest.raises(JaxqrError, match=re.escape(f"{term!r} depends on other rows")):
        design.new_rows(GAPS)
    with pytest.raises(JaxqrError, match=re.escape(term)):
        jaxqr.ExternalRegression.fit(f"y ~ {term}", GAPS)


@pytest.mark.parametrize(
    ("term", "made"),
    [
        ("a.fillna(0)", GAPS.a.fillna(0)),
        ("a.astype(int)", GAPS.a // 1),
        ("np.where(a > 2, 1, 0)", (GAPS.a > 2).astype(float).mask(GAPS.a.isna())),
        ("I(~flag | (b > 0))", (~GAPS.flag | (GAPS.b > 0)).astype(float).mask(GAPS.flag.isna())),
        ("I(b.fillna(0) * (a > 2))", (GAPS.b * (GAPS.a > 2)).mask(GAPS.a.isna())),
        ("a.apply(lambda v: int(v) + 1)", GAPS.a // 1 + 1),
    ],
)
def test_gaps_in_a_term_of_its_own_row(term, made):
    X, _, design = build(f"y ~ {term}", GAPS)
    assert_allclose(X[:, 0], made[GAPS.y.notna()].dropna())
    assert_allclose(design.new_rows(GAPS)[0][:, 0], made)


def test_new_rows_take_the_fits_categories():
    data = DATA.assign(town=pd.Categorical(DATA.town, ["west", "north", "south"], ordered=True))
    design = build("y ~ I(town.cat.codes) + I(town > 'north')", data)[2]
    assert design.new_rows({"town": ["south", "west"]})[0].tolist() == [[2, 1], [0, 0]]


def test_rows_beyond_the_knots_leave_the_others_their_predictions():
    fit = rq("y ~ bs(a, df=4)", DATA)
    found = fit.predict({"a": [DATA.a.max() + 1e-9, DATA.a[0], -1]})
    assert found.isna().all(axis=1).tolist() == [True, False, True]
    assert_allclose(found.iloc[1], fit.predict().iloc[0])


@pytest.mark.parametrize("cell", [("north", 0), ("north", 2), ("west", 0), ("south", 1)])
def test_an_empty_cell_is_left_out_and_named(cell):
    full = DATA.assign(k=DATA.street % 3)
    empty = (full.town == cell[0]) & (full.k == cell[1])
    data = full[~empty].assign(cell=lambda data: data.town + data.k.astype(str))
    fit, cells = jaxqr.rq("y ~ a + town * C(k)", data, 0.37), jaxqr.rq("y ~ a + cell", data, 0.37)
    assert len(fit.params) == len(cells.params) == 9
    assert_allclose(fit.predict(data), cells.fittedvalues)
    assert f"No row has town = {cell[0]} and C(k) = {cell[1]}, so town[T." in fit.notes[0]
    assert fit.wald_test("town:C(k)").df == 3
    with pytest.raises(JaxqrError, match=rf"row {empty.idxmax()} lies in a cell of 'town:C\(k\)'"):
        fit.predict(full)


@pytest.mark.parametrize("term", ["price", "np.log(price)", "I(2 * price)"])
@pytest.mark.parametrize("dtype", [object, str])
def test_a_mark_in_most_cells_is_named(term, dtype):
    price = DATA.a.round(1).astype(object).mask(DATA.index < 200, "..").astype(dtype)
    with pytest.raises(JaxqrError, match=r"column 'price' holds '\.\.' in row 0"):
        build(f"y ~ {term}", DATA.assign(price=price))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_other_frames_give_the_columns_of_pandas(convert):
    data = DATA.assign(
        town=pd.Categorical(DATA.town.mask(DATA.index < 9)),
        id=pd.array([None, *(10**17 + DATA.street[1:] % 3)], "Int64"),
        day=DATA.day.dt.tz_localize("Asia/Tokyo"),
    )[["y", "town", "id", "day"]].iloc[[0, 2, 1, *range(5, 200)]]
    formula = "y ~ . - id + C(id) + I(day.dt.day_of_week) + I(day > '2020-03-01')"
    (X, _, design), (expected, _, theirs) = build(formula, convert(data)), build(formula, data)
    assert design.terms == theirs.terms
    assert X.shape == (191, 7)
    assert_allclose(X, expected)


def test_natural_splines_are_those_of_r():
    stored = json.loads((Path(__file__).parents[1] / "reference/splines.json").read_text())
    for case in stored["cases"].values():
        for call, expected in case["bases"].items():
            call = re.sub(r"c\((.*?)\)", r"[\1]", call).replace("TRUE", "True")
            call = call.replace("Boundary.", "boundary_")
            X, _, design = build(f"y ~ 0 + {call}", {"x": case["x"], "y": case["x"]})
            new = design.new_rows({"x": stored["new"]})[0]
            assert_allclose(np.vstack([X[stored["rows"]], new]), expected, atol=1e-9, err_msg=call)


def test_reference_levels_are_named():
    terms = "town * a + C(street % 3, Treatment(2)) + C(b > 0, Sum) + C(`net pay` > 1):w"
    assert build(f"y ~ {terms}", DATA)[2].references == [("town", "north"), ("street % 3", 2)]
    assert build("y ~ 0 + town + C(`net pay` > 1)", DATA)[2].references == [("net pay > 1", False)]


def test_dummies_past_the_limit_are_refused(monkeypatch):
    data = pd.DataFrame({"y": np.arange(6003.0), "firm": np.arange(6003) // 3})
    with pytest.raises(JaxqrError, match=r"2,001 columns.* write '\| firm'"):
        jaxqr.rq("y ~ 0 + C(firm)", data)
    monkeypatch.setattr("jaxqr.runtime.limits.memory", lambda: 10**6)
    with pytest.raises(JaxqrError, match=r"on this machine.* write '\| firm'"):
        jaxqr.rq("y ~ C(firm)", data[:900])


def test_narrow_types_do_not_overflow():
    small = DATA.assign(street=DATA.street.astype("int8"), town=DATA.town.astype("category"))
    terms = "I(street * street) + I(day.dt.year**6) + I(99 * town.cat.codes) + I((a > 2) + (b > 0))"
    codes = DATA.town.map({"north": 0, "south": 1, "west": 2})
    expected = [DATA.street**2, DATA.a * 0 + 2020.0**6, 99 * codes, 1 * (DATA.a > 2) + (DATA.b > 0)]
    assert_allclose(build(f"y ~ {terms}", small)[0].T, expected)


def _arrow(values, kind):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values).cast(kind)))


CODES = [*(DATA.street[1:] % 3).tolist(), None]


@pytest.mark.parametrize(
    "column",
    [
        pl.Series(CODES, dtype=pl.Int128),
        _arrow(CODES, pa.float16()),
        _arrow(CODES, pa.string_view()),
        pd.Series(CODES, dtype="Sparse[float]"),
        pd.Series(np.array(CODES, ">f8")),
    ],
)
def test_rare_types_give_the_plain_columns(column):
    frame = pl.DataFrame if isinstance(column, pl.Series) else pd.DataFrame
    formula, y = "y ~ C(x) + C(lag(x))", DATA.y.to_numpy()
    expected = build(formula, {"y": y, "x": np.array(CODES, float)})[0]
    assert_allclose(build(formula, frame({"y": y, "x": column}))[0], expected)


@pytest.mark.parametrize("value", [[1, 2], {"a": 1, "b": 2}])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_nested_values_are_refused(frame, value):
    with pytest.raises(JaxqrError, match="column 'x' holds"):
        jaxqr.rq("y ~ 1", frame({"y": [1, 2, 3], "x": [value] * 3}), cluster="x")
