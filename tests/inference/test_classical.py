from pathlib import Path

import numpy as np
import pandas as pd
from households import check_loss, least_loss
from hypothesis import given
from hypothesis import strategies as st

import jaxqr
from jaxqr.inference.classical import median_line_slope


@given(st.lists(st.integers(-1000, 1000), min_size=3, max_size=40))
def test_the_median_line_is_the_optimum_of_least_slope(values):
    ordered, ranks = np.sort(values) / 10, np.arange(len(values))

    def loss(slope):
        residuals = ordered - slope * ranks
        return check_loss(residuals - np.median(residuals), 0.5)

    slope = median_line_slope(ordered)
    assert abs(loss(slope) - least_loss(ranks[:, None], ordered, [0.5])) < 1e-7
    assert loss(slope - 1e-4) > loss(slope) + 1e-6


def test_iid_errors_do_not_hang_on_rounding():
    """Stackloss has residuals of equal size and opposite sign at the edge of the window."""
    data = pd.read_csv(Path(__file__).parents[1] / "reference/data/stackloss.csv")
    y, X = data.iloc[:, 0].to_numpy(float), data.iloc[:, 1:].to_numpy(float)
    nudges = 1 + 1e-15 * np.random.default_rng(0).normal(size=(20, len(y)))
    errors = [jaxqr.rq(X, y * nudge, 0.4, se="iid").bse for nudge in nudges]
    np.testing.assert_allclose(errors, np.tile(errors[0], (20, 1)), rtol=1e-9)
