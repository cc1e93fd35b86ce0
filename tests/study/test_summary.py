"""The tables and the figure, from outcomes small enough to work out by hand."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxqr import JaxqrError
from jaxqr.core.status import Status
from jaxqr.report.tables import write_csv
from jaxqr.study import measures, summary
from jaxqr.study.outcomes import StudyLayout
from jaxqr.study.results import Results


def results_of(names=("a", "b"), term="x1", cell="normal"):
    layout = StudyLayout(
        cells=[{"error": cell}],
        estimators=list(names),
        terms=[term],
        intervals=[[], ["percentile"]],
        truth=[[[1.0], [1.0]]],
        baseline=names[0],
    )
    outcomes = layout.empty(1, 5)
    outcomes.estimate[0, :, :, 0] = [[3, 2], [-1, 0], [5, 3], [1, np.nan], [1, np.nan]]
    outcomes.status[0, 3:, 1] = Status.INFEASIBLE, Status.OUT_OF_STEPS
    outcomes.low[0, :, 0, 0] = 0.5, -1, np.nan, 0, 0
    outcomes.high[0, :, 0, 0] = 2.5, 0, np.nan, 2, 2
    outcomes.infeasible_resamples[0, :, 1] = 1, 2, 0, 200, 0
    outcomes.unsolved_resamples[0, :, 1] = 0, 0, 4, 0, 200
    return Results(layout, outcomes, {})


def test_failures_are_counted_by_kind_and_left_out_of_the_averages():
    assert results_of().table().iloc[0].drop(["a_mse_se", "b_eff_se"]).to_dict() == {
        "error": "normal",
        "a_mse": 4.8,
        "b_mse": 2.0,
        "b_mse_se": pytest.approx(1.0),
        "b_eff": 4.0,
        "cp": 0.5,
        "cp_se": 0.5,
        "failed_resamples": 7,
        "infeasible_resamples": 3,
        "unsolved_resamples": 4,
        "infeasible_fits": 1,
        "unsolved_fits": 1,
        "missing_intervals": 1,
        "replicates": 5,
    }


def test_the_tidy_table():
    plain, bounded = results_of().tidy().itertuples()
    assert np.isnan([plain.coverage, plain.width]).all()
    assert (bounded.bias, bounded.sd) == pytest.approx((2 / 3, np.std([2, 0, 3], ddof=1)))
    assert (bounded.coverage, bounded.width, bounded.failure_rate) == (0.5, 1.5, 0.4)


def test_a_grid_cannot_take_the_name_of_any_column():
    results = results_of()
    for table in results.table(), results.tidy(), results.replicates():
        assert all(summary.RESERVED.fullmatch(name) for name in table.columns.drop("error"))


def test_standard_errors_match_the_spread_of_repeated_studies():
    samples = np.random.default_rng(0).laplace(size=(1000, 400))
    for measure in (
        measures.mean,
        measures.standard_deviation,
        lambda x: measures.ratio(np.abs(x) + x + 1, np.abs(x)),
    ):
        values, errors = np.array([measure(sample) for sample in samples]).T
        assert errors.mean() == pytest.approx(values.std(), rel=0.1)


@given(st.lists(st.floats(-100, 100), min_size=2, max_size=20))
def test_mse_is_squared_bias_plus_variance(errors):
    errors = np.array(errors)
    variance = measures.standard_deviation(errors).value ** 2 * (1 - 1 / len(errors))
    expected = measures.mean(errors).value ** 2 + variance
    assert measures.mean(errors**2).value == pytest.approx(expected)


def test_an_estimator_that_always_fails_leaves_empty_cells():
    results = results_of()
    results.outcomes.status[..., 1] = Status.SINGULAR
    assert results.table()[["b_mse", "b_eff", "cp"]].isna().all(axis=None)
    assert "nan" not in results.to_markdown(tidy=True)
    results.plot().savefig(io.BytesIO())


def test_readers_see_standard_errors_in_brackets():
    assert "| normal | 4.8 (2.9) | 2.0 (1.0) |" in results_of().to_markdown()
    assert "0.50 (0.50)" in repr(results_of())


def test_names_stay_text():
    results = results_of(names=("=1+1", "$x_$"), term="<b>|", cell="@cell")
    written = io.StringIO()
    write_csv(written, summary.cell_rows(results))
    head, row = csv.reader(io.StringIO(written.getvalue()))
    assert (head[1], row[0]) == ("'=1+1_mse", "'@cell")
    assert r"\<b\>\|" in results.to_markdown(tidy=True)
    assert r"\$x\_\$" in results.to_latex(tidy=True)
    figure = results.plot()
    figure.savefig(io.BytesIO())
    assert [text.get_text() for text in figure.axes[0].get_legend().texts] == ["=1+1", r"\$x_\$"]


def cells_of(latex):
    return [line.removesuffix(r" \\").split(" & ") for line in latex.splitlines() if " & " in line]


def test_a_papers_table_has_chosen_columns_headings_in_words_and_even_digits():
    results = results_of(cell="a&b")
    assert cells_of(results.to_latex(columns=["b_mse", "cp"], digits=2)) == [
        ["error", "MSE (b)", "Coverage"],
        [r"a\&b", "2.00 (1.00)", "0.50 (0.50)"],
    ]
    results.outcomes.estimate[0, :, 0, 0] = 0.74, 0.75, 0.76, 0.75, 0.75
    assert cells_of(results.to_latex(columns={"bias": "Bias, 5%", "error": "Law"})) == [
        ["Law", "Estimator", "Term", r"Bias, 5\%"],
        [r"a\&b", "a", "x1", "$-$0.250 (0.003)"],
        [r"a\&b", "b", "x1", "0.667 (0.882)"],
    ]
    head = cells_of(results.to_latex(by_term=True, errors=False))[0]
    assert head[3:] == ["Truth", "Bias", "SD", "Coverage", "Failure rate"]


@pytest.mark.parametrize(
    ("columns", "message"), [(["rmse"], "no column 'rmse'"), (["bias", "a_mse"], "no one table")]
)
def test_a_papers_table_refuses_columns_that_it_lacks(columns, message):
    with pytest.raises(JaxqrError, match=message):
        results_of().to_latex(columns=columns)
