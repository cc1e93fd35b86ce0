import numpy as np
from households import check_loss, least_loss
from hypothesis import given
from hypothesis import strategies as st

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
