import numpy as np
import pytest
from scipy import stats

from jaxqr.study.laws import Law


def contaminated(x):
    return 0.8 * stats.norm.cdf(x) + 0.2 * stats.norm.cdf(x / 5)


@pytest.mark.parametrize(
    ("keys", "cdf"),
    [
        ({"law": "normal"}, stats.norm.cdf),
        ({"law": "t", "df": 2}, stats.t(2).cdf),
        ({"law": "t", "df": 0.5}, stats.t(0.5).cdf),
        ({"law": "cauchy"}, stats.cauchy.cdf),
        ({"law": "laplace"}, stats.laplace.cdf),
        ({"law": "logistic"}, stats.logistic.cdf),
        ({"law": "lognormal", "sigma": 0.5}, lambda x: stats.lognorm.cdf(x + np.exp(0.125), 0.5)),
        ({"law": "contaminated", "share": 0.2, "outlier_scale": 5}, contaminated),
    ],
)
def test_draws_and_distribution_are_scipys(keys, cdf):
    law = Law(**keys)
    draws = law.draw(*np.random.default_rng(0).random((2, 100_000)))
    assert stats.kstest(draws, cdf).pvalue > 1e-3
    mixed = sum(share * part.cdf(draws[:20]) for share, part in law.components())
    np.testing.assert_allclose(mixed, cdf(draws[:20]), rtol=1e-10)
    assert np.isfinite(law.draw(*np.array([[2.0**-33, 1 - 2.0**-33]] * 2))).all()


def test_labels_tell_laws_apart():
    assert Law(law="t", df=2).label == "t2"
    assert Law(law="laplace", spread=0.5).label == "laplace_spread0.5"
    assert Law(law="normal", name="plain").label == "plain"
