import jax
import numpy as np
import pytest
from scipy import stats

from jaxqr.inference.student import critical_value


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("alpha", [0.5, 0.05, 0.001])
def test_a_study_has_the_critical_values_of_a_fit(alpha):
    df = np.geomspace(1, 1e7, 50)
    traced = jax.jit(critical_value, static_argnums=1)(df, alpha)
    np.testing.assert_allclose(traced, stats.t.isf(alpha / 2, df), rtol=1e-6)
