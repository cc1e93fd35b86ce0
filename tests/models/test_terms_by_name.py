"""A formula's terms in tests and summaries, and tables of several fits."""

import re

import numpy as np
import pytest
from households import households, rq
from markdown_it import MarkdownIt
from numpy.testing import assert_allclose

import jaxqr
from jaxqr import JaxqrError

TOWNS = ["C(town)[T.south]", "C(town)[T.west]"]
SPLINE = [f"bs(a, df=4)[{j}]" for j in range(1, 5)]


@pytest.fixture(scope="module")
def fit():
    return rq("y ~ bs(a, df=4) + C(town) * b")


def wald_by_hand(fit, rows):
    """`rows` are dicts from (tau, term) to a multiple."""
    covariance = fit.cov_params()
    R = np.array([[row.get(label, 0) for label in covariance.index] for row in rows])
    gap = R @ fit.params.T.stack().to_numpy()
    return gap @ np.linalg.solve(R @ covariance.to_numpy() @ R.T, gap) / len(rows)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("C(town)", TOWNS),
        ("town = 0", TOWNS),
        ("bs(a,df = 4)", SPLINE),
        (["C(town)", "a"], TOWNS + SPLINE),
        ("b : C(town)", [f"{town}:b" for town in TOWNS]),
        ("C(town)[T.west]:b, b", ["C(town)[T.west]:b", "b"]),
    ],
)
def test_a_term_stands_for_its_columns(fit, text, columns):
    test = fit.wald_test(text, tau=0.5)
    assert test.df == len(columns)
    assert_allclose(test.statistic, wald_by_hand(fit, [{(0.5, name): 1} for name in columns]))


def test_contrasts_between_levels(fit):
    expected = wald_by_hand(fit, [{(0.8, name): 1, (0.25, name): -1} for name in TOWNS])
    assert_allclose(fit.wald_test("C(town)[0.8] = C(town)[tau=0.25]").statistic, expected)
    chain = fit.wald_test("b[0.25] = b[0.5] = b[0.8]")
    assert_allclose(chain.statistic, fit.equal_slopes_test("b").statistic)
    assert fit.equal_slopes_test("C(town)").df == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("b[0.7] = b[0.5]", "no level 0.7; choose from 0.25, 0.5, 0.8"),
        ("b[0.8] = b", "every term"),
        ("C(town) = b", "cannot read"),
        ("C(city)", r"cannot read.*'C\(town\)'"),
    ],
)
def test_unclear_hypotheses(fit, text, message):
    with pytest.raises(JaxqrError, match=message):
        fit.wald_test(text)


def test_a_summary_of_some_terms(fit):
    def lines(summary):
        return [
            line.split() for line in summary.splitlines() if re.match(r"C\(|b\b|bs|Interc", line)
        ]

    expected = [line for line in lines(fit.summary()) if line[0] in TOWNS]
    assert lines(fit.summary(terms="C(town)")) == expected != []
    with pytest.raises(JaxqrError, match=r"did you mean 'C\(town\)'"):
        fit.summary(terms="C(twon)")


def test_a_summary_of_many_levels_is_one_table():
    fit = rq(tau=np.arange(1, 20) / 20)
    lines = fit.summary().splitlines()
    assert len(lines) < 50
    assert max(map(len, lines)) <= 88
    shown = [cell for line in lines if line.startswith("a ") for cell in line.split()[1:]]
    assert_allclose(np.array(shown, float), fit.params.loc["a"], rtol=1e-3)


def test_a_table_holds_each_fits_numbers():
    data = households().assign(b=lambda data: data["b"].mask(data.index < 7))
    fits = [rq("y ~ a", data, tau=[0.25, 0.8]), jaxqr.cqr("y ~ a + b", data, 3, cluster="street")]
    frame = jaxqr.table(fits, names=["one", "two"]).to_frame()
    assert list(frame) == ["one, tau = 0.25", "one, tau = 0.8", "two"]
    assert list(frame.index[:6]) == ["Intercept", "", "a", "", "b", ""]
    assert_allclose(
        frame.iloc[2].astype(float), [*fits[0].params.loc["a"], fits[1].params["a"]], 1e-3
    )
    errors = frame.iloc[3].str.strip("()").astype(float)
    assert_allclose(errors, [*fits[0].bse.loc["a"], fits[1].bse["a"]], 1e-3)
    assert frame.loc["b"].tolist()[:2] == ["", ""]
    assert frame.loc["Rows"].tolist() == ["227", "227", "220"]
    assert frame.loc["Standard errors"].tolist() == ["sandwich"] * 3
    assert list(jaxqr.table(fits, terms=["b", "a"]).to_frame().index[:4]) == ["b", "", "a", ""]


def test_names_stay_text_in_every_format():
    name = "R&D_% <b>|$"
    table = jaxqr.table(
        {name: rq(f"y ~ `{name}` + b", households().rename(columns={"a": name}), tau=0.5)}
    )
    assert str(table).count(name) == 2
    assert table.to_latex().count(r"R\&D\_\% \textless{}b\textgreater{}\textbar{}\$") == 2
    for html in (table.to_html(), MarkdownIt().enable("table").render(table.to_markdown())):
        assert html.count("R&amp;D_% &lt;b&gt;|$</t") == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [({"names": ["a", "b"]}, "one for each"), ({"terms": "c"}, "not among the terms")],
)
def test_bad_tables(fit, options, message):
    with pytest.raises(JaxqrError, match=message):
        jaxqr.table([fit], **options)
    with pytest.raises(JaxqrError, match="list of fits"):
        jaxqr.table([fit.summary()])


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("a * b", "b * a"),
        ("town * a", "a * C(town, Treatment('north'))"),
        ("np.log(w) + I(a**2) + b", "log(w) + {a^2} + I(b)"),
        ("C(street % 2)", "C(street % 2, levels=[0, 1])"),
    ],
)
def test_a_table_has_one_row_for_two_spellings(one, other):
    fits = [rq(f"y ~ {terms}", tau=0.37) for terms in (one, other)]
    both = jaxqr.table(fits).to_frame()
    assert list(both.index) == list(jaxqr.table(fits[0]).to_frame().index)
    assert both["(1)"].tolist() == both["(2)"].tolist()


def test_a_table_keeps_other_references_apart():
    data = households()
    fits = [rq("y ~ town", rows, tau=0.37) for rows in (data, data[data.town != "north"])]
    shown = jaxqr.table(fits).to_frame()
    assert shown.loc["town[T.west]"].astype(bool).tolist() == [True, False]
    assert shown.loc["town[T.west] (against south)"].astype(bool).tolist() == [False, True]
    assert shown.loc["Reference of town"].tolist() == ["north", "south"]
    with pytest.raises(JaxqrError, match="digits"):
        jaxqr.table(fits, digits=10**10)
