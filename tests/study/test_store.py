import errno
import json
import os
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from jaxqr import JaxqrError, study
from jaxqr.study import store
from jaxqr.study.outcomes import Outcome, StudyLayout
from jaxqr.study.results import Results
from jaxqr.study.runner import Program, Study, run_study

STORED = Path(__file__).parents[1] / "reference" / "stored_study"
LAYOUT = StudyLayout([{"shift": 0}, {"shift": 5}], ["mean"], ["x1"], [[]], [[[0.0]], [[5.0]]])


def one_draw(shift, data_key, key):
    return [Outcome(shift + jax.random.normal(data_key) + jax.random.normal(key))]


def run(folder, replicates=6, seed=0, chunk=4):
    program = Program([0, 1], one_draw, np.array([0.0, 5.0]), 8, 8)
    return run_study(Study({"seed": seed}, LAYOUT, [program]), replicates, folder, chunk, False)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def no_figure(monkeypatch):
    """Drawing is tested elsewhere, and would take most of these tests' time."""
    from matplotlib.figure import Figure

    monkeypatch.setattr(Results, "plot", lambda _: Figure(figsize=(0.1, 0.1)))


@pytest.mark.parametrize("name", ["table", "tidy", "replicates"])
@pytest.mark.parametrize("folder", ["format1", "format2"])
def test_released_formats_still_open(folder, name):
    written = pd.read_csv(STORED / folder / f"{name}.csv")
    loaded = getattr(study.load(STORED / folder), name)()[written.columns].replace("", np.nan)
    pd.testing.assert_frame_equal(loaded, written, rtol=1e-12, check_dtype=False)


def test_every_replicate_cell_seed_and_key_has_its_own_numbers():
    first, second = (run(None, 2000, seed, 4000).outcomes.estimate[..., 0, 0] for seed in (0, 1))
    rows = np.vstack([first, second, np.roll(first, 1, axis=1)])
    np.testing.assert_allclose(np.cov(rows), 2 * np.eye(6), atol=4 * 2 * np.sqrt(2 / 2000))


def test_a_study_extends_and_shrinks_without_touching_its_chunks(tmp_path):
    assert run(tmp_path, 4).record["reused"] == 0
    before = contents(tmp_path / "chunks")
    longer, unbroken = run(tmp_path, 10, chunk=5), run(None, 10)
    assert longer.record["reused"] == 8
    np.testing.assert_array_equal(longer.outcomes.estimate, unbroken.outcomes.estimate)
    assert before.items() < contents(tmp_path / "chunks").items()

    shorter = run(tmp_path, 3)
    np.testing.assert_array_equal(shorter.outcomes.estimate, unbroken.outcomes.estimate[:, :3])
    pd.testing.assert_frame_equal(study.load(tmp_path).tidy(), unbroken.tidy())


def test_other_settings_are_refused_and_nothing_changes(tmp_path):
    run(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(JaxqrError, match="seed is 0 there and 1 here"):
        run(tmp_path, seed=1)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["table.csv", "figure.png", "run.json", "study.json"])
def test_a_file_that_no_study_wrote_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(JaxqrError, match=name):
        run(tmp_path)
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_a_file_in_place_of_the_folder_is_refused(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(JaxqrError, match="cannot write"):
        run(tmp_path / "out")


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "study.json").write_text(json.dumps({"format": store.FORMAT + 1}))
    with pytest.raises(JaxqrError, match="upgrade jaxqr"):
        study.load(tmp_path)


def test_another_studys_chunk_is_refused(tmp_path):
    run(tmp_path)
    shutil.copy(next(STORED.glob("format1/chunks/*")), tmp_path / "chunks" / "chunk-copied.npz")
    with pytest.raises(JaxqrError, match=r"chunk-copied\.npz belongs to a study with other"):
        run(tmp_path)


@pytest.mark.parametrize("damage", ["empty", "truncated", "one bit", "deleted"])
def test_a_damaged_chunk_is_computed_again(tmp_path, damage):
    whole = run(tmp_path)
    victim = sorted(tmp_path.glob("chunks/*"))[1]
    content = bytearray(victim.read_bytes())
    content[content.index(whole.outcomes.estimate[0, 2].tobytes())] ^= damage == "one bit"
    victim.write_bytes(content[: {"empty": 0, "truncated": -30}.get(damage)])
    if damage == "deleted":
        victim.unlink()
    assert study.load(tmp_path).record["replicates"] == 2
    resumed = run(tmp_path)
    assert resumed.record["reused"] == 8
    np.testing.assert_array_equal(resumed.outcomes.estimate, whole.outcomes.estimate)


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("good_writes", range(6))
def test_a_failure_in_any_write_leaves_only_whole_files(
    tmp_path, monkeypatch, failure, good_writes
):
    writes = iter(range(good_writes))

    def sync(descriptor):
        if next(writes, None) is None:
            os.ftruncate(descriptor, 10)
            raise failure

    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", sync)
        with pytest.raises(JaxqrError if isinstance(failure, OSError) else KeyboardInterrupt):
            run(tmp_path)
    kept = contents(tmp_path)
    assert len(kept) == good_writes
    pd.testing.assert_frame_equal(run(tmp_path).table(), run(None).table())
    assert kept.items() < contents(tmp_path).items()


def test_a_folder_of_an_earlier_release_is_refused_with_the_reason(tmp_path):
    folder = shutil.copytree(STORED / "format1", tmp_path / "old")
    before = contents(folder)
    with pytest.raises(JaxqrError, match=r"computes replicates differently.*study\.load opens it"):
        study.run(STORED / "study.toml", out=folder)
    assert contents(folder) == before
