"""The files that users wrote or saved with each release give what they gave then."""

import gzip
import io
import json
import pickle
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxqr
from jaxqr.storage import from_schema
from jaxqr.storage.old import format1
from jaxqr.storage.old.calls import inert
from jaxqr.storage.old.first_formulas import formula_design
from jaxqr.storage.old.pickles import Reader
from jaxqr.study import config

REFERENCE = Path(__file__).parent / "reference"
FITS = REFERENCE / "stored_fits"


@pytest.fixture
def make(monkeypatch):
    monkeypatch.syspath_prepend(FITS)
    return import_module("make_format1")


@pytest.fixture
def expected():
    return json.loads((FITS / "format1" / "numbers.json").read_text())


def content(name):
    return gzip.decompress((FITS / f"{name}.pickle.gz").read_bytes())


@pytest.fixture
def opened(tmp_path, make):
    def opened(name, **options):
        (tmp_path / "file").write_bytes(content(name))
        return jaxqr.load(tmp_path / "file", **options)

    return opened


@pytest.mark.parametrize("state", ["fresh", "used"])
def test_fits_of_every_kind_give_their_numbers(state, opened, make, expected):
    with pytest.raises(jaxqr.JaxqrError, match=r"same_mean.*trusted=True"):
        opened(f"format1/{state}")
    for name, fit in opened(f"format1/{state}", trusted=True).items():
        found = make.numbers(name, fit)
        for key, values in expected[name].items():
            assert_allclose(found[key], values, rtol=1e-9, atol=1e-12, err_msg=f"{name} {key}")
        assert fit.sample.design.response in fit.summary()


def test_saved_fits_paths_draws_and_sources(opened, make, expected):
    for fit in (opened("format1/saved"), pickle.loads(content("format1/saved"))):
        assert_allclose(make.numbers("", fit)["predict"], expected["transforms"]["predict"])
    assert_allclose(opened("format1/saved_path").params, expected["others"]["path"])
    others = opened("format1/others", trusted=True)
    assert_allclose(others["path"].cv(), expected["others"]["cv"])
    assert_allclose(others["draws"].conf_int(), expected["others"]["draws"])
    for source in others["sources"]:
        assert jaxqr.rq("y ~ a", make.table(), aux=source).aux_test.df == 1


def test_saved_fits_of_format_2_give_the_tables_that_they_printed(opened):
    make, folder = import_module("make_format2"), FITS / "format2"
    expected = json.loads((folder / "numbers.json").read_text())
    others, fresh = expected.pop("others"), opened("format2/fresh", trusted=True)
    for name, numbers in expected.items():
        fit = jaxqr.load(folder / f"{name}.zip", trusted=name in ("moments", "own function"))
        found = make.numbers(name, fit)
        for key, values in numbers.items():
            assert_allclose(found[key], values, rtol=1e-9, atol=1e-12, err_msg=f"{name} {key}")
        assert_allclose(fresh[name].params, numbers["params"], rtol=1e-12)
    assert_allclose(jaxqr.load(folder / "path.zip").params, others["path"])
    assert_allclose(opened("format2/others", trusted=True)["draws"].conf_int(), others["draws"])


@pytest.mark.parametrize("pandas", ["pandas2", "pandas3"])
def test_labels_that_either_pandas_pickled(pandas, opened):
    make, stored = import_module("make_labels"), opened(f"format1/labels_{pandas}")
    for name, index in make.labels().items():
        for fit, now in zip(stored[name], make.fits(name), strict=True):
            assert list(map(repr, fit.resid.index)) == list(map(repr, index)), name
            assert fit.resid.index.names == index.names
            assert getattr(fit.resid.index, "freq", 0) == getattr(index, "freq", 0)
            assert_allclose(fit.predict(make.table(index)), fit.fittedvalues)
            if now.effects is not None:
                assert fit.effects.index.tolist() == now.effects.index.tolist()


@pytest.mark.parametrize("state", ["fresh", "used"])
def test_fits_of_the_first_release_give_their_numbers(state, opened):
    make = import_module("make")
    expected, now = json.loads((FITS / "0.1.0" / "numbers.json").read_text()), make.fits()
    for name, fit in opened(f"0.1.0/{state}", trusted=True).items():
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


def test_draws_summaries_sources_and_estimators_of_the_first_release(opened):
    make, others = import_module("make"), opened("0.1.0/others")
    assert others["draws"].conf_int().shape == (2, 2)
    assert "y ~ a" in others["summary"]._repr_html_()
    fresh = jaxqr.ExternalRegression.fit("y ~ center(a)", make.table(600), includes_sample=False)
    rows = make.table(700)[620:]
    assert_allclose(*(jaxqr.rq("y ~ a", rows, aux=aux).params for aux in (others["source"], fresh)))
    assert others["regressor"].predict(np.eye(2)).tolist() == pytest.approx([0, 1])


def test_formulas_of_the_first_release_give_their_matrices():
    data, stored = inert(content("../stored_designs/0.1.0"))
    read = Reader(False, None, None)
    data = read(data)
    for old, X, y in stored:
        record = format1.design_of(("", old.name, formula_design(old.fields, read)))
        design = from_schema.design_of(record, trusted=True)
        assert_allclose(design.new_rows(data[40:43])[0], read(X)[40:43], rtol=1e-13, atol=1e-15)
        assert_allclose(design.outcome(data[40:43]), read(y)[40:43], rtol=1e-13)
        assert [column for group in design.groups.values() for column in group] == design.terms
        assert design.inputs == old.fields["inputs"]


def test_an_auxiliary_file_gives_its_estimates():
    folder = REFERENCE / "stored_aux"
    arguments = "people.csv", "np.log(wage) ~ age + hours", "--aux", "known.toml", "--format", "csv"
    call = [sys.executable, "-m", "jaxqr", "fit", *arguments]
    printed = subprocess.run(call, cwd=folder, capture_output=True, text=True, check=True).stdout
    found, then = pd.read_csv(io.StringIO(printed)), pd.read_csv(folder / "fit.csv")
    assert_allclose(found.estimate, then.estimate, rtol=1e-8)


def test_a_study_file_is_read_as_it_was():
    folder = REFERENCE / "stored_study"
    settings = json.loads((folder / "format2" / "study.json").read_text())["settings"]
    del settings["revision"]
    read = config.read(folder / "study2.toml", None, None, None)
    assert read.model_dump(mode="json", exclude={"replicates"}, exclude_none=True) == settings
