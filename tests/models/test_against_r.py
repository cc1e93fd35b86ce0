"""R's quantreg on five real data sets. tests/reference/quantreg.R made the stored numbers."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxqr

FOLDER = Path(__file__).parents[1] / "reference"
REFERENCE = json.loads((FOLDER / "quantreg.json").read_text())
CASES = {
    f"{case['data']}-{'weighted' if case['weighted'] else 'plain'}-{case['taus'][0]}": case
    for case in REFERENCE["cases"]
}


def load(case):
    name = case["data"]
    data = jaxqr.datasets.engel() if name == "engel" else pd.read_csv(FOLDER / f"data/{name}.csv")
    weights = 0.5 + 2 * (np.arange(1, len(data) + 1) * np.sqrt(2) % 1)
    return data.assign(w=weights if case["weighted"] else 1.0)


@cache
def fitted(name, se="nid"):
    case = CASES[name]
    return jaxqr.rq(case["formula"], load(case), case["taus"], weights="w", se=se)


@pytest.mark.parametrize("name", CASES)
def test_coefficients_and_pseudo_r_squared(name):
    fit, weights = fitted(name), load(CASES[name])["w"]
    for level in CASES[name]["levels"]:
        tau = level["tau"]
        loss = weights @ (fit.resid[tau] * (tau - (fit.resid[tau] < 0)))
        assert_allclose([loss, fit.prsquared[tau]], [level["loss"], level["pseudo_r2"]], rtol=1e-9)
        assert fit.estimate.unique[CASES[name]["taus"].index(tau)] != level["tie"]
        if not level["tie"]:  # where R warns that its optimum is one of many, only the loss counts
            assert_allclose(fit.params[tau], level["coefficients"], rtol=1e-7, atol=1e-11)


@pytest.mark.parametrize("se", ["nid", "ker", "iid"])
@pytest.mark.parametrize("name", CASES)
def test_standard_errors(name, se):
    tidy = fitted(name, se).tidy()
    for level in CASES[name]["levels"]:
        ours, theirs = tidy[tidy["tau"] == level["tau"]], level["errors"][se]
        if level["tie"] or theirs["tie"]:
            # R's value hangs on which of many optima one of its fits chose. That is common with
            # `iid`, whose density comes from a median line through evenly spaced points.
            assert (ours["std_error"] > 0).all()
            continue
        if theirs["value"] is None:  # R stops with an error
            assert ours["std_error"].isna().all()
            assert ours["note"].str.contains("density").all()
        else:
            assert_allclose(ours["std_error"], theirs["value"], rtol=1e-5)
        if se == "ker":
            assert_allclose(ours["p_value"], level["ker_pvalues"], rtol=1e-5, atol=1e-14)


@pytest.mark.parametrize("se", ["nid", "ker"])
@pytest.mark.parametrize("name", CASES)
def test_equal_slopes(name, se):
    fit, theirs = fitted(name, se), CASES[name]["equal_slopes"][se]
    if theirs["tie"]:
        pytest.skip("R's value hangs on which of many optima one of its fits chose")
    if theirs["value"] is None:
        with pytest.raises(jaxqr.JaxqrError, match="density"):
            fit.equal_slopes_test()
    else:
        ours = [fit.equal_slopes_test(), fit.equal_slopes_test(fit.params.index[1])]
        # R's absolute epsilon in `nid` moves its statistic by up to 1e-6, and so a p-value far out
        # in the tail by more than 1e-5 of itself. Those are compared to 1e-11.
        assert_allclose(ours, theirs["value"], rtol=1e-5, atol=1e-11)


def test_intervals_of_predictions():
    bands = fitted("engel-plain-0.25").predict({"income": [500, 2000]}, interval=True)
    for tau, theirs in zip([0.25, 0.5, 0.75], REFERENCE["engel_bands"], strict=True):
        assert_allclose(bands.xs(tau, axis=1, level="tau"), theirs, rtol=1e-6)


def test_bootstrap_errors():
    # A standard deviation from 2,000 draws has a relative error of about 2%.
    fit = jaxqr.rq("foodexp ~ income", jaxqr.datasets.engel(), se="boot", draws=2000)
    assert_allclose(fit.bse, REFERENCE["engel_boot_errors"], rtol=0.06)


def differences():
    """Each comparison's quantity, whether R had a tie or no value, and the relative difference."""

    def compare(quantity, ours, theirs, tie):
        if theirs is None:
            return quantity, "R stops", np.nan
        difference = np.abs(np.asarray(ours) - theirs) / np.maximum(np.abs(theirs), 1e-4)
        return quantity, "tie" if tie else "compared", difference.max()

    for name, case in CASES.items():
        for level in case["levels"]:
            tau, tie = level["tau"], level["tie"]
            yield compare("coefficients", fitted(name).params[tau], level["coefficients"], tie)
            for se, theirs in level["errors"].items():
                ours = fitted(name, se).tidy().set_index("tau").loc[tau, "std_error"]
                yield compare(se, ours, theirs["value"], tie or theirs["tie"])
        for se, theirs in case["equal_slopes"].items():
            statistic = theirs["value"] and theirs["value"][0][0]
            ours = statistic and fitted(name, se).equal_slopes_test().statistic
            yield compare("equal slopes", ours, statistic, theirs["tie"])


if __name__ == "__main__":
    table = pd.DataFrame(differences(), columns=["quantity", "case", "difference"])
    by_case = table.groupby(["quantity", "case"])["difference"]
    print(by_case.agg(count="size", largest="max", over_1e_5=lambda d: (d > 1e-5).sum()))
