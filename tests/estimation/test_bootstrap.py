import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import jit_as_front
from scipy import stats

from jaxqr.core import fit_smoothed
from jaxqr.estimation.bootstrap import bootstrap_draws, resample
from jaxqr.estimation.estimator import estimate
from jaxqr.estimation.problem import Problem
from jaxqr.estimation.resamples import draw_weights
from jaxqr.estimation.sampling import Sampling
from jaxqr.study.config import find, read
from jaxqr.study.replicate import Cell, Shape, draw_sample
from jaxqr.study.runner import keys_of, root_keys
from jaxqr.weighting.empirical_likelihood import steps_of

pytestmark = pytest.mark.usefixtures("x64")


def weights_of(design, count, scheme="pairs"):
    return draw_weights(*design, np.uint64(0), np.arange(count), scheme).T


def test_counts_are_multinomial_and_leave_the_padding_out():
    sampling = 1.0 * (np.arange(16) < 10), Sampling()
    counts = weights_of(sampling, 20_000)
    assert (counts[:, 10:] == 0).all()
    assert (counts.sum(axis=1) == 10).all()
    expected = np.eye(10) - 0.1
    np.testing.assert_allclose(np.cov(counts[:, :10].T), expected, atol=4 * (2 / 20_000) ** 0.5)
    assert abs(np.corrcoef(counts[1:, 0], counts[:-1, 0])[0, 1]) < 4 / 20_000**0.5

    clustered = weights_of((sampling[0], Sampling(np.arange(16) % 10 // 2)), 100)
    np.testing.assert_array_equal(clustered[:, 0:10:2], clustered[:, 1:10:2])
    assert (clustered.sum(axis=1) == 10).all()
    assert (
        stats.kstest(weights_of(sampling, 2000, "exponential")[:, :10].ravel(), "expon")[1] > 1e-3
    )


CODES = np.arange(60, dtype=np.int32)
DESIGNS = {
    "rows": (np.linspace(1, 2, 60), Sampling()),
    "clusters in strata": (np.ones(60), Sampling(CODES // 3, CODES // 12, absent=CODES[:2])),
    "periods": (np.ones(60), Sampling(periods=CODES // 2, df=np.float64(4))),
    "two ways": (np.ones(60), Sampling(CODES // 6, crossed=CODES % 5)),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_a_draws_weights_follow_from_its_number_alone_on_numpy_and_on_jax(design):
    numbers = np.array([7, 900, 3])
    traced = jax.jit(draw_weights, static_argnums=4)(
        *DESIGNS[design], np.uint64(0), numbers, "pairs"
    )
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(traced, weights_of(DESIGNS[design], 1000)[numbers].T)


@pytest.mark.parametrize("scheme", ["pairs", "exponential"])
def test_periods_are_drawn_in_blocks_with_a_triangular_covariance(scheme):
    """Five blocks of 8 among 40 periods. Counts sum to 40, which takes 1/5 off each covariance."""
    periods = np.arange(80, dtype=np.int32) // 2
    sampling = (np.ones(80), Sampling(periods=periods, df=np.float64(5)))
    factors = weights_of(sampling, 40_000, scheme)
    np.testing.assert_array_equal(factors[:, ::2], factors[:, 1::2])
    lags = abs(np.arange(40)[:, None] - np.arange(40))
    expected = np.maximum(1 - np.minimum(lags, 40 - lags) / 8, 0) - (scheme == "pairs") / 5
    np.testing.assert_allclose(factors.mean(axis=0), 1, atol=0.03)
    np.testing.assert_allclose(np.cov(factors[:, ::2].T), expected, atol=0.06)


def test_places_among_more_counts_than_32_bits_can_number_do_not_wrap():
    rows, numbers = jax.ShapeDtypeStruct((2**24,), float), np.arange(200)
    program = jax.jit(draw_weights, static_argnums=4).lower(
        rows, Sampling(), np.uint64(0), numbers, "pairs"
    )
    kinds = re.findall(rf"tensor<{200 * 2**24}x1x(i\d+)>", program.as_text())
    assert set(kinds) == {"i64"}


def test_the_studys_own_draws_are_within_a_hundredth_of_a_standard_error():
    """Each draw is solved again from a cold start, to the limit of float64."""
    config, taus = read(find("paper"), None, None, None), np.arange(1, 20) / 20

    @jit_as_front
    def both(cell, root, number):
        data_key, seed, numbers = keys_of(root, number)[0], jnp.uint64(number), jnp.arange(200)
        X, y, weights, information, _ = draw_sample(config, Shape(100, 5000), cell, data_key)
        problem = Problem(
            X, y, taus, weights, steps=steps_of(information), composite=True, smoothing="auto"
        )
        fit = estimate(problem)

        def converged(weights):
            return fit_smoothed(X, y, taus, fit.bandwidth, weights, tolerance=1e-12).slopes

        draws = bootstrap_draws(problem, fit, seed, numbers).coefficients[:, -2:]
        return draws, jax.vmap(converged, 1)(resample(problem, fit, seed, numbers, "pairs").weights)

    roots = root_keys(config.seed, list(range(6)))
    for place, root in enumerate(roots):
        for number in range(10):
            quick, converged = both(Cell(place // 3, [30, 60, 100][place % 3], 5000), root, number)
            np.testing.assert_array_equal(np.isnan(quick), np.isnan(converged))
            assert np.nanmax(np.abs(quick - converged) / np.nanstd(converged, axis=0)) < 0.01
