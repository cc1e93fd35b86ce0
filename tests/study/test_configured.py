"""TOML studies against least squares' closed forms and the paper's claims."""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxqr import study
from jaxqr.study import least_squares
from jaxqr.study.config import Population
from jaxqr.study.configured import REVISION
from jaxqr.study.replicate import draw_rows

OWN = """
replicates = 250
confidence = 0.9
baseline = "ols"
[design]
intercept = 100
slopes = [1, -2]
covariance = [[4, 1], [1, 1]]
errors = [{ law = "normal", scale = 2 }, { law = "normal", spread = 0.4 }]
n = [150, 300]
[outside]
N = 300
includes_sample = false
[bootstrap]
draws = 60
scheme = "exponential"
[[estimators]]
method = "ols"
intervals = ["sandwich", "percentile", "basic", "normal"]
[[estimators]]
method = "ols"
aided = true
intervals = "sandwich"
[[estimators]]
method = "rq"
tau = 0.8
bandwidth = 0.05
"""


def within_error(table, name, expected):
    assert (abs(table[name] - expected) < 4 * table[f"{name}_se"]).all(), table[name]


@pytest.fixture(scope="module")
def paper():
    return study.run("paper", replicates=60)


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    path = tmp_path_factory.mktemp("own") / "own.toml"
    path.write_text(OWN)
    return study.run(path)


def test_a_change_to_what_replicates_compute_raises_the_revision(paper, own):
    """After raising it, run this test twice: the first run stores the new numbers."""
    found = {
        f"{name} {part}": getattr(results.outcomes, part)[:, :2].tolist()
        for name, results in {"paper": paper, "own": own}.items()
        for part in ("estimate", "low", "high")
    }
    path = Path(__file__).parents[1] / "reference" / f"replicates_of_revision_{REVISION}.json"
    if not path.exists():
        path.write_text(json.dumps(found) + "\n")
        pytest.fail(f"stored {path.name}; commit it in place of the last revision's")
    for name, stored in json.loads(path.read_text()).items():
        # Draws stop within a ten-thousandth of a standard error, at points that rounding can move.
        np.testing.assert_allclose(found[name], stored, atol=1e-4, err_msg="raise REVISION")


def test_the_paper_study_shows_the_papers_claims(paper):
    table = paper.table()
    assert list(table.error + table.n.astype(str)) == [
        *("normal30", "normal60", "normal100"),
        *("t230", "t260", "t2100"),
    ]
    assert (table.cqrel_mse < table.cqr_mse / 5)[:3].all()
    assert table.cqrel_mse[3:].sum() < table.cqr_mse[3:].sum()
    assert 0.92 < table.cp.mean() < 0.99
    assert table.infeasible_resamples.sum() > 0
    assert table[["unsolved_resamples", "unsolved_fits", "missing_intervals"]].sum(axis=None) == 0


def test_each_padded_cell_has_the_mse_of_its_own_size(paper):
    # c·Cov(x)⁻¹ / (n − p − 2), with c = 1.053 at the normal and 1 / (1 − 0.6²) on the diagonal.
    table = paper.table()[:3]
    within_error(table, "cqr_mse", 1.053 / 0.64 / (table.n - 4))


def test_another_chunk_size_and_fewer_replicates_change_no_replicate(paper):
    other = study.run("paper", replicates=3, chunk=1)
    for ours, theirs in zip(other.outcomes, paper.outcomes, strict=True):
        np.testing.assert_allclose(ours, theirs[:, :3], rtol=1e-9)


def test_the_published_study_fits_the_same_data(paper):
    published = study.run("paper_as_published", replicates=3, bootstrap=20, chunk=1)
    failures = ["unsolved_resamples", "unsolved_fits", "missing_intervals"]
    assert published.table()[failures].sum(axis=None) == 0
    errors = [(each.outcomes.estimate[:, :3] - [1, 2]).ravel() for each in (paper, published)]
    assert 0.95 < np.corrcoef(errors)[0, 1] < 1 - 1e-6


def test_least_squares_has_its_exact_variance_and_pools_with_the_outside_rows(own):
    tidy = own.tidy().query("error == 'normal_scale2' and interval == 'sandwich'")
    rows = tidy.n + 300 * (tidy.estimator == "olsel")
    within_error(tidy, "mse", 4 * tidy.term.map({"x1": 1 / 3, "x2": 4 / 3}) / (rows - 4))


def test_every_kind_of_interval_covers(own):
    tidy = own.tidy().dropna(subset="coverage")
    assert len(tidy) == 4 * 5 * 2
    within_error(tidy, "coverage", 0.9)
    assert own.table().failed_resamples.sum() == 0


def test_a_spread_that_grows_moves_the_true_slope_of_an_upper_quantile(own):
    tidy = own.tidy().query("estimator == 'rq'")
    assert list(tidy.truth > 1.1) == [False] * 4 + [True, False] * 2
    within_error(tidy, "bias", 0)


def test_efficiency_stands_beside_its_theory(own):
    table = own.table()
    density = stats.norm.pdf(stats.norm.ppf(0.8))
    np.testing.assert_allclose(table.rq_eff_theory, [density**2 / 0.16] * 2 + [np.nan] * 2)
    within_error(table[:2], "rq_eff", table.rq_eff_theory[:2])


@pytest.mark.usefixtures("x64")
def test_rows_follow_the_design_and_least_squares_is_numpys():
    covariance = [[4, 1, 0], [1, 1, 0.5], [0, 0.5, 2]]
    design = Population(
        intercept=5, slopes=[1, 2, 3], covariance=covariance, errors=["laplace"], n=9
    )
    weights = (np.arange(40_000) < 39_000).astype(float)

    @jax.jit
    def drawn(key):
        X, y = draw_rows(design, 0, len(weights), key)
        return X, y, least_squares.solve(X, y, weights)

    X, y, (coef, cov) = jax.device_get(drawn(jax.random.key(0)))
    np.testing.assert_allclose(np.cov(X.T), covariance, atol=0.1)
    assert stats.kstest(X[:, 0] / 2, "norm").pvalue > 1e-3
    errors = y - 5 - X @ [1, 2, 3]
    assert stats.kstest(errors, "laplace").pvalue > 1e-3
    sizes = pd.DataFrame({"x": abs(X[:, 0]), "error": abs(errors)})
    assert abs(sizes.corr().x.error) < 0.02

    Z = np.column_stack([np.ones(len(y)), X])[:39_000]
    inverse = np.linalg.pinv(Z)
    np.testing.assert_allclose(coef, inverse @ y[:39_000], rtol=1e-10)
    scaled = inverse * (y[:39_000] - Z @ coef)
    np.testing.assert_allclose(cov, scaled @ scaled.T * 39_000 / 38_996, rtol=1e-7)
