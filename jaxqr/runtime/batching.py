"""Running one function over many indices, on all local devices."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

_ACCELERATOR_SHARE = 0.25
_MOST_THREADS = 8


def compiler_options(light: bool = False, one_core: bool = False) -> dict[str, Any]:
    """For `jax.jit`. A `light` program runs so briefly that optimising it would not pay.

    One for `one_core` runs beside copies of itself, so its operations are not split among threads.
    """
    if jax.default_backend() != "cpu":
        return {}
    options: dict[str, Any] = {
        # Higher levels take half as long again to compile, for no gain.
        "xla_backend_optimization_level": 0 if light else 1,
        "xla_cpu_prefer_vector_width": 512,
    }
    if one_core:
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
        options["xla_cpu_multi_thread_eigen"] = False
    if jax.__version_info__ < (0, 11):
        # The older code generator, while it exists, compiles faster and runs as fast.
        options["xla_cpu_use_fusion_emitters"] = False
    return options


def batch_size(bytes_per_item: int, cache_bytes: int = 2**22) -> int:
    """How many items to run side by side: a cache's worth on a CPU, a share of a GPU's memory."""
    device = jax.local_devices()[0]
    budget = cache_bytes
    if device.platform != "cpu":
        budget = int(device.memory_stats()["bytes_limit"] * _ACCELERATOR_SHARE)
    return max(1, budget // max(1, bytes_per_item))


def sharded_map(function: Callable[[Any, Array], Any], batch: int) -> Callable[[Any, Any], Any]:
    """`run(shared, indices)`: `function(shared, index)` for each index, stacked, as NumPy.

    Each device takes a share of the indices, and vmaps `batch` of them at a time. The program is
    compiled once for each number of batches; a ragged end is filled by repeating the last index.
    """
    mesh = Mesh(np.array(jax.local_devices()), ("items",))

    def one_batch(shared: Any, indices: Array) -> Any:
        if batch == 1:
            return function(shared, indices[0])
        return jax.vmap(function, (None, 0))(shared, indices)

    def on_device(shared: Any, batches: Array) -> Any:
        return lax.map(lambda indices: one_batch(shared, indices), batches)

    split, whole = PartitionSpec("items"), PartitionSpec()
    program = jax.jit(
        jax.shard_map(
            on_device, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False
        ),
        compiler_options=compiler_options(one_core=True),
    )

    def run(shared: Any, indices: Any) -> Any:
        count = len(indices)
        filled = np.pad(np.asarray(indices), (0, -count % (batch * mesh.size)), mode="edge")
        results = jax.device_get(program(shared, filled.reshape(-1, batch)))
        inner = 1 if batch == 1 else 2
        return jax.tree.map(lambda x: x.reshape(filled.size, *x.shape[inner:])[:count], results)

    return run


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def on_idle_cores(run: Callable[[Any], Any], chunks: Iterable[Any]) -> Iterator[Any]:
    """`map(run, chunks)` in 64-bit mode, several at once where a CPU has more cores than devices.

    XLA spreads only large operations over cores, and a library may not add devices.
    """

    def in_64_bits(chunk: Any) -> Any:
        with jax.enable_x64(True):
            return run(chunk)

    on_cpu = jax.default_backend() == "cpu"
    threads = min(max(cores() // jax.local_device_count(), 1), _MOST_THREADS) if on_cpu else 1
    chunks = iter(chunks)
    with ThreadPoolExecutor(threads) as pool:
        # A few at a time, so that an interrupt need not wait for the rest.
        while some := list(islice(chunks, 8 * threads)):
            yield from pool.map(in_64_bits, some)
