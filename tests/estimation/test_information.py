import json
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from compiling import jit_as_front
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import brentq, minimize_scalar

from jaxqr.core.numerics import noise
from jaxqr.core.status import Status
from jaxqr.estimation.problem import Estimate, Problem
from jaxqr.estimation.sampling import Sampling
from jaxqr.inference.agreement import agreement_test
from jaxqr.weighting.calibration import (
    Information,
    calibrate,
    calibrate_draw,
    regression_information,
)
from jaxqr.weighting.calibration_draws import calibrate_draws
from jaxqr.weighting.empirical_likelihood import steps_of

REFERENCE = Path(__file__).parents[1] / "reference" / "gel.json"
PRECIP = np.array(json.loads(REFERENCE.read_text())["precip"])
ONES = np.ones(70)
calibrated = jit_as_front(calibrate)


@pytest.fixture(autouse=True, scope="module")
def float64():
    with jax.enable_x64(True):
        yield


def centred(values, theta):
    return values[:, None] - theta[None, :]


centred.slopes = lambda values, theta, weights: -weights.sum().reshape(1, 1)


def mean_of_precip(mean, **options):
    return Information(centred, PRECIP, np.array([mean]), **options)


def ratio_statistic(mean):
    """Owen's statistic for a mean, by bisection."""
    g = PRECIP - mean
    root = brentq(lambda m: np.sum(g / (1 + m * g)), -0.999 / g.max(), -0.999 / g.min(), xtol=1e-15)
    return 2 * np.log1p(root * g).sum()


def statistic_and_df(information, weights=ONES, clusters=None):
    problem = Problem(
        None, None, None, weights, sampling=Sampling(clusters), steps=steps_of(information)
    )
    fit = Estimate(*[None] * 6, (calibrated(information, weights),))
    with np.errstate(all="ignore"):
        return agreement_test(problem, jax.tree.map(np.asarray, fit))[::2]


@given(st.floats(1e-9, 1e9))
def test_published_values_for_precip_at_any_scale_of_the_weights(scale):
    plain = calibrated(mean_of_precip(30.0), scale * ONES)
    assert plain.multiplier[0] == pytest.approx(0.02319083, rel=1e-6)
    assert plain.statistic == pytest.approx(8.28494, rel=1e-6)
    adjusted = calibrated(mean_of_precip(30.0, adjusted=True), scale * ONES)
    assert adjusted.statistic == pytest.approx(7.74401, rel=1e-6)


def test_only_adjusted_likelihood_has_weights_beyond_the_data():
    plain = calibrated(mean_of_precip(80.0), ONES)
    assert plain.status == Status.INFEASIBLE
    assert np.isnan(plain.weights).all()
    adjusted = calibrated(mean_of_precip(80.0, adjusted=True), ONES)
    assert adjusted.weights.sum() == pytest.approx(1)
    assert adjusted.weights @ PRECIP > PRECIP.mean()


@pytest.mark.parametrize(("outside", "error"), [(30, 1e-3), (30, 1.5), (30, 1e3), (80, 20)])
def test_an_outside_estimate_is_weighed_by_its_precision(outside, error):
    best = minimize_scalar(
        lambda mean: ratio_statistic(mean) + ((mean - outside) / error) ** 2,
        bounds=(25, 45),
        options={"xatol": 1e-10},
    )
    information = mean_of_precip(float(outside), independent_root=np.array([[error]], float))
    found = calibrated(information, ONES)
    assert found.theta[0] == pytest.approx(best.x, rel=1e-7)
    assert found.weights @ PRECIP == pytest.approx(best.x, rel=1e-7)
    assert_allclose(statistic_and_df(information), [best.fun, 1], rtol=1e-5)


def test_the_statistic_allows_for_clusters_and_for_an_outside_sample_that_includes_ours():
    assert_allclose(statistic_and_df(mean_of_precip(30.0)), [8.28494, 1], rtol=1e-6)
    quarter = mean_of_precip(30.0, shared_rows=np.array([280.0]))
    assert_allclose(statistic_and_df(quarter), [8.28494 / (1 - 1 / 4), 1], rtol=1e-6)
    assert_allclose(statistic_and_df(replace(quarter, shared_rows=np.array([70.0]))), [0, 0])
    # Copies of a row add nothing once they share a cluster.
    copies = Information(centred, PRECIP.repeat(3), np.array([30.0]))
    statistic, _ = statistic_and_df(copies, np.ones(210), np.arange(70).repeat(3))
    assert statistic == pytest.approx(8.28494 * 69 / 70, rel=1e-6)


def test_each_draw_redraws_the_outside_estimate_and_meets_it():
    rng = np.random.default_rng(0)
    Z = np.column_stack([ONES, rng.normal(size=70)])
    y, cov = Z @ [1.0, 2.0] + rng.normal(size=70), np.array([[4, -1], [-1, 1]]) / 1000
    information = regression_information(Z, y, np.array([1.0, 2.0]), cov, includes_sample=True)
    counts = rng.multinomial(70, ONES / 70, size=2000).T.astype(float)

    @jit_as_front
    def draw_all(counts):
        seeds = noise.draw_seed(np.uint64(0), jax.numpy.arange(2000))
        return calibrate_draws(information, calibrate(information, ONES), counts, seeds).weights

    weights = np.asarray(draw_all(counts))
    # The coefficients that a draw meets are its own least squares.
    met = np.array([np.linalg.solve((Z.T * w) @ Z, (Z.T * w) @ y) for w in weights.T])
    assert_allclose(np.cov(met.T), cov, rtol=0.15)
    assert_allclose(met.mean(axis=0), [1, 2], atol=0.005)
    assert not weights[counts == 0].any()


@pytest.mark.parametrize("kind", ["known", "outside", "free", "adjusted"])
def test_a_matrix_of_draws_is_calibrated_as_each_would_be_alone(kind):
    """With 25 rows some resamples miss the targets, and some need the full search for θ."""
    rng = np.random.default_rng(0)
    Z = np.column_stack([np.ones(25), rng.lognormal(size=25)])
    y, cov = Z @ [1.0, 2.0] + rng.standard_t(3, 25), np.eye(2) / 50
    cov = None if kind in ("known", "free") else cov
    information = regression_information(Z, y, np.array([0.5, 2.0]), cov, includes_sample=False)
    information = replace(information, free=(0,) * (kind == "free"), adjusted=kind == "adjusted")
    counts = rng.multinomial(25, np.ones(25) / 25, size=100).T.astype(float)
    seeds, same = noise.draw_seed(np.uint64(0), np.arange(100)), 0
    with np.errstate(all="ignore"):
        fitted = calibrate(information, np.ones(25))
        found = calibrate_draws(information, fitted, counts, seeds)
        for draw, seed in enumerate(seeds):
            theta = fitted.theta if kind == "free" else information.theta
            if cov is not None:
                theta = theta + information.independent_root @ noise.normals(seed, 2)
            alone = calibrate_draw(information, counts[:, draw], fitted, theta)
            assert found.status[draw] == alone.status
            same += np.allclose(found.weights[:, draw], alone.weights, rtol=0.01, equal_nan=True)
    # Far from an outside estimate, so few rows can give the profile several local minima.
    assert same >= (100 if cov is None else 97)
    assert (found.status == 0).mean() > 0.8
    assert kind != "known" or found.status.any()
