import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jaxqr import JaxqrError
from jaxqr.inputs.formula.plan import FormulaPlan
from jaxqr.inputs.periods import period_codes


def _panel():
    rng = np.random.default_rng(0)
    firm, year = np.indices((8, 12)).reshape(2, -1)
    x, z = rng.uniform(1, 2, (2, 96))
    x[[5, 40]] = np.nan
    return pd.DataFrame({"firm": firm, "year": 1990 + year, "x": x, "z": z, "y": 1.0})


FULL = _panel()
# 1995 is absent altogether, and other rows here and there.
HOLES = FULL[(FULL.year != 1995) & (FULL.index % 13 != 7)].sample(frac=1, random_state=1)


def growth(values):
    return values.pct_change(fill_method=None)


def column(formula, data, time=None, clusters=()):
    """The term's values, NaN in the rows that it drops."""
    plan = FormulaPlan(formula, list(data), {"growth": growth})
    columns, clusters = dict(data.items()), [data[name] for name in clusters]
    kept = ~plan.missing(columns, len(data), None, time and data[time], clusters)
    X = plan.build_absorbing(dict(data[kept].items()), kept, data.index[kept])[0]
    return pd.Series(X[:, 0], data.index[kept]).reindex(data.index)


def firm_by_firm(function, data):
    """Each firm as a plain series of its own, with a row for every year."""
    every = data.reindex(FULL.index)[["x", "z"]]
    parts = [function(own.x, own.z) for _, own in every.groupby(FULL.firm)]
    return pd.concat(parts).reindex(data.index).astype(float)


TERMS = {
    "lag(x)": lambda x, z: x.shift(),
    "lag(x, -2)": lambda x, z: x.shift(-2),
    "lag(np.where(z > 1.5, z, 0), 2)": lambda x, z: z.mask(z <= 1.5, 0).shift(2),
    "np.log(x).diff().diff()": lambda x, z: np.log(x).diff().diff(),
    "I(lag(z) * x.shift(2))": lambda x, z: z.shift() * x.shift(2),
    "growth(x)": lambda x, z: x / x.shift() - 1,
    "np.cumsum(x)": lambda x, z: x.cumsum(),
    "z.cummax()": lambda x, z: z.cummax(),
    "I((z > 1.5).cumsum())": lambda x, z: (z > 1.5).cumsum(),
    "x.rolling(3).mean().shift()": lambda x, z: x.rolling(3).mean().shift(),
    "x.groupby(firm).rolling(3).max().droplevel(0)": lambda x, z: x.rolling(3).max(),
    "z.rolling(2).apply(lambda w: w.diff().sum())": lambda x, z: z.diff(),
    "z.expanding(2).std()": lambda x, z: z.expanding(2).std(),
    "z.ewm(alpha=0.3).mean()": lambda x, z: z.ewm(alpha=0.3).mean(),
    "x.ffill()": lambda x, z: x.ffill(),
    "x.interpolate(limit_area='inside')": lambda x, z: x.interpolate(limit_area="inside"),
    "x.groupby(firm).diff()": lambda x, z: x.diff(),
    "x.groupby(firm).transform('diff')": lambda x, z: x.diff(),
    "x.groupby(firm).transform(lambda v: v.shift(2))": lambda x, z: x.shift(2),
}


@pytest.mark.parametrize("term", TERMS)
def test_terms_stay_within_the_unit_and_follow_its_time(term):
    by_year = FULL.sort_values("year", kind="stable")
    assert_allclose(column(f"y ~ {term} | firm", by_year), firm_by_firm(TERMS[term], by_year))
    expected = firm_by_firm(TERMS[term], HOLES)
    assert_allclose(column(f"y ~ {term} | firm", HOLES, "year"), expected)
    assert_allclose(column(f"y ~ {term}", HOLES, "year", ["year", "firm"]), expected)


def test_what_ignores_order_still_reads_all_rows():
    lagged = firm_by_firm(lambda x, z: z.shift(), HOLES)
    found = column("y ~ I(lag(z - z.mean()) / z.std()) | firm", HOLES, "year")
    assert_allclose(found, (lagged - HOLES.z.mean()) / HOLES.z.std())
    means = FULL.z.groupby(FULL.year).transform("mean")
    found = column("y ~ z.groupby(year).transform('mean').shift() | firm", FULL)
    assert_allclose(found, means.groupby(FULL.firm).shift())


def test_groupby_names_a_unit_of_its_own():
    data = FULL.assign(industry=FULL.firm // 4)
    for time in (None, "year"):
        found = column("y ~ z.groupby(firm).shift() | industry", data, time)
        assert_allclose(found, data.z.groupby(data.firm).shift())


def test_with_no_bar_and_no_time_a_lag_is_the_row_above():
    assert_allclose(column("y ~ lag(z)", HOLES, None, ["firm"]), HOLES.z.shift())


def test_rows_with_no_time_or_unit_are_nobodys_neighbours():
    data = FULL.assign(year=FULL.year.mask(FULL.index == 3), firm=FULL.firm.mask(FULL.index == 20))
    expected = firm_by_firm(lambda x, z: z.shift(), data.dropna(subset=["year", "firm"]))
    assert_allclose(column("y ~ lag(z) | firm", data, "year"), expected.reindex(data.index))


@pytest.mark.parametrize(
    ("formula", "time", "message"),
    [
        ("y ~ lag(z)", "year", "rows 0 and 12 have the same year, so"),
        ("y ~ lag(z) | firm", "y", "the same y and firm"),
        ("y ~ np.roll(z, 1) | firm", None, "cannot be made to stay within each firm;"),
        ("y ~ z.groupby(firm).transform('first')", "year", "cannot be made to follow year"),
        ("y ~ x.rolling(3).cov(z) | firm", None, "only one column"),
        ("y ~ lag(z, 12) | firm", None, "no value in any row"),
    ],
)
def test_refusals(formula, time, message):
    with pytest.raises(JaxqrError, match=message):
        column(formula, FULL, time)


PLACES = np.array([3, 0, 1, 7, 1, 9, 10, 4, 5])


@pytest.mark.parametrize(
    "times",
    [
        1990 + np.arange(11),
        1990 + 5 * np.arange(11),
        (2000 + np.arange(11) / 12).round(3),
        *(pd.date_range("2020-01-01", periods=11, freq=f) for f in ("YS", "QE", "BME", "2W", "D")),
        pd.date_range("2020-03-28 22:00", periods=11, freq="h", tz="Europe/Paris"),
        pd.date_range("2020-03-25", periods=11, tz="Europe/Paris"),
        pd.date_range("2020-01-01", periods=11, freq="MS").date,
        pd.date_range("2020-01-01", periods=11, freq="MS").strftime("%Y-%m"),
        pd.period_range("2019Q3", periods=11, freq="Q"),
        pd.period_range("2019Q3", periods=11, freq="Q").astype(str),
        pd.to_timedelta(np.arange(11), "min"),
        pd.Categorical(list("kjihgfedcba"), list("kjihgfedcba"), ordered=True),
    ],
)
def test_evenly_spaced_times_show_their_gaps(times):
    assert period_codes(pd.Series(times).reindex([*PLACES, -1])).tolist() == [*PLACES, -1]


def test_other_times_are_numbered():
    trading = pd.to_datetime(["2020-12-23", "2020-12-24", "2020-12-28", "2020-12-29"])
    for times in (trading, [0.3, 1.0, 1.45, 7.1]):
        assert period_codes(pd.Series(times)).tolist() == [0, 1, 2, 3]
    with pytest.raises(JaxqrError, match="text such as 'wave 9'"):
        period_codes(pd.Series(["wave 9", "wave 10"]))


@pytest.mark.parametrize("term", [term for term in TERMS if "groupby" not in term])
def test_one_series_follows_its_time(term):
    own = HOLES[HOLES.firm == 2]
    assert_allclose(column(f"y ~ {term}", own, "year"), firm_by_firm(TERMS[term], own))
