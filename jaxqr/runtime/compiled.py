"""Compiled programs: a bounded store of them, and the compiler's options."""

from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache, partial
from threading import Lock, Thread
from typing import Any

import jax
import numpy as np

from jaxqr.core.numerics.traced import full_precision
from jaxqr.runtime import forks

# Each holds up to a thousand memory maps, of which Linux allows a process 65,530.
MOST_PROGRAMS = 16

_programs: OrderedDict[Any, Any] = OrderedDict()
_lock = Lock()


def devices() -> list[Any]:
    """The device of `jax.default_device` if one is set, and else all of this process's."""
    forks.start_jax()
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def on_cpu() -> bool:
    return devices()[0].platform == "cpu"


def compiler_options(one_core: bool = False) -> dict[str, Any]:
    """For `jax.jit`. A program for `one_core` runs beside its copies, so it starts no threads."""
    if not on_cpu():
        return {}
    options: dict[str, Any] = {
        # Higher levels take half as long again to compile, for no gain.
        "xla_backend_optimization_level": 1,
        "xla_cpu_prefer_vector_width": 512,
        # The older code generator, where it still exists, compiles faster and runs as fast.
        "xla_cpu_use_fusion_emitters": False,
    }
    if one_core:
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
        options["xla_cpu_multi_thread_eigen"] = False
    if jax.__version_info__ >= (0, 11):
        del options["xla_cpu_use_fusion_emitters"]
    return dict(_accepted(tuple(options.items())))


@cache
def _accepted(options: tuple[tuple[str, Any], ...]) -> tuple[tuple[str, Any], ...]:
    """The options that this JAX knows. They only tune the speed, so any of them can go."""
    try:
        jax.jit(lambda x: x).lower(np.float32(0)).compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return sum((_accepted((one,)) for one in options), ()) if len(options) > 1 else ()
    return options


def program(function: Callable, arguments: tuple, static: tuple = (), **how: bool) -> Callable:
    """`function`, compiled for `arguments` like these, with the keywords and values in `static`.

    Call it in 64-bit mode. `how` is as in `compiler_options`.
    """
    leaves, tree = jax.tree.flatten(arguments)
    device = getattr(function, "devices", None) or devices()[0]
    key = function, static, tree, tuple(map(jax.typeof, leaves)), device
    with _lock:
        if key in _programs:
            _programs.move_to_end(key)
            return _programs[key]
    # JAX keeps what it traces for as long as the function lives, so it gets one that dies here.
    with full_precision():
        lowered = jax.jit(partial(function, **dict(static))).lower(*arguments)
    made = _interruptibly(partial(lowered.compile, compiler_options(**how)))
    with _lock:
        _programs[key] = made
        if len(_programs) > MOST_PROGRAMS:
            _programs.popitem(last=False)
    return made


def call(function: Callable, arguments: tuple, static: tuple = (), **how: bool) -> Any:
    """The `program`'s result for `arguments`, in float64 and as NumPy."""
    with jax.enable_x64(True):
        return jax.tree.map(np.asarray, program(function, arguments, static, **how)(*arguments))


def _interruptibly(work: Callable[[], Any]) -> Any:
    """XLA does not look for Ctrl-C, but a thread that waits for it does."""
    result: Future = Future()

    def run() -> None:
        try:
            with jax.enable_x64(True):
                result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    Thread(target=run, daemon=True).start()
    return result.result()
