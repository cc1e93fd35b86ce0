"""The command, and a quick version of experiments/validity/resume.py in real processes."""

import json
import os
import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest

from jaxqr.cli import run

SMALL = """
replicates = 400
[design]
slopes = [1]
errors = ["normal", "laplace"]
n = [100, 200]
[[estimators]]
method = "ols"
intervals = "sandwich"
"""
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def simulate(capsys, *arguments):
    with pytest.raises(SystemExit) as stopped:
        run(["simulate", *map(str, arguments)])
    return stopped.value.code, *capsys.readouterr()


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "small.toml"
    path.write_text(SMALL)
    return path


@pytest.fixture(scope="module")
def trials(small, tmp_path_factory):
    script = runpy.run_path(str(Path(__file__).parents[2] / "experiments/validity/resume.py"))
    return script["Trials"](tmp_path_factory.mktemp("trials"), [str(small)], chunk=8)


def test_the_default_folder_is_resumed_and_other_settings_get_another(
    small, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    status, table, messages = simulate(capsys, small, "--replicates", 20)
    assert (status, len(table.splitlines())) == (0, 5)
    assert "80/80" in messages
    (folder,) = Path("results").iterdir()
    written = pd.read_csv(folder / "table.csv")
    assert list(written)[:7] == [
        "error",
        "n",
        "ols_mse",
        "ols_mse_se",
        "cp",
        "cp_se",
        "failed_resamples",
    ]
    assert (folder / "figure.png").read_bytes().startswith(b"\x89PNG")

    status, again, messages = simulate(capsys, small, "--replicates", 20)
    assert (status, again) == (0, table)
    assert "80 replicates were reused" in messages
    record = json.loads((folder / "run.json").read_text())
    assert record["settings"]["design"]["n"] == [100, 200]
    assert {"jaxqr", "jax"} < set(record["made_by"][0]["versions"])

    status, other, _ = simulate(capsys, small, "--replicates", 20, "--seed", 2**70)
    assert (status, len(list(Path("results").iterdir()))) == (0, 2)
    assert other != table
    status, _, messages = simulate(capsys, small, "--bootstrap", 50, "--out", folder)
    assert status == 1
    assert "bootstrap.draws is 200 there and 50 here" in messages


def test_ctrl_c_says_how_to_go_on(small, tmp_path, monkeypatch, capsys):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    status, table, messages = simulate(capsys, small, "--out", tmp_path)
    assert (status, table) == (130, "")
    assert "the same command resumes" in messages


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--replicates", -1], "'replicates' is -1"),
        (["--processes", 2], "go together"),
        (["--coordinator", "127.0.0.1", "--processes", 2, "--process-id", 0], "HOST:PORT"),
        (["--coordinator", "127.0.0.1:1", "--processes", 2, "--process-id", 2], "below 2"),
    ],
)
def test_bad_options_get_a_message(capsys, options, message):
    status, table, messages = simulate(capsys, "paper", *options)
    assert (status, table) == (1, "")
    assert message in messages


@posix
@pytest.mark.parametrize("check", ["four_devices", "two_processes"])
def test_the_table_is_that_of_an_unbroken_run_on_one_device(trials, check):
    assert getattr(trials, check)() <= 1e-9


@posix
def test_kills_lose_nothing(trials):
    assert trials.kills(2) <= 1e-9
