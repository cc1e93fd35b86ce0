"""Running one function over many indices, on all local devices."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

from jaxqr.machine import cores
from jaxqr.runtime import compiled

_ACCELERATOR_SHARE = 0.25
_UNREPORTED_BYTES = 2**33  # for an accelerator that keeps no memory statistics
_MOST_THREADS, _CHUNKS_PER_THREAD = 8, 8


def batch_size(bytes_per_item: int, cache_bytes: int = 2**22) -> int:
    """How many items to run side by side: a cache's worth on a CPU, a share of a GPU's memory."""
    budget = cache_bytes
    if not compiled.on_cpu():
        statistics = compiled.devices()[0].memory_stats() or {}
        budget = int(statistics.get("bytes_limit", _UNREPORTED_BYTES) * _ACCELERATOR_SHARE)
    return max(1, budget // max(1, bytes_per_item))


@dataclass(frozen=True)
class _OnDevices:
    """Each device takes a share of the batches, and runs the indices of one batch side by side."""

    function: Callable[[Any, Array], Any]
    devices: tuple[Any, ...]

    def __call__(self, shared: Any, batches: Array) -> Any:
        def one_batch(shared: Any, indices: Array) -> Any:
            if indices.shape[0] == 1:
                return jax.tree.map(lambda leaf: leaf[None], self.function(shared, indices[0]))
            return jax.vmap(self.function, (None, 0))(shared, indices)

        def on_device(shared: Any, batches: Array) -> Any:
            run = jax.jit(one_batch)
            shapes = run.eval_shape(shared, batches[0])
            results = jax.tree.map(lambda s: jnp.zeros((len(batches), *s.shape), s.dtype), shapes)

            def next_batch(turn: Array, results: Any) -> Any:
                found = run(shared, batches[turn])
                return jax.tree.map(lambda whole, part: whole.at[turn].set(part), results, found)

            # XLA would dissolve a loop that it knew to have one turn, and then round differently.
            return lax.fori_loop(0, (batches[:, 0] >= 0).sum(), next_batch, results)

        mesh, split = Mesh(np.array(self.devices), ("items",)), PartitionSpec("items")
        return jax.shard_map(
            on_device,
            mesh=mesh,
            in_specs=(PartitionSpec(), split),
            out_specs=split,
            check_vma=False,
        )(shared, batches)


class ShardedMap:
    """`function(shared, index)` for each of some indices, stacked, as NumPy.

    It compiles once for each number of batches, and fills a ragged end by repeating the last index.
    A batch that exhausts a device's memory is halved.
    """

    def __init__(self, function: Callable[[Any, Array], Any], shared: Any, batch: int) -> None:
        self._work, self._batch = _OnDevices(function, tuple(compiled.devices())), batch
        everywhere = jax.NamedSharding(
            Mesh(np.array(self._work.devices), ("items",)), PartitionSpec()
        )
        with jax.enable_x64(True):
            self._shared = jax.device_put(shared, everywhere)

    @property
    def width(self) -> int:
        """How many indices run at once."""
        return self._batch * len(self._work.devices)

    def __call__(self, indices: np.ndarray) -> Any:
        batch, count = self._batch, len(indices)
        filled = np.pad(indices, (0, -count % (batch * len(self._work.devices))), mode="edge")
        arguments = self._shared, filled.reshape(-1, batch)
        try:
            results = compiled.call(self._work, arguments, one_core=True)
        # JAX raises the former on a program's first call, and the latter from then on.
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if "RESOURCE_EXHAUSTED" not in str(error) or batch == 1:
                raise
            self._batch = -(-batch // 2)
            return self(indices)
        return jax.tree.map(lambda x: x.reshape(filled.size, *x.shape[2:])[:count], results)

    def on_idle_cores(self, chunks: Iterable[np.ndarray]) -> Iterator[Any]:
        """`map(self, chunks)`, several at once where a CPU has more cores than devices.

        XLA spreads only large operations over cores, and a library may not add devices.
        """
        chunks, idle = iter(chunks), cores() // len(self._work.devices)
        threads = min(max(idle, 1), _MOST_THREADS) if compiled.on_cpu() else 1
        # Compiled on this thread, which Ctrl-C reaches, and once for all the others.
        with jax.enable_x64(True):
            one_chunk = np.zeros((len(self._work.devices), self._batch), int)
            compiled.program(self._work, (self._shared, one_chunk), one_core=True)
        with ThreadPoolExecutor(threads) as pool:
            # A few at a time, so that an interrupt need not wait for the rest.
            while some := list(islice(chunks, _CHUNKS_PER_THREAD * threads)):
                yield from pool.map(self, some)
