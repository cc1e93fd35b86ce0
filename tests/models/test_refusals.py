"""Where the data cannot support a number there is none, and a reason stands in its place."""

import numpy as np
import pandas as pd
import pytest
from households import households, rq
from numpy.testing import assert_allclose

import jaxqr
from jaxqr import JaxqrError


def tied_outcome(kind, n=1000):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.random(n) < 0.5, rng.normal(size=n)])
    if kind == "ratings":
        return X, np.clip(np.round(3 + 0.4 * X[:, 0] + rng.normal(size=n)), 1, 5)
    if kind == "counts":
        return X, rng.poisson(2 + X[:, 0])
    return X, (rng.random(n) > 0.6) * np.exp(3 + X[:, 0] / 2 + rng.normal(size=n))


@pytest.mark.parametrize("kind", ["ratings", "counts", "mostly zero"])
@pytest.mark.parametrize("model", [jaxqr.cqr, jaxqr.rq])
def test_the_default_bandwidth_gives_the_exact_fit_of_a_tied_outcome(kind, model):
    default, exact = (model(*tied_outcome(kind), bandwidth=h) for h in ("auto", 0))
    pd.testing.assert_frame_equal(default.tidy(), exact.tidy())
    assert default.se == "boot"
    with pytest.raises(JaxqrError, match="the residuals are zero"):
        model(*tied_outcome(kind), bandwidth=0, se="sandwich").conf_int()


def test_a_finely_rounded_outcome_is_still_smoothed_and_has_errors():
    data = households(2000)
    plain, rounded = (jaxqr.cqr("y ~ a + b", rows) for rows in (data, data.round({"y": 1})))
    assert rounded.bandwidth > 0
    assert_allclose(rounded.bse, plain.bse, rtol=0.05)


def panel(treated):
    rng, unit, year = np.random.default_rng(0), np.arange(400) // 10, np.arange(400) % 10
    columns = {"unit": unit, "x": rng.normal(size=400), "y": rng.normal(size=400)}
    return pd.DataFrame(
        columns | {"group": 1.0 * (unit < treated), "policy": 1.0 * (unit < treated) * (year > 4)}
    )


@pytest.mark.parametrize("se", ["sandwich", "boot"])
@pytest.mark.parametrize(("term", "others"), [("group", "x"), ("policy", "x + C(unit)")])
def test_one_treated_cluster_has_no_error_and_several_have_few_degrees(se, term, others):
    one, five = (
        jaxqr.rq(f"y ~ {term} + {others}", panel(count), cluster="unit", se=se, draws=40)
        for count in (1, 5)
    )
    tidy = one.tidy().set_index("term")
    assert "single cluster" in tidy.loc[term, "note"]
    assert np.isnan(tidy.loc[term, ["std_error", "p_value", "conf_low"]].astype(float)).all()
    assert tidy.loc["x", "std_error"] > 0
    with pytest.raises(JaxqrError, match="single cluster"):
        one.wald_test([term])
    assert 2 < five.wald_test([term]).df_denom < 8


def test_the_draws_of_one_treated_cluster_give_no_interval_either():
    draws = jaxqr.rq("y ~ group + x", panel(1), cluster="unit").bootstrap(20)
    assert draws.conf_int().isna().all(axis=1).tolist() == [False, True, False]
    assert draws.bse.isna().tolist() == [False, True, False]


@pytest.mark.parametrize("se", ["sandwich", "boot"])
def test_a_test_of_as_many_restrictions_as_clusters_is_refused(se):
    fit = rq(tau=np.arange(1, 12) / 12, cluster=households()["street"] // 2, se=se, draws=40)
    with pytest.raises(JaxqrError, match="20 clusters are too few for a test of 20 restrictions"):
        fit.equal_slopes_test()
    assert "not tested" in fit.summary()


def test_an_outside_fit_finds_out_whether_it_includes_the_sample():
    data = households(600)

    def errors(rows, **told):
        aux = jaxqr.ExternalRegression.fit("y ~ a", rows, **told)
        return jaxqr.cqr("y ~ a", data[:200].astype({"a": "f4"}), aux=aux).bse

    assert_allclose(errors(data), errors(data, includes_sample=True))
    assert_allclose(errors(data[200:]), errors(data[200:], includes_sample=False))
    with pytest.raises(JaxqrError, match=r"50% of the sample's rows also occur.*includes_sample"):
        errors(data[100:])


def test_rows_that_would_match_by_chance_leave_the_question_to_the_user():
    data = households(3000).round().assign(y=lambda rows: rows.y.clip(3, 7))
    with pytest.raises(JaxqrError, match="includes_sample"):
        jaxqr.rq("y ~ a", data[:200], aux=jaxqr.ExternalRegression.fit("y ~ a", data))


def test_uneven_clusters_count_for_fewer_in_a_joint_test():
    rng = np.random.default_rng(0)
    sizes = {"even": np.full(50, 20), "uneven": np.repeat([70, 8], [10, 40])}
    found = {}
    for kind, counts in sizes.items():
        codes = np.repeat(np.arange(50), counts)
        rows = rng.normal(size=(len(codes), 13)) + rng.normal(size=(50, 13))[codes]
        fit = jaxqr.rq(rows[:, 1:], rows[:, 0], cluster=codes)
        found[kind] = fit.wald_test(list(fit.params.index[1:])).df_denom
    assert found["uneven"] < found["even"] / 2
