"""A few cells of experiments/validity.py, on fewer replicates."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="module")
def validity():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "experiments")
        return import_module("validity")


@pytest.mark.parametrize("law", ["normal", "t3", "lognormal", "hetero normal"])
def test_a_small_outside_sample_does_no_harm_and_the_intervals_cover(validity, law):
    runner, aided = validity.Runner(500), validity.Cell("cqr", "outside", law, 100, 50)
    plain = aided._replace(information="none", outside_rows=0)
    for cell in (aided, plain):
        rate, _, missing = runner.coverage(cell)
        assert 0.92 <= rate <= 0.99
        assert missing == 0
    assert np.mean(runner.errors(aided) ** 2) <= 1.03 * np.mean(runner.errors(plain) ** 2)


@pytest.mark.parametrize("sampling", ["simple", "weighted"])
def test_the_test_has_its_size_and_some_power(validity, sampling):
    runner = validity.Runner(1000)
    cell = validity.Cell("rq 0.5", "known", "normal", 1000, sampling=sampling)
    assert 0.03 <= runner.rejections(cell)[0] <= 0.07
    assert runner.rejections(cell._replace(error=0.2))[0] > 0.9
