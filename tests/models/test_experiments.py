"""Quick runs of experiments/validity/fuzz.py and experiments/examples/engel.py."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxqr

FOLDER = Path(__file__).parents[2] / "experiments"
FUZZ = runpy.run_path(str(FOLDER / "validity/fuzz.py"))


def test_random_problems_of_one_shape():
    def small_with_one_slope_and_level(model, X, y, options):
        return model == "rq" and len(y) <= 60 and X.shape[1] == len(options["tau"]) == 1

    seeds = [s for s in range(1000) if small_with_one_slope_and_level(*FUZZ["draw_problem"](s))]
    outcomes = [FUZZ["outcome"](seed) for seed in seeds]
    assert "refused by the solver" not in outcomes
    assert outcomes.count("verified optimum") > 30


@pytest.mark.parametrize("bandwidth", [0, "auto"])
def test_the_fuzzer_notices_a_fit_that_is_slightly_off(bandwidth):
    X, y = np.random.default_rng(0).normal(size=(2, 40, 1))
    options = {"weights": None, "bandwidth": bandwidth, "tau": [0.3]}
    fit = jaxqr.rq(X, y, **options)
    FUZZ["verify"](fit, "rq", X, y[:, 0], options)
    fit.estimate.coefficients[1] += 1e-3
    with pytest.raises(AssertionError):
        FUZZ["verify"](fit, "rq", X, y[:, 0], options)


def test_engels_table_and_figures(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["engel.py", "--out", str(tmp_path)])
    runpy.run_path(str(FOLDER / "examples/engel.py"), run_name="__main__")
    plt.close("all")
    assert "0.686299" in capsys.readouterr().out
    assert len(list(tmp_path.glob("*.png"))) == 5
