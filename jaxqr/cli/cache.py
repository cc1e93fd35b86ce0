"""The command's cache of compiled programs."""

import os
import re
import warnings
from pathlib import Path
from typing import Any

_DAMAGED = re.compile(r"Error reading persistent compilation cache entry for '(\w+)'")


def keep_compiled_programs() -> None:
    """Switch on JAX's compilation cache, in a folder of the user's own, where one can be made."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    try:
        root = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
        folder = Path(root or Path.home() / ".cache") / "jaxqr"
        # JAX runs what it finds there, so nobody else may write to it.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return
    if os.access(folder, os.W_OK):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
        # Some releases of XLA log a false alarm about the processor for each program they load.
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        _heal_on_warning(folder)


def _heal_on_warning(folder: Path) -> None:
    """JAX warns of an entry that a kill cut short, and compiles again, but never replaces it."""
    show = warnings.showwarning

    def heal(message: Any, *where: Any, **more: Any) -> None:
        if not (damaged := _DAMAGED.match(str(message))):
            return show(message, *where, **more)
        for entry in folder.glob(f"{damaged[1]}-*"):
            entry.unlink(missing_ok=True)

    warnings.showwarning = heal
