"""What a release stored opens whole."""

import gzip
import json
import pickle
import pickletools
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxqr
from jaxqr.storage import format as stored_format

FOLDER = Path(__file__).parents[1] / "reference" / "stored_fits"
RELEASES = ["0.1.0"]


@pytest.fixture
def make(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return import_module("make")


def opened(release, name, tmp_path):
    path = tmp_path / name
    path.write_bytes(gzip.decompress((FOLDER / release / f"{name}.pickle.gz").read_bytes()))
    return jaxqr.load(path)


@pytest.mark.parametrize("state", ["fresh", "used"])
@pytest.mark.parametrize("release", RELEASES)
def test_stored_fits_give_their_numbers(release, state, make, tmp_path):
    expected, now = json.loads((FOLDER / release / "numbers.json").read_text()), make.fits()
    for name, fit in opened(release, state, tmp_path).items():
        found = make.numbers(name, fit)
        if fit.se == "boot" and state == "fresh":  # it held no draws, and some have many optima
            assert_allclose(found.pop("bse"), expected[name].pop("bse"), rtol=0.05)
        for key, values in expected[name].items():
            assert_allclose(found[key], values, rtol=1e-9, atol=1e-12, err_msg=f"{name} {key}")
        if fit.se == "sandwich" and all(fit.estimate.unique):
            # These two keep the covariance that their release made of `nobs`.
            rtol = 0.01 if name in ("published", "known") else 1e-5
            assert_allclose(fit.bse, now[name].bse, rtol=rtol)
        assert fit.bootstrap(2).failed == 0
        assert fit.sample.design.response in fit.summary()


@pytest.mark.parametrize("release", RELEASES)
def test_stored_draws_summaries_sources_and_estimators(release, make, tmp_path):
    others = opened(release, "others", tmp_path)
    assert others["draws"].conf_int().shape == (2, 2)
    assert "y ~ a" in others["summary"]._repr_html_()
    fresh = jaxqr.ExternalRegression.fit("y ~ center(a)", make.table(600), includes_sample=False)
    rows = make.table(700)[620:]
    assert_allclose(*(jaxqr.rq("y ~ a", rows, aux=aux).params for aux in (others["source"], fresh)))
    assert others["regressor"].predict(np.eye(2)).tolist() == pytest.approx([0, 1])


def test_a_saved_fit_names_no_module_of_ours(make, tmp_path):
    for name, fit in make.fits().items():
        expected = make.numbers(name, fit), fit.bse
        fit.save(tmp_path / name)
        words = [word for _, word, _ in pickletools.genops((tmp_path / name).read_bytes())]
        assert not [word for word in words if isinstance(word, str) and word.startswith("jaxqr.")]
        again = jaxqr.load(tmp_path / name)
        assert make.numbers(name, again) == expected[0]
        assert_allclose(again.bse, expected[1], rtol=1e-9)


def test_every_stored_class_is_where_the_table_says():
    for name, home in stored_format.HOMES.items():
        assert getattr(import_module(f"jaxqr.{home}"), name).__module__ == f"jaxqr.{home}"


def test_what_cannot_be_opened_or_stored_is_explained(make, tmp_path, monkeypatch):
    fit, path = jaxqr.rq("y ~ a", make.table()), tmp_path / "fit"
    with pytest.raises(jaxqr.JaxqrError, match="cannot read"):
        jaxqr.load(path)
    path.write_bytes(pickle.dumps(fit)[:500])
    with pytest.raises(jaxqr.JaxqrError, match="damaged"):
        jaxqr.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(stored_format, "FORMAT", stored_format.FORMAT + 1)
        fit.save(path)
    with pytest.raises(jaxqr.JaxqrError, match="upgrade jaxqr"):
        jaxqr.load(path)

    def halved(values):
        return values / 2

    before = path.read_bytes()
    with pytest.raises(jaxqr.JaxqrError, match="top level of a module"):
        jaxqr.rq("y ~ halved(a)", make.table()).save(path)
    assert path.read_bytes() == before
