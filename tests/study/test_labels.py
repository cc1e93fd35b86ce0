"""Whatever carries labels in a Python study is matched by them, or refused."""

from collections import namedtuple
from itertools import permutations

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxqr
from jaxqr import JaxqrError, study

VALUES = {"z": 1.0, "a": 2.0, "x:w": 3.0}


def run(estimator, truth=VALUES, jit=False, **options):
    estimators = estimator if isinstance(estimator, dict) else {"e": estimator}
    return study.simulate(jax.random.uniform, estimators, truth, replicates=2, jit=jit, **options)


def everything(form, order):
    def part(function):
        return form({term: function(VALUES[term]) for term in order})

    return study.Outcome(
        part(lambda v: v),
        part(lambda v: v - 0.5),
        part(lambda v: 2 * v),
        std_error=part(lambda v: 10 * v),
        pvalue=part(lambda v: v / 10),
    )


def assert_matched(results):
    rows = results.replicates()
    truth = rows.term.map(VALUES).to_numpy()
    found = rows[["truth", "estimate", "low", "high", "std_error", "pvalue"]]
    expected = [truth, truth, truth - 0.5, 2 * truth, 10 * truth, truth / 10]
    np.testing.assert_allclose(found.T, expected)


@pytest.mark.parametrize("form", [dict, pd.Series, lambda values: pd.DataFrame([values])])
@pytest.mark.parametrize("order", list(permutations(VALUES)))
def test_no_order_changes_a_result(form, order):
    truth = form({term: VALUES[term] for term in reversed(order)})
    assert_matched(run(lambda key, data: everything(form, order), truth))


def test_a_dict_that_jax_has_sorted():
    assert_matched(run(jax.jit(lambda key, data: everything(dict, VALUES)), jit=True))


def test_terms_are_matched_by_meaning_and_truth_chooses_among_them():
    outcome = study.Outcome({"Intercept": 9, "w : x": 3}, pvalue={"w:x": 0.5, "joint": 0.01})
    row = run(lambda key, data: outcome, {"x:w": 3}).tidy().iloc[0]
    assert (row.term, row.bias, row.power, row.joint_reject) == ("x:w", 0, 0, 1)


def test_a_named_tuple_and_a_table_of_levels():
    pair = namedtuple("pair", "a z")(2, 1)
    assert list(run(lambda key, data: pair, {"z": 1, "a": 2}).tidy().bias) == [0, 0]
    table = pd.DataFrame([[1, 2], [3, 4]], ["a", "b"], [0.1, 0.9])
    assert not run(lambda key, data: table.iloc[::-1, ::-1], table).tidy().bias.any()


def test_the_numbered_columns_of_an_array_follow_the_order_of_truth():
    assert not run(lambda key, data: pd.Series({"x1": 1, "x2": 2, "x3": 3})).tidy().bias.any()


@pytest.mark.parametrize("form", [dict, pd.Series])
def test_null_is_matched_by_label(form):
    null = form({"x:w": 0, "a": 2, "z": 0})
    tidy = run(lambda key, data: everything(dict, VALUES), null=null).tidy()
    assert list(tidy.term[tidy["size"].notna()]) == ["a"]


def test_a_truth_without_labels_adopts_those_of_the_first_estimator():
    estimators = {
        "first": lambda key, data: everything(pd.Series, ["z", "a", "x:w"]),
        "second": lambda key, data: everything(pd.Series, ["a", "x:w", "z"]),
    }
    assert_matched(run(estimators, [1, 2, 3]))


def test_truths_may_list_the_terms_in_other_orders():
    truth = {"e": VALUES, "f": dict(sorted(VALUES.items()))}
    assert_matched(run(dict.fromkeys("ef", lambda key, data: everything(dict, VALUES)), truth))
    with pytest.raises(JaxqrError, match="several orders"):
        run(dict.fromkeys("ef", lambda key, data: [1, 2, 3]), truth)


@pytest.mark.parametrize(
    ("result", "options", "message"),
    [
        (pd.Series([1, 2, 3], ["z", "a", "other"]), {}, "with the labels 'z', 'a', 'other'"),
        (pd.Series([1, 2, 3, 4], [*VALUES, "z"]), {}, "must occur once"),
        (VALUES, {"truth": [1, 2, 3]}, "a dict with the labels .* truth has 3 without labels"),
        (pd.Series({"x1": 1, "x2": 2}), {"truth": [1]}, "truth has 1 without labels"),
        (study.Outcome(pd.Series(VALUES)[::-1], np.ones(3), np.ones(3)), {}, "label all of them"),
        (study.Outcome([1, 2, 3], std_error=pd.Series(VALUES)[::-1]), {}, "label all of them"),
        (study.Outcome(VALUES, {"z": 0}, {"z": 1}), {}, "with the labels 'z', and truth"),
        (study.Outcome(VALUES, {"wide": VALUES}, {"other": VALUES}), {}, "a low and a high"),
        (VALUES, {"null": pd.Series({"z": 0, "a": 0, "b": 0})}, "null is"),
        (VALUES, {"null": pd.Series({"z": 0})}, "null is"),
    ],
)
def test_what_cannot_be_matched_is_refused(result, options, message):
    with pytest.raises(JaxqrError, match=message):
        run(lambda key, data: result, **options)


@pytest.mark.parametrize("jit", [True, False])
def test_one_estimator_gives_several_intervals(jit):
    def by_name(key, u):
        low, high = {"wide": {"u": u - 1}, "short": u - 0.1}, {"short": u + 0.1, "wide": u + 1}
        return study.Outcome(u, low, high)

    def by_row(key, u):
        reach = jnp.array([[1.0], [0.1]])
        return study.Outcome(u, u - reach, u + reach)

    tidy = run({"named": by_name, "rows": by_row}, {"u": 0.5}, jit).tidy()
    assert list(tidy.interval) == ["wide", "short", "interval1", "interval2"]
    np.testing.assert_allclose(tidy.width, [2, 0.2] * 2)


@pytest.mark.parametrize("form", ["formula", "frame", "array"])
def test_a_regressions_terms(form):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=["y", "a", "b"])
    X = data[["a", "b"]]
    given, truth = {
        "formula": (("y ~ a:b + a + b", data), ["b:a", "a"]),
        "frame": ((X, data.y), ["b", "a"]),
        "array": ((X.to_numpy(), data.y.to_numpy()), ["x2", "x1"]),
    }[form]
    lasso = study.regression("rq", penalty="lasso", strength=0.0)
    estimators = {"as it is": lasso} | {"wrapped": lambda key, data: lasso(key, data)}
    estimators = estimators if form != "array" else {"as it is": lasso}
    results = study.simulate(
        lambda key: given, estimators, dict.fromkeys(truth, 0), replicates=1, jit=False
    )
    expected = jaxqr.rq(*given).params.rename({"a:b": "b:a"})[truth]
    np.testing.assert_allclose(results.outcomes.estimate[0, 0], [expected] * len(estimators))
