import os
import subprocess
import sys

import pytest

import jaxqr
from jaxqr import cli


def command(*arguments, cache):
    return subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jaxqr", *arguments],
        env=os.environ | {"XDG_CACHE_HOME": str(cache)},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    ("arguments", "answer"),
    [(["--version"], jaxqr.__version__), (["--help"], "simulate"), (["fit", "--help"], "--tau")],
)
def test_help_and_version_import_nothing_heavy(tmp_path, arguments, answer):
    ran = command(*arguments, cache=tmp_path)
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert ran.returncode == 0
    assert answer in ran.stdout
    assert "typer" in imported
    assert not imported & {"jax", "numpy", "pandas", "duckdb"}


def test_bad_input_has_a_message_and_no_traceback(tmp_path):
    ran = command("fit", "a.csv", "y ~ x", "--tau", "50", cache=tmp_path)
    assert (ran.returncode, ran.stdout) == (1, "")
    assert ran.stderr.splitlines()[-1].startswith("error: --tau must lie")
    assert "Traceback" not in ran.stderr


def test_the_cache_is_private_and_optional(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path / "file")})
    cli.keep_compiled_programs()
    assert "JAX_COMPILATION_CACHE_DIR" not in os.environ
    os.environ["XDG_CACHE_HOME"] = str(tmp_path)
    cli.keep_compiled_programs()
    assert os.environ["JAX_COMPILATION_CACHE_DIR"] == str(tmp_path / "jaxqr")
    assert (tmp_path / "jaxqr").stat().st_mode & 0o077 == 0


def test_a_damaged_cache_heals(tmp_path):
    script = """
from jaxqr.cli.cache import keep_compiled_programs
keep_compiled_programs()
import numpy as np
from jaxqr.runtime import compiled
print(compiled.call(abs, (np.float64(-2),)))
"""
    variables = {"XDG_CACHE_HOME": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    environment = {k: v for k, v in os.environ.items() if "COMPILATION_CACHE" not in k} | variables

    def run():
        ran = subprocess.run([sys.executable, "-c", script], capture_output=True, env=environment)
        assert (ran.stdout.strip(), ran.stderr) == (b"2.0", b"")
        return sorted((tmp_path / "jaxqr").iterdir())

    entries = run()
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:20])
    assert run() == entries
    assert min(entry.stat().st_size for entry in entries) > 20
