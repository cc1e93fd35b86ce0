"""A well-behaved process: what it imports, holds and survives."""

import os
import subprocess
import sys
import weakref

import jax
import numpy as np
import pytest

from jaxqr import machine
from jaxqr.runtime import compiled, devices


def python(script, **variables):
    environment = os.environ | {"JAXQR_COMPILE": "auto"} | variables
    ran = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=environment, timeout=120
    )
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def test_a_first_answer_does_not_import_jax():
    script = """
import sys, jaxqr
rows = jaxqr.datasets.engel()
census = jaxqr.ExternalRegression.fit("foodexp ~ income", rows[100:])
fit = jaxqr.cqr("foodexp ~ income", rows[:100], aux=census)
fit.summary(), fit.bootstrap(10), jaxqr.rq("foodexp ~ income", rows, se="nid").summary()
print("jax" in sys.modules)
"""
    assert python(script) == "False\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_answers_or_says_why_not():
    script = """
import multiprocessing, jaxqr
rows = jaxqr.datasets.engel()

def slope(aided):
    aux = jaxqr.Moments(lambda columns, _: columns["income"] - 980, []) if aided else None
    try:
        return round(jaxqr.rq("foodexp ~ income", rows, aux=aux).params["income"], 4)
    except jaxqr.JaxqrError as error:
        return error

import os
slope(True)
os.environ["JAXQR_COMPILE"] = "always"
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map(slope, [False, True]))
"""
    printed = python(script)
    assert printed.startswith("0.5602 ")
    assert "get_context('spawn')" in printed


def test_old_programs_are_dropped(monkeypatch):
    monkeypatch.setattr(compiled, "MOST_PROGRAMS", 2)
    monkeypatch.setattr(compiled, "_programs", type(compiled._programs)())
    made = [weakref.ref(compiled.program(abs, (np.ones(size, "f4"),))) for size in (1, 2, 1, 3)]
    assert [each() is not None for each in made] == [True, False, True, True]


def test_an_option_that_jax_does_not_know_is_left_out():
    known, unknown = ("xla_backend_optimization_level", 1), ("xla_cpu_no_such_option", True)
    assert compiled._accepted((unknown, known)) == (known,)


@pytest.mark.parametrize("error", [jax.errors.JaxRuntimeError, ValueError])
def test_a_batch_that_exhausts_the_memory_is_halved(error, monkeypatch):
    call = compiled.call

    def small_device(function, arguments, **how):
        if arguments[1].shape[1] > 3:
            raise error("RESOURCE_EXHAUSTED: out of memory")
        return call(function, arguments, **how)

    monkeypatch.setattr(compiled, "call", small_device)
    run = devices.ShardedMap(jax.numpy.multiply, np.int64(2), batch=10)
    assert run(np.arange(10)).tolist() == list(range(0, 20, 2))


def test_the_default_device_is_obeyed_with_any_default_generator():
    script = """
import jax, numpy as np
from jaxqr.runtime.devices import ShardedMap
with jax.default_device(jax.devices()[1]):
    run = ShardedMap(lambda _, index: jax.lax.axis_size("items") + 0 * index, np.ones(1), 2)
    print(run(np.arange(3)).tolist(), [device.id for device in run._shared.devices()])
"""
    assert python(script, JAX_NUM_CPU_DEVICES="2", JAX_DEFAULT_PRNG_IMPL="rbg") == "[1, 1, 1] [1]\n"


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/a/b",
            {"a/memory.max": "1048576", "a/b/memory.max": "max", "a/b/cpu.max": "50000 100000"},
        ),
        (
            "4:memory:/a\n1:cpu,cpuacct:/a",
            {
                "memory/memory.limit_in_bytes": "1048576",
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
            },
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_limits_follow_the_container(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_core_quota", machine._core_quota.__wrapped__)
    assert (machine.memory.__wrapped__(), machine.cores()) == (2**20, 1)
