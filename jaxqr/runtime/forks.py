"""JAX's threads do not survive a fork, so a forked worker that uses them waits for ever."""

import os
import sys

from jaxqr.errors import JaxqrError

_started = _inherited_import = _inherited_start = False


def may_compile() -> bool:
    """False where the parent process may have started JAX, whether for us or for the user."""
    return not _inherited_import


def start_jax() -> None:
    """To be called before work that only JAX can do."""
    global _started
    if _inherited_start:
        raise JaxqrError(
            "this needs JAX, which cannot run in a process forked after it has started; start the "
            "workers with multiprocessing.get_context('spawn')"
        )
    _started = True


def _after_fork() -> None:
    global _inherited_import, _inherited_start
    _inherited_import, _inherited_start = "jax" in sys.modules, _started


if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(after_in_child=_after_fork)
