"""Compile the hot programs for an H100 with no card at hand, and show what their loops do.

    JAX_PLATFORMS=cpu python experiments/speed/for_gpu.py [PROGRAM ...]

It needs Python 3.12 or later and JAX's CUDA plugin (`jax[cuda13]==0.11.2` works). The output is
facts about compiled programs. Nothing is run, so none of it is a timing on a GPU.
"""

import math
import re
import sys
import time
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental.topologies import get_topology_desc

from jaxqr.core.numerics import traced
from jaxqr.core.numerics.rows import padded_size
from jaxqr.estimation.blocks import run_block
from jaxqr.estimation.estimator import estimate
from jaxqr.estimation.lines import lines_of
from jaxqr.estimation.plan import Plan
from jaxqr.estimation.problem import Problem
from jaxqr.estimation.solution import solve
from jaxqr.runtime.records import padded
from jaxqr.study import config, configured, runner

# An H100 SXM, in the terms of XLA's GpuTargetConfigProto.
CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 79 * 2**30,
    "memory_bandwidth": 3352 * 10**9,
    "cuda_compute_capability": "{ major: 9 }",
}
REPLICATES, DRAWS = 3000, 1000
KERNELS = {"fusion", "custom-call", "sort", "copy"}


class Program(NamedTuple):
    function: object
    arguments: tuple
    planned_bytes: int | None = None


def study(name):
    (program,) = configured.plan(config.read(config.find(name), None, None, None)).programs
    shared = runner.root_keys(0, program.cells), program.values
    function = jax.vmap(runner._OneReplicate(program.replicate), (None, 0))
    indices = np.arange(REPLICATES, dtype=np.int32)
    return Program(function, (shared, indices), REPLICATES * program.memory)


def solved(rows, smoothing, taus=(0.9,)):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 20))
    y = X.sum(axis=1) + rng.standard_t(3, rows)
    return solve(Problem(X, y, np.array(taus), np.ones(rows), smoothing=smoothing))


def fit(*arguments):
    problem = padded(solved(*arguments).staged.problem, padded_size(arguments[0]))
    return Program(partial(estimate, slopes_only=True), (problem,))


def draws(smoothing, scheme):
    """Ten blocks side by side, on the pairs near the fit that the host has chosen."""
    solution = solved(10**6, smoothing)
    problem, found, _ = solution.staged
    options = {"all_lines": True, "exact_intercepts": False}
    with np.errstate(all="ignore"):
        shared = Plan(problem, found, lines_of(problem, found), 0, scheme, **options).shared
    function = jax.vmap(run_block, (None, 0))
    return Program(function, (shared, np.arange(DRAWS).reshape(10, -1)))


PROGRAMS = {
    "study": partial(study, "paper"),
    "exact-study": partial(study, "paper_as_published"),
    "exact": partial(fit, 10**6, "exact"),
    "levels": partial(fit, 30_000, "exact", np.arange(1, 100) / 100),
    "draws": partial(draws, "auto", "multiplier"),
    "exact-draws": partial(draws, "exact", "multiplier"),
}


def computations(text):
    """Each computation's instructions, as (result type, operation, the rest of the line)."""
    found = {}
    for line in text.splitlines():
        if line.endswith("{") and not line.startswith(" "):
            current = found.setdefault(line.split()[0], [])
        elif parts := re.match(r" +(?:ROOT )?%\S+ = (.+?) ([a-z-]+)\((.*)", line):
            current.append(parts.groups())
    return found


def written_bytes(result_type):
    arrays = re.findall(r"[a-z]+?(\d*)\[([\d,]*)\]", result_type)
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, filter(None, shape.split(","))))
        for bits, shape in arrays
    )


def outline(parts, name="ENTRY", label="once", depth=1):
    results = [result for result, operation, _ in parts[name] if operation in KERNELS]
    megabytes = sum(map(written_bytes, results)) / 1e6
    print(f"{'  ' * depth}{label}: {len(results)} kernels write {megabytes:,.0f} MB")
    for _, operation, rest in parts[name]:
        if operation == "while":
            turns = re.search(r"known_trip_count\D+(\d+)", rest)
            label = f"each of {turns[1]} turns" if turns else "each turn, until done"
            outline(parts, re.search(r"body=([^,\s]+)", rest)[1], label, depth + 1)
        elif operation == "conditional":
            print(f"{'  ' * (depth + 1)}a branch that the host decides")


def main():
    jax.config.update("jax_enable_x64", True)
    traced.for_accelerator = lambda: True
    fields = " ".join(f"{name}: {value}" for name, value in CARD.items())
    versions = "runtime_version { major: 13 } dnn_version_info { major: 9 minor: 7 }"
    target = f'gpu_device_info {{ {fields} }} platform_name: "CUDA" {versions}'
    (card,) = get_topology_desc(platform="cuda", topology="1x1x1", target_config=target).devices

    def on_card(leaf):
        kind, sharding = jax.typeof(leaf), jax.sharding.SingleDeviceSharding(card)
        return jax.ShapeDtypeStruct(kind.shape, kind.dtype, sharding=sharding)

    for name in sys.argv[1:] or PROGRAMS:
        function, arguments, planned = PROGRAMS[name]()
        started = time.process_time()
        with traced.full_precision():
            compiled = jax.jit(function).lower(*jax.tree.map(on_card, arguments)).compile()
        scratch = compiled.memory_analysis().temp_size_in_bytes
        plan = f", of {planned / 2**30:.1f} planned" if planned else ""
        seconds = time.process_time() - started
        print(
            f"{name}: compiles in {seconds:.0f} CPU s; {scratch / 2**30:.1f} GiB of scratch{plan}"
        )
        outline(computations(compiled.as_text()))


if __name__ == "__main__":
    main()
