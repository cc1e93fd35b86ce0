"""The files that users wrote or saved with commit aef826a give what they gave then."""

import gzip
import io
import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxqr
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


@pytest.fixture
def opened(tmp_path, make):
    def opened(name):
        packed = (FITS / "format1" / f"{name}.pickle.gz").read_bytes()
        (tmp_path / name).write_bytes(gzip.decompress(packed))
        return jaxqr.load(tmp_path / name)

    return opened


@pytest.mark.parametrize("state", ["fresh", "used"])
def test_fits_of_every_kind_give_their_numbers(state, opened, make, expected):
    for name, fit in opened(state).items():
        found = make.numbers(name, fit)
        for key, values in expected[name].items():
            assert_allclose(found[key], values, rtol=1e-9, atol=1e-12, err_msg=f"{name} {key}")
        assert fit.sample.design.response in fit.summary()


def test_saved_fits_paths_draws_and_sources(opened, make, expected):
    assert_allclose(opened("saved").params, expected["transforms"]["params"])
    assert_allclose(opened("saved_path").params, expected["others"]["path"])
    others = opened("others")
    assert_allclose(others["path"].cv(), expected["others"]["cv"])
    assert_allclose(others["draws"].conf_int(), expected["others"]["draws"])
    for source in others["sources"]:
        assert jaxqr.rq("y ~ a", make.table(), aux=source).aux_test.df == 1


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
