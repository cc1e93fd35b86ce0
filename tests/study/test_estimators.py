import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxqr
from jaxqr import JaxqrError, study


def design(key):
    x, error = jax.random.normal(key, (2, 60))
    return {"x": x, "y": 2 * x + error}


def slope(columns, weights, shift=0.0):
    x = columns["x"]
    return {"x": weights @ (x * columns["y"]) / (weights @ x**2) + shift}


def test_intervals_cover_and_the_grid_reaches_the_estimator():
    estimators = {
        "ls": study.estimator(slope, interval=["percentile", "influence"], confidence=0.9)
    }
    results = study.simulate(
        design, estimators, {"x": 2}, grid={"shift": [0.0, 1.0]}, replicates=600
    )
    table = results.table().set_index("shift")
    for column in "ls_percentile_cp", "ls_influence_cp":
        assert table[column][0] == pytest.approx(0.9, abs=0.04)
        assert table[column][1] == 0
    assert table.ls_se_ratio[0] == pytest.approx(1, abs=0.1)


@pytest.mark.usefixtures("x64")
def test_on_one_data_set_it_agrees_with_infer_and_counts_failures():
    key = jax.random.key(0)
    frame = pd.DataFrame(jax.device_get(design(key))).assign(name="a", w=np.arange(1.0, 61))
    found = study.estimator(slope, interval="influence")(key, ("y ~ x", frame, frame.w))
    expected = jaxqr.infer(slope, frame, weights="w", se="influence").tidy().iloc[0]
    ours = found.estimate, found.std_error, found.low["influence"], found.pvalue
    np.testing.assert_allclose(
        [each["x"] for each in ours],
        expected[["estimate", "std_error", "conf_low", "p_value"]].astype(float),
        rtol=1e-6,
    )

    def fragile(data, weights):
        return jnp.where(weights[0] > 1, jnp.nan, weights @ data[1])

    found = study.estimator(fragile, draws=400)(key, (np.ones((60, 2)), frame.y.to_numpy()))
    assert found.unsolved_resamples / 400 == pytest.approx(1 - 2 / np.e, abs=0.07)
    assert np.isfinite(found.low["percentile"]).all()


@pytest.mark.parametrize("options", [{"interval": "wide"}, {"draws": 1}, {"confidence": 95}])
def test_bad_options(options):
    with pytest.raises(JaxqrError, match=next(iter(options))):
        study.estimator(slope, **options)
