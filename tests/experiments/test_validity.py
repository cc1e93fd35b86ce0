"""A few cells of experiments/validity, on fewer replicates. Bounds allow for the smaller count."""

from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import jaxqr


@pytest.fixture(scope="module")
def validity():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "experiments" / "validity")
        modules = {name: import_module(name) for name in ("aided", "joint", "named", "running")}
    return SimpleNamespace(**modules, run=modules["running"].Runner(250))


def test_a_refused_interval_is_a_miss_and_an_end_on_the_truth_is_not(validity):
    nan = np.nan
    results = np.array([[1, 0, 1, 1], [1, 1, 0, 2], [3, 1, 2, 4], [1, nan, nan, nan], [nan] * 4])
    assert validity.running.covers(results, 1) == "**0.50** [25%]"


@pytest.mark.parametrize(
    "design",
    ["the same, σ = 1.5", "a slope beside 30 units of 8, clustered", "lognormal weights (σ = 2)"],
)
def test_intervals_cover_on_untidy_designs(validity, design):
    results = validity.run(validity.named.replicate, design, "rq")
    assert 0.91 <= validity.running.coverage(results, 1) <= 0.99


def test_a_small_outside_sample_does_no_harm_and_the_intervals_cover(validity):
    def slope(state, stream):
        sample, options = validity.aided.draw(validity.aided.Cell(state, "normal", 100), stream)
        fit = jaxqr.cqr(validity.aided.FORMULA, sample, **options)
        return validity.running.intervals(lambda: fit, ["x1"])[0]

    aided, plain = (validity.run(slope, state) for state in ("N = n/5", "none"))
    for results in (aided, plain):
        assert 0.92 <= validity.running.coverage(results, 1) <= 0.99
    assert np.mean((aided[:, 0] - 1) ** 2) <= 1.03 * np.mean((plain[:, 0] - 1) ** 2)


def test_a_joint_test_keeps_its_size_with_few_clusters(validity):
    of_four_slopes = validity.run(validity.joint.wald_replicate, "20 clusters")[:, 1]
    assert np.isfinite(of_four_slopes).all()
    assert 0.01 <= np.mean(of_four_slopes < 0.05) <= 0.09


def test_the_test_of_the_information_has_its_size_and_some_power(validity):
    cell = validity.aided.Cell("θ known", "normal", 1000, "weighted")
    assert 0.03 <= np.mean(validity.run(validity.aided.pvalue, cell, times=4) < 0.05) <= 0.07
    wrong = validity.run(validity.aided.pvalue, cell._replace(error=0.2), times=0.2)
    assert np.mean(wrong < 0.05) > 0.9
