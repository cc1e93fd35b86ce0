"""Saving and loading changes nothing, and a file neither runs code nor hides damage."""

import copy
import enum
import io
import json
import pickle
import pickletools
import subprocess
import sys
import threading
import zipfile
from functools import cached_property
from importlib import import_module
from inspect import getmembers
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_index_equal, assert_series_equal

import jaxqr
from jaxqr import JaxqrError
from jaxqr.storage import archive
from jaxqr.weighting.frozen import FrozenMoments

FOLDER = Path(__file__).parents[1] / "reference" / "stored_fits"
sys.path.append(str(FOLDER))  # pickles name the functions of its scripts
make, make_labels = import_module("make_format2"), import_module("make_labels")
DATA = make.make_format1.table()
OWN_FUNCTIONS = "moments", "own function"
LAZY_BUT_STORED = {"sample", "problem", "uncertainty", "_own_draws", "diagnostics", "aux_test"}
CALLS = []


def note_a_call(*arguments):
    CALLS.append(arguments)
    return arguments[0] if arguments else None


class Colour(enum.StrEnum):
    RED, BLUE = "red", "blue"


class OwnMeans(jaxqr.KnownMeans):
    pass


@pytest.fixture
def file(tmp_path):
    return tmp_path / "fit"


@pytest.fixture
def again(file):
    def again(stored, **options):
        stored.save(file)
        return jaxqr.load(file, **options)

    return again


@pytest.fixture(scope="module")
def fits():
    return make.fits()


def state(value):
    """Without what is computed again when a fit is opened, or when it is first asked."""
    cached = {name for name, part in getmembers(type(value)) if isinstance(part, cached_property)}
    derived = {"solution", "_short"} | (cached - LAZY_BUT_STORED)
    return {k: part for k, part in vars(value).items() if part is not None and k not in derived}


def assert_same_state(found, wanted, where):
    """Field by field, so that this fails once a class has a field that the schema lacks."""
    if isinstance(wanted, pd.Series | pd.DataFrame | pd.Index):
        assert_array_equal(found, wanted, err_msg=where)
    elif isinstance(wanted, np.ndarray | np.generic | int | float):
        assert_array_equal(found, wanted, err_msg=where, strict=np.ndim(wanted) > 0)
    elif isinstance(wanted, slice):
        assert found.indices(9) == wanted.indices(9), where
    elif isinstance(wanted, FrozenMoments):
        assert found.arguments == wanted.arguments, where
    elif isinstance(wanted, dict):
        assert found.keys() == wanted.keys(), where
        for key in wanted:
            assert_same_state(found[key], wanted[key], f"{where}.{key}")
    elif isinstance(wanted, list | tuple):
        assert type(found) is type(wanted), where
        names = getattr(wanted, "_fields", range(len(wanted)))
        for name, *parts in zip(names, found, wanted, strict=True):
            assert_same_state(*parts, f"{where}.{name}")
    elif type(wanted).__module__.startswith("jaxqr."):
        assert isinstance(wanted, type(found)), where
        assert_same_state(state(found), state(wanted), where)
    else:
        assert found == wanted, where


def test_fits_of_every_kind_come_back_whole(fits, again):
    for name, fit in fits.items():
        fresh = again(fit, trusted=name in OWN_FUNCTIONS)
        assert "uncertainty" not in vars(fit), "saving computes no inference"
        expected, text = make.numbers(name, fit), fit.summary()
        for key, values in make.numbers(name, fresh).items():
            assert_allclose(values, expected[key], rtol=1e-9, err_msg=f"{name} {key}")
        for used in (again(fit, trusted=name in OWN_FUNCTIONS), pickle.loads(pickle.dumps(fit))):
            assert_same_state(used, fit, name)
            assert (used.summary(), repr(used)) == (text, repr(fit))
        if fit.se not in ("none", "replicate"):
            assert_allclose(fresh.bootstrap(3).estimates, fit.bootstrap(3).estimates, rtol=1e-7)


@pytest.mark.parametrize("column", ["a", "y"])
def test_a_distant_origin_leaves_the_errors_that_are_computed_after_loading(column, again):
    data = DATA.assign(**{column: DATA[column] + 1e9})
    for fit in (jaxqr.rq("y ~ a + b", data, [0.3, 0.6]), jaxqr.cqr("y ~ a + b", data, 3)):
        assert_allclose(again(fit).bse, fit.bse, rtol=1e-10)


def test_a_printed_table_needs_no_standard_errors_of_this_release(fits, again, monkeypatch):
    chosen = {name: fit for name, fit in fits.items() if name not in OWN_FUNCTIONS}
    printed = [(fit.summary(), str(jaxqr.table(fit))) for fit in chosen.values()]
    opened = list(map(again, chosen.values()))
    for name in ("uncertainty", "_sandwich", "_own_draws"):
        for kind in {base for fit in opened for base in type(fit).__mro__ if name in vars(base)}:
            if isinstance(vars(kind)[name], cached_property):
                monkeypatch.setattr(vars(kind)[name], "func", None)
    assert [(fit.summary(), str(jaxqr.table(fit))) for fit in opened] == printed


def test_paths_draws_and_sources_come_back_whole(again, file):
    aux = jaxqr.KnownMeans({"y": 19.0})
    path = jaxqr.path("y ~ a + b + town", DATA, levels=3, strengths=5, aux=aux, free="a")
    assert_frame_equal(again(path).cv(), path.cv())
    assert_same_state(again(path), path, "path")
    assert_series_equal(again(path).select(0.01).refit().bse, path.select(0.01).refit().bse)
    for stored in (jaxqr.rq("y ~ a", DATA, [0.3, 0.6]).bootstrap(5), *make.sources()):
        assert_same_state(pickle.loads(pickle.dumps(stored)), stored, repr(stored))
        file.write_bytes(pickle.dumps([stored]))
        (opened,) = jaxqr.load(file, trusted=isinstance(stored, jaxqr.Moments))
        assert_same_state(opened, stored, repr(stored))


@pytest.mark.parametrize("name", make_labels.labels())
def test_labels_and_levels_come_back_as_they_were(name, again, file):
    data = make_labels.table(make_labels.labels()[name])
    for fit in make_labels.fits(name):
        opened = again(fit)
        assert_index_equal(opened.resid.index, data.index, exact=True)
        assert list(map(repr, opened.resid.index)) == list(map(repr, data.index))
        assert getattr(opened.resid.index, "freq", 0) == getattr(data.index, "freq", 0)
        assert_series_equal(opened.predict(data), fit.predict(data))
        if fit.effects is not None:
            assert repr(opened.effects.index) == repr(fit.effects.index)
            assert_array_equal(opened.effects, fit.effects)


@pytest.mark.parametrize("name", ["text", "floats", "booleans", "zoned", "dates"])
def test_arrows_types_come_back_but_need_no_pyarrow(name, file):
    arrow = pytest.importorskip("pyarrow")
    index = pd.Index(pd.arrays.ArrowExtensionArray(arrow.array(make_labels.labels()[name])))
    jaxqr.rq("y ~ C(g)", make_labels.table(index), 0.4).save(file)
    assert_index_equal(jaxqr.load(file).resid.index, index)
    if name == "text":
        script = "import sys, jaxqr; sys.modules['pyarrow'] = None\n"
        script += "print(ascii(jaxqr.load(sys.argv[1]).resid.index[1]), 'jax' in sys.modules)"
        ran = subprocess.run([sys.executable, "-c", script, file], capture_output=True, text=True)
        assert ran.stdout.split() == [ascii(index[1]), "False"], ran.stderr


def test_the_file_is_json_and_arrays_and_names_no_class_of_ours(fits, file):
    for fit in fits.values():
        fit.save(file)
        with np.load(file, allow_pickle=False) as members:
            contents = json.loads(members["contents.json"], parse_constant=pytest.fail)
            assert_array_equal(members[contents["record"]["data"]["X"]["kept"]], fit.sample.X)
        assert '"_' not in json.dumps(contents["record"]).replace('"expression": "_', "")
        words = {word for _, word, _ in pickletools.genops(pickle.dumps(fit)) if type(word) is str}
        assert not [word for word in words if word.startswith(("jaxqr.", "pandas", "pyarrow"))]


def test_copies_and_other_picklers_keep_working(file):
    cloudpickle = pytest.importorskip("cloudpickle")  # as joblib's workers use it
    doubled = lambda values: 2 * values  # noqa: E731, F841
    fit = jaxqr.rq("y ~ doubled(a) + town", DATA, 0.4)
    for other in (copy.copy(fit), copy.deepcopy(fit), pickle.loads(cloudpickle.dumps(fit))):
        assert_series_equal(other.predict(DATA), fit.predict(DATA))
    assert not np.shares_memory(copy.deepcopy(fit).sample.X, fit.sample.X)
    joblib.dump(fit := jaxqr.rq("y ~ a + town", DATA, 0.4), file)
    mapped = joblib.load(file, mmap_mode="r")
    assert_series_equal(pickle.loads(pickle.dumps(mapped)).bse, fit.bse)
    own = pickle.loads(pickle.dumps(OwnMeans({"y": 19.0})))
    assert (type(own), own.means) == (OwnMeans, {"y": 19.0})


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_of_fits_with_tables_and_reports_needs_no_trust(fits, file, protocol):
    fit = fits["included"]
    tables = [fit.tidy(), DATA.assign(day=pd.Timestamp("2020", tz="UTC"), end=pd.Timestamp(0))]
    reports = [fit.summary(), jaxqr.table(fit), fit.wald_test("a = 0"), fit.aux_test]
    reports += [fit.diagnostics, fits["transforms"].process_test(), {1, 2}]
    file.write_bytes(pickle.dumps(({"one": fit, "same": fit}, tables, reports), protocol))
    opened, *others = jaxqr.load(file)
    assert opened["one"] is opened["same"]
    assert_same_state(opened["one"], fit, "fit")
    for found, table in zip(others[0], tables, strict=True):
        assert_frame_equal(found, table)
    assert_same_state(others[1], reports, "reports")


def edited(file, change):
    """The archive with its members changed, and with sound checksums."""
    with zipfile.ZipFile(file) as old:
        members = {name: old.read(name) for name in old.namelist()}
    contents = json.loads(members["contents.json"])
    change(contents, members)
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as new:
        for name, content in (members | {"contents.json": json.dumps(contents)}).items():
            new.writestr(name, content)
    return file


@pytest.mark.parametrize("formula", ["y ~ note_a_call(a)", "y ~ a.clip(0, 3)", "y ~ np.sin(a)"])
def test_other_python_in_a_formula_needs_trust(formula, file):
    fit = jaxqr.rq(formula, DATA, 0.4)
    for store in (fit.save, lambda file: file.write_bytes(pickle.dumps(fit))):
        store(file)
        with pytest.raises(JaxqrError, match="trusted=True"):
            jaxqr.load(file)
        assert_series_equal(jaxqr.load(file, trusted=True).predict(DATA), fit.predict(DATA))


def test_a_users_objects_need_trust(again, file):
    fit = jaxqr.rq("y ~ a", DATA.set_axis(pd.Index(list(Colour) * 60, dtype=object)), 0.4)
    with pytest.raises(JaxqrError, match=r"Colour.*trusted=True"):
        again(fit)
    assert again(fit, trusted=True).resid.index[0] is Colour.RED
    with pytest.raises(JaxqrError, match="True or False"):
        jaxqr.load(file, trusted="no")

    own = OwnMeans({"y": 19.0})
    own.itself, own.source = [own], jaxqr.ExternalRegression("y ~ a.abs()", [1, 2], nobs=9)
    for stored in (own.source, own):
        file.write_bytes(pickle.dumps(stored))
        with pytest.raises(JaxqrError, match="trusted=True"):
            jaxqr.load(file)
    opened = jaxqr.load(file, trusted=True)
    assert opened.itself[0] is opened
    assert opened.source.formula == "y ~ a.abs()"


def test_a_pickles_own_calls_are_not_made_without_trust(file):
    class Calling:
        def __reduce__(self):
            return note_a_call, ("made",)

    CALLS.clear()
    for stored in (Calling(), pd.Series([Calling()]), {Calling(): 1}):
        file.write_bytes(pickle.dumps(stored))
        with pytest.raises(JaxqrError, match=r"note_a_call.*trusted=True"):
            jaxqr.load(file)
    assert not CALLS
    assert jaxqr.load(file, trusted=True) == {"made": 1}


@pytest.mark.parametrize(
    "change",
    [
        {"expression": "_0(print(_1))"},
        {"expression": "_0(_1.abs())"},
        {"expression": "_0(_1 * 9**9**9)"},
        {"inputs": [["builtin", "print", [], "called"], ["column", "w", [], "value"]]},
        {"inputs": [["module", "this", ["log"], "owner"], ["column", "w", [], "value"]]},
        {"inputs": [["module", "numpy", ["sin"], "owner"], ["column", "w", [], "value"]]},
        {"inputs": [["transform", "np", ["sin"], "owner"], ["column", "w", [], "value"]]},
        {"inputs": [["column", "w", ["add"], "owner"], ["column", "w", [], "value"]]},
        {"inputs": [["transform", "I", [], "called"], ["value", 1, ["real"], "value"]]},
    ],
)
def test_what_would_be_evaluated_is_vetted_and_not_the_formulas_text(change, file):
    jaxqr.rq("y ~ np.log(w)", DATA, 0.4).save(file)
    edited(file, lambda contents, _: contents["record"]["design"]["factors"][1].update(change))
    with pytest.raises(JaxqrError, match=r"np.log\(w\).*trusted=True"):
        jaxqr.load(file)


def test_no_flipped_bit_changes_a_result(file):
    fit = jaxqr.rq(np.arange(8.0), np.sin(np.arange(8.0)), 0.4)
    fit.save(file)
    sound, opened = file.read_bytes(), 0
    for place, bit in np.random.default_rng(0).integers([len(sound), 8], size=(600, 2)).tolist():
        damaged = bytearray(sound)
        damaged[place] ^= 1 << bit
        file.write_bytes(damaged)
        try:
            found = jaxqr.load(file)
        except JaxqrError:
            continue
        assert_same_state(found, fit, f"byte {place}")
        opened += 1
    assert 0 < opened < 150  # the zip format has dates and other unused fields


def replacing(part, key, by):
    def change(contents, members):
        members[contents["record"][part][key]["kept"]] = by

    return change


def npy(values, shape=None):
    content = io.BytesIO()
    header = np.lib.format.header_data_from_array_1_0(values)
    np.lib.format.write_array_header_1_0(content, header | {"shape": shape or values.shape})
    return content.getvalue() + values.tobytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda contents, _: contents.update(format=3), "upgrade jaxqr"),
        (lambda contents, _: contents["record"].pop("model"), "damaged"),
        (replacing("data", "X", by=npy(np.ones(3), (10**6, 10**6))), "does not suit its shape"),
        (replacing("data", "X", by=npy(np.zeros(10**6))), "would be unpacked"),
        (replacing("data", "X", by=npy(np.ones(0), (10**12, 0))), "size of its y"),
        (replacing("sampling", "clusters", by=npy(np.arange(119) * 10**9)), "not coded from 0"),
    ],
)
def test_sizes_are_checked_before_memory_is_taken(change, message, file):
    jaxqr.rq("y ~ a", DATA, 0.4, cluster="street").save(file)
    with pytest.raises(JaxqrError, match=message):
        jaxqr.load(edited(file, change))


def test_what_cannot_be_opened_or_stored_is_explained(file, monkeypatch):
    fit = jaxqr.rq("y ~ a", DATA)
    with pytest.raises(JaxqrError, match="cannot read"):
        jaxqr.load(file)
    long_bytes, far_memo = b"\x80\x05\x96" + bytes(5) + b"\x01\x00\x00.", b"Nr\xff\xff\xff\x7f."
    for content in (b"", b"y,x\n1,2\n", b"PK", pickle.dumps(fit)[:500], long_bytes, far_memo):
        file.write_bytes(content)
        with pytest.raises(JaxqrError, match="damaged"):
            jaxqr.load(file)
    for path in (file.parent, file / "within"):
        with pytest.raises(JaxqrError, match="cannot write"):
            fit.save(path)
    with pytest.raises(JaxqrError, match="name of a file"):
        fit.save(io.BytesIO())

    fit.save(file)
    before = file.read_bytes()
    locked = threading.Lock()

    def halved(values):
        return values / 2

    for fit in (jaxqr.rq("y ~ halved(a)", DATA), jaxqr.rq("y ~ I(a + locked.locked())", DATA)):
        with pytest.raises(JaxqrError, match="top level of a module"):
            fit.save(file)
    assert (file.read_bytes(), locked.locked()) == (before, False)
    monkeypatch.setattr(archive, "memory", lambda: 1000)
    with pytest.raises(JaxqrError, match="open it on a larger one"):
        jaxqr.load(file)
