import numpy as np
import pytest
from kinds import sample

from jaxqr import Missing, Propensity, rq

ROWS = sample()[["y", "x", "z", "gappy", "seen", "region"]].assign(
    treated=lambda d: 1 * (d.z + sample().a > 0), region=lambda d: "r" + d.region.astype(str)
)


def test_steps_and_censoring_give_the_librarys_fit(fit):
    steps = [Missing("y + region"), Propensity("treated ~ z", "treated")]
    expected = rq("y ~ treated + gappy", ROWS, reweight=steps, event="seen", censoring="left")
    found = fit(
        ROWS,
        *("--reweight", "missing: y + region", "--reweight", "propensity-treated: treated ~ z"),
        *("--event", "seen", "--censoring", "left"),
        formula="y ~ treated + gappy",
    )
    columns = ["estimate", "std_error"]
    np.testing.assert_allclose(found.table[columns], expected.tidy()[columns], rtol=1e-6)


def test_a_dot_leaves_out_the_event(fit):
    found = fit(ROWS[["y", "x", "seen"]], "--event", "seen", formula="y ~ .")
    assert list(found.table.term) == ["Intercept", "x"]


@pytest.mark.parametrize(
    ("step", "message"), [("y + x", 'write "missing: y + x1"'), ("missing: q", "no column")]
)
def test_bad_steps_are_refused(fit, step, message):
    assert message in fit(ROWS, "--reweight", step, formula="y ~ x").error
