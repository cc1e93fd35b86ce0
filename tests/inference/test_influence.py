"""Derivatives of a fit, against refits."""

import numpy as np
import pytest
from households import cqr, households, rq
from numpy.testing import assert_allclose

import jaxqr

DATA = households()


def aided(mean=1.25, **options):
    return cqr(aux=jaxqr.KnownMeans({"w": mean}), **options)


def test_influence_is_the_derivative_in_the_log_weight():
    fit = aided()
    influence = fit.influence()
    for row in (0, 100):
        up, down = (
            aided(weights=np.exp(step * (DATA.index == row)), bandwidth=fit.bandwidth).params
            for step in (1e-3, -1e-3)
        )
        assert_allclose(influence.loc[row], (up - down) / 2e-3, rtol=1e-4)
    assert_allclose(influence.sum(), 0, atol=1e-8)  # the weights' scale does not matter


def test_an_exact_fits_influence_predicts_refits_without_some_rows():
    fit, rng = rq(), np.random.default_rng(0)
    influence = fit.influence()
    assert influence.columns.equals(fit.cov_params().columns)
    dropped = [rng.random(len(DATA)) < 0.25 for _ in range(60)]
    actual = np.array([(rq(data=DATA[~rows]).params - fit.params).unstack() for rows in dropped])
    predicted = np.array([-influence[rows].sum() / 0.75 for rows in dropped])
    explained = 1 - ((actual - predicted) ** 2).sum(axis=0) / (actual**2).sum(axis=0)
    assert explained.mean() > 0.5


def test_sensitivity_is_the_derivative_in_the_outside_value():
    fit = aided()
    up, down = (aided(1.25 + step).params for step in (1e-4, -1e-4))
    sensitivity = fit.sensitivity()
    assert sensitivity.index.equals(fit.theta.index)
    assert_allclose(sensitivity.iloc[0], (up - down) / 2e-4, rtol=1e-4)


def test_sensitivity_needs_outside_information():
    with pytest.raises(jaxqr.JaxqrError, match="no outside value"):
        cqr().sensitivity()
